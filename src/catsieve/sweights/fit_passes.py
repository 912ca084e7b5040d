"""The passes that a fit needs, which only sum over its rows."""

from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.axes import Bins
from catsieve.engine.reduction import P, Partial, Summation
from catsieve.errors import FitError, quoted
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values
from catsieve.fit.algebra import outer_sum
from catsieve.fit.moments import Binned
from catsieve.storage.record import RowCounts
from catsieve.sweights.observable import Observable
from catsieve.sweights.weigher import Basis


@dataclass(frozen=True)
class OverUsedRows(Summation[P]):
    """A sum over the rows that an observable selects."""

    observable: Observable

    @property
    def expressions(self) -> list[Expression | None]:
        return self.observable.expressions

    @property
    def cut(self) -> Expression | None:
        return self.observable.where


@dataclass(frozen=True)
class BinnedRows(Partial):
    counts: RowCounts
    binned: Binned


class Moments(OverUsedRows[BinnedRows]):
    """Bins the observable for the fit."""

    partial_type = BinnedRows

    def zero(self) -> BinnedRows:
        observable = self.observable
        weighted = observable.weight is not None
        return BinnedRows(
            RowCounts(), Binned.empty(observable.low, observable.high, weighted=weighted)
        )

    def add(self, sums: BinnedRows, rows: Rows) -> BinnedRows:
        used = self.observable.select(rows)
        sums.binned.add(used.x, used.u)
        return BinnedRows(sums.counts + used.counts, sums.binned)

    def merge(self, left: BinnedRows, right: BinnedRows) -> BinnedRows:
        return BinnedRows(left.counts + right.counts, left.binned + right.binned)


@dataclass(frozen=True)
class TemplateSums(Partial):
    weights: Floats  # by bin


@dataclass(frozen=True)
class Template(OverUsedRows[TemplateSums]):
    """Sums the weights of another catalog in bins of the observable."""

    bins: Bins

    partial_type = TemplateSums

    def zero(self) -> TemplateSums:
        return TemplateSums(np.zeros(len(self.bins)))

    def add(self, sums: TemplateSums, rows: Rows) -> TemplateSums:
        used, count = self.observable.select(rows), len(self.bins)
        # The range is closed, so its upper end, which is `OUTSIDE` the bins, joins the last.
        bins = self.bins.locate(Values(used.x)) % count
        return TemplateSums(sums.weights + np.bincount(bins, used.u, count))

    def merge(self, left: TemplateSums, right: TemplateSums) -> TemplateSums:
        return TemplateSums(left.weights + right.weights)


@dataclass(frozen=True)
class ExactSums(Partial):
    information: Floats  # V⁻¹ = Σ u f fᵀ/Z²
    basis: Floats  # W = Σ u g gᵀ/Z²
    ratios: Floats  # Σ u ∂ ln Z/∂θ, which gives the exact score


@dataclass(frozen=True)
class InverseCovariance(OverUsedRows[ExactSums]):
    """Sums V⁻¹ and the score row by row, with no binning."""

    basis: Basis

    partial_type = ExactSums

    def zero(self) -> ExactSums:
        return self._sums(np.empty(0), None, "")

    def add(self, sums: ExactSums, rows: Rows) -> ExactSums:
        used = self.observable.select(rows)
        return self.merge(sums, self._sums(used.x, used.u, rows.file))

    def merge(self, left: ExactSums, right: ExactSums) -> ExactSums:
        return ExactSums(
            left.information + right.information,
            left.basis + right.basis,
            left.ratios + right.ratios,
        )

    def _sums(self, x: Floats, u: Floats | None, file: str) -> ExactSums:
        components = self.basis.mixture.components
        scaled, ratios = self.basis.at(x)
        weighted = ratios if u is None else ratios * u
        shares = ratios[: len(components)]  # f/Z
        information = basis = outer_sum(weighted[: len(components)], shares)
        if not np.isfinite(information).all():
            raise FitError(
                f"{file} has a row at {x[np.argmin(np.isfinite(shares).all(axis=0))]:.6g}, where "
                f"{quoted(components)} have no density. Narrow the range, or add a component."
            )
        if self.basis.cows:
            basis = outer_sum(scaled if u is None else scaled * u, scaled)
        return ExactSums(information, basis, weighted.sum(axis=1))
