"""Faults of workers, of the run itself, of inputs and of the disk."""

import os
import signal
import subprocess
import time
import urllib.request

import pytest
from helpers import stored_bytes

import catsieve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("action", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("step", ["Moments", "InverseCovariance", "Weigh", "Merge"])
def test_a_worker_is_killed_or_frozen(lab, step, action):
    if step == "InverseCovariance":
        lab.sum_v_by_rows()
    lab.fault = {"in": step, "do": action}
    lab.run("--workers", 2)
    assert lab.struck()
    assert lab.is_exact()
    assert not lab.alive()


def test_the_run_is_killed_at_any_point(lab):
    old_job = lab.job | {"where": "dec > 0"}
    lab.fault = {"at_move": -1}
    catsieve.run(old_job, output=lab.output, workers=0)
    lab.run("--workers", 0, "--overwrite")
    last, every, new = int((lab.home / "moves").read_text()), lab.tasks(), lab.expected()
    outcomes = set()
    for move in [0, 7, 15, 26, 37, *range(last - 6, last + 1)]:
        old = stored_bytes(catsieve.run(old_job, output=lab.output, workers=0, overwrite=True))
        lab.fault = {"at_move": move}
        lab.finish(lab.start("--workers", 0, "--overwrite"), -signal.SIGKILL)
        first, found = lab.tasks(), stored_bytes(catsieve.open(lab.output))
        assert found in (old, new)
        outcomes.add(found == new)
        lab.fault = {}
        lab.run("--workers", 0, *(["--overwrite"] if found == old else []))
        assert len(first) + len(lab.tasks()) <= len(every) + 1  # only the chunk in hand is redone
        assert lab.is_exact()
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_run_leaves_nothing_running_and_goes_on(lab, number, status):
    lab.fault = {"in": "Weigh", "do": "pause"}
    run = lab.start("--workers", 2)
    lab.struck()
    time.sleep(1)
    run.send_signal(number)
    lab.fails(run, status)
    lab.until(lambda: not lab.alive(), 5 if number == signal.SIGKILL else 0)
    assert not lab.output.exists()
    lab.tasks()
    assert "chunks were done before" in lab.run("--workers", 1)
    assert 0 < len(lab.tasks()) < 8
    assert lab.is_exact()


def test_a_worker_runs_out_of_memory(lab):
    lab.fault = {"in": "Weigh", "do": "hog"}
    text = lab.fails(lab.start("--workers", 2, "--memory-limit", "600MiB"))
    assert all(words in text for words in ("part.5.parquet", "out of memory", "600.00 MiB"))


def test_an_input_changes_between_passes(lab):
    lab.sum_v_by_rows()
    lab.fault = {"in": "InverseCovariance", "do": "pause"}
    run = lab.start("--workers", 1)
    lab.struck()
    (lab.catalog / "part.0.parquet").write_bytes((lab.catalog / "part.1.parquet").read_bytes())
    lab.go()
    assert "part.0.parquet changed during the run" in lab.fails(run)
    lab.tasks()
    lab.run("--workers", 1)
    assert len(lab.tasks()) == 30  # nothing is served from before the change
    assert lab.is_exact()


@pytest.mark.parametrize("damage", ["truncated", "one bit"])
def test_a_damaged_file_is_named(lab, damage):
    raw = bytearray((path := lab.catalog / "part.7.parquet").read_bytes())
    raw[1_000] ^= 1
    path.write_bytes(raw[:-100] if damage == "truncated" else raw)
    assert "part.7.parquet cannot be read" in lab.fails(lab.start("--workers", 2))
    assert not lab.output.exists()


def test_the_disk_fills(lab, privileged):
    disk = lab.output.parent
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], check=True)
    try:
        old = stored_bytes(
            catsieve.run(lab.job | {"where": "dec > 0"}, output=lab.output, workers=0)
        )
        lab.fault = {"in": "Weigh", "do": "pause"}
        run = lab.start("--workers", 1, "--overwrite")
        lab.struck()
        subprocess.run(
            ["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True, check=False
        )
        lab.go()
        text = lab.fails(run)
        assert f"cannot write {disk}/" in text
        assert "No space left" in text
        assert stored_bytes(catsieve.open(lab.output)) == old
        (disk / "filler").unlink()
        assert "done before" in lab.run("--workers", 1, "--overwrite")
        assert lab.is_exact()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_two_runs_aim_at_one_output_inside_the_catalog(lab):
    lab.fault, lab.output = {"in": "Weigh", "do": "pause"}, lab.catalog / "results" / "out"
    first = lab.start("--workers", 1)
    lab.struck()
    assert "another run is writing" in lab.fails(lab.start("--workers", 1), 2)
    lab.go()
    lab.finish(first)
    assert "up to date" in lab.run()
    assert lab.is_exact()


def test_the_dashboard_is_served_on_loopback_on_request(lab):
    lab.fault = {"in": "Weigh", "do": "pause"}
    run = lab.start("--workers", 1, "--dashboard")
    lab.struck()
    address = run.log.read_text().split()[1]
    assert address.startswith("http://127.0.0.1:")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert b"Dask" in page.read()
    lab.go()
    lab.finish(run)
    assert os.listdir(lab.output.parent) == ["out"]
