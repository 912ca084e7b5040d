"""What runs on a worker for each chunk."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from catsieve.catalog.chunks import Chunk
from catsieve.catalog.files import File
from catsieve.engine.reduction import Reduction
from catsieve.engine.spool import Spool
from catsieve.errors import DataError, JobError, RunError
from catsieve.expression.candidates import as_candidates, candidates_in
from catsieve.expression.detail import unseen_bits
from catsieve.expression.tree import Expression, Supplied, Supplier, columns_of, nodes_of
from catsieve.storage.staging import Staging, writing

# Told how many of the current task's rows are done. The executor sets it.
REPORT_ROWS: ContextVar[Callable[[int], None]] = ContextVar("report")
_LOOK_SECONDS = 1  # between looks at whether the run is still there


@dataclass(frozen=True)
class Scan:
    """Reads a chunk once, for any number of reductions, and returns the sums of each."""

    reductions: Sequence[Reduction[Any]]
    candidates: Sequence[int]  # into which each reduction has an event split; 0 for none
    suppliers: Mapping[str, Supplier[Any]]  # by the key of each column that they supply
    columns: Sequence[str]
    cut: Expression | None
    unseen: Mapping[str, int]  # the lowest bits of some columns, which no reduction sees
    staging: Staging
    spool: Spool | None = None

    @classmethod
    def of(
        cls,
        reductions: Sequence[Reduction[Any]],
        suppliers: Mapping[str, Supplier[Any]],
        staging: Staging,
    ) -> Self:
        """Work out from the reductions' expressions what to read, and which suppliers to send."""
        expressions = [used for reduction in reductions for used in reduction.expressions]
        keys = {node.signature for node in nodes_of(expressions) if isinstance(node, Supplied)}
        needed = {key: suppliers[key] for key in sorted(keys)}
        candidates = [candidates_in(reduction.expressions) for reduction in reductions]
        expressions += [used for supplier in needed.values() for used in supplier.expressions]
        cuts = {reduction.cut and reduction.cut.signature for reduction in reductions}
        shared_cut = reductions[0].cut if len(cuts) == 1 else None
        columns = columns_of(expressions)
        unseen = unseen_bits(expressions)
        return cls(reductions, candidates, needed, columns, shared_cut, unseen, staging)

    def __call__(self, chunk: Chunk, report: Callable[[int], None]) -> list[Any]:
        tallies = [reduction.start(chunk.index) for reduction in self.reductions]
        done = 0
        looked = time.monotonic()
        read = partial(chunk.batches, unseen=self.unseen)
        if self.spool:
            read = partial(self.spool.batches, chunk)
        for rows in read(self.columns, self.cut):
            forms = {count: as_candidates(rows, count) for count in set(self.candidates) - {0}}
            forms[0] = rows
            for form in forms.values():
                form.suppliers = self.suppliers
            try:
                for tally, count in zip(tallies, self.candidates, strict=True):
                    tally.add(forms[count])
            except (DataError, JobError) as error:
                raise DataError(f"{rows.file}: {error}") from error
            done += rows.length
            report(done)
            if time.monotonic() > looked + _LOOK_SECONDS:
                if not self.staging.attempt.exists():
                    raise RunError("the run has ended.")
                looked = time.monotonic()
        return [tally.finish() for tally in tallies]

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        return [
            reduction.merge(earlier, later)
            for reduction, earlier, later in zip(self.reductions, left, right, strict=True)
        ]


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
