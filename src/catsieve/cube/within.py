"""Where rows lie within the bins of an axis, summed over all the other axes and the sky."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints, sum_by
from catsieve.cube.axes import Bins

_MOST_BINS = 1_000  # finer bins are flat enough
_TICKS = 1_024  # in a bin. Sums of whole ticks are exact, in whatever order they are added


def is_measured(axis: Bins) -> bool:
    return 1 < len(axis) <= _MOST_BINS


@dataclass(frozen=True)
class BinMoments:
    """By bin: a count of rows, the sum of their places from 0 to 1, and that of the squares."""

    rows: list[float]
    places: list[float]
    squares: list[float]

    @classmethod
    def of(cls, axis: Bins, bins: Ints, values: Floats) -> Self:
        """Take rows that lie in these bins. Those in a bin of infinite width are left out."""
        is_finite = np.isfinite(axis.widths)[bins]
        bins = bins[is_finite]
        values = values[is_finite]
        places = np.round((values - axis.lows[bins]) / axis.widths[bins] * _TICKS) / _TICKS
        return cls(*(sum_by(bins, places**power, len(axis)).tolist() for power in range(3)))

    def __add__(self, other: "BinMoments") -> "BinMoments":
        return BinMoments(*np.add(self._sums, other._sums).tolist())

    @property
    def _sums(self) -> Floats:
        return np.array([self.rows, self.places, self.squares])

    @property
    def mean(self) -> Floats:
        """The mean place in each bin, or the middle of one that has no rows."""
        rows, places, _ = self._sums
        return np.where(rows > 0, places / np.maximum(rows, 1), 0.5)

    @property
    def variance(self) -> Floats:
        rows, _, squares = self._sums
        return np.maximum(squares / np.maximum(rows, 1) - self.mean**2, 0)

    def merged(self, old: Bins, new: Bins, new_bins: Ints) -> "BinMoments":
        """Return the moments in wider bins, given each old bin's new one."""
        is_finite = np.isfinite(new.widths)[new_bins]
        rows, places, squares = self._sums[:, is_finite]
        new_bins = new_bins[is_finite]
        scale = old.widths[is_finite] / new.widths[new_bins]
        start = (old.lows[is_finite] - new.lows[new_bins]) / new.widths[new_bins]
        new_places = start * rows + scale * places
        new_squares = start**2 * rows + 2 * start * scale * places + scale**2 * squares
        sums = rows, new_places, new_squares
        return BinMoments(*(sum_by(new_bins, amounts, len(new)).tolist() for amounts in sums))


@dataclass(frozen=True)
class Within:
    """The moments of a sample of the parent's rows, and of those among them that were chosen."""

    parent: BinMoments
    chosen: BinMoments

    def __add__(self, other: "Within") -> "Within":
        return Within(self.parent + other.parent, self.chosen + other.chosen)

    def merged(self, old: Bins, new: Bins, new_bins: Ints) -> "Within":
        return Within(
            *(moments.merged(old, new, new_bins) for moments in (self.parent, self.chosen))
        )
