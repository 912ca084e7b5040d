"""What runs on a worker for each chunk."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from catsieve.catalog.chunks import Chunk
from catsieve.catalog.files import File, patiently
from catsieve.errors import DataError, JobError, RunError
from catsieve.expression.tree import Expression
from catsieve.passes.base import Starter, Sums
from catsieve.passes.scratch import Staging, writing

# Told how many of the current chunk's rows are done. The executor sets it.
REPORT: ContextVar[Callable[[int], None]] = ContextVar("report")
_REPORT_SECONDS = 1


@dataclass(frozen=True)
class Scan:
    """Reads a chunk once, for any number of named passes."""

    starters: dict[str, Starter]
    columns: Sequence[str]
    where: Expression | None  # a cut whose failing rows no pass looks at
    staging: Staging

    def __call__(self, chunk: Chunk) -> Sums:
        return patiently(lambda: self._once(chunk))

    def _once(self, chunk: Chunk) -> Sums:
        passes = {name: start(chunk.index) for name, start in self.starters.items()}
        done, reported = 0, time.monotonic()
        for rows in chunk.batches(self.columns, self.where):
            try:
                for one in passes.values():
                    one.add(rows)
            except (DataError, JobError) as error:
                raise DataError(f"{rows.file}: {error}") from error
            done += rows.length
            if time.monotonic() > reported + _REPORT_SECONDS:
                if not self.staging.attempt.exists():
                    raise RunError("the run has ended.")
                REPORT.get()(done)
                reported = time.monotonic()
        return {name: one.finish() for name, one in passes.items()}


def check_reach(files: Sequence[File], staging: Staging, item: object) -> None:
    """Raise unless this worker sees the same input as the run, and can write its output."""
    try:
        for file in files:
            file.check_unchanged()
        with writing(staging.root.parent.parent):
            staging.draft().touch()
    except (DataError, RunError) as error:
        raise RunError(
            f"a worker is not fit for this job: {error} "
            "Workers need the input and the output at the same paths."
        ) from error
