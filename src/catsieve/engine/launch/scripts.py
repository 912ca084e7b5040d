"""A batch job's script, its submission, and its id. dask-jobqueue writes most of the script."""

import inspect
import os
import re
import shlex
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import dask

from catsieve.engine.launch.nursery import LOOPBACK, ONE_THREAD
from catsieve.engine.launch.spec import ClusterFile
from catsieve.errors import JobError, missing_extra, suggestion
from catsieve.spec.document import Document

_CLASSES = {"slurm": "SLURM", "pbs": "PBS", "htcondor": "HTCondor", "lsf": "LSF", "sge": "SGE"}
# The line of a submission's output that gives the job's id. A site's banner may have numbers too.
_ID_LINES = {
    "slurm": r"^Submitted batch job (?P<id>[0-9]+)(?: on cluster (?P<cluster>[\w.-]+))?",
    "lsf": r"^Job <(?P<id>[0-9]+)> is submitted",
    "sge": r"^Your job (?P<id>[0-9]+) .*has been submitted",
    "htcondor": r"submitted to cluster (?P<id>[0-9]+)",
}
# PBS prints the id alone, as do the others when asked to be terse.
_BARE_ID = r"(?P<id>[0-9]+(?:\.[A-Za-z][\w.-]*)?)(?:;(?P<cluster>[\w.-]+))?"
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


def _id_in(output: str, system: str) -> dict[str, str]:
    found = (
        list(re.finditer(_ID_LINES[system], output, re.MULTILINE)) if system in _ID_LINES else []
    )
    bare = (re.fullmatch(_BARE_ID, line.strip()) for line in output.splitlines())
    found = found or list(filter(None, bare))
    # PBS's id has its server's name, which tells it from a number on a line of its own.
    found = [match for match in found if "." in match["id"]] or found
    if len(found) != 1:
        raise ValueError(
            f"its output gives no one job id, so a job may be left in the queue: {output.strip()}"
        )
    return found[0].groupdict()


@cache
def _job_class(kind: Any, system: str) -> Any:
    class Job(kind):  # type: ignore[misc]
        cluster = ""  # of SLURM's, if the job went to another than the local one

        def _job_id_from_submit_output(self, out: str) -> str:
            found = _id_in(out, system)
            if cluster := found.get("cluster"):
                self.cluster = cluster
                self.cancel_command = f"{kind.cancel_command} -M {cluster}"
            return f"{found['id']}.0" if system == "htcondor" else found["id"]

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
    python = str(
        options.get("python")
        or dask.config.get(f"jobqueue.{settings.type}.python", None)
        or sys.executable
    )
    # Anything but a path is a command, such as `apptainer exec image python`.
    options["python"] = shlex.quote(python) if os.path.exists(python) else python
    if settings.type == "sge":
        options["job_extra_directives"] = _for_sge(listed("job_extra_directives"), settings.cores)
    logs = str(options["log_directory"])
    if re.search(r'["\n]', logs):
        raise JobError("the cluster: a job script cannot name a `log_directory` that has a quote.")
    try:
        job = _job_class(kind, settings.type)(
            address, name, cores=settings.cores, memory=settings.memory, protocol="tls", **options
        )
    except (TypeError, ValueError) as error:
        raise JobError(f"the cluster: {error}") from error
    if shlex.quote(logs) != logs and settings.type != "htcondor":
        job.job_header = re.sub(rf"(?<= ){re.escape(logs)}.*", r'"\g<0>"', job.job_header)
    return job


def _for_sge(directives: list[str], cores: int) -> list[str]:
    """SGE ignores a script's first line, and gives one core unless it is asked for more."""
    needed = ["-S /bin/bash", f"-pe smp {cores}"] if cores > 1 else ["-S /bin/bash"]
    given = {word for directive in directives for word in directive.split()}
    return directives + [directive for directive in needed if directive.split()[0] not in given]
