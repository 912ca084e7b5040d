"""The passes that a fit needs, which only sum over its rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catsieve.arrays import Floats
from catsieve.engine.reduction import P, Partial, Summation
from catsieve.errors import FitError, quoted
from catsieve.expression.tree import Expression, Rows
from catsieve.fit.algebra import outer_sum
from catsieve.fit.moments import Binned
from catsieve.fit.support import Support
from catsieve.storage.record import RowCounts
from catsieve.sweights.observable import Observable
from catsieve.sweights.split import by_part
from catsieve.sweights.weigher import Basis, blocks_of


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


@dataclass(frozen=True)
class Moments(OverUsedRows[BinnedRows]):
    """Bins the observable for the fit, in each part or in all as one."""

    support: Support
    is_large: bool  # whether a compiled loop pays. It gives the same sums
    is_pooled: bool = False

    partial_type = BinnedRows

    @property
    def key(self) -> Hashable:
        return "moments", self.observable.signature, self.support.lattice, self.is_pooled

    def zero(self) -> BinnedRows:
        observable = self.observable
        parts = 1 if self.is_pooled else observable.part_count
        binned = Binned.empty(observable.ranges, weighted=observable.is_weighted, parts=parts)
        return BinnedRows(RowCounts(), binned)

    def add(self, sums: BinnedRows, rows: Rows) -> BinnedRows:
        used = self.observable.select(rows)
        used = replace(used, parts=None) if self.is_pooled else used
        squares = None if used.u is None else used.squares
        x = self.support.snapped(used.x)
        sums.binned.add(x, used.u, used.parts, squares, used.repeats, is_large=self.is_large)
        return BinnedRows(sums.counts + used.counts, sums.binned)

    def merge(self, left: BinnedRows, right: BinnedRows) -> BinnedRows:
        return BinnedRows(left.counts + right.counts, left.binned + right.binned)


@dataclass(frozen=True)
class ExactSums(Partial):
    """Each array is first by part."""

    information: Floats  # V⁻¹ = Σ u f fᵀ/Z²
    basis: Floats  # W = Σ u g gᵀ/Z²
    ratios: Floats  # Σ u ∂ ln Z/∂θ, which gives the exact score

    @classmethod
    def zero(cls, parts: int, basis: Basis) -> Self:
        components = len(basis.mixture.components)
        functions = len(basis.owners)
        return cls(
            np.zeros((parts, components, components)),
            np.zeros((parts, functions, functions)),
            np.zeros((parts, len(basis.values))),
        )

    def add(self, part: int, basis: Basis, x: Floats, u: Floats | None, file: str) -> None:
        if basis.is_tabled and len(x):
            sums, rough = basis.products.sums(x, u)
            ratios, outers = np.split(sums, [len(basis.values)])
            self.ratios[part] += ratios
            for total, at in (
                (self.information[part], 0),
                (self.basis[part], len(outers) - self.basis[part].size),
            ):
                total += outers[at : at + total.size].reshape(total.shape)
            x = x[rough]
            u = None if u is None else u[rough]
        for block in blocks_of(x):
            self._add_rows(part, basis, x[..., block], None if u is None else u[block], file)

    def __add__(self, other: "ExactSums") -> "ExactSums":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return ExactSums(*(ours + theirs for ours, theirs in pairs))

    def __sub__(self, other: "ExactSums") -> "ExactSums":
        return self + ExactSums(*(-sums for sums in vars(other).values()))

    def _add_rows(self, part: int, basis: Basis, x: Floats, u: Floats | None, file: str) -> None:
        components = basis.mixture.components
        scaled, ratios = basis.at(x)
        weighted = ratios if u is None else ratios * u
        shares = ratios[: len(components)]  # f/Z
        information = outer_sum(weighted[: len(components)], shares)
        if not np.isfinite(information).all():
            row = np.atleast_2d(x)[:, np.argmin(np.isfinite(shares).all(axis=0))]
            place = ", ".join(f"{value:.6g}" for value in row)
            raise FitError(
                f"{file} has a row at {place}, where "
                f"{quoted(components)} have no density. Narrow the range, or add a component."
            )
        self.information[part] += information
        self.ratios[part] += weighted.sum(axis=1)
        if basis.cows:
            information = outer_sum(scaled if u is None else scaled * u, scaled)
        self.basis[part] += information


@dataclass(frozen=True)
class InverseCovariance(OverUsedRows[ExactSums]):
    """Sums V⁻¹ and the score row by row, with no binning."""

    bases: Mapping[int, Basis]  # by part

    partial_type = ExactSums

    def zero(self) -> ExactSums:
        return ExactSums.zero(self.observable.part_count, next(iter(self.bases.values())))

    def add(self, sums: ExactSums, rows: Rows) -> ExactSums:
        used = self.observable.select(rows)
        for part, chosen in by_part(used.parts):
            u = None if used.u is None else used.u[chosen]
            sums.add(part, self.bases[part], used.x[..., chosen], u, rows.file)
        return sums

    def merge(self, left: ExactSums, right: ExactSums) -> ExactSums:
        return left + right
