"""Giving each row its sWeights, and summing them in histograms."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from catsieve.cube.axes import Axis
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values, to_arrow
from catsieve.passes.base import Sums
from catsieve.passes.observable import BEYOND_RANGE, Observable, Sample
from catsieve.passes.scratch import Staging
from catsieve.passes.table import Kept, PartWriter, origin
from catsieve.stats.arrays import Floats
from catsieve.stats.weigher import Weigher


def arrays(weigher: Weigher, weights: Floats) -> dict[str, pa.Array]:
    return {n: to_arrow(Values(w), len(w)) for n, w in zip(weigher.columns, weights, strict=True)}


@dataclass(frozen=True)
class Histogram:
    axis: Axis
    variable: Expression


class Supply:
    """Gives each batch its `sw_` columns, for the passes that follow."""

    def __init__(self, observable: Observable, weigher: Weigher, index: int) -> None:
        self._observable, self._weigher = observable, weigher
        self._deviation = 0.0

    def _weigh(self, rows: Rows) -> tuple[Sample, Floats]:
        sample = self._observable.sample(rows)
        weights, deviation = sample.weighed(self._weigher)
        self._deviation = max(self._deviation, deviation)
        rows.supplied.update(zip(self._weigher.columns, weights, strict=True))
        rows.supplied[BEYOND_RANGE.name] = sample.complete & ~sample.used
        return sample, weights

    def add(self, rows: Rows) -> None:
        self._weigh(rows)

    def finish(self) -> Sums:
        return {"max_deviation": self._deviation}


class Weigh(Supply):
    """Also writes the weights, and sums the histograms."""

    def __init__(
        self,
        observable: Observable,
        weigher: Weigher,
        keep: Mapping[str, Kept],
        histograms: Mapping[str, Histogram],
        staging: Staging,
        index: int,
    ) -> None:
        super().__init__(observable, weigher, index)
        self._part = PartWriter(staging, "weights", index, keep)
        self._histograms = list(histograms.values())
        features = len(weigher.features(np.empty(0), np.empty(0)))
        self._sums = [np.zeros((features, len(one.axis))) for one in self._histograms]

    def add(self, rows: Rows) -> None:
        sample, weights = self._weigh(rows)
        self._part.add(rows, arrays(self._weigher, weights), origin(rows))
        if not self._histograms:
            return
        features = self._weigher.features(
            sample.x, np.ones(len(sample.x)) if sample.u is None else sample.u
        )
        used = rows.subset(sample.used)
        for histogram, sums in zip(self._histograms, self._sums, strict=True):
            if (values := used[histogram.variable]).data is not None:
                bins = histogram.axis.locate(values) + 2  # past the codes of rows with no bin
                sums += [np.bincount(bins, one, sums.shape[1] + 2)[2:] for one in features]

    def finish(self) -> Sums:
        histograms = {str(at): sums for at, sums in enumerate(self._sums)}
        return super().finish() | {"files": self._part.finish(), "histograms": histograms}
