"""What a fit needs of any number of rows: count, mean and spread in narrow bins.

Two points at mean ± sd have a bin's first two moments, so their likelihood is the rows' own up to
the third derivative of the log density across one bin.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.stats.arrays import Floats
from catsieve.stats.shapes.base import BINS


@dataclass(frozen=True)
class Points:
    """Positions, and the weight of the rows that each stands for."""

    x: Floats
    weights: Floats


def moments(
    x: Floats, u: Floats | None, low: float, high: float, sums: Floats | None = None
) -> Floats:
    """Return Σ1, Σd and Σd² for each bin, with d measured from its low edge in bin widths.

    With weights there are three such sets, for u > 0, u < 0 and u², since a spread needs weights
    of one sign. If `sums` are given, they are added to.
    """
    d = x - low
    d *= BINS / (high - low)
    bins = d.astype(np.int64)
    np.minimum(bins, BINS - 1, out=bins)
    d -= bins
    sets = [np.ones(len(x))] if u is None else [np.maximum(u, 0), np.maximum(-u, 0), u * u]
    sums = np.zeros((len(sets), 3, BINS)) if sums is None else sums
    for own, amount in zip(sums, sets, strict=True):
        for row in own:
            np.add.at(row, bins, amount)
            amount *= d
    return sums


def _points(sums: Floats, low: float, high: float, merge: int) -> Points:
    bins = np.flatnonzero(sums[0])
    (count, first, second), (groups, shift) = sums[:, bins], np.divmod(bins, merge)
    first, second = first + shift * count, second + shift * (2 * first + shift * count)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    count, first, second = (np.add.reduceat(column, starts) for column in (count, first, second))
    mean = first / count
    spread = np.sqrt(np.maximum(second / count - mean**2, 0))
    places = (groups[starts] * merge + mean + [[-1], [1]] * spread).ravel()
    return Points(np.clip(low + places * ((high - low) / BINS), low, high), np.tile(count / 2, 2))


@dataclass(frozen=True)
class Binned:
    """The `moments` of a number of rows."""

    sums: Floats
    low: float
    high: float
    rows: int

    def points(self, merge: int = 1) -> Points:
        """Return points of weight Σu for each occupied group of `merge` bins."""
        sets = [_points(sums, self.low, self.high, merge) for sums in self.sums[:2]]
        signed = [sign * one.weights for sign, one in zip((1, -1), sets, strict=False)]
        return Points(np.concatenate([one.x for one in sets]), np.concatenate(signed))

    def squares(self, merge: int = 1) -> Points:
        """Return points of weight Σu²."""
        return _points(self.sums[-1], self.low, self.high, merge)

    @cached_property
    def histograms(self) -> Floats:
        """Σu, Σ|u| and Σu² in each bin."""
        plus, minus = self.sums[0, 0], self.sums[1:2, 0].sum(axis=0)
        return np.array([plus - minus, plus + minus, self.sums[-1, 0]])

    @cached_property
    def unit(self) -> float:
        """The weight of a typical row."""
        return float(self.histograms[2].sum() / self.histograms[1].sum())

    @property
    def is_even(self) -> bool:
        """Whether all rows have the same weight."""
        return bool(np.isclose(self.histograms[0].sum(), self.rows * self.unit, 1e-9, 0))
