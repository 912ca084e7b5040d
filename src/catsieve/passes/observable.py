"""The rows that a fit uses, with their input weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from catsieve.errors import DataError
from catsieve.expression.operations import compare
from catsieve.expression.tree import Expression, Rows, Supplied
from catsieve.expression.values import Bools, Values
from catsieve.passes.base import account
from catsieve.stats.arrays import Floats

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
