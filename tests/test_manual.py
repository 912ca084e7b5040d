"""The manual's code runs, its schema is current, and the package installs."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner
from helpers import ROOT
from ruamel.yaml import YAML

from catsieve.cli import main

DOCS = ROOT / "docs"


def test_the_schema_is_current_and_knows_good_jobs_from_bad():
    schema = json.loads((DOCS / "job.schema.json").read_text())
    generated = json.loads(CliRunner().invoke(main, "schema").stdout)
    assert generated["$defs"].keys() == schema["$defs"].keys()
    for name, part in generated["$defs"].items():
        assert set(part.get("properties", ())) == set(schema["$defs"][name].get("properties", ()))
    jobs = [YAML(typ="safe").load(path) for path in (ROOT / "configs").glob("[dg]*.yaml")]
    assert len(jobs) == 5
    for one in (schema, generated):
        for job in jobs:
            jsonschema.validate(job, one)
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate(job | {"selection": {"subsample": {"a": "b"}}}, one)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if heading:
                titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
                assert heading in [
                    re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
                ]


@pytest.mark.slow
def test_the_tutorials(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    assert CliRunner().invoke(main, ["demo", str(tmp_path), "--workers", "0"]).exit_code == 0
    monkeypatch.chdir(tmp_path)
    known = {}
    for page in sorted(DOCS.glob("tutorial-*.md")):
        for kind, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
            if kind == "yaml":
                (tmp_path / code.split()[1]).write_text(code)
            elif kind == "sh":
                for line in code.splitlines():
                    subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True)
            else:
                (tmp_path / "block.py").write_text(code)
                known = runpy.run_path("block.py", known)
    errors = np.hypot(known["errors"], known["from_function"])
    assert np.all(np.abs(known["scales"] - [2.6, 0.3]) < 3 * errors)
    counts = known["number_counts"]
    assert ((counts["count"] - counts["parent"]).abs() < 3.5 * counts["error"]).all()
    assert known["biased"].iloc[-1] > 1.15
    assert abs(known["with_randoms"]) < known["without"] / 20
    assert known["corrected"] == pytest.approx(len(known["stars"]), rel=0.02)
    metals = known["metals"].query("true > 50")
    assert ((metals["count"] - metals["true"]).abs() < 3.5 * metals["error"]).all()
    factors = known["factors"].table()
    assert ((factors["mean"] - 0.9 / 0.95).abs() < 3 * factors["variance"] ** 0.5).all()
    assert (factors["syst"] > 0).all()
    assert known["tight"].evaluate(35.0, "nominal") == factors["mean"][1]
    both_pass = known["both_pass"]
    assert both_pass.mean == pytest.approx(known["true_share"], abs=3 * both_pass.error)
    assert 0.001 < both_pass.error < 0.003
    assert both_pass.syst > 0
    toys = known["toys"]
    assert toys["tau"].mean() == pytest.approx(1.5, abs=0.015)
    assert toys["error"].mean() == pytest.approx(toys["tau"].std(), rel=0.2)
    assert toys["naive"].mean() < 0.8 * toys["tau"].std()
    assert known["naive"] < 0.7 * known["true"]
    assert known["sweighted"] == pytest.approx(known["true"], rel=0.01)
    assert known["stored"] == pytest.approx(known["sweighted"])
    assert set(known["result"].independence["verdict"]) == {"passed"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_package_installs_and_runs_the_demo_with_no_extras(tmp_path, kind):
    def call(*command):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    source = f"git+{ROOT.as_uri()}"
    if kind != "git":
        call("git", "clone", "--quiet", ROOT, "copy")
        call(sys.executable, "-m", "build", f"--{kind}", "--outdir", "dist", "copy")
        (source,) = (tmp_path / "dist").iterdir()
    call(sys.executable, "-m", "uv", "venv", "--quiet", "--python", sys.executable, "env")
    call(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        "env/bin/python",
        source,
    )
    assert call("env/bin/catsieve", "demo").count("report.html") == 3
    assert list(tmp_path.glob("env/lib/*/site-packages/catsieve/py.typed"))
