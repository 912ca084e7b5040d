"""The manual's recipe for a new analysis, followed on a copy of the package."""

import re
import shutil
import subprocess
import sys

from helpers import ROOT, write

INTERRUPTED = """
from catsieve.catalog import chunks
from catsieve.catalog.formats.parquet import Parquet
from catsieve.cli import start

def read(self, *arguments, plain=Parquet.read):
    with open("reads", "a") as log:
        if log.tell() == 2:
            log.write("!")
            raise KeyboardInterrupt
        log.write(self.file.path[-len("0.parquet")])
    return plain(self, *arguments)

chunks.CHUNK_ROWS, Parquet.read = 10, read
start()
"""


def test_one_file_and_one_entry_run_resume_and_report(tmp_path):
    recipe = (ROOT / "docs" / "architecture.md").read_text().partition("## Adding an analysis")[2]
    module, entry = re.findall(r"```python\n(.*?)```", recipe, re.DOTALL)[:2]
    package = shutil.copytree(ROOT / "src" / "catsieve", tmp_path / "catsieve")
    (package / "average.py").write_text(module)
    with (package / "app" / "analyses.py").open("a") as listing:
        listing.write(entry)
    write(tmp_path / "in", {"x": range(40)}, [10, 20, 30])
    job = "catalog: in\nwhere: x > 4\naverage: {of: 2 * x}\noutput: out\n"
    (tmp_path / "job.yaml").write_text(job)

    def command(*words):
        call = [sys.executable, "-c", INTERRUPTED, *words]
        return subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert command("run", "job.yaml", "--workers", "0").returncode == 130
    assert "The average of 2 * x is 44" in command("run", "job.yaml", "--workers", "0").stdout
    assert (tmp_path / "reads").read_text() == "01!23"
    assert command("report", "out").returncode == 0
    assert "35 rows were averaged" in (tmp_path / "out" / "report.html").read_text()
