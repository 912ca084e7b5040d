"""Giving the rows of another catalog their sWeights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Annotations, Annotator, Application
from catsieve.arrays import Floats
from catsieve.expression.tree import Expression, Rows
from catsieve.storage.record import Definitions
from catsieve.sweights.run import bind_observable, define_weights
from catsieve.sweights.stored import StoredFit
from catsieve.sweights.supplier import WeightSupplier


@dataclass(frozen=True)
class WeightAnnotator(Annotator):
    supplier: WeightSupplier

    @classmethod
    def of(cls, fit: StoredFit, job: Definitions, application: Application) -> Self:
        binder = application.binder(job)
        cut = application.cut(job) if application.where else binder.where(job.where, ("where",))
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
        return Annotations(
            columns, np.array([sum(batch.rows.counts.used for batch in weighed)], float)
        )

    def notes(self, sums: Floats) -> list[str]:
        return [f"sWeights: {sums[0]:,.0f} rows have them, and the rest are null"]
