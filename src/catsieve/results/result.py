"""A stored result."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from catsieve.errors import DataError, JobError, UnknownNameError, quoted, suggestion
from catsieve.job.job import Job
from catsieve.results.folder import RECORD, Folder, Record
from catsieve.results.selection import SelectionFunction
from catsieve.results.store import StoredCube
from catsieve.results.summary import summary
from catsieve.results.sweights import SWeights


class _Subsamples(dict[str, SelectionFunction]):
    def __missing__(self, name: str) -> SelectionFunction:
        raise UnknownNameError(f'there is no subsample "{name}". {suggestion(str(name), self)}')


class Result:
    """What a job produced. `record` is the content of `result.json`."""

    def __init__(self, path: Path, record: Record) -> None:
        self.path = path
        self.record = record
        self.job = Job.model_validate(record["job"])
        self.warnings: list[str] = record["warnings"]

    @cached_property
    def selection(self) -> Mapping[str, SelectionFunction]:
        """The selection function of each subsample, by name."""
        section = self.job.selection
        if section is None:
            raise JobError(f"the job of {self.path} had no `selection` section.")
        record, grid = self.record["selection"], section.grid()
        cube = StoredCube(self.path, record["shards"])
        return _Subsamples(
            (name, SelectionFunction(name, grid, section.prior, dict(record["rows"]), cube))
            for name in section.subsamples
        )

    @cached_property
    def sweights(self) -> SWeights:
        if self.job.sweights is None:
            raise JobError(f"the job of {self.path} had no `sweights` section.")
        return SWeights(self.path, self.job.sweights, self.record["sweights"])

    def summary(self) -> str:
        return f"{summary(self.job, self.record)}\n\nResult: {self.path}"

    def __repr__(self) -> str:
        return self.summary()


def open(path: str | os.PathLike[str]) -> Result:
    """Open the result in a folder."""
    given = Path(path)
    folder = Folder(given.parent if given.name == RECORD else given)
    record = folder.record()
    if record is None:
        raise JobError(f"{path} is not a catsieve result: a folder that holds its {RECORD}.")
    if damaged := folder.damaged(record):
        raise DataError(
            f"{folder.path} is not whole: {quoted(damaged[:3])} missing or changed. "
            "Copy it again, or rerun the job with --overwrite."
        )
    return Result(folder.path, record)
