"""Giving the rows of another catalog their sWeights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Annotations, Annotator, Application
from catsieve.arrays import Ints
from catsieve.expression.tree import Expression, Rows
from catsieve.sweights.run import bind_observable, define_weights
from catsieve.sweights.stored import StoredFit
from catsieve.sweights.supplier import WeightSupplier


@dataclass(frozen=True)
class WeightAnnotator(Annotator):
    supplier: WeightSupplier

    @classmethod
    def of(cls, fit: StoredFit, where: str | None, application: Application) -> Self:
        binder = application.binder
        cut = application.where or binder.where(where, ("where",))
        observable = bind_observable(binder, fit.section, cut)
        define_weights(binder, fit.section)
        unfitted = list(fit.record.split.failures) if fit.record.split else []
        return cls(WeightSupplier(observable.without(unfitted), fit.weighers))

    @property
    def names(self) -> list[str]:
        return self.supplier.columns

    @property
    def expressions(self) -> list[Expression | None]:
        return self.supplier.expressions

    @property
    def suppliers(self) -> list[WeightSupplier]:
        return [self.supplier]

    def annotate(self, batches: Sequence[Rows]) -> Annotations:
        weighed = [rows.supplied_by(self.supplier) for rows in batches]
        arrays = [batch.arrays() for batch in weighed]
        columns = {name: pa.concat_arrays([part[name] for part in arrays]) for name in self.names}
        return Annotations(columns, np.array([sum(batch.rows.counts.used for batch in weighed)]))

    def notes(self, counts: Ints) -> list[str]:
        return [f"sWeights: {counts[0]:,} rows have them, and the rest are null"]
