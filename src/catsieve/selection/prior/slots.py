"""The bins of a pixel as the curves see them. A slot is one bin, unless there are too many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid

_MOST_SLOTS = 8_192
_MOST_BANDS = 12
_REACH = 2  # slots from any data, beyond which there is no estimate


def _reduced(shape: Sequence[int], ordered: Sequence[bool], most: int, least: int) -> list[int]:
    """Shorten the longest ordered axes down to `least`, and then drop categories, until it fits."""
    lengths = list(shape)
    while math.prod(lengths) > most:
        longest = max(range(len(lengths)), key=lambda at: lengths[at] * ordered[at])
        if not (ordered[longest] and lengths[longest] > least):
            longest = int(np.argmax(lengths))
        lengths[longest] = -(-lengths[longest] // 2) if ordered[longest] else 1
    return lengths


@dataclass(frozen=True)
class Slots:
    bins: tuple[int, ...]  # on each axis
    ordered: tuple[bool, ...]  # false for categories

    @classmethod
    def of(cls, grid: Grid) -> Self:
        ordered = tuple(isinstance(axis, Bins) for axis in grid.axes)
        return cls(tuple(map(len, grid.axes)) or (1,), ordered or (True,))

    @cached_property
    def shape(self) -> list[int]:
        return _reduced(self.bins, self.ordered, _MOST_SLOTS, 8)

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def places(self) -> Ints:
        """Each slot's place along each axis, axes by slots."""
        return np.indices(self.shape).reshape(len(self.shape), -1)

    def holding(self, bins: Ints) -> Ints:
        """Return the slots of bins, which are counted over all the axes."""
        if tuple(self.shape) == self.bins:
            return bins
        places = zip(np.unravel_index(bins, self.bins), self.shape, self.bins, strict=True)
        return np.ravel_multi_index([at * new // old for at, new, old in places], self.shape)

    def bands(self, amounts: Floats) -> Ints:
        """Group the slots into a few blocks, cut so that each axis' share has about equal amounts.

        Return each slot's band.
        """
        shaped, bands = amounts.reshape(self.shape), np.zeros(len(self), np.int64)
        marginals = [
            np.moveaxis(shaped, axis, 0).reshape(length, -1).sum(axis=1) + 1e-12
            for axis, length in enumerate(self.shape)
        ]
        # As many places as would hold the amounts, if those were even.
        widths = [math.ceil(along.sum() ** 2 / np.sum(along**2)) for along in marginals]
        lengths = [w if o else n for w, o, n in zip(widths, self.ordered, self.shape, strict=True)]
        counts = _reduced(lengths, self.ordered, _MOST_BANDS, 1)
        for axis, (along, count) in enumerate(zip(marginals, counts, strict=True)):
            if self.ordered[axis]:
                middles = (np.cumsum(along) - along / 2) / along.sum()
                cut = np.minimum(middles * count, count - 1).astype(np.int64)
            else:
                cut = np.arange(len(along)) % count
            bands = bands * count + cut[self.places[axis]]
        return bands

    def near(self, occupied: Bools) -> Bools:
        """Return which slots have data within reach, in the same categories."""
        near = occupied.reshape(self.shape)
        for axis in np.flatnonzero(self.ordered):
            padding = [(_REACH * (at == axis),) * 2 for at in range(near.ndim)]
            windows = sliding_window_view(np.pad(near, padding), 2 * _REACH + 1, int(axis))
            near = np.asarray(windows.any(axis=-1))
        return near.ravel()
