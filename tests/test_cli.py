import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import write

from catsieve import DataError
from catsieve.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "jobs" / "in", {"x": range(10)})
    job = "catalog: in\nselection:\n  subsamples: {low: x < 3}\noutput: out\n"
    (tmp_path / "jobs" / "job.yaml").write_text(job)
    return lambda line: CliRunner().invoke(main, line.split())


def test_check_run_show(cli, tmp_path):
    assert "10 rows in 1 file" in cli("check jobs/job.yaml").stdout
    assert not (tmp_path / "jobs" / "out").exists()
    ran = cli("run jobs/job.yaml --workers 0")
    assert (ran.exit_code, ran.stderr) == (0, "")
    assert cli("show jobs/out").stdout == ran.stdout
    assert json.loads(cli("show jobs/out --json").stdout)["selection"]["totals"] == {
        "n": 10,
        "k_low": 3,
    }
    again = cli("run jobs/job.yaml")
    assert again.exit_code == 0
    assert "up to date" in again.stdout
    cli("run jobs/job.yaml --workers 0 --output here")
    assert (tmp_path / "here" / "result.json").exists()


@pytest.mark.parametrize(
    "line",
    [
        "run absent.yaml",
        "show jobs",
        "run jobs/job.yaml --workers 1 --scheduler x",
        "run jobs/job.yaml --output jobs",
    ],
)
def test_a_wrong_call_exits_2(cli, line):
    failed = cli(line)
    assert (failed.exit_code, failed.stdout) == (2, "")
    assert len(failed.stderr.splitlines()) == 1


def test_bad_data_exit_1_with_a_traceback_only_on_request(cli, tmp_path):
    (tmp_path / "jobs" / "in" / "bad\x1b[2J.parquet").write_text("not Parquet")
    failed = cli("run jobs/job.yaml")
    assert failed.exit_code == 1
    assert r"bad\x1b[2J.parquet cannot be read" in failed.stderr
    for line in ("--debug run jobs/job.yaml", "run jobs/job.yaml --debug"):
        assert isinstance(cli(line).exception, DataError)


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "catsieve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "click" in done.stderr
    assert not any(name in done.stderr for name in ("numpy", "pyarrow", "dask", "pandas"))


def test_demo(cli, tmp_path):
    shown = cli("demo --workers 0")
    assert shown.exit_code == 0
    assert "WARNING" not in shown.stdout
    lines = [line.split() for line in shown.stdout.splitlines()]
    true, weighted = next(map(float, line[1:]) for line in lines if line[:1] == ["signal"])
    assert weighted == pytest.approx(true, abs=0.06)
    assert all(Path(line[0]).is_file() for line in lines[-3:])
    edited = tmp_path / "catsieve-demo" / "d_decays.yaml"
    edited.write_text("mine")
    assert cli("demo --workers 0").exit_code == 2
    assert edited.read_text() == "mine"
