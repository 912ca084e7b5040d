"""The `sw_` columns, for any reduction whose expressions use them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.arrays import Floats
from catsieve.expression.tree import Expression, Rows, Supplied
from catsieve.expression.values import Values, to_arrow
from catsieve.sweights.observable import Observable, UsedRows, scattered
from catsieve.sweights.weigher import Weigher

# True for a row that has no sWeights only because it lies beyond the observable's range.
BEYOND_RANGE = Supplied("beyond the range")


@dataclass(frozen=True)
class WeighedBatch:
    rows: UsedRows
    columns: Mapping[str, Floats]  # u·w for every row of the batch; NaN for those not used
    deviation: float  # the most by which a row's w miss a sum of 1

    def column(self, name: str) -> NDArray[Any]:
        if name == BEYOND_RANGE.name:
            return self.rows.complete & ~self.rows.used
        return self.columns[name]

    def arrays(self) -> dict[str, pa.Array]:
        return {name: to_arrow(Values(w), len(w)) for name, w in self.columns.items()}


@dataclass(frozen=True)
class WeightSupplier:
    observable: Observable
    weigher: Weigher

    @property
    def names(self) -> list[str]:
        return [*self.weigher.columns, BEYOND_RANGE.name]

    @property
    def expressions(self) -> list[Expression | None]:
        return self.observable.expressions

    def supply(self, rows: Rows) -> WeighedBatch:
        used = self.observable.select(rows)
        weights = self.weigher(used.x)
        deviation = np.fmax.reduce(np.abs(weights.sum(axis=0) - 1), initial=0.0)
        columns = scattered(weights if used.u is None else weights * used.u, used.used)
        return WeighedBatch(
            used, dict(zip(self.weigher.columns, columns, strict=True)), float(deviation)
        )
