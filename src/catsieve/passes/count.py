"""Counting trials and successes in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from catsieve.cube.codes import MISSING
from catsieve.cube.sparse import Accumulator
from catsieve.expression.tree import Expression, Rows
from catsieve.passes import shards
from catsieve.passes.base import Sums, account
from catsieve.passes.cells import Locator
from catsieve.passes.scratch import Staging


@dataclass(frozen=True)
class Selection:
    where: Expression | None
    locator: Locator
    subsamples: Mapping[str, Expression]

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.where, *self.locator.expressions, *self.subsamples.values()]


class Count:
    """Bins a chunk into its own sparse cube, and leaves that for `shards` to merge."""

    def __init__(self, selection: Selection, staging: Staging, index: int) -> None:
        self._selection, self._staging, self._index = selection, staging, index
        self._read = 0
        names = ["n", *(f"k_{name}" for name in selection.subsamples)]
        self._cells = Accumulator(dict.fromkeys(names, np.int64))

    def add(self, rows: Rows) -> None:
        self._read += rows.length
        rows = rows.where(self._selection.where)
        amounts = {f"k_{name}": rows.true(one) for name, one in self._selection.subsamples.items()}
        amounts["n"] = np.ones(rows.length, np.bool_)
        # The codes for rows with no cell are counted like cells, which spares a branch.
        self._cells.add(self._selection.locator.keys(rows), amounts)

    def finish(self) -> Sums:
        everything = self._cells.cube()
        cube = everything.between(0, self._selection.locator.grid.size)
        missing = everything.between(MISSING, MISSING + 1)
        kept, missed, used = (part.sums["n"].sum() for part in (everything, missing, cube))
        return {
            "rows": account(self._read, kept, missed, used),
            "totals": {name: sums.sum().item() for name, sums in cube.sums.items()},
            "partials": [shards.spill(cube, self._staging, self._index)],
        }
