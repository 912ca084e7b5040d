"""Workers in the jobs of a batch system.

dask-jobqueue writes, submits and cancels the jobs. Its own clusters hide a refused submission and
do not replace a lost job, so the jobs are kept up here.
"""

import asyncio
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Client
from distributed.utils import get_ip_interface

from catsieve.engine.launch.placement import Placement
from catsieve.engine.launch.remote import OnCluster, OwnKeeper
from catsieve.engine.launch.scheduler import own_scheduler
from catsieve.engine.launch.scripts import make_job, read_cluster
from catsieve.engine.launch.spec import ClusterFile
from catsieve.errors import JobError, RunError
from catsieve.storage.staging import Staging, writing

_FAILURES = 3  # jobs in a row that end without a worker
_GRACE_SECONDS = 30  # for a nanny to restart its worker
_QUEUE_SECONDS = 20  # between questions to the batch system


@dataclass
class _Job:
    job: Any
    seen: float | None = None  # when one of its workers was last connected


class _Batch(OwnKeeper):
    def __init__(self, client: Client, settings: ClusterFile, kind: type, folder: Path) -> None:
        self._client = client
        self._settings = settings
        self._kind = kind
        self._folder = folder
        self._jobs: dict[str, _Job] = {}
        self._made = self._failures = 0
        self._tended = 0.0
        self._asked = time.monotonic()
        self._turn = asyncio.Lock()
        self.expected_workers = settings.jobs * settings.cores

    async def _in_turn(self, *actions: Any) -> None:
        """Run submissions and cancellations in order, so that an interrupt loses no job's id."""
        async with self._turn:
            for action in actions:
                await action()

    def tend(self) -> None:
        if (now := time.monotonic()) < self._tended + 1:
            return
        self._tended = now
        workers = list(self._client.cluster.scheduler.workers.values())
        connected = {"-".join(str(worker.name).split("-")[:2]) for worker in workers}
        queued = self._queued()
        for name, submitted in list(self._jobs.items()):
            if name in connected:
                submitted.seen = now
                self._failures = 0
            elif (
                (self._folder / f"{name}.ended").exists()
                or (submitted.seen is not None and now > submitted.seen + _GRACE_SECONDS)
                or (queued is not None and submitted.job.job_id not in queued)
            ):
                self._failures += submitted.seen is None
                self._client.sync(self._in_turn, submitted.job.close)
                del self._jobs[name]
        if not connected and self._failures >= _FAILURES:
            raise RunError(f"{self._failures} jobs ended before a worker connected. {self._log()}")
        for _ in range(min(self._settings.jobs - len(self._jobs), 20)):
            if not self._submit(needed=not self._jobs):
                break

    def _submit(self, *, needed: bool) -> bool:
        name = f"job-{self._made}"
        self._made = self._made + 1
        job = make_job(
            self._settings, self._kind, self._client.scheduler.address, name, self._folder
        )
        self._jobs[name] = _Job(job)
        try:
            self._client.sync(self._in_turn, job.start)
        except (RuntimeError, OSError, ValueError) as error:
            del self._jobs[name]
            words = str(error).rpartition("stderr:\n")[2].strip() or str(error)
            if needed:
                raise RunError(f"{job.submit_command} refused the job: {words}") from error
            # Often a cap on jobs: go on with those there are, and ask again later.
            self._tended += _QUEUE_SECONDS
            return False
        return True

    def _queued(self) -> set[str] | None:
        """Return the ids in SLURM's queue, now and then. A job cancelled there leaves no mark."""
        if self._settings.type != "slurm" or time.monotonic() < self._asked + _QUEUE_SECONDS:
            return None
        self._asked = time.monotonic()
        ids: set[str] = set()
        try:
            for cluster in {submitted.job.cluster for submitted in self._jobs.values()}:
                command = ["squeue", "--me", "--all", "--noheader", "--format=%A"]
                command += ["-M", cluster] if cluster else []
                listed = subprocess.check_output(
                    command, text=True, timeout=30, stderr=subprocess.DEVNULL
                )
                ids.update(listed.split())
            return ids
        except (OSError, subprocess.SubprocessError):
            return None

    def _log(self) -> str:
        folder = Path(self._settings.options.get("log_directory", self._folder))
        logs = [
            p
            for p in folder.iterdir()
            if p.name not in ("key", "cert") and p.is_file() and p.stat().st_size
        ]
        if not logs:
            return "They wrote no log. Check that the nodes can write to the output's folder."
        text = max(logs, key=lambda path: path.stat().st_mtime).read_text(errors="replace")
        return "The last log ends:\n" + "\n".join(text.splitlines()[-6:])

    def absence(self) -> str:
        ids = ", ".join(str(submitted.job.job_id) for submitted in list(self._jobs.values())[:5])
        return f"Its jobs ({ids}) were still queued, or could not reach it."

    def stop(self) -> None:
        self._client.sync(
            self._in_turn, *(submitted.job.close for submitted in self._jobs.values())
        )


@contextmanager
def batch_cluster(placement: Placement, staging: Staging) -> Iterator[OnCluster]:
    settings, kind = read_cluster(placement.cluster)
    home = str(Path(settings.shared_temp_directory or staging.attempt).expanduser().absolute())
    if shlex.quote(home) != home:
        raise JobError(
            f"a job script cannot name {home}. In the cluster file, set `shared_temp_directory` to "
            "a folder that the nodes share, with no spaces or signs in its path."
        )
    interface = settings.options.get("interface")
    try:
        host = settings.host or (get_ip_interface(interface) if interface else socket.gethostname())
    except ValueError as error:
        raise JobError(f"the cluster: {error}") from error

    with writing(Path(home)):
        private = TemporaryDirectory(prefix="cluster-", dir=home, ignore_cleanup_errors=True)
    with (
        private as folder,
        own_scheduler(
            Path(folder), dashboard=placement.dashboard, host=host, port=settings.port
        ) as client,
    ):
        keeper = _Batch(client, settings, kind, Path(folder))
        try:
            yield OnCluster(
                client, keeper, settings.wait if placement.wait is None else placement.wait
            )
        finally:
            keeper.stop()
