import json
import os
from pathlib import Path

import pytest
from helpers import COIN, stored_bytes, write

import catsieve
from catsieve import DataError, JobError
from catsieve.storage.folder import Folder


@pytest.fixture
def count(tmp_path):
    write(tmp_path / "in", {"x": range(10)}, [4])

    def count(below=5, output=tmp_path / "out", **options):
        job = {"catalog": tmp_path / "in", "selection": {"subsamples": {"s": f"x < {below}"}}}
        return catsieve.run(job, output=output, workers=0, **options)

    return count


def k_of(path):
    return catsieve.open(path).selection["s"].table()["k"][0]


def test_an_unchanged_job_is_up_to_date(count):
    record = count().path / "result.json"
    written = record.stat().st_mtime_ns
    count()
    assert record.stat().st_mtime_ns == written
    count(overwrite=True)
    assert record.stat().st_mtime_ns != written


def test_a_changed_job_or_input_needs_overwrite(count, tmp_path):
    path = count().path
    with pytest.raises(JobError, match="--overwrite"):
        count(below=7)
    os.utime(tmp_path / "in" / "part.0.parquet", (1, 1))
    with pytest.raises(JobError, match="--overwrite"):
        count()
    assert k_of(path) == 5
    assert k_of(count(below=7, overwrite=True).path) == 7
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


@pytest.mark.parametrize("name", ["notes.txt", "counts/mine.parquet"])
def test_files_of_the_user_are_never_replaced(count, name):
    mine = count().path / name
    mine.write_text("mine")
    with pytest.raises(JobError, match=name):
        count(overwrite=True)
    assert mine.read_text() == "mine"


def test_a_result_is_not_replaced_by_a_job_that_reads_it(count):
    path = count().path
    with pytest.raises(JobError, match="holds the input"):
        catsieve.run({"catalog": path / "counts", "selection": COIN}, output=path, overwrite=True)


def test_a_failure_leaves_the_earlier_result(count, tmp_path):
    before = stored_bytes(count())
    part = tmp_path / "in" / "part.1.parquet"
    part.write_bytes(b"PAR1" + b"\xff" * 30 + part.read_bytes()[34:])
    with pytest.raises(DataError, match=r"part\.1\.parquet"):
        count(overwrite=True)
    assert stored_bytes(catsieve.open(tmp_path / "out")) == before
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


@pytest.mark.parametrize("recover", ["open", "run"])
def test_an_interrupted_swap_is_recovered(count, tmp_path, recover):
    work = tmp_path / ".out.catsieve"
    (work / "run-1").mkdir(parents=True)
    count(below=7, output=tmp_path / "other").path.rename(work / "run-1" / "result")
    count(output=tmp_path / "other").path.rename(work / "old")
    assert k_of(tmp_path / "out" if recover == "open" else count(below=7).path) == 7
    assert not work.exists()


def test_an_interrupt_between_the_renames_loses_nothing(count, monkeypatch):
    path, rename = count().path, Path.rename

    def interrupted(self, target):
        rename(self, target)
        if target.name == "old":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        count(below=7, overwrite=True)
    assert k_of(path) == 7


def test_a_second_run_at_one_output_is_refused(count, tmp_path):
    with Folder(tmp_path / "out").staging(None, overwrite=False) as staging:
        with pytest.raises(JobError, match="another run"):
            count()
        assert staging.result.exists()


def test_an_open_result_never_mixes_with_its_replacement(count):
    old = count().selection["s"]
    count(below=7, overwrite=True)
    with pytest.raises(DataError, match="replaced"):
        old.query()


def test_a_result_moves_but_must_be_whole(count, tmp_path):
    path = count().path.rename(tmp_path / "moved")
    assert k_of(path) == 5
    next((path / "counts").iterdir()).unlink()
    with pytest.raises(DataError, match="not whole"):
        catsieve.open(path)


def test_a_later_format_is_refused(count):
    record = count().path / "result.json"
    record.write_text(json.dumps({"catsieve_format": 99}))
    with pytest.raises(DataError, match="Upgrade"):
        catsieve.open(record.parent)
