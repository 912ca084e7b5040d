"""One subsample's counts, as the prior reads them: a segment of a shard at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.selection.prior.sky import distinct
from catsieve.selection.prior.slots import Slots

SEGMENT_PIXELS = 1 << 16  # whose tree takes about 100 MB
SAMPLE_CELLS = 150_000
SAMPLE_PIXELS = 13_000
_RIPPLE_PIXELS = 50_000
_FOOTPRINT_ROWS = 16  # in the mean occupied pixel, so that few in the footprint are empty
_SAMPLED_ORDERS = 3  # a sample takes whole blocks of 4³ pixels, so that it shows their steps

# Calls a function for each item, perhaps on other machines, and gives the results in order.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Segment:
    """The cells of a span of pixels, in order."""

    span: range
    pixels: Ints
    slots: Ints
    n: Floats
    k: Floats

    def only(self, kept: Bools | Ints | slice) -> "Segment":
        return Segment(self.span, self.pixels[kept], self.slots[kept], self.n[kept], self.k[kept])

    def within(self, span: range) -> "Segment":
        kept = slice(*np.searchsorted(self.pixels, [span.start, span.stop]))
        return replace(self.only(kept), span=span)


@dataclass(frozen=True)
class Survey:
    """What one pass over the cube, or over a shard of it, shows."""

    n: Floats  # by slot
    k: Floats
    cells: int
    occupied: Ints  # how many pixels are, by order
    ends: list[int]  # the first and the last occupied pixel, if there are any
    starts: list[int]  # the first pixel of each segment

    def followed_by(self, other: "Survey") -> "Survey":
        occupied = self.occupied + other.occupied
        if self.ends and other.ends:
            bits = 2 * np.arange(len(occupied))[::-1]
            occupied -= self.ends[-1] >> bits == other.ends[0] >> bits
        ends = self.ends + other.ends
        return Survey(
            self.n + other.n,
            self.k + other.k,
            self.cells + other.cells,
            occupied,
            ends[:1] + ends[-1:],
            self.starts + other.starts,
        )

    @property
    def footprint(self) -> int:
        """The order at which a pixel with no row is outside the catalog."""
        crowded = np.flatnonzero(self.n.sum() >= _FOOTPRINT_ROWS * self.occupied)
        return max(int(crowded.max(initial=0)) - 1, 0) if len(self.occupied) else -1

    @property
    def ripple_order(self) -> int:
        return int(np.count_nonzero(self.occupied <= _RIPPLE_PIXELS)) - 1

    @property
    def share_to_sample(self) -> float:
        pixels = self.occupied.max(initial=1)
        return float(min(SAMPLE_CELLS / max(self.cells, 1), SAMPLE_PIXELS / pixels, 1))


@dataclass(frozen=True)
class Counts:
    cube: ShardedCube
    successes: str  # the cube's name for k

    @cached_property
    def slots(self) -> Slots:
        return Slots.of(self.cube.grid)

    @property
    def order(self) -> int:
        return self.cube.grid.sky.order if self.cube.grid.sky else -1

    @property
    def whole_sky(self) -> range:
        return range(self.cube.grid.pixels)

    def span(self, shard: int) -> range:
        """Return the pixels of a shard. With no sky, every shard is part of the one pixel."""
        if self.order < 0:
            return self.whole_sky
        return range(*(self.cube.bounds[shard : shard + 2] // self.cube.grid.bins).tolist())

    def cells(self, span: range, keys: Ints, n: Ints, k: Ints) -> Segment:
        pixels, bins = np.divmod(keys, self.cube.grid.bins)
        return Segment(span, pixels, self.slots.holding(bins), n.astype(float), k.astype(float))

    def of(self, span: range, cube: Cube) -> Segment:
        return self.cells(span, cube.keys, cube.sums["n"], cube.sums[self.successes])

    def read(self, shard: int) -> Segment:
        return self.of(self.span(shard), self.cube.shard(shard))

    def survey(self, each: Mapper) -> Survey:
        return reduce(Survey.followed_by, each(self._survey, range(len(self.cube))))

    def _survey(self, shard: int) -> Survey:
        cells = self.read(shard)
        pixels = coarser = distinct(cells.pixels)
        occupied = np.zeros(self.order + 1, np.int64)
        for order in range(self.order, -1, -1):
            occupied[order], coarser = len(coarser), distinct(coarser >> 2)
        return Survey(
            np.bincount(cells.slots, cells.n, len(self.slots)).astype(np.float64),
            np.bincount(cells.slots, cells.k, len(self.slots)).astype(np.float64),
            len(cells.n),
            occupied,
            [*pixels[:1].tolist(), *pixels[-1:].tolist()],
            [cells.span.start, *pixels[SEGMENT_PIXELS::SEGMENT_PIXELS].tolist()],
        )

    def sample(self, survey: Survey, each: Mapper, times: float = 1) -> Cube:
        """Return a bounded number of cells, or `times` as many. That is all, if they are few."""
        share = min(survey.share_to_sample * times, 1)
        # Blocks must be small enough for a sample to hold a few dozen.
        too_large = int(np.count_nonzero(survey.occupied * share < 48))
        take = partial(self._sample, share, max(self.order - _SAMPLED_ORDERS, too_large))
        return Cube.total(list(each(take, range(len(self.cube)))))

    def _sample(self, share: float, order: int, shard: int) -> Cube:
        """Take a share of the pixels of an order, or of the cells if that is finer than any."""
        cube = self.cube.shard(shard)
        units = cube.keys
        if order <= self.order:
            units = units // self.cube.grid.bins >> 2 * (self.order - order)
        # Multiples of the golden ratio spread evenly, and do not depend on the shards.
        kept = units.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) <= share * 2.0**64
        return Cube(
            cube.keys[kept], {name: cube.sums[name][kept] for name in ("n", self.successes)}
        )
