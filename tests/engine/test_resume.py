"""Checkpoints, retries and job scripts, within this process."""

import errno
import os
from unittest.mock import Mock

import pytest
from bench import toys
from helpers import COIN, PEAK, ROOT, masses, stored_bytes, write
from numpy.random import default_rng

import catsieve
from catsieve import DataError, JobError
from catsieve.catalog import files
from catsieve.catalog.formats.parquet import Parquet
from catsieve.engine.checkpoints import Step
from catsieve.engine.launch import scripts
from catsieve.storage import folder
from catsieve.storage.staging import Staging


@pytest.fixture
def reads(monkeypatch):
    """The files read so far. `reads.fail`, given their number, may return an error to raise."""

    class Reads(list):
        fail = staticmethod(lambda count: None)

    reads, read = Reads(), Parquet.read

    def counted(self, *arguments):
        reads.append(self.file.path)
        if error := reads.fail(len(reads)):
            raise error
        return read(self, *arguments)

    monkeypatch.setattr(Parquet, "read", counted)
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    return reads


def test_every_pass_goes_on_from_its_finished_chunks(tmp_path, small_chunks, reads):
    table = toys.rows(default_rng(1), size=3)
    job = {
        "catalog": write(tmp_path / "in", table, [2_000, 4_000]),
        "sweights": toys.MODEL | {"histograms": {"pt": {"edges": toys.EDGES}}},
        "selection": {"weight": "sw_signal", **COIN},
        "agreement": {
            "variables": "pt",
            "weight": "sw_signal",
            "reference": {"where": "is_signal"},
        },
        "independence": {"variables": "pt"},
    }
    expected = catsieve.run(job, output=tmp_path / "plain", workers=0)
    total = len(reads)
    reads.clear()
    reads.fail = lambda count: count % 5 == 0 and KeyboardInterrupt()
    for _ in range(total // 4):
        if len(reads) + 4 >= total + len(reads) // 5:
            break
        with pytest.raises(KeyboardInterrupt, match="Finished chunks stay"):
            catsieve.run(job, output=tmp_path / "out", workers=0)
    reads.fail = lambda count: None
    interruptions = len(reads) // 5
    found = catsieve.run(job, output=tmp_path / "out", workers=0)
    assert len(reads) == total + interruptions > total + 2
    assert stored_bytes(found) == stored_bytes(expected)
    assert all(found.record[part] == expected.record[part] for part in job if part != "catalog")
    assert sorted(os.listdir(tmp_path)) == ["in", "out", "plain"]


@pytest.mark.parametrize("lost", ["checkpoints/*/0.npz", "scratch/counts-0.arrow", "job"])
def test_a_checkpoint_that_cannot_be_trusted_is_not_used(tmp_path, small_chunks, reads, lost):
    job = {
        "catalog": write(tmp_path / "in", {"x": range(4_000)}, [2_000]),
        "selection": COIN,
        "output": tmp_path / "out",
    }
    reads.fail = lambda count: count == 2 and KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        catsieve.run(job, workers=0)
    for path in tmp_path.glob(f".out.catsieve/run-*/{lost}"):
        path.write_bytes(path.read_bytes()[:50]) if path.suffix == ".npz" else path.unlink()
    result = catsieve.run(job | ({"where": "x >= 0"} if lost == "job" else {}), workers=0)
    assert (len(reads), result.subsample().table()["n"].item()) == (4, 4_000)


def test_a_passing_read_error_is_retried_a_few_times(run, tmp_path, reads):
    catalog = write(tmp_path, {"x": [1]})
    reads.fail = lambda count: count < 3 and OSError(errno.ESTALE, "Stale file handle")
    assert run(catalog, selection=COIN).subsample().rows["read"] == 1
    for number, tries in ((errno.EIO, 4), (errno.EACCES, 1)):
        reads.clear()
        reads.fail = lambda count, number=number: OSError(number, os.strerror(number))
        with pytest.raises(DataError, match=r"part\.0\.parquet"):
            run(catalog, selection=COIN)
        assert len(reads) == tries


@pytest.mark.parametrize(
    ("name", "directive"),
    [
        ("slurm", "#SBATCH -p normal"),
        ("pbs", "#PBS -q workq"),
        ("lsf", "#BSUB -q normal"),
        ("sge", "#$ -q all.q"),
        ("htcondor", "RequestDisk"),
    ],
)
def test_each_example_gives_a_job_script_with_tls_and_no_open_http(tmp_path, name, directive):
    settings, kind = scripts.read_cluster(ROOT / "configs" / f"{name}.yaml")
    script = scripts.make_job(settings, kind, "tls://127.0.0.1:1", "job-0", tmp_path).job_script()
    for words in (
        directive,
        f"--tls-key {tmp_path}/key",
        "--dashboard-address 127.0.0.1:0",
        "--nthreads 1",
        "job-0.ended",
    ):
        assert words in script


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("quue: a", 'line 5: unknown key "quue". Did you mean "queue"'),
        ("security: false", "sets this itself"),
    ],
)
def test_a_wrong_cluster_file(tmp_path, line, words):
    (tmp_path / "c.yaml").write_text(f"type: slurm\njobs: 1\ncores: 1\nmemory: 1GB\n{line}")
    with pytest.raises(JobError, match=words):
        scripts.read_cluster(tmp_path / "c.yaml")


def test_files_are_flushed_before_a_checkpoint_counts_on_them(
    run, tmp_path, small_chunks, monkeypatch
):
    flushed, plain, save = set(), os.fsync, Step.save

    def fsync(number):
        flushed.add(os.fstat(number).st_ino)
        plain(number)

    def checked(step, chunks, sums):
        save(step, chunks, sums)
        assert {path.stat().st_ino for path in step.files(sums)} <= flushed

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(Step, "save", checked)
    monkeypatch.setattr(
        folder, "Staging", lambda root, attempt, local: Staging(root, attempt, True)
    )
    catalog = write(tmp_path, masses(1), [4_000])
    result = run(catalog, sweights=PEAK, selection={"subsamples": {"s": "is_signal"}})
    files = [path for path in result.path.rglob("*") if path.is_file()]
    assert len(files) == 5
    assert {path.stat().st_ino for path in files} <= flushed


def test_merges_and_a_learnt_prior_are_not_done_again(tmp_path, monkeypatch):
    job = {"catalog": write(tmp_path / "in", {"x": range(400)}), "output": tmp_path / "out"}
    job["selection"] = COIN | {"axes": {"x": {"range": [0, 400], "bins": 4}}}
    with monkeypatch.context() as patch:
        patch.setattr(folder.Folder, "publish", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            catsieve.run(job, workers=0)
    for work in ("run._merge", "priors._learn"):
        monkeypatch.setattr(f"catsieve.selection.{work}", Mock(side_effect=AssertionError))
    assert catsieve.run(job, workers=0).subsample().table()["n"].tolist() == [100] * 4
