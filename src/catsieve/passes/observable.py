"""The rows that a fit uses, and the passes that only sum over them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from catsieve.cube.axes import Bins
from catsieve.errors import DataError, FitError, quoted
from catsieve.expression.operations import compare
from catsieve.expression.tree import Expression, Rows, Supplied
from catsieve.expression.values import Bools, Values
from catsieve.passes.base import Sums, account, merge
from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.moments import moments
from catsieve.stats.weigher import Basis

BEYOND_RANGE = Supplied("beyond the range")  # 1 for a row that has no sWeights for that reason


def in_range(values: Values, low: float, high: float) -> tuple[Bools, Floats]:
    """Return which values are in the closed range, in their own precision, and those values."""
    if values.data is None:
        return np.zeros(1, np.bool_), np.empty(0)
    if (
        values.data.dtype == np.float64
        and len(x := values.data)
        and low <= x.min() <= x.max() <= high
    ):
        return np.ones(len(x), np.bool_), x
    with np.errstate(over="ignore"):
        above = compare(np.greater_equal, values, Values(low)).true()
        inside = above & compare(np.less_equal, values, Values(high)).true()
    x = values.floats()
    return inside, np.clip(x if inside.all() else x[inside], low, high)


def floats_of(rows: Rows, expression: Expression) -> Floats:
    return np.broadcast_to(rows[expression].floats(), rows.length)


def weights_of(rows: Rows, weight: Expression | None) -> Floats:
    """Return each row's weight: NaN where it is missing, and 1 if the job gives none."""
    weights = np.ones(rows.length) if weight is None else floats_of(rows, weight)
    if np.isinf(weights).any():
        raise DataError("a weight is infinite. Cut such rows with `where`.")
    return weights


def scattered(weights: Floats, used: Bools) -> Floats:
    """Return the weights of the `used` rows in their places, and NaN for the others."""
    if weights.shape[1] == len(used):
        return weights
    spread = np.full((len(weights), len(used)), np.nan)
    spread[:, used] = weights
    return spread


@dataclass(frozen=True)
class Sample:
    """The rows of a batch that a fit uses, with their input weights if there are any."""

    x: Floats
    u: Floats | None
    used: Bools  # among all the rows of the batch
    complete: Bools  # neither cut nor missing
    account: dict[str, int]

    def weighed(self, weigher: Callable[[Floats], Floats]) -> tuple[Floats, float]:
        """Return u·w for the whole batch, and the most by which a row's w miss a sum of 1."""
        weights = weigher(self.x)
        deviation = np.fmax.reduce(np.abs(weights.sum(axis=0) - 1), initial=0.0)
        return scattered(weights if self.u is None else weights * self.u, self.used), deviation


@dataclass(frozen=True)
class Observable:
    where: Expression | None
    value: Expression
    low: float
    high: float
    weight: Expression | None = None

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.where, self.value, self.weight]

    def sample(self, rows: Rows) -> Sample:
        kept = rows.where(self.where)
        values, u = kept[self.value], None
        inside, x = in_range(values, self.low, self.high)
        present = np.broadcast_to(values.present(), kept.length)
        if self.weight:
            u = weights_of(kept, self.weight)
            present = present & ~np.isnan(u)
            x, inside = x[present[np.broadcast_to(inside, kept.length)]], inside & present
            u = u[inside]
        used, complete = np.zeros((2, rows.length), np.bool_)
        places = slice(None) if kept is rows else kept.picked
        used[places], complete[places] = inside, present
        missing = kept.length - int(np.count_nonzero(present))
        return Sample(x, u, used, complete, account(rows.length, kept.length, missing, len(x)))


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
