"""Which part of a split fit each row belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from catsieve.arrays import Ints
from catsieve.cube.codes import MISSING
from catsieve.cube.grid import Grid
from catsieve.expression.tree import Expression, Rows
from catsieve.fit.sides import Part

Selector = Ints | slice  # of some of a batch's rows


@dataclass(frozen=True)
class Split:
    """A part for each cell of a grid. With a `side`, each cell has two `Part`s."""

    grid: Grid
    variables: tuple[Expression, ...]
    side: Expression | None = (
        None  # a condition, which parts the rows that pass from those that fail
    )
    unfitted: Sequence[int] = ()  # cells, whose rows count as missing

    def __len__(self) -> int:
        return self.grid.size * (2 if self.side else 1)

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self.variables, self.side]

    def without(self, cells: Sequence[int]) -> "Split":
        return replace(self, unfitted=sorted(cells))

    def parts(self, rows: Rows) -> Ints:
        """Return each row's part, `MISSING` or `OUTSIDE`."""
        parts = np.zeros(rows.length, np.int64)
        if self.variables:
            parts = self.grid.locate(parts, [rows[variable] for variable in self.variables])
            parts[np.isin(parts, self.unfitted)] = MISSING
        if self.side is None:
            return parts
        return np.where(parts < 0, parts, Part(parts, rows.true(self.side)).number)


def by_part(parts: Ints | None) -> Iterator[tuple[int, Selector]]:
    """Yield each part that has rows, with those rows. With no split, all are in part 0."""
    if parts is None:
        yield 0, slice(None)
    elif len(parts):
        order = np.argsort(parts.astype(np.int16), kind="stable")  # which is then a radix sort
        for rows in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            yield int(parts[rows[0]]), rows
