import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from helpers import PEAK, RVS, masses, stored_bytes, write

import catsieve
from catsieve.demo.stars import stars
from catsieve.selection import shards


class Lab:
    """A job with every kind of pass, and real processes to run it in."""

    def __init__(self, home):
        self.home, self.output, self.processes = home, home / "results" / "out", []
        table = stars(20_000, 1).append_column("mass", pa.array(masses(1, 4_000, 16_000)["mass"]))
        self.catalog = write(
            home / "in", table, range(2_000, 20_000, 2_000), write_page_checksum=True
        )
        self.job = RVS | {"catalog": str(self.catalog), "sweights": PEAK}
        (home / "job.yaml").write_text(json.dumps(self.job))
        self.fault, self.environment = {}, {}

    def sum_v_by_rows(self):
        """Fit in two observables, for which V⁻¹ always takes a pass of its own."""
        components = {
            name: {"shapes": {"mass": shape, "dec": {"shape": "uniform"}}}
            for name, shape in PEAK["components"].items()
        }
        ranges = {"mass": PEAK["range"], "dec": [-90, 90]}
        self.job["sweights"] = {"observables": ranges, "components": components}
        (self.home / "job.yaml").write_text(json.dumps(self.job))

    def expected(self):
        return stored_bytes(
            catsieve.run(self.job, output=self.home / "plain", workers=0, overwrite=True)
        )

    def spawn(self, *command, prefix=(), **environment):
        hooks = {
            "PYTHONPATH": str(Path(__file__).parent / "hooks"),
            "FAULT_HOME": str(self.home),
            "FAULT": json.dumps(self.fault),
        }
        with (self.home / f"log-{len(self.processes)}").open("w") as log:
            process = subprocess.Popen(
                [*prefix, *map(str, command)],
                env=os.environ | hooks | self.environment | environment,
                stdout=log,
                stderr=log,
                cwd=self.home,
            )
        process.log = Path(log.name)
        self.processes.append(process)
        return process

    def start(self, *options, **more):
        return self.spawn(
            sys.executable,
            "-m",
            "catsieve",
            "run",
            "job.yaml",
            "--output",
            self.output,
            *options,
            **more,
        )

    def finish(self, process, status=0):
        assert process.wait(150) == status, process.log.read_text()
        return process.log.read_text()

    def fails(self, process, status=1):
        """Return the message, which must be a few lines and no traceback."""
        text = self.finish(process, status)
        assert len(text.splitlines()) < 12, text
        return text

    def run(self, *options, **more):
        return self.finish(self.start(*options, **more))

    def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, [p.log.read_text()[-2000:] for p in self.processes]
            time.sleep(0.05)
        return found

    def struck(self):
        """Wait for the fault, and return the ids of its process and its batch job."""
        path = self.home / "pid"
        return self.until(lambda: path.exists() and path.read_text().split())

    def go(self):
        (self.home / "go").touch()

    def tasks(self):
        path = self.home / "tasks"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    def alive(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FAULT_HOME") == str(self.home):
                    found.append(process)
        return found

    def is_exact(self):
        result = catsieve.open(self.output)
        assert stored_bytes(result) == self.expected()
        assert os.listdir(self.output.parent) == ["out"]
        found = {str(p.relative_to(self.output)) for p in self.output.rglob("*") if p.is_file()}
        return found == {"result.json", *result.record["files"]}

    def dask(self, program, *options, **more):
        quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        own = ("--nthreads", 1, "--no-nanny") if program == "worker" else ()
        return self.spawn(
            sys.executable, "-m", f"distributed.cli.dask_{program}", *quiet, *own, *options, **more
        )

    def scheduler(self, workers, host="127.0.0.1", **more):
        """Start a scheduler and workers, as a user would, and return them with its file."""
        file = self.home / "scheduler.json"
        scheduler = self.dask(
            "scheduler", "--host", host, "--port", 0, "--scheduler-file", file, **more
        )
        self.until(lambda: file.exists() and file.stat().st_size)
        return (
            file,
            scheduler,
            [self.dask("worker", "--scheduler-file", file, "--host", host) for _ in range(workers)],
        )


@pytest.fixture
def lab(tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CELLS", 3_000)
    lab = Lab(tmp_path)
    yield lab
    for process in lab.alive():
        with suppress(psutil.Error):
            process.kill()
    for process in lab.processes:
        process.wait()


@pytest.fixture
def privileged():
    if (
        not shutil.which("ip")
        or subprocess.run(["unshare", "-n", "-m", "true"], check=False).returncode
    ):
        pytest.skip("needs root, with network namespaces and iproute2")


@pytest.fixture
def namespace(lab, privileged):
    """Make a network of its own; return its holder's id and the words that run a command in it."""

    def make():
        holder = lab.spawn(
            "unshare", "-n", "sh", "-c", "ip link set lo up; echo up; exec sleep 900"
        )
        lab.until(holder.log.read_text)
        return holder.pid, ["nsenter", "-t", str(holder.pid), "-n"]

    return make
