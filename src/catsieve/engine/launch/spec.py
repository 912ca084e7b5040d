"""The file that `--cluster` takes. It is no part of a job, but is read and checked like one."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from catsieve.spec.base import Positive, Section, Whole, problem

_OURS = ("security", "protocol", "scheduler", "name", "worker_command")


class ClusterFile(Section):
    """Any further keys go to dask-jobqueue, with `-` read as `_`."""

    model_config = ConfigDict(extra="allow")

    type: Literal["slurm", "pbs", "htcondor", "lsf", "sge"]
    jobs: Annotated[Whole, Field(ge=1, le=10_000)]
    cores: Annotated[Whole, Field(ge=1)]
    memory: str
    wait: Positive = 6 * 3600
    host: str | None = None
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 0
    shared_temp_directory: str | None = None

    def check(self) -> None:
        for key in _OURS:
            if key in self.options:
                raise problem("catsieve sets this itself. Remove it.", key)

    @property
    def options(self) -> dict[str, Any]:
        return {key.replace("-", "_"): value for key, value in (self.model_extra or {}).items()}
