"""The passes that a fit needs, which only sum over its rows."""

import numpy as np

from catsieve.cube.axes import Bins
from catsieve.errors import FitError, quoted
from catsieve.expression.tree import Rows
from catsieve.expression.values import Values
from catsieve.passes.base import Sums, account, merge
from catsieve.passes.observable import Observable
from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.moments import moments
from catsieve.stats.weigher import Basis


class Moments:
    """Bins the observable for the fit."""

    def __init__(self, observable: Observable, index: int) -> None:
        self._observable = observable
        self._rows: Sums = account(0, 0, 0, 0)
        self._span = observable.low, observable.high
        self._moments = moments(
            np.empty(0), np.empty(0) if observable.weight else None, *self._span
        )

    def add(self, rows: Rows) -> None:
        sample = self._observable.sample(rows)
        self._rows = merge(self._rows, sample.account)
        moments(sample.x, sample.u, *self._span, self._moments)

    def finish(self) -> Sums:
        return {"rows": self._rows, "moments": self._moments}


class Template:
    """Sums the weights of another catalog in bins of the observable."""

    def __init__(self, observable: Observable, bins: Bins, index: int) -> None:
        self._observable, self._bins, self._sums = observable, bins, np.zeros(len(bins))

    def add(self, rows: Rows) -> None:
        sample = self._observable.sample(rows)
        found = self._bins.locate(Values(sample.x))
        # The range is closed, so its upper end belongs to the last bin.
        self._sums += np.bincount(found % len(self._bins), sample.u, len(self._bins))

    def finish(self) -> Sums:
        return {"sums": self._sums}


class InverseCovariance:
    """Sums V⁻¹ = Σ u f fᵀ/Z², the same for the basis of the weights, and the exact score."""

    def __init__(self, observable: Observable, basis: Basis, index: int) -> None:
        self._observable, self._basis = observable, basis
        self._sums = self._of(np.empty(0), None)

    def _of(self, x: Floats, u: Floats | None, file: str = "") -> Sums:
        scaled, ratios = self._basis.at(x)
        own = ratios[: len(self._basis.mixture.shapes)]
        weighted = ratios if u is None else ratios * u
        inverse = splot.outer_sum(weighted[: len(own)], own)
        if not np.isfinite(inverse).all():
            raise FitError(
                f"{file} has a row at {x[np.argmin(np.isfinite(own).all(axis=0))]:.6g}, where "
                f"{quoted(self._basis.mixture.shapes)} have no density. "
                "Narrow the range, or add a component."
            )
        wide = (
            splot.outer_sum(scaled if u is None else scaled * u, scaled)
            if self._basis.cows
            else inverse
        )
        return {"inverse": inverse, "basis": wide, "ratios": weighted.sum(axis=1)}

    def add(self, rows: Rows) -> None:
        sample = self._observable.sample(rows)
        self._sums = merge(self._sums, self._of(sample.x, sample.u, rows.file))

    def finish(self) -> Sums:
        return self._sums
