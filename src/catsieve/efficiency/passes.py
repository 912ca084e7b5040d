"""Summing, beside the counts, the weights that pass and fail in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.sparse import Cube
from catsieve.efficiency import fit_errors
from catsieve.engine.reduction import Tally
from catsieve.expression.tree import Expression, Rows
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.selection.passes import Count, Counting, CountSums
from catsieve.sweights.weighting import Weighting


@dataclass(frozen=True)
class WeightedCount(Count):
    weight: Expression
    weightings: Mapping[str, Weighting]  # by subsample, if the weight is made from sWeights

    @property
    def expressions(self) -> list[Expression | None]:
        weighed = [used for weighting in self.weightings.values() for used in weighting.expressions]
        return [*super().expressions, self.weight, *weighed]

    @property
    def sum_types(self) -> dict[str, type]:
        names = [stored_names(subsample.name, weighted=True) for subsample in self.subsamples]
        return super().sum_types | {own[kind]: np.float64 for own in names for kind in WEIGHT_SUMS}

    def start(self, chunk: int) -> Tally[CountSums]:
        return _Weighing(self, chunk)


class _Weighing(Counting):
    def __init__(self, count: WeightedCount, chunk: int) -> None:
        super().__init__(count, chunk)
        self._weight = count.weight
        self._weightings = count.weightings
        self._loadings = {
            name: [weighting.influence.layout.nothing()] * len(fit_errors.SIDES)
            for name, weighting in count.weightings.items()
        }

    def _weights(self, rows: Rows, subsample: str) -> Floats:
        weighting = self._weightings.get(subsample)
        return weighting.weights(rows) if weighting else rows.weights(self._weight)

    def count(self, rows: Rows, keys: Ints, successes: Mapping[str, NDArray[np.bool_]]) -> None:
        weights = {subsample: self._weights(rows, subsample) for subsample in successes}
        is_weightless = np.isnan(list(weights.values())).any(axis=0)
        reasons = np.full(len(keys), MISSING)
        if weighting := next(iter(self._weightings.values()), None):
            reasons[rows.supplied_by(weighting.supplier).is_beyond] = OUTSIDE
        keys = np.where(is_weightless, np.minimum(keys, reasons), keys)

        amounts: dict[str, NDArray[Any]] = {}
        for subsample, passes in successes.items():
            names = stored_names(subsample, weighted=True)
            weight = np.where(is_weightless, 0, weights[subsample])
            passed = weight * passes
            failed = weight * ~passes
            noise = self._weightings[subsample].noise(rows) if self._weightings else 1.0
            sums = (passes, passed, failed, passed**2 * noise, failed**2 * noise)
            amounts |= {names[kind]: s for kind, s in zip(("k", *WEIGHT_SUMS), sums, strict=True)}
            if subsample in self._weightings:
                sides = [np.where(side, keys, OUTSIDE) for side in (passes, ~passes)]
                more = self._weightings[subsample].loadings(rows, sides)
                pairs = zip(self._loadings[subsample], more, strict=True)
                self._loadings[subsample] = [so_far + new for so_far, new in pairs]
        self.cells.add(keys, amounts)
        self.count_pairs(rows, keys, successes, weights)

    def further_cubes(self) -> dict[str, Cube]:
        own = {fit_errors.FOLDER: fit_errors.as_cube(self._loadings)} if self._loadings else {}
        return super().further_cubes() | own
