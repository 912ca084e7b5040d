"""A part of the sky as runs of NESTED pixels of the deepest order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints, joined_ranges

DEEPEST = 29


@dataclass(frozen=True, eq=False)
class Runs:
    bounds: Ints  # rising: where each run starts, and where it stops

    @classmethod
    def of(cls, starts: Ints, stops: Ints, order: int) -> Self:
        """Take runs of pixels of an order, which may overlap and need not be sorted."""
        by_start = np.argsort(starts)
        starts = starts[by_start]
        stops = np.maximum.accumulate(stops[by_start])
        is_new = np.ones(len(starts), np.bool_)
        is_new[1:] = starts[1:] > stops[:-1]
        bounds = np.column_stack([starts[is_new], stops[np.roll(is_new, -1)]]).ravel()
        return cls(bounds.astype(np.int64) << 2 * (DEEPEST - order))

    @classmethod
    def of_pixels(cls, pixels: Ints, order: int) -> Self:
        return cls.of(pixels, pixels + 1, order)

    @classmethod
    def whole_sky(cls) -> Self:
        return cls.of_pixels(np.arange(12), 0)

    @classmethod
    def common(cls, parts: Sequence["Runs"]) -> Self:
        """Return what lies in all the parts."""
        borders = np.unique(np.concatenate([part.bounds for part in parts]))
        is_common = np.all([part.hold(borders[:-1]) for part in parts], axis=0)
        return cls.of(borders[:-1][is_common], borders[1:][is_common], DEEPEST)

    def __or__(self, other: "Runs") -> "Runs":
        starts, stops = np.append(self.bounds, other.bounds).reshape(-1, 2).T
        return Runs.of(starts, stops, DEEPEST)

    @property
    def sky_share(self) -> float:
        return float(self._lengths_before[-1] / (12 * 4**DEEPEST))

    def hold(self, deepest_pixels: Ints) -> Bools:
        return np.searchsorted(self.bounds, deepest_pixels, "right") % 2 == 1

    @cached_property
    def _lengths_before(self) -> Ints:
        return np.cumulative_sum(self.bounds[1::2] - self.bounds[::2], include_initial=True)

    def drawn(self, count: int, random: np.random.Generator) -> Ints:
        """Return deepest pixels, each of which is as likely as any other in the runs."""
        lengths = random.integers(self._lengths_before[-1], size=count)
        runs = np.searchsorted(self._lengths_before, lengths, "right") - 1
        return self.bounds[2 * runs] + lengths - self._lengths_before[runs]

    def _length_below(self, deepest_pixels: Ints) -> Ints:
        runs, is_within = np.divmod(np.searchsorted(self.bounds, deepest_pixels, "right"), 2)
        starts = np.append(self.bounds, 0)[2 * runs]
        return self._lengths_before[runs] + is_within * (deepest_pixels - starts)

    def shares(self, pixels: Ints, order: int) -> Floats:
        """Return the share of each pixel that lies in the runs."""
        size = 4 ** (DEEPEST - order)
        return (self._length_below((pixels + 1) * size) - self._length_below(pixels * size)) / size

    def _touched(self, order: int) -> tuple[Ints, Ints]:
        bits = 2 * (DEEPEST - order)
        widened = Runs.of(self.bounds[::2] >> bits, ((self.bounds[1::2] - 1) >> bits) + 1, order)
        return widened.bounds[::2] >> bits, widened.bounds[1::2] >> bits

    def count(self, order: int) -> int:
        """Return how many pixels of an order the runs touch."""
        starts, stops = self._touched(order)
        return int(np.sum(stops - starts))

    def pixels(self, order: int) -> Ints:
        """Return those pixels, in order."""
        starts, stops = self._touched(order)
        return joined_ranges(starts, stops - starts)
