"""Login nodes, read-only containers, Lustre, and batch systems that are mocked."""

import asyncio
import errno
import fcntl
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest
from distributed import Client, LocalCluster
from helpers import COIN, ROOT, write
from hypothesis import given
from hypothesis import strategies as st

import catsieve
from catsieve.engine import task
from catsieve.engine.launch import batch, scripts
from catsieve.engine.launch.keys import make_keys
from catsieve.engine.launch.local import local_cluster
from catsieve.engine.launch.memory import memory_limit
from catsieve.engine.launch.placement import Placement, placed
from catsieve.engine.tree import reduce_tree, subtrees
from catsieve.storage.lock import HeldError, locked

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


@pytest.fixture
def job(tmp_path):
    return {"catalog": str(write(tmp_path / "in", {"x": range(40)})), "selection": COIN}


def test_a_client_without_the_keys_is_turned_away(tmp_path):
    with placed(Placement(workers=1)) as placement, local_cluster(placement, 1) as cluster:
        address = cluster.client.scheduler.address
        assert list(cluster.map(abs, [-1], print)) == [(0, 1)]
        for scheme, security in (("tcp", None), ("tls", make_keys(tmp_path))):
            with pytest.raises(OSError, match=r"(?i)timed out|reset|ssl|certificate"):
                Client(scheme + address[3:], security=security, timeout=1, set_as_default=False)
        assert placement.nursery.folder.stat().st_mode & 0o077 == 0


@given(count=st.integers(1, 700), workers=st.integers(1, 40), random=st.randoms())
def test_any_number_of_workers_merges_the_same_tree(count, workers, random):
    def pair(left, right):
        return left, right

    def leaves(span):
        return [(range(at, at + 1), span[at]) for at in range(len(span))]

    done = [(span, reduce_tree(leaves(span), len(span), pair)) for span in subtrees(count, workers)]
    random.shuffle(done)
    assert reduce_tree(done, count, pair) == reduce_tree(leaves(range(count)), count, pair)


def test_the_record_says_where_the_time_went(run, job):
    result = run(job["catalog"], selection={"subsamples": {"s": "x > 0"}})
    counting = result.record["passes"][0]
    assert (counting["title"], counting["rows"], counting["workers"]) == ("Counting", 40, 1)
    assert 0 < counting["bytes"] < next(Path(job["catalog"]).iterdir()).stat().st_size
    assert "MB read" in result.summary(all=True)


def test_runs_in_two_threads_leave_dask_as_it_was(job, tmp_path):
    def state():
        return repr(dask.config.config), logging.getLogger("distributed").level

    before = state()
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda name: catsieve.run(job, output=tmp_path / name, workers=1), "ab")
        assert [result.subsample().rows["used"] for result in runs] == [40, 40]
    assert state() == before


