"""Counting trials and successes in each cell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from catsieve.cube.codes import MISSING
from catsieve.cube.sparse import Accumulator
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Bools
from catsieve.passes import shards
from catsieve.passes.base import Sums, account
from catsieve.passes.cells import Locator
from catsieve.passes.members import IdList, Matcher
from catsieve.passes.scratch import Staging


@dataclass(frozen=True)
class Selection:
    where: Expression | None
    locator: Locator
    subsamples: Mapping[str, Expression | IdList]

    @property
    def expressions(self) -> list[Expression | None]:
        own = (one.key if isinstance(one, IdList) else one for one in self.subsamples.values())
        return [self.where, *self.locator.expressions, *own]


class Count:
    """Bins a chunk into its own sparse cube, and leaves that for `shards` to merge."""

    def __init__(self, selection: Selection, staging: Staging, index: int) -> None:
        self._selection, self._staging, self._index = selection, staging, index
        self._read = 0
        self._tests: dict[str, Callable[[Rows], Bools]] = {
            name: Matcher(one, staging, index)
            if isinstance(one, IdList)
            else methodcaller("true", one)
            for name, one in selection.subsamples.items()
        }
        names = ["n", *(f"k_{name}" for name in selection.subsamples)]
        self._cells = Accumulator(dict.fromkeys(names, np.int64))

    def add(self, rows: Rows) -> None:
        self._read += rows.length
        rows = rows.where(self._selection.where)
        amounts = {f"k_{name}": test(rows) for name, test in self._tests.items()}
        amounts["n"] = np.ones(rows.length, np.bool_)
        # The codes for rows with no cell are counted like cells, which spares a branch.
        self._cells.add(self._selection.locator.keys(rows), amounts)

    def finish(self) -> Sums:
        for test in self._tests.values():
            if isinstance(test, Matcher):
                test.finish()
        everything = self._cells.cube()
        cube = everything.between(0, self._selection.locator.grid.size)
        missing = everything.between(MISSING, MISSING + 1)
        kept, missed, used = (part.sums["n"].sum() for part in (everything, missing, cube))
        return {
            "rows": account(self._read, kept, missed, used),
            "totals": {name: sums.sum().item() for name, sums in cube.sums.items()},
            "partials": [shards.spill(cube, self._staging, self._index)],
        }
