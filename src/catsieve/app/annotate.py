"""The pass of `apply` and `convert`: a row out for each row in, with any new columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from catsieve.analysis.base import Annotator
from catsieve.arrays import Floats
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.expression.tree import Expression, Rows
from catsieve.storage.parts import Kept, PartWriter, origin
from catsieve.storage.staging import Staging

# Rows are looked up together, since each look-up may have to load shards of a cube.
_WAITING_ROWS = 1 << 20


@dataclass(frozen=True)
class Written(Partial):
    files: list[str]
    rows: int
    sums: list[Floats]  # each annotator's; none if there were no rows


@dataclass(frozen=True)
class Annotate(Reduction[Written]):
    annotators: Sequence[Annotator]
    keep: Mapping[str, Kept]
    staging: Staging
    with_origin: bool = True

    partial_type = Written

    @property
    def expressions(self) -> list[Expression | None]:
        return annotation_expressions(self.annotators, self.keep)

    def start(self, chunk: int) -> Tally[Written]:
        return _Annotating(self, chunk)

    def merge(self, left: Written, right: Written) -> Written:
        sums = _added(left.sums, right.sums)
        return Written(left.files + right.files, left.rows + right.rows, sums)

    def files(self, sums: Written) -> list[str]:
        return sums.files


def annotation_expressions(
    annotators: Sequence[Annotator], keep: Mapping[str, Kept]
) -> list[Expression | None]:
    used = [expression for annotator in annotators for expression in annotator.expressions]
    return [*used, *(kept.expression for kept in keep.values())]


def _added(left: list[Floats], right: list[Floats]) -> list[Floats]:
    if not (left and right):
        return left or right
    return [earlier + later for earlier, later in zip(left, right, strict=True)]


class _Annotating:
    def __init__(self, annotate: Annotate, chunk: int) -> None:
        self._annotate = annotate
        self._part = PartWriter(annotate.staging, "", chunk, annotate.keep)
        self._waiting: list[Rows] = []
        self._rows = 0
        self._sums: list[Floats] = []

    def add(self, rows: Rows) -> None:
        self._waiting.append(rows)
        self._rows += rows.length
        waiting = sum(batch.length for batch in self._waiting)
        if waiting >= _WAITING_ROWS or not self._annotate.annotators:
            self._flush()

    def _flush(self) -> None:
        batches = self._waiting
        self._waiting = []
        annotations = [annotator.annotate(batches) for annotator in self._annotate.annotators]
        self._sums = _added(self._sums, [annotation.sums for annotation in annotations])
        columns = {name: array for part in annotations for name, array in part.columns.items()}
        first = 0
        for rows in batches:
            new = {name: array.slice(first, rows.length) for name, array in columns.items()}
            self._part.add(rows, new, origin(rows) if self._annotate.with_origin else {})
            first += rows.length

    def finish(self) -> Written:
        if self._waiting:
            self._flush()
        return Written(self._part.finish(), self._rows, self._sums)
