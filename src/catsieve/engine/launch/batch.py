"""Workers in the jobs of a batch system.

dask-jobqueue writes, submits and cancels the jobs. Its own clusters hide a refused submission and
do not replace a lost job, so the jobs are kept up here.
"""

import asyncio
import inspect
import re
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client
from distributed.utils import get_ip_interface

from catsieve.engine.launch.nursery import LOOPBACK, ONE_THREAD
from catsieve.engine.launch.placement import Placement
from catsieve.engine.launch.remote import OnCluster, OwnKeeper
from catsieve.engine.launch.scheduler import own_scheduler
from catsieve.engine.launch.spec import ClusterFile
from catsieve.errors import JobError, RunError, missing_extra, suggestion
from catsieve.spec.document import Document
from catsieve.storage.staging import Staging, writing

_CLASSES = {"slurm": "SLURM", "pbs": "PBS", "htcondor": "HTCondor", "lsf": "LSF", "sge": "SGE"}
_FAILURES = 3  # jobs in a row that end without a worker
_GRACE_SECONDS = 30  # for a nanny to restart its worker
_QUEUE_SECONDS = 20  # between questions to the batch system
_ENVIRONMENT = ONE_THREAD | {
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    # There is nothing to spill, and a paused worker would never come back.
    **{f"DASK_DISTRIBUTED__WORKER__MEMORY__{key}": "False" for key in ("TARGET", "SPILL", "PAUSE")},
}


def read_cluster(source: Any) -> tuple[ClusterFile, type]:
    """Return the checked file, and dask-jobqueue's class for its jobs."""
    document = Document.of(source, "the cluster")
    settings = document.validate(ClusterFile)
    try:
        kind = getattr(
            import_module(f"dask_jobqueue.{settings.type}"), f"{_CLASSES[settings.type]}Job"
        )
    except ImportError as error:
        raise missing_extra("--cluster", "cluster") from error
    known = {name for base in kind.__mro__[:2] for name in inspect.signature(base).parameters}
    for key in settings.model_extra or ():
        if key.replace("-", "_") not in known:
            advice = suggestion(key, sorted({*known, *ClusterFile.model_fields}))
            raise JobError(f'{document.place(key)}: unknown key "{key}". {advice}')
    return settings, kind


@cache
def _mended(kind: Any) -> Any:
    class Job(kind):  # type: ignore[misc]
        cluster = ""  # of SLURM's, if the job went to another than the local one

        def _job_id_from_submit_output(self, out: str) -> str:
            if named := re.search(r"(?: on cluster |^[0-9]+;)([\w.-]+)", out):
                self.cluster = named[1]
                self.cancel_command = f"{kind.cancel_command} -M {self.cluster}"
            return str(super()._job_id_from_submit_output(out))

        async def _submit_job(self, script: str) -> Any:
            if not getattr(self, "use_stdin", False):
                return await super()._submit_job(script)
            # LSF's own way throws bsub's complaints away.
            return await self._call([f"{self.submit_command} < {shlex.quote(script)}"], shell=True)

    return Job


def make_job(settings: ClusterFile, kind: type, address: str, name: str, folder: Path) -> Any:
    """Return a job whose workers use the keys in `folder`, and which leaves a mark as it ends."""
    options = {"processes": settings.cores, "log_directory": str(folder), **settings.options}

    def listed(key: str) -> list[str]:
        given = options.get(key) or dask.config.get(f"jobqueue.{settings.type}.{key}", None) or []
        return [given] if isinstance(given, str) else list(given)

    options["job_script_prologue"] = [
        f"trap 'touch {folder / name}.ended 2>/dev/null' EXIT",
        *listed("job_script_prologue"),
        *(f"export {key}={shlex.quote(value)}" for key, value in _ENVIRONMENT.items()),
    ]
    options["worker_extra_args"] = [
        *listed("worker_extra_args"),
        *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
        *(
            "--tls-ca-file",
            f"{folder}/cert",
            "--tls-cert",
            f"{folder}/cert",
            "--tls-key",
            f"{folder}/key",
        ),
    ]
    try:
        return _mended(kind)(
            address, name, cores=settings.cores, memory=settings.memory, protocol="tls", **options
        )
    except (TypeError, ValueError) as error:
        raise JobError(f"the cluster: {error}") from error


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
