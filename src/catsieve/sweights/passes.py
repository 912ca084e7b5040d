"""The pass that writes each row's weights, and sums them in histograms."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.expression.tree import Expression, Rows
from catsieve.fit.algebra import outer_sum
from catsieve.storage.parts import Kept, PartWriter, origin
from catsieve.storage.staging import Staging
from catsieve.sweights.histograms import Histograms, HistogramSums
from catsieve.sweights.supplier import WeightSupplier

FOLDER = "weights"


@dataclass(frozen=True)
class Weighed(Partial):
    files: list[str]
    deviation: float  # the most by which a row's weights miss their sum
    histograms: list[HistogramSums]
    products: Floats  # as `JobFit.confirm` takes them


@dataclass(frozen=True)
class Weigh(Reduction[Weighed]):
    supplier: WeightSupplier
    keep: Mapping[str, Kept]
    histograms: Histograms
    staging: Staging | None  # None if the weights are not to be stored

    partial_type = Weighed

    @property
    def expressions(self) -> list[Expression | None]:
        return [
            *self.supplier.expressions,
            *(kept.expression for kept in self.keep.values()),
            *(histogram.variable for histogram in self.histograms.variables),
        ]

    @property
    def cut(self) -> Expression | None:
        return None if self.keep else self.supplier.observable.where  # cut rows keep columns too

    def start(self, chunk: int) -> Tally[Weighed]:
        return _Weighing(self, chunk)

    def merge(self, left: Weighed, right: Weighed) -> Weighed:
        pairs = zip(left.histograms, right.histograms, strict=True)
        return Weighed(
            left.files + right.files,
            max(left.deviation, right.deviation),
            [earlier + later for earlier, later in pairs],
            left.products + right.products,
        )

    def files(self, sums: Weighed) -> list[str]:
        return sums.files


class _Weighing:
    def __init__(self, weigh: Weigh, chunk: int) -> None:
        self._supplier = weigh.supplier
        self._histograms = weigh.histograms.start()
        self._part = weigh.staging and PartWriter(weigh.staging, FOLDER, chunk, weigh.keep)
        self._deviation = 0.0
        count = len(weigh.supplier.columns)
        self._products = np.zeros((count + 1, count))

    def add(self, rows: Rows) -> None:
        weighed = rows.supplied_by(self._supplier)
        self._deviation = max(self._deviation, weighed.deviation)
        u = weighed.rows.u
        weighted = weighed.weights if u is None else weighed.weights * u
        self._products[:-1] += outer_sum(weighted, weighed.weights)
        self._products[-1] += weighted.sum(axis=1)
        if self._part:
            self._part.add(rows, weighed.arrays(), origin(rows))
        self._histograms.add(rows)

    def finish(self) -> Weighed:
        files = self._part.finish() if self._part else []
        return Weighed(files, self._deviation, self._histograms.finish(), self._products)
