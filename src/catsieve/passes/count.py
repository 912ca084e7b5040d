"""Counting trials and successes in each cell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np

from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.sparse import WEIGHT_SUMS, Accumulator
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Bools
from catsieve.passes import shards
from catsieve.passes.base import Sums, account
from catsieve.passes.cells import Locator
from catsieve.passes.members import IdList, Matcher
from catsieve.passes.observable import BEYOND_RANGE, weights_of
from catsieve.passes.scratch import Staging


@dataclass(frozen=True)
class Selection:
    where: Expression | None
    locator: Locator
    subsamples: Mapping[str, Expression | IdList]
    weight: Expression | None = None
    sweighted: bool = False

    @property
    def expressions(self) -> list[Expression | None]:
        own = (one.key if isinstance(one, IdList) else one for one in self.subsamples.values())
        return [self.where, self.weight, *self.locator.expressions, *own]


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
        names = [f"k_{name}" for name in selection.subsamples]
        weighted = selection.subsamples if selection.weight else ()
        sums = [f"{kind}_{name}" for name in weighted for kind in WEIGHT_SUMS]
        self._cells = Accumulator(
            dict.fromkeys(names, np.int64) | dict.fromkeys(sums, np.float64),
            selection.locator.grid.size,
        )

    def add(self, rows: Rows) -> None:
        self._read += rows.length
        rows = rows.where(self._selection.where)
        amounts: dict[str, Any] = {f"k_{name}": test(rows) for name, test in self._tests.items()}
        keys = self._selection.locator.keys(rows)
        if self._selection.weight:
            w = weights_of(rows, self._selection.weight)
            unweighted = np.isnan(w)
            beyond = self._selection.sweighted and rows[BEYOND_RANGE].data > 0
            keys = np.where(unweighted, np.minimum(keys, np.where(beyond, OUTSIDE, MISSING)), keys)
            w = np.where(unweighted, 0, w)
            for name in self._tests:
                passed = w * amounts[f"k_{name}"]
                sums = passed, w - passed, passed**2, (w - passed) ** 2
                amounts |= {f"{kind}_{name}": s for kind, s in zip(WEIGHT_SUMS, sums, strict=True)}
        # The codes for rows with no cell are counted like cells, which spares a branch.
        self._cells.add(keys, amounts)

    def finish(self) -> Sums:
        files = [test.finish() for test in self._tests.values() if isinstance(test, Matcher)]
        files.append(shards.spilt(self._staging, self._index))
        everything = self._cells.cube()
        cube = everything.between(0, self._selection.locator.grid.size)
        missing = everything.between(MISSING, MISSING + 1)
        kept, missed, used = (part.sums["n"].sum() for part in (everything, missing, cube))
        return {
            "rows": account(self._read, kept, missed, used),
            "totals": {name: sums.sum().item() for name, sums in cube.sums.items()},
            "files": [self._staging.name_of(path) for path in files],
            "partials": [shards.spill(cube, self._staging, self._index)],
        }
