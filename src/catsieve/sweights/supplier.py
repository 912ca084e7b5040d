"""The `sw_` columns, for any reduction whose expressions use them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values, to_arrow
from catsieve.sweights.observable import Observable, UsedRows, scattered
from catsieve.sweights.weigher import Weighers


@dataclass(frozen=True)
class WeighedBatch:
    rows: UsedRows
    weights: Floats  # w, components by the used rows
    columns: Mapping[str, Floats]  # u·w for every row of the batch; NaN for those not used
    deviation: float  # the most by which a row's w miss a sum of 1

    @property
    def is_beyond(self) -> Bools:
        """Which rows have no sWeights only because they lie beyond the range or the split."""
        return self.rows.complete & ~self.rows.used

    def column(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def arrays(self) -> dict[str, pa.Array]:
        return {name: to_arrow(Values(w), len(w)) for name, w in self.columns.items()}


@dataclass(frozen=True)
class WeightSupplier:
    observable: Observable
    weighers: Weighers

    @property
    def columns(self) -> list[str]:
        return self.weighers.first.columns

    names = columns

    @property
    def expressions(self) -> list[Expression | None]:
        return self.observable.expressions

    def supply(self, rows: Rows) -> WeighedBatch:
        used = self.observable.select(rows)
        weights = self.weighers(used.x, used.parts)
        totals = reduce(np.add, weights)
        deviation = max(
            np.fmax.reduce(totals, initial=1.0) - 1, 1 - np.fmin.reduce(totals, initial=1.0)
        )
        columns = scattered(weights if used.u is None else weights * used.u, used.used)
        return WeighedBatch(
            used, weights, dict(zip(self.columns, columns, strict=True)), float(deviation)
        )
