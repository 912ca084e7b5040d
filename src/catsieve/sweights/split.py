"""Which part of a split fit each row belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from catsieve.arrays import Ints
from catsieve.binding.binder import Binder
from catsieve.cube.codes import MISSING
from catsieve.cube.grid import Grid
from catsieve.expression.tree import Expression, Rows
from catsieve.fit.sides import Part

Selector = Ints | slice  # of some of a batch's rows


@dataclass(frozen=True)
class Parting:
    """How a fit is parted, in the job's words, so that another catalog can be parted alike."""

    grid: Grid = field(default_factory=lambda: Grid(None, ()))
    subsample: str | None = None  # whose two sides are fitted apart
    condition: str | None = None  # that subsample's, unless it is a list of ids

    @property
    def names(self) -> list[str]:
        axes = [axis.name for axis in self.grid.axes]
        return [*axes, "side"] if self.subsample else axes

    def known_to(self, binder: Binder) -> "Parting":
        """Return as much of it as a catalog has the columns for."""
        grid = Grid(None, tuple(axis for axis in self.grid.axes if binder.has(axis.name)))
        has_sides = self.condition is not None and binder.knows(self.condition)
        return replace(self, grid=grid) if has_sides else Parting(grid)

    def cell_within(self, fewer_axes: Grid, cell: int) -> int:
        """Return the cell that holds one of its own, in a grid of some of its axes."""
        _, bins = self.grid.split(np.array([cell]))
        kept = [bins[self.grid.place_of(axis.name)][0] for axis in fewer_axes.axes]
        return int(np.ravel_multi_index(kept, [len(axis) for axis in fewer_axes.axes]))


@dataclass(frozen=True)
class Split:
    """A part for each cell of a grid. With a `side`, each cell has two `Part`s."""

    grid: Grid
    variables: tuple[Expression, ...]
    side: Expression | None = None  # true for the rows that pass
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
            if self.unfitted:
                parts[np.isin(parts, self.unfitted)] = MISSING
        if self.side is None:
            return parts
        numbers = Part(parts, rows.true(self.side)).number
        return np.where(parts < 0, parts, numbers) if parts.min(initial=0) < 0 else numbers


def by_part(parts: Ints | None) -> Iterator[tuple[int, Selector]]:
    """Yield each part that has rows, with those rows. With no split, all are in part 0."""
    if parts is None:
        yield 0, slice(None)
    elif len(parts):
        order = np.argsort(parts.astype(np.int16), kind="stable")  # which is then a radix sort
        for rows in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            yield int(parts[rows[0]]), rows
