"""Giving each row its sWeights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from catsieve.expression.tree import Rows
from catsieve.expression.values import Bools, Values, to_arrow
from catsieve.passes.base import Sums
from catsieve.passes.observable import Observable, Sample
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

    def of(self, sample: Sample) -> Floats:
        """Return the weights of a whole batch, components by rows, with NaN for rows not used."""
        return scattered(self(sample.x), sample.used)

    def arrays(self, weights: Floats) -> dict[str, pa.Array]:
        return {
            name: to_arrow(Values(w), len(w)) for name, w in zip(self.columns, weights, strict=True)
        }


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
        weights = self._weigher.of(self._observable.sample(rows))
        self._deviation = np.fmax.reduce(np.abs(weights.sum(axis=0) - 1), initial=self._deviation)
        self._part.add(rows, self._weigher.arrays(weights), origin(rows))

    def finish(self) -> Sums:
        return {"files": self._part.finish(), "max_deviation": self._deviation}
