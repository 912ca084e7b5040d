"""Giving each row its sWeights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from catsieve.expression.tree import Rows
from catsieve.expression.values import Bools, Values, to_arrow
from catsieve.passes.base import Sums
from catsieve.passes.observable import Observable
from catsieve.passes.scratch import Staging
from catsieve.passes.table import Kept, PartWriter, origin
from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Mixture


@dataclass(frozen=True)
class Weigher:
    """A fitted mixture with its V."""

    mixture: Mixture
    values: Floats
    covariance: Floats

    @property
    def columns(self) -> list[str]:
        return [f"sw_{name}" for name in self.mixture.shapes]

    def __call__(self, x: Floats) -> Floats:
        densities = self.mixture.densities(x, self.values)
        return splot.sweights(densities, self.mixture.yields(self.values), self.covariance)


def scattered(weights: Floats, used: Bools) -> Floats:
    """Return the weights of the `used` rows in their places, and NaN for the others."""
    if weights.shape[1] == len(used):
        return weights
    spread = np.full((len(weights), len(used)), np.nan)
    spread[:, used] = weights
    return spread


class Weigh:
    def __init__(
        self,
        observable: Observable,
        weigher: Weigher,
        keep: Mapping[str, Kept],
        staging: Staging,
        index: int,
    ) -> None:
        self._observable, self._weigher = observable, weigher
        self._part = PartWriter(staging, "weights", index, keep)
        self._deviation = 0.0

    def add(self, rows: Rows) -> None:
        sample = self._observable.sample(rows)
        weights = self._weigher(sample.x)
        self._deviation = np.abs(weights.sum(axis=0) - 1).max(initial=self._deviation)
        columns = zip(self._weigher.columns, scattered(weights, sample.used), strict=True)
        arrays = {name: to_arrow(Values(w), rows.length) for name, w in columns}
        self._part.add(rows, arrays, origin(rows))

    def finish(self) -> Sums:
        return {"files": self._part.finish(), "max_deviation": self._deviation}
