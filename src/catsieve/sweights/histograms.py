"""The sPlots: each component's sum of weights in the bins of a variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Axis
from catsieve.cube.codes import MISSING
from catsieve.expression.tree import Expression, Rows
from catsieve.sweights.fitting import Fitted
from catsieve.sweights.influence import Influence, terms_by_part
from catsieve.sweights.loadings import Loadings
from catsieve.sweights.record import HistogramRecord
from catsieve.sweights.supplier import WeightSupplier


@dataclass(frozen=True)
class BinnedVariable:
    axis: Axis
    variable: Expression

    def bins(self, rows: Rows) -> Ints:
        if (values := rows[self.variable]).data is None:
            return np.full(rows.length, MISSING)
        return self.axis.locate(values).astype(np.int64)


@dataclass(frozen=True)
class HistogramSums:
    """Each is first by component."""

    contents: Floats  # Σ u w
    squares: Floats  # Σ u² w²
    loadings: list[Loadings]

    def __add__(self, other: "HistogramSums") -> "HistogramSums":
        loadings = [
            ours + theirs for ours, theirs in zip(self.loadings, other.loadings, strict=True)
        ]
        return HistogramSums(self.contents + other.contents, self.squares + other.squares, loadings)


@dataclass(frozen=True)
class Histograms:
    variables: Sequence[BinnedVariable]
    supplier: WeightSupplier
    influences: Sequence[Influence]  # by component

    @classmethod
    def of(cls, variables: Sequence[BinnedVariable], fitted: Fitted) -> Self:
        components = range(len(fitted.supplier.columns) if variables else 0)
        return cls(variables, fitted.supplier, [Influence.of(fitted, [at]) for at in components])

    def zero(self) -> list[HistogramSums]:
        nothing = [influence.layout.nothing() for influence in self.influences]
        zeros = (np.zeros((len(nothing), len(binned.axis))) for binned in self.variables)
        return [HistogramSums(zero, zero, nothing) for zero in zeros]

    def sums(self, rows: Rows) -> list[HistogramSums]:
        if not self.variables:
            return []
        batch = rows.supplied_by(self.supplier)
        used, u = rows.subset(batch.rows.used), batch.rows.weights
        binnings = [binned.bins(used) for binned in self.variables]
        amounts = [column[batch.rows.used] for column in batch.columns.values()]
        terms = terms_by_part(self.supplier.weighers, batch.rows)
        by_component = [
            influence.loadings(terms, u, np.ones((1, len(u))), amount, binnings)
            for influence, amount in zip(self.influences, amounts, strict=True)
        ]
        sums = []
        for binned, bins, *loadings in zip(self.variables, binnings, *by_component, strict=True):
            places, count = np.maximum(bins, -1) + 1, len(binned.axis) + 1
            contents, squares = (
                np.array(
                    [np.bincount(places, amount**power, count)[1:] for amount in amounts], float
                )
                for power in (1, 2)
            )
            sums.append(HistogramSums(contents, squares, loadings))
        return sums

    def record(self, sums: HistogramSums) -> HistogramRecord:
        pairs = zip(self.influences, sums.loadings, strict=True)
        from_fit = [by.layout.variance(loadings, sums.squares.shape[1]) for by, loadings in pairs]
        errors = np.sqrt(np.maximum(sums.squares + from_fit, 0))
        return HistogramRecord(contents=sums.contents.tolist(), errors=errors.tolist())
