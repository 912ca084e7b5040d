"""The rows that a fit uses, and the two passes that only sum over them."""

from dataclasses import dataclass

import numpy as np

from catsieve.errors import FitError, quoted
from catsieve.expression.operations import compare
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Bools, Values
from catsieve.passes.base import Sums, account, merge
from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Mixture
from catsieve.stats.moments import moments
from catsieve.stats.shapes import BINS


def in_range(values: Values, low: float, high: float) -> tuple[Bools, Floats]:
    """Return which values are in the closed range, in their own precision, and those values."""
    if values.data is None:
        return np.zeros(1, np.bool_), np.empty(0)
    with np.errstate(over="ignore"):
        above = compare(np.greater_equal, values, Values(low)).true()
        inside = above & compare(np.less_equal, values, Values(high)).true()
    x = values.floats()
    return inside, np.clip(x if inside.all() else x[inside], low, high)


@dataclass(frozen=True)
class Sample:
    """The rows of a batch that a fit uses."""

    x: Floats
    used: Bools  # among all the rows of the batch
    account: dict[str, int]


@dataclass(frozen=True)
class Observable:
    where: Expression | None
    value: Expression
    low: float
    high: float

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.where, self.value]

    def sample(self, rows: Rows) -> Sample:
        kept = rows.where(self.where)
        values = kept[self.value]
        inside, x = in_range(values, self.low, self.high)
        used = np.zeros(rows.length, np.bool_)
        used[slice(None) if kept is rows else kept.picked] = inside
        present = int(np.count_nonzero(np.broadcast_to(values.present(), kept.length)))
        return Sample(x, used, account(rows.length, kept.length, kept.length - present, len(x)))


class Moments:
    """Bins the observable for the fit."""

    def __init__(self, observable: Observable, index: int) -> None:
        self._observable = observable
        self._rows: Sums = account(0, 0, 0, 0)
        self._moments = np.zeros((3, BINS))

    def add(self, rows: Rows) -> None:
        sample = self._observable.sample(rows)
        self._rows = merge(self._rows, sample.account)
        self._moments += moments(sample.x, self._observable.low, self._observable.high)

    def finish(self) -> Sums:
        return {"rows": self._rows, "moments": self._moments}


class InverseCovariance:
    """Sums V⁻¹ = Σ f fᵀ/Z² and the exact score, row by row."""

    def __init__(
        self, observable: Observable, mixture: Mixture, values: Floats, index: int
    ) -> None:
        self._observable, self._mixture, self._values = observable, mixture, values
        self._inverse = np.zeros((len(mixture.shapes),) * 2)
        self._ratios = np.zeros(len(values))

    def add(self, rows: Rows) -> None:
        mixture, x = self._mixture, self._observable.sample(rows).x
        with np.errstate(all="ignore"):
            densities = mixture.densities(x, self._values)
            total = splot.weighted_sum(mixture.yields(self._values), densities)
        if not np.all(total > 1e-300):
            raise FitError(
                f"{rows.file} has a row at {x[~(total > 1e-300)][0]:.6g}, where "
                f"{quoted(mixture.shapes)} have no density. Narrow the range, or add a component."
            )
        ratios = mixture.gradient(x, self._values, densities) / total
        self._inverse += splot.outer_sum(ratios[: len(densities)], ratios[: len(densities)])
        self._ratios += ratios.sum(axis=1)

    def finish(self) -> Sums:
        return {"inverse": self._inverse, "ratios": self._ratios}
