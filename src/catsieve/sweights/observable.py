"""The rows that a fit uses, with their input weights."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.codes import MISSING
from catsieve.errors import DataError
from catsieve.expression.candidates import candidates_in, events_of, multiplicities
from catsieve.expression.operations import compare
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values
from catsieve.fit.moments import Ranges
from catsieve.storage.record import RowCounts
from catsieve.sweights.split import Split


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


def in_ranges(columns: Sequence[Values], ranges: Ranges, rows: int) -> tuple[Bools, Floats]:
    """Return which rows are in every range, and their values as `UsedRows.x` has them."""
    each = [in_range(values, *span) for values, span in zip(columns, ranges, strict=True)]
    if len(each) == 1:
        return each[0]
    masks = [np.broadcast_to(inside, rows) for inside, _ in each]
    inside = reduce(np.logical_and, masks)
    if inside.all():
        return inside, np.array([x for _, x in each])
    return inside, np.array([x[inside[mask]] for mask, (_, x) in zip(masks, each, strict=True)])


def repeats_of(rows: Rows, count: Expression) -> Floats:
    """Return how many identical rows each row stands for; NaN where that is missing."""
    repeats = rows.weights(count)
    if np.any((repeats < 0) | (repeats % 1 > 0)):
        raise DataError(
            "`count` takes whole numbers from 0. For other numbers, such as a prescale's inverse "
            "or an sWeight, use `weight`."
        )
    return repeats


def scattered(weights: Floats, used: Bools) -> Floats:
    """Return the weights of the `used` rows in their places, and NaN for the others."""
    if weights.shape[1] == len(used):
        return weights
    spread = np.full((len(weights), len(used)), np.nan)
    spread[:, used] = weights
    return spread


@dataclass(frozen=True)
class UsedRows:
    """The rows of a batch that a fit uses."""

    x: Floats  # their observable; or, if there are several, observables by rows
    u: Floats | None  # their input weights, if there are any
    parts: Ints | None  # their parts, if the fit is split
    used: Bools  # which they are, among all the rows of the batch
    complete: Bools  # which of all the rows are neither cut nor missing
    counts: RowCounts
    repeats: Floats | None = None  # how many rows each stands for. `u` is their sum
    events: Ints | None = None  # if they are candidates

    @property
    def own_noise(self) -> Floats | float:
        """The factor that turns the square of a row's amount into its variance."""
        return 1.0 if self.repeats is None else 1 / np.maximum(self.repeats, 1)

    @cached_property
    def noise(self) -> Floats | float:
        """The same, with its covariance with its event's other candidates in its part."""
        if self.events is None:
            return self.own_noise
        return self.own_noise * multiplicities(self.events, self.parts)

    @property
    def squares(self) -> Floats:
        return self.weights**2 * self.noise

    @property
    def weights(self) -> Floats:
        """The input weights, which are 1 if the job gives none."""
        return np.ones(self.counts.used) if self.u is None else self.u


@dataclass(frozen=True)
class Observable:
    where: Expression | None
    value: Expression
    low: float
    high: float
    weight: Expression | None = None
    split: Split | None = None
    others: Sequence["Observable"] = ()  # of a fit in several, with only their values and ranges
    count: Expression | None = None  # of the identical rows that a row stands for

    @property
    def signature(self) -> Hashable:
        """Equal for two that select, weigh and part the rows alike."""
        written = tuple(used and used.signature for used in self.expressions)
        parting = self.split and (self.split.grid, tuple(self.split.unfitted))
        return written, tuple(self.ranges), parting

    @property
    def is_weighted(self) -> bool:
        """Whether Σu² is more than a count."""
        return bool(self.weight or self.count or candidates_in(self.expressions))

    @property
    def each(self) -> list["Observable"]:
        return [self, *self.others]

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [(observable.low, observable.high) for observable in self.each]

    @property
    def part_count(self) -> int:
        return len(self.split) if self.split else 1

    def without(self, cells: Sequence[int]) -> "Observable":
        """Return the observable that leaves out the rows of some cells of its split."""
        return replace(self, split=self.split and self.split.without(cells))

    @property
    def expressions(self) -> list[Expression | None]:
        return [
            self.where,
            *(observable.value for observable in self.each),
            self.weight,
            self.count,
            *(self.split.expressions if self.split else ()),
        ]

    def select(self, rows: Rows) -> UsedRows:
        kept = rows.where(self.where)
        columns = [kept[observable.value] for observable in self.each]
        inside, x = in_ranges(columns, self.ranges, kept.length)
        present = np.broadcast_to(reduce(np.logical_and, map(Values.present, columns)), kept.length)
        u = kept.weights(self.weight) if self.weight else None
        repeats = repeats_of(kept, self.count) if self.count else None
        if repeats is not None:
            u = repeats if u is None else u * repeats
        parts = self.split.parts(kept) if self.split else None
        if u is not None or parts is not None:
            present = present if u is None else present & ~np.isnan(u)
            present = present if parts is None else present & (parts != MISSING)
            usable = present if parts is None else present & (parts >= 0)
            if not usable.all():
                x = x[..., usable[np.broadcast_to(inside, kept.length)]]
            inside = inside & usable
            if not inside.all():
                u = None if u is None else u[inside]
                repeats = None if repeats is None else repeats[inside]
                parts = None if parts is None else parts[inside]
        used, complete = np.zeros((2, rows.length), np.bool_)
        places = slice(None) if kept is rows else kept.picked
        used[places], complete[places] = inside, present
        missing = kept.length - int(np.count_nonzero(present))
        counts = RowCounts.of(read=rows.length, kept=kept.length, missing=missing, used=x.shape[-1])
        if (events := events_of(rows)) is not None:
            events = events[used]
            u = np.ones(len(events)) if u is None else u
        return UsedRows(x, u, parts, used, complete, counts, repeats, events)
