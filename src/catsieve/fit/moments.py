"""What a fit needs of any number of rows: count, mean and spread in narrow bins of an observable.

Two points at mean ± sd have a bin's first two moments, so their likelihood is the rows' own up to
the third derivative of the log density across one bin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints, read_only
from catsieve.fit.likelihood import Points
from catsieve.fit.shapes.base import BINS

Ranges = Sequence[tuple[float, float]]

SIDES = {2: 200, 3: 50}  # the bins along each of several observables
MERGES = (1, 2, 4, 8, 16, 32, 64)  # how many of the finest bins may be taken as one
_MOST_BINS = 4 * BINS  # over all parts, which have fewer each if they are many


@dataclass(frozen=True)
class MomentSums:
    """Σu in each cell, and Σud and Σud² along each observable.

    d is a row's offset from the cell's low edge, in bins.
    """

    weight: Floats
    firsts: Floats  # observables by cells
    seconds: Floats

    @classmethod
    def zero(cls, cells: int, observables: int) -> Self:
        return cls(np.zeros(cells), *np.zeros((2, observables, cells)))

    def __getitem__(self, cells: slice) -> "MomentSums":
        return MomentSums(self.weight[cells], self.firsts[:, cells], self.seconds[:, cells])

    def add(self, cells: Ints, offsets: Sequence[Floats], weights: Floats) -> None:
        """Add rows. `weights` is overwritten, since a new array would cost more than the sums."""
        np.add.at(self.weight, cells, weights)
        for at, along in enumerate(offsets):
            amounts = weights if at == len(offsets) - 1 else weights.copy()
            amounts *= along
            np.add.at(self.firsts[at], cells, amounts)
            amounts *= along
            np.add.at(self.seconds[at], cells, amounts)

    def __add__(self, other: "MomentSums") -> "MomentSums":
        return MomentSums(
            self.weight + other.weight, self.firsts + other.firsts, self.seconds + other.seconds
        )

    def points(self, ranges: Ranges, side: int, merge: int) -> Points:
        """Return two points along each observable, which keep a group of cells' mean and spread.

        Along each observable there are `side` bins, and a group has `merge` of them.
        """
        count = len(ranges)
        cells = np.flatnonzero(self.weight)
        if not len(cells):
            return Points(np.empty((count, 0)), np.empty(0))
        shape = (side,) * count
        corners, shifts = np.divmod(np.unravel_index(cells, shape), merge)
        groups = np.ravel_multi_index(tuple(corners), shape)
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))

        def by_group(sums: Floats) -> Floats:
            return np.add.reduceat(sums.take(order, axis=-1), starts, axis=-1)

        # Measured from its group's low edge, an offset is d + shift.
        weight = self.weight[cells]
        firsts = self.firsts[:, cells]
        total = by_group(weight)
        mean = by_group(firsts + shifts * weight) / total
        square = by_group(self.seconds[:, cells] + shifts * (2 * firsts + shifts * weight)) / total
        reach = np.sqrt(count * np.maximum(square - mean**2, 0))
        centres = corners[:, order[starts]] * merge + mean
        steps = np.vstack([-np.eye(count), np.eye(count)])
        places = np.hstack([centres + step[:, None] * reach for step in steps])
        low, high = np.array(ranges).T[:, :, None]
        x = np.clip(low + places * ((high - low) / side), low, high)
        return Points(x, np.tile(total / (2 * count), 2 * count))


@dataclass(frozen=True)
class Histogram:
    """Σu, Σ|u| and Σu² in equal bins."""

    weight: Floats
    absolute: Floats
    squares: Floats

    def coarser(self, bins: int) -> "Histogram":
        return Histogram(*(sums.reshape(bins, -1).sum(axis=1) for sums in vars(self).values()))

    def projections(self, observables: int) -> list["Histogram"]:
        """Return the histogram along each observable, given how many its cells are of."""
        if observables == 1:
            return [self]
        cubes = [sums.reshape((SIDES[observables],) * observables) for sums in vars(self).values()]
        others = (tuple({*range(observables)} - {at}) for at in range(observables))
        return [Histogram(*(cube.sum(axis=axes) for cube in cubes)) for axes in others]

    @property
    def unit(self) -> float:
        """The weight of a typical row."""
        return float(self.squares.sum() / self.absolute.sum()) if self.absolute.any() else 1.0


def bins_of(x: Floats, low: float, high: float, count: int) -> tuple[Ints, Floats]:
    """Return each value's bin in a closed range, and its offset from that bin's low edge."""
    offsets = x - low
    offsets *= count / (high - low)
    bins = offsets.astype(np.int64)
    np.minimum(bins, count - 1, out=bins)
    offsets -= bins
    return bins, offsets


@dataclass
class Binned:
    """The moments of some rows. A spread needs weights of one sign, so the signs are kept apart.

    The bins of several parts lie end to end. Take them out with `parts` before any other use.
    """

    ranges: list[tuple[float, float]]
    bins: int  # of one part
    rows_by_part: Ints
    positive: MomentSums
    negative: MomentSums | None  # this and the next only if the rows have weights
    squared: MomentSums | None

    @classmethod
    def empty(cls, ranges: Ranges, *, weighted: bool, parts: int = 1) -> Self:
        fine_enough = (BINS // merge for merge in MERGES if parts * BINS // merge <= _MOST_BINS)
        count = len(ranges)
        bins = next(fine_enough, BINS // MERGES[-1]) if count == 1 else SIDES[count] ** count
        zero = partial(MomentSums.zero, parts * bins, count)
        negative, squared = (zero() if weighted else None for _ in range(2))
        return cls(list(ranges), bins, np.zeros(parts, np.int64), zero(), negative, squared)

    @classmethod
    def of(cls, x: Floats, u: Floats | None, ranges: Ranges) -> Self:
        binned = cls.empty(ranges, weighted=u is not None)
        binned.add(x, u)
        return binned

    @property
    def _side(self) -> int:
        """The bins along each observable."""
        return SIDES.get(len(self.ranges), self.bins)

    def _locate(self, x: Floats) -> tuple[Ints, Sequence[Floats]]:
        pairs = zip(np.atleast_2d(x), self.ranges, strict=True)
        bins, offsets = zip(
            *(bins_of(along, *span, self._side) for along, span in pairs), strict=True
        )
        return reduce(lambda cells, along: cells * self._side + along, bins), offsets

    def add(
        self,
        x: Floats,
        u: Floats | None,
        parts: Ints | None = None,
        squares: Floats | None = None,
        repeats: Floats | None = None,
        *,
        is_large: bool = False,
    ) -> None:
        """Add rows. One that stands for several has their `repeats`, their Σu, and their Σu².

        `is_large` says that the catalog has enough rows for a compiled loop to pay.
        """
        if parts is None:
            self.rows_by_part += x.shape[-1] if repeats is None else int(repeats.sum())
        else:
            rows = np.bincount(parts, repeats, len(self.rows_by_part))
            self.rows_by_part += rows.astype(np.int64)
        amounts = [(self.positive, None if u is None else np.maximum(u, 0))]
        if u is not None and self.negative and self.squared:
            amounts.append((self.negative, np.maximum(-u, 0)))
            amounts.append((self.squared, u * u if squares is None else squares.copy()))
        if is_large and len(self.ranges) == 1:
            for sums, weights in amounts:
                self._add_compiled(sums, x, parts, weights)
            return
        bins, offsets = self._locate(x)
        if parts is not None:
            bins += parts * self.bins
        for sums, weights in amounts:
            sums.add(bins, offsets, np.ones(len(bins)) if weights is None else weights)

    def _add_compiled(
        self, sums: MomentSums, x: Floats, parts: Ints | None, weights: Floats | None
    ) -> None:
        from catsieve.fit.kernels import add_moments

        low, high = self.ranges[0]
        rows = (
            read_only(x),
            read_only(np.empty(0, np.int64) if parts is None else parts),
            read_only(np.empty(0) if weights is None else weights),
        )
        binning = float(low), self.bins / (high - low), self.bins
        add_moments(*rows, *binning, sums.weight, sums.firsts[0], sums.seconds[0])

    def __add__(self, other: "Binned") -> "Binned":
        return replace(
            self,
            rows_by_part=self.rows_by_part + other.rows_by_part,
            positive=self.positive + other.positive,
            negative=self.negative and other.negative and self.negative + other.negative,
            squared=self.squared and other.squared and self.squared + other.squared,
        )

    def parts(self) -> list["Binned"]:
        spans = (
            slice(at * self.bins, (at + 1) * self.bins) for at in range(len(self.rows_by_part))
        )
        return [
            replace(
                self,
                rows_by_part=self.rows_by_part[at : at + 1],
                positive=self.positive[span],
                negative=self.negative and self.negative[span],
                squared=self.squared and self.squared[span],
            )
            for at, span in enumerate(spans)
        ]

    @property
    def rows(self) -> int:
        return int(self.rows_by_part.sum())

    def _points(self, sums: MomentSums, merge: int) -> Points:
        if len(self.ranges) == 1:  # of which many parts have fewer bins than the finest
            merge = max(merge * self.bins // BINS, 1)
        return sums.points(self.ranges, self._side, merge)

    def points(self, merge: int = 1) -> Points:
        """Return points of weight Σu, for groups of `merge` of the finest bins."""
        plus = self._points(self.positive, merge)
        return plus + self._points(self.negative, merge).times(-1) if self.negative else plus

    def squares(self, merge: int = 1) -> Points:
        """Return points of weight Σu²."""
        return self._points(self.squared or self.positive, merge)

    @property
    def histogram(self) -> Histogram:
        plus = self.positive.weight
        minus = self.negative.weight if self.negative else 0.0
        return Histogram(plus - minus, plus + minus, (self.squared or self.positive).weight)

    @property
    def is_even(self) -> bool:
        """Whether all rows have the same weight."""
        histogram = self.histogram
        return bool(np.isclose(histogram.weight.sum(), self.rows * histogram.unit, 1e-9, 0))
