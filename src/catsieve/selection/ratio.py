"""Scale factors: one map over another on the same grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.grid import Grid
from catsieve.errors import JobError
from catsieve.selection.adding import refuse_unlike
from catsieve.selection.cellmap import CellMap
from catsieve.selection.estimators import STATUSES, Columns, Estimator


@dataclass(frozen=True)
class Ratio(Estimator):
    """Its cube, and so its `n` and `k`, are the numerator's."""

    numerator: CellMap
    denominator: CellMap

    quantity = "scale factor"

    def mean(self, keys: Ints) -> Floats:
        return self.describe(keys, None)["mean"]

    def describe(self, keys: Ints, level: float | None) -> Columns:
        return self.divided(lambda side: side.describe(keys, level))

    def divided(self, describe: Callable[[Estimator], Columns]) -> Columns:
        """Return the ratio's columns, given how to get each side's."""
        top, bottom = describe(self.numerator.estimator), describe(self.denominator.estimator)
        divisor = np.where(bottom["mean"] > 0, bottom["mean"], np.nan)
        mean = top["mean"] / divisor
        # Each side's own distance to its bound is carried over, so a skewed interval stays so.
        below, above = (
            np.hypot(top["mean"] - top[ours], mean * (bottom[theirs] - divisor)) / divisor
            for ours, theirs in (("low", "high"), ("high", "low"))
        )
        return {
            "n": top["n"],
            "k": top["k"],
            "mean": mean,
            "variance": (top["variance"] + mean**2 * bottom["variance"]) / divisor**2,
            "low": np.maximum(mean - below, 0),
            "high": mean + above,
            "status": np.select(
                [top["status"] > 0, bottom["status"] > 0, np.isnan(divisor)],
                [top["status"], bottom["status"], np.int8(STATUSES.index("unphysical"))],
            ),
        }

    def refuse_counting(self, action: str) -> None:
        raise JobError(f"{action} cannot take scale factors. Do that to each map, and then divide.")

    def refuse_summing(self, action: str) -> None:
        self.refuse_counting(action)


class RatioMap(CellMap):
    @classmethod
    def of(cls, numerator: CellMap, denominator: CellMap) -> Self:
        refuse_unlike(numerator, denominator)
        top = numerator.estimator
        ratio = Ratio(top.cube, top.names, numerator, denominator)
        return cls(
            numerator.name, ratio, numerator.counts, numerator.units, footprint=numerator.footprint
        )

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> Self:
        ratio = self.estimator
        assert isinstance(ratio, Ratio)
        return self.of(ratio.numerator.onto(grid, bins), ratio.denominator.onto(grid, bins))
