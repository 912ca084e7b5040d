"""What a fit needs of any number of rows: count, mean and spread in narrow bins of an observable.

Two points at mean ± sd have a bin's first two moments, so their likelihood is the rows' own up to
the third derivative of the log density across one bin.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.fit.likelihood import Points
from catsieve.fit.shapes.base import BINS


@dataclass(frozen=True)
class MomentSums:
    """Σu, Σud and Σud² in each bin, where d is a row's offset from the bin's low edge, in bins."""

    weight: Floats
    first: Floats
    second: Floats

    @classmethod
    def zero(cls) -> Self:
        return cls(np.zeros(BINS), np.zeros(BINS), np.zeros(BINS))

    def add(self, bins: Ints, offsets: Floats, weights: Floats) -> None:
        """Add rows. `weights` is overwritten, since a new array would cost more than the sums."""
        np.add.at(self.weight, bins, weights)
        weights *= offsets
        np.add.at(self.first, bins, weights)
        weights *= offsets
        np.add.at(self.second, bins, weights)

    def __add__(self, other: "MomentSums") -> "MomentSums":
        return MomentSums(
            self.weight + other.weight, self.first + other.first, self.second + other.second
        )

    def points(self, low: float, high: float, merge: int) -> Points:
        """Return two points, at mean ± sd, for each occupied group of `merge` bins."""
        bins = np.flatnonzero(self.weight)
        groups, shift = np.divmod(bins, merge)
        # Measured from its group's low edge, an offset is d + shift.
        weight = self.weight[bins]
        first = self.first[bins] + shift * weight
        second = self.second[bins] + shift * (2 * self.first[bins] + shift * weight)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        weight, first, second = (np.add.reduceat(sums, starts) for sums in (weight, first, second))
        mean = first / weight
        spread = np.sqrt(np.maximum(second / weight - mean**2, 0))
        places = (groups[starts] * merge + mean + [[-1], [1]] * spread).ravel()
        x = np.clip(low + places * ((high - low) / BINS), low, high)
        return Points(x[np.newaxis], np.tile(weight / 2, 2))


@dataclass(frozen=True)
class Histogram:
    """Σu, Σ|u| and Σu² in equal bins."""

    weight: Floats
    absolute: Floats
    squares: Floats

    def coarser(self, bins: int) -> "Histogram":
        return Histogram(*(sums.reshape(bins, -1).sum(axis=1) for sums in vars(self).values()))

    @property
    def unit(self) -> float:
        """The weight of a typical row."""
        return float(self.squares.sum() / self.absolute.sum())


@dataclass
class Binned:
    """The moments of some rows. A spread needs weights of one sign, so the signs are kept apart."""

    low: float
    high: float
    rows: int
    positive: MomentSums
    negative: MomentSums | None  # this and the next only if the rows have weights
    squared: MomentSums | None

    @classmethod
    def empty(cls, low: float, high: float, *, weighted: bool) -> Self:
        negative, squared = (MomentSums.zero(), MomentSums.zero()) if weighted else (None, None)
        return cls(low, high, 0, MomentSums.zero(), negative, squared)

    @classmethod
    def of(cls, x: Floats, u: Floats | None, low: float, high: float) -> Self:
        binned = cls.empty(low, high, weighted=u is not None)
        binned.add(x, u)
        return binned

    def add(self, x: Floats, u: Floats | None) -> None:
        offsets = x - self.low
        offsets *= BINS / (self.high - self.low)
        bins = offsets.astype(np.int64)
        np.minimum(bins, BINS - 1, out=bins)  # the range is closed
        offsets -= bins
        self.rows += len(x)
        self.positive.add(bins, offsets, np.ones(len(x)) if u is None else np.maximum(u, 0))
        if u is not None and self.negative and self.squared:
            self.negative.add(bins, offsets, np.maximum(-u, 0))
            self.squared.add(bins, offsets, u * u)

    def __add__(self, other: "Binned") -> "Binned":
        return replace(
            self,
            rows=self.rows + other.rows,
            positive=self.positive + other.positive,
            negative=self.negative and other.negative and self.negative + other.negative,
            squared=self.squared and other.squared and self.squared + other.squared,
        )

    def points(self, merge: int = 1) -> Points:
        """Return points of weight Σu."""
        plus = self.positive.points(self.low, self.high, merge)
        if self.negative is None:
            return plus
        minus = self.negative.points(self.low, self.high, merge)
        return Points(np.hstack([plus.x, minus.x]), np.concatenate([plus.weights, -minus.weights]))

    def squares(self, merge: int = 1) -> Points:
        """Return points of weight Σu²."""
        return (self.squared or self.positive).points(self.low, self.high, merge)

    @property
    def histogram(self) -> Histogram:
        plus, minus = self.positive.weight, self.negative.weight if self.negative else 0.0
        return Histogram(plus - minus, plus + minus, (self.squared or self.positive).weight)

    @property
    def is_even(self) -> bool:
        """Whether all rows have the same weight."""
        histogram = self.histogram
        return bool(np.isclose(histogram.weight.sum(), self.rows * histogram.unit, 1e-9, 0))
