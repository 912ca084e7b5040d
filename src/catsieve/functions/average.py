"""The mean of a function over some rows, with the function's own error."""

import logging
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, sum_by
from catsieve.cube.noise import Noise
from catsieve.errors import JobError
from catsieve.functions.base import Function
from catsieve.functions.points import Points
from catsieve.storage.record import Average

_DRAWS = (100, 2_000)  # the fewest and the most. They give the error to 7% and 2%
_DRAWN_VALUES = 20_000_000
_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class AverageSums:
    """Sums over rows, which add up from one batch to the next."""

    # The rows with a value, those without, Σ w, and Σ w p: as it is, by draw, and by variation.
    totals: Floats
    draws: int

    @classmethod
    def of(cls, function: Function, points: Points, weights: Floats, draws: int | None) -> Self:
        """With no number of `draws`, take as many as the points allow in a few seconds."""
        distinct, group_of_point = function.grouped(points)
        means = function.mean(distinct)
        is_used = ~np.isnan(means[group_of_point]) & ~np.isnan(weights)
        weights = sum_by(group_of_point[is_used], weights[is_used], distinct.length)
        groups = np.flatnonzero(~np.isnan(means))

        draws = draws or int(np.clip(_DRAWN_VALUES // max(len(groups), 1), *_DRAWS))
        drawn = np.zeros(draws)
        for part in np.array_split(groups, len(groups) * draws // _VALUES_AT_ONCE + 1):
            values = function.draw(distinct.take(part), Noise.seeded(0, draws))
            drawn += np.einsum("g,gd->d", weights[part], values)
        weighted = np.sum(weights[groups] * means[groups])
        varied = [
            np.sum(weights[groups] * other.mean(distinct)[groups]) if other else np.nan
            for other in map(function.varied, function.variation_names)
        ]
        first = [is_used.sum(), (~is_used).sum(), weights.sum(), weighted]
        return cls(np.concatenate([first, drawn, varied]), draws)

    def average(self) -> Average:
        rows, left_out, weight, weighted = self.totals[:4]
        if not weight > 0:
            return Average(math.nan, math.nan, int(rows), int(left_out))
        drawn, varied = np.split(self.totals[4:], [self.draws])
        error = float(np.nanstd(drawn, ddof=1) / weight)
        syst = float(np.linalg.norm(varied - weighted) / weight) if len(varied) else math.nan
        known_syst = None if math.isnan(syst) else syst
        return Average(float(weighted / weight), error, int(rows), int(left_out), known_syst)


def average(function: Function, points: Points, weights: Floats) -> Average:
    if np.isinf(weights).any():
        raise JobError("a weight is infinite.")
    found = AverageSums.of(function, points, weights, None).average()
    if found.left_out:
        logging.getLogger("catsieve").warning(
            "%d of the %d rows have no value or no weight, and are not in the average.",
            found.left_out,
            points.length,
        )
    return found
