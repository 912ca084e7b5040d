"""The bins of a pixel, as the curves see them.

A place is an occupied bin of one axis, or several if there are too many. A slot is a place on every
axis. Empty bins are left out, and the axes are in the order of their lengths and names, so that
neither can change an estimate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import xlogy

from catsieve.arrays import Bools, Floats, Ints, sum_by
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.marginals import Marginal
from catsieve.prior import hyperparameters as hyper

NOWHERE = -1  # the place or slot of a bin that is far from any data


@dataclass(frozen=True)
class SlotAxis:
    index: int  # among the grid's axes
    is_ordered: bool  # false for categories
    place_of_bin: Ints  # an empty bin has that of the nearest occupied one, or `NOWHERE`
    positions: Floats  # of each place, between 0 and 1

    def __len__(self) -> int:
        return len(self.positions)

    @classmethod
    def of(cls, index: int, is_ordered: bool, marginal: Marginal, length: int) -> Self:
        """Gather the occupied bins into `length` places."""
        occupied = np.flatnonzero(marginal.n)
        places = _merged(marginal.n[occupied], marginal.k[occupied], length)
        ranks = (np.arange(len(occupied)) + 0.5) / len(occupied)
        positions = sum_by(places, ranks) / np.bincount(places)

        bins = np.arange(len(marginal.n))
        nearest = np.searchsorted((occupied[1:] + occupied[:-1]) / 2, bins)
        reach = hyper.REACH if is_ordered else 0
        is_near = np.abs(occupied[nearest] - bins) <= reach
        return cls(index, is_ordered, np.where(is_near, places[nearest], NOWHERE), positions)


@dataclass(frozen=True)
class Slots:
    axes: list[SlotAxis]

    @classmethod
    def of(cls, grid: Grid, marginals: Sequence[Marginal]) -> Self:
        lengths = [int(np.count_nonzero(marginal.n)) for marginal in marginals]
        indices = sorted(range(len(lengths)), key=lambda at: (-lengths[at], grid.axes[at].name))
        is_ordered = [isinstance(grid.axes[index], Bins) for index in indices]
        lengths = _shortened([lengths[index] for index in indices], is_ordered)
        return cls(
            [
                SlotAxis.of(index, ordered, marginals[index], length)
                for index, ordered, length in zip(indices, is_ordered, lengths, strict=True)
            ]
        )

    @property
    def shape(self) -> list[int]:
        return [len(axis) for axis in self.axes]

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def places(self) -> Ints:
        """Each slot's place along each axis, axes by slots."""
        return np.indices(self.shape).reshape(len(self.axes), len(self))

    def holding(self, bins_by_axis: Sequence[Ints], cells: int) -> Ints:
        """Return the slots of some cells, given their bins on each of the grid's axes."""
        slots = np.zeros(cells, np.int64)
        is_far = np.zeros(cells, np.bool_)
        for axis in self.axes:
            places = axis.place_of_bin[bins_by_axis[axis.index]]
            slots = slots * len(axis) + places
            is_far |= places == NOWHERE
        slots[is_far] = NOWHERE
        return slots

    def near(self, occupied: Bools) -> Bools:
        """Return which slots have data within reach, in the same categories."""
        from scipy.ndimage import maximum_filter

        window = [2 * hyper.REACH + 1 if axis.is_ordered else 1 for axis in self.axes]
        return maximum_filter(occupied.reshape(self.shape or 1), window or 1).ravel()


def _shortened(lengths: Sequence[int], is_ordered: Sequence[bool]) -> list[int]:
    """Shorten the longest ordered axes, and then give up categories, until the slots fit."""
    wanted = lengths
    lengths = list(lengths)
    axes = range(len(lengths))
    while math.prod(lengths) > hyper.MOST_SLOTS:
        long_axes = [at for at in axes if is_ordered[at] and lengths[at] > hyper.FEWEST_PLACES]
        longest = max(long_axes or axes, key=lambda at: lengths[at])
        if not is_ordered[longest]:
            # The room that this frees goes back to the other axes.
            return _shortened([1 if at == longest else wanted[at] for at in axes], is_ordered)
        lengths[longest] -= max(lengths[longest] // 16, 1)
    return lengths


def _merged(n: Floats, k: Floats, length: int) -> Ints:
    """Return the place of each bin. Half of the borders are even, and half where the rate moves."""
    if length == len(n):
        return np.arange(length)
    even = np.linspace(0, len(n), (length + 1) // 2 + 1).astype(np.int64).tolist()
    cuts = {run: _best_cut(n, k, *run) for run in pairwise(even)}
    while len(cuts) < length:
        start, stop = max(cuts, key=lambda run: cuts[run])
        _, border = cuts.pop((start, stop))
        cuts[start, border] = _best_cut(n, k, start, border)
        cuts[border, stop] = _best_cut(n, k, border, stop)
    sizes = [stop - start for start, stop in sorted(cuts)]
    return np.repeat(np.arange(length), sizes)


def _best_cut(n: Floats, k: Floats, start: int, stop: int) -> tuple[float, int]:
    """Return the most that a border within a run of bins adds to the likelihood, and where."""
    if stop - start < 2:
        return -math.inf, start
    rows = np.cumsum(n[start:stop])
    hits = np.cumsum(k[start:stop])
    below = _log_likelihood(rows, hits)
    above = _log_likelihood(rows[-1] - rows[:-1], hits[-1] - hits[:-1])
    gains = below[:-1] + above - below[-1]
    return float(gains.max()), start + 1 + int(gains.argmax())


def _log_likelihood(n: Floats, k: Floats) -> Floats:
    return xlogy(k, k / n) + xlogy(n - k, 1 - k / n)
