"""Faults of a cluster that the user started."""

import shutil
import signal
import subprocess
import time

import pytest
from distributed import Client, Future, Security
from helpers import ROOT

import catsieve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_scheduler_dies(lab, number):
    lab.fault = {"in": "Weigh", "do": "pause"}
    file, scheduler, _ = lab.scheduler(1)
    run = lab.start("--scheduler", file, "--wait", 15)
    lab.struck()
    scheduler.send_signal(number)
    assert "has died or cannot be reached" in lab.fails(run)


@pytest.mark.parametrize(
    ("owner", "name", "pause"),
    [
        (Client, "subscribe_topic", 0.5),
        (Client, "submit", 0.5),
        (Client, "_gather_remote", 0),
        (Future, "result", 0.5),
    ],
)
def test_the_scheduler_dies_under_any_call(lab, monkeypatch, owner, name, pause):
    file, scheduler, _ = lab.scheduler(1)
    plain = getattr(owner, name)

    def fatal(*arguments, **options):
        scheduler.kill()
        scheduler.wait()
        time.sleep(pause)
        return plain(*arguments, **options)

    monkeypatch.setattr(owner, name, fatal)
    with pytest.raises(catsieve.RunError, match=r"^the scheduler at .* has died"):
        catsieve.run(lab.job, output=lab.output, scheduler=file, wait=15)


def test_workers_never_come_or_vanish(lab):
    lab.fault = {"in": "Weigh", "do": "SIGKILL"}
    file, _, _ = lab.scheduler(0)
    assert "no running worker for 2 s" in lab.fails(lab.start("--scheduler", file, "--wait", 2))
    lab.dask("worker", "--scheduler-file", file, "--host", "127.0.0.1")
    assert "no running worker for 10 s" in lab.fails(lab.start("--scheduler", file, "--wait", 10))
    assert lab.struck()


def test_an_input_changes_between_runs_on_one_scheduler(lab):
    file, _, _ = lab.scheduler(1)
    lab.run("--scheduler", file)
    shutil.copy(lab.catalog / "part.1.parquet", lab.catalog / "part.0.parquet")
    assert "--overwrite" in lab.fails(lab.start("--scheduler", file), 2)
    lab.run("--scheduler", file, "--overwrite")
    assert lab.is_exact()


def test_a_task_that_outlives_its_run_writes_nothing(lab):
    lab.fault = {"in": "Weigh", "do": "pause"}
    file, _, _ = lab.scheduler(1)
    run = lab.start("--scheduler", file)
    lab.struck()
    run.terminate()
    lab.fails(run, 143)
    before = sorted(lab.output.parent.rglob("*"))
    lab.go()
    time.sleep(2)
    assert sorted(lab.output.parent.rglob("*")) == before


def test_a_worker_with_another_catsieve_is_refused_before_the_scan(lab):
    shutil.copytree(ROOT / "src" / "catsieve", other := lab.home / "other" / "catsieve")
    (other / "extra.py").write_text("# a later commit\n")
    file, _, _ = lab.scheduler(0)
    lab.dask(
        "worker", "--scheduler-file", file, "--host", "127.0.0.1", PYTHONPATH=str(other.parent)
    )
    assert "Install the same one" in lab.fails(lab.start("--scheduler", file))
    assert not lab.tasks()


@pytest.mark.parametrize(
    ("hidden", "words"), [("in", "part.0.parquet cannot be read"), ("results", "cannot write")]
)
def test_a_worker_that_cannot_reach_the_files_is_refused_before_the_scan(
    lab, privileged, hidden, words
):
    lab.output.parent.mkdir()
    file, _, _ = lab.scheduler(0)
    blind = [
        "unshare",
        "-m",
        "sh",
        "-c",
        f'mount -t tmpfs none {lab.home / hidden} && exec "$@"',
        "-",
    ]
    lab.dask("worker", "--scheduler-file", file, "--host", "127.0.0.1", prefix=blind)
    assert words in lab.fails(lab.start("--scheduler", file))
    assert not lab.tasks()


def test_a_link_is_cut_between_hosts_that_speak_tls(lab, namespace):
    """Three hosts on a network of their own, which nothing else can reach."""
    keys = Security.temporary()
    (lab.home / "cert").write_text(keys.tls_client_cert)
    (lab.home / "key").write_text(keys.tls_client_key)
    comm = "DASK_DISTRIBUTED__COMM__"
    lab.environment = {
        f"{comm}TLS__{role}__{part.upper()}": str(lab.home / part)
        for role in ("SCHEDULER", "WORKER", "CLIENT")
        for part in ("key", "cert")
    } | {
        f"{comm}TLS__CA_FILE": str(lab.home / "cert"),
        f"{comm}REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "10s",
    }
    lab.fault = {"in": "Weigh", "do": "pause"}
    (_, hub), hosts = namespace(), [namespace(), namespace()]

    def ip(inside, words):
        subprocess.run([*inside, "ip", *words.split()], check=True)

    for words in ("link add hub type bridge", "addr add 10.9.0.1/24 dev hub", "link set hub up"):
        ip(hub, words)
    file, _, _ = lab.scheduler(0, "tls://10.9.0.1", prefix=hub)
    links = {}
    for number, (pid, inside) in enumerate(hosts, 2):
        ip(hub, f"link add to{number} type veth peer name wire netns {pid}")
        ip(hub, f"link set to{number} master hub up")
        ip(inside, f"addr add 10.9.0.{number}/24 dev wire")
        ip(inside, "link set wire up")
        worker = lab.dask(
            "worker", "--scheduler-file", file, "--host", f"10.9.0.{number}", prefix=inside
        )
        lab.until(lambda worker=worker: "Registered to" in worker.log.read_text())
        links[str(worker.pid)] = f"to{number}"
    run = lab.start("--scheduler", file, prefix=hub)
    ip(hub, f"link set {links[lab.struck()[0]]} down")
    lab.go()
    lab.finish(run)
    assert lab.is_exact()