def test_an_adaptive_cluster_starts_from_zero(job, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        result = catsieve.run(job, output=tmp_path / "out", client=client, wait=20)
    assert result.subsample().rows["used"] == 40


def die_once(files, staging, item):
    if not (mark := staging.root.parent.parent / "died").exists():
        mark.touch()
        os._exit(1)


@pytest.mark.slow
def test_a_worker_dies_in_the_first_check(job, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "check_reach", die_once)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        result = catsieve.run(job, output=tmp_path / "out", client=client, wait=30)
    assert (tmp_path / "died").exists()
    assert result.subsample().rows["used"] == 40


def test_a_file_system_with_no_flock(job, tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    catsieve.run(job, output=tmp_path / "out", workers=0)
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]
    with locked(tmp_path / "lock"), pytest.raises(HeldError), locked(tmp_path / "lock"):
        pass
    (owner := tmp_path / "lock.owner").write_text("another-host 1")
    os.utime(owner, (0, 0))
    with locked(tmp_path / "lock"):
        assert owner.read_text().endswith(f" {os.getpid()}")


ADD = """
import sys, numpy as np
from catsieve.cube import kernels
for kind in sys.argv[1:]:
    sums = np.zeros(1, kind)
    kernels.add(np.zeros(2, np.uint32), np.ones(2, kind), sums)
    assert sums[0] == 2
"""


def test_first_compilations_that_race(tmp_path):
    def start(*kinds):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.Popen([sys.executable, "-c", ADD, *kinds], env=environment)

    assert [process.wait() for process in [start("i8"), start("f8")]] == [0, 0]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    assert start("f8", "i8").wait() == 0
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_no_folder_for_compiled_loops():
    deny = "import os\ndef deny(*a, **k): raise PermissionError\nos.makedirs = deny"
    subprocess.run([sys.executable, "-c", deny + ADD, "f8"], check=True)


def command(tmp_path, monkeypatch, name, script):
    (path := tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def job_of(system, tmp_path, **options):
    settings, kind = scripts.read_cluster(ROOT / "configs" / f"{system}.yaml")
    settings = settings.model_copy(update=options)
    return settings, scripts.make_job(settings, kind, "tls://127.0.0.1:1", "job-0", tmp_path)


def test_jobs_on_another_slurm_cluster_are_watched_and_cancelled(tmp_path, monkeypatch):
    command(tmp_path, monkeypatch, "sbatch", "echo Submitted batch job 7 on cluster far")
    command(tmp_path, monkeypatch, "squeue", 'case "$*" in *"-M far"*) echo 7;; esac')
    command(tmp_path, monkeypatch, "scancel", f'echo "$*" >> {tmp_path}/cancelled')
    monkeypatch.setattr(batch, "_QUEUE_SECONDS", 0)
    settings, submitted = job_of("slurm", tmp_path)
    asyncio.run(submitted.start())
    keeper = batch._Batch(None, settings, None, tmp_path)
    keeper._jobs["job-0"] = SimpleNamespace(job=submitted)
    assert keeper._queued() == {"7"}
    asyncio.run(submitted.close())
    assert (tmp_path / "cancelled").read_text() == "-M far 7\n"


def test_the_refusal_of_lsf_is_passed_on(tmp_path, monkeypatch):
    command(tmp_path, monkeypatch, "bsub", "echo No such queue >&2; exit 255")
    with pytest.raises(RuntimeError, match="No such queue"):
        asyncio.run(job_of("lsf", tmp_path, use_stdin=True)[1].start())


@pytest.mark.parametrize(
    ("system", "line", "job_id"),
    [
        ("slurm", "Submitted batch job 4711", "4711"),
        ("slurm", "4711", "4711"),
        ("pbs", "4711.head", "4711.head"),
        ("lsf", "Job <4711> is submitted to queue <short>.", "4711"),
        ("sge", 'Your job 4711 ("dask-worker") has been submitted', "4711"),
        ("htcondor", "1 job(s) submitted to cluster 4711.", "4711.0"),
    ],
)
def test_a_job_id_comes_only_from_its_own_line(tmp_path, system, line, job_id):
    _, job = job_of(system, tmp_path)
    banner = "Maintenance on 3 May: see ticket 99 on cluster old"
    assert job._job_id_from_submit_output(f"{banner}\n{line}\n12 jobs are waiting\n") == job_id
    assert not job.cluster
    with pytest.raises(ValueError, match="no one job id"):
        job._job_id_from_submit_output(banner)


def test_after_a_banner_only_our_own_job_is_cancelled(tmp_path, monkeypatch):
    command(tmp_path, monkeypatch, "sbatch", "echo You have 3 jobs; echo Submitted batch job 7")
    command(tmp_path, monkeypatch, "scancel", f'echo "$*" >> {tmp_path}/cancelled')
    _, submitted = job_of("slurm", tmp_path)
    asyncio.run(submitted.start())
    asyncio.run(submitted.close())
    assert (tmp_path / "cancelled").read_text() == "7\n"


@pytest.mark.parametrize("system", ["slurm", "pbs", "lsf", "sge"])
def test_a_script_quotes_its_paths(tmp_path, system):
    (python := tmp_path / "my python").touch()
    settings, job = job_of(
        system, tmp_path, python=str(python), log_directory=str(tmp_path / "my logs")
    )
    script = job.job_script()
    assert f"'{python}' -m " in script
    assert script.count(f'"{tmp_path}/my logs') == script.count("my logs") == 2
    if system == "sge":
        assert "#$ -S /bin/bash" in script
        assert script.count("#$ -pe ") == (settings.cores > 1)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/job_7", "memory/job_7/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_is_the_jobs_own(tmp_path, line, file):
    for name, text in (
        ("proc/self/cgroup", f"5:cpu:/\n{line}\n"),
        (f"sys/fs/cgroup/{file}", "12345678\n"),
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == 12_345_678
