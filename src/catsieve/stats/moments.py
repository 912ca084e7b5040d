"""What a fit needs of any number of rows: count, mean and spread in narrow bins.

Two points at mean ± sd have a bin's first two moments, so their likelihood is the rows' own up to
the third derivative of the log density across one bin.
"""

from dataclasses import dataclass

import numpy as np

from catsieve.stats.arrays import Floats
from catsieve.stats.shapes import BINS


@dataclass(frozen=True)
class Points:
    """Positions, and the number of rows that each stands for."""

    x: Floats
    weights: Floats


def moments(x: Floats, low: float, high: float) -> Floats:
    """Return Σ1, Σd and Σd² for each bin, with d measured from its low edge in bin widths."""
    place = (x - low) * (BINS / (high - low))
    bins = np.minimum(place.astype(np.int64), BINS - 1)
    d = place - bins
    return np.array([np.bincount(bins, power, BINS) for power in (None, d, d * d)], np.float64)


def points(sums: Floats, low: float, high: float, merge: int = 1) -> Points:
    """Return two points for each occupied group of `merge` bins."""
    count, first, second = sums.reshape(3, -1, merge)
    shift = np.arange(merge)
    first, second = first + shift * count, second + shift * (2 * first + shift * count)
    groups = np.flatnonzero(count.any(axis=1))
    count, first, second = (column[groups].sum(axis=1) for column in (count, first, second))
    mean = first / count
    spread = np.sqrt(np.maximum(second / count - mean**2, 0))
    places = np.concatenate([groups * merge + mean - spread, groups * merge + mean + spread])
    x = np.clip(low + places * ((high - low) / BINS), low, high)
    return Points(x, np.tile(count / 2, 2))
