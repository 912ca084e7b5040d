"""One subsample's counts, as the prior reads them: a shard at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints, distinct, sum_by
from catsieve.cube import marginals
from catsieve.cube.grid import Grid
from catsieve.cube.marginals import Marginal
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.nodes import Numbering
from catsieve.prior.slots import Slots

# Calls a function for each item, perhaps on other machines, and gives the results in order.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, in 64 bits


@dataclass(frozen=True)
class Cells:
    """Some cells, in the order of their pixels."""

    pixels: Ints
    slots: Ints
    n: Floats
    k: Floats

    @classmethod
    def of(cls, grid: Grid, slots: Slots, keys: Ints, n: Ints, k: Ints) -> Self:
        pixels, bins_by_axis = grid.split(keys)
        return cls(pixels, slots.holding(bins_by_axis, len(keys)), n.astype(float), k.astype(float))

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, kept: Bools | Ints | slice) -> "Cells":
        return Cells(self.pixels[kept], self.slots[kept], self.n[kept], self.k[kept])

    def part_in(self, span: range) -> slice:
        """Return where the cells of a span of pixels are."""
        return slice(*np.searchsorted(self.pixels, [span.start, span.stop]))


@dataclass(frozen=True)
class Census:
    """What one pass over the cube, or over a shard of it, shows."""

    rows: int
    successes: int
    cells: int
    marginals: list[Marginal]
    occupied: Ints  # how many pixels are, at each order
    end_pixels: list[int]  # the first and the last occupied one, if there are any
    segment_starts: list[int]  # the first pixel of each segment

    def followed_by(self, other: "Census") -> "Census":
        occupied = self.occupied + other.occupied
        if self.end_pixels and other.end_pixels:
            # At coarse orders the two may share the pixel in which they meet.
            bits = 2 * np.arange(len(occupied))[::-1]
            occupied -= self.end_pixels[-1] >> bits == other.end_pixels[0] >> bits
        end_pixels = self.end_pixels + other.end_pixels
        return Census(
            self.rows + other.rows,
            self.successes + other.successes,
            self.cells + other.cells,
            marginals.added(self.marginals, other.marginals),
            occupied,
            end_pixels[:1] + end_pixels[-1:],
            self.segment_starts + other.segment_starts,
        )

    @property
    def footprint_order(self) -> int:
        """The order at which a pixel with no row is outside the catalog."""
        crowded = np.flatnonzero(self.rows >= hyper.FOOTPRINT_ROWS * self.occupied)
        return max(int(crowded.max(initial=0)) - 1, 0)

    @property
    def ripple_order(self) -> int:
        return max(int(np.count_nonzero(self.occupied <= hyper.RIPPLE_PIXELS)) - 1, 0)

    @property
    def least_rate(self) -> float:
        """The rate below which one counts as 0."""
        mean_rate = max(self.successes, 1) / self.rows
        return min(hyper.ZERO_SHARE * mean_rate, hyper.ZERO_SUCCESSES / self.rows)

    @property
    def share_to_sample(self) -> float:
        by_cells = hyper.SAMPLE_CELLS / max(self.cells, 1)
        by_pixels = hyper.SAMPLE_PIXELS / self.occupied.max(initial=1)
        return float(min(by_cells, by_pixels, 1))


@dataclass(frozen=True)
class Sample:
    """A bounded number of cells, and the totals of all."""

    cube: Cube  # with the sums "n" and "k"
    n: Floats  # by slot
    k: Floats
    pixel_rows: Cube  # the sum "n" by the ids of the pixels of the ripples' order


@dataclass(frozen=True)
class Counts:
    cube: ShardedCube
    successes: str  # the cube's name for k

    @property
    def grid(self) -> Grid:
        return self.cube.grid

    @property
    def numbering(self) -> Numbering:
        return Numbering.of(self.grid)

    @property
    def shards(self) -> range:
        return range(len(self.cube))

    def span(self, shard: int) -> range:
        """Return the pixels of a shard. With no sky, every shard is part of the one pixel."""
        if self.grid.sky is None:
            return range(1)
        start, stop = self.cube.bounds[shard : shard + 2] // self.grid.bins
        return range(start, stop)

    def read(self, shard: int) -> tuple[Ints, Ints, Ints]:
        """Return a shard's keys, n and k."""
        cube = self.cube.shard(shard)
        return cube.keys, cube.sums["n"], cube.sums[self.successes]

    def cells(self, shard: int, slots: Slots) -> Cells:
        return Cells.of(self.grid, slots, *self.read(shard))

    def census(self, each: Mapper = map) -> Census:
        return reduce(Census.followed_by, each(self._census, self.shards))

    def _census(self, shard: int) -> Census:
        keys, n, k = self.read(shard)
        pixels = distinct(keys // self.grid.bins)
        orders = range(self.numbering.order + 1)
        occupied = [len(distinct(self.numbering.ids(pixels, order))) for order in orders]
        later_starts = pixels[hyper.SEGMENT_PIXELS :: hyper.SEGMENT_PIXELS]
        return Census(
            int(n.sum()),
            int(k.sum()),
            len(keys),
            Marginal.along_each(self.grid, keys, n, k),
            np.array(occupied),
            [*pixels[:1].tolist(), *pixels[-1:].tolist()],
            [self.span(shard).start, *later_starts.tolist()],
        )

    def sample(
        self,
        census: Census,
        slots: Slots,
        each: Mapper = map,
        times: float = 1,
        *,
        is_fair: bool = True,
    ) -> Sample:
        """Return a bounded number of cells, or `times` as many. That is all, if they are few.

        One that need not be fair also has the pixels that stand out, which chance might miss.
        """
        share = min(census.share_to_sample * times, 1)
        orders_with_few = int(np.count_nonzero(census.occupied * share < hyper.SAMPLE_BLOCKS))
        order = max(self.numbering.order - hyper.SAMPLE_ORDERS, orders_with_few)
        parts = list(each(partial(self._sample, census, slots, share, order, is_fair), self.shards))
        return Sample(
            Cube.total([part.cube for part in parts]),
            np.sum([part.n for part in parts], axis=0),
            np.sum([part.k for part in parts], axis=0),
            Cube.total([part.pixel_rows for part in parts]),
        )

    def _sample(
        self, census: Census, slots: Slots, share: float, order: int, is_fair: bool, shard: int
    ) -> Sample:
        """Take a share of the pixels of an order, or of their slots if that is finer than any."""
        keys, n, k = self.read(shard)
        cells = Cells.of(self.grid, slots, keys, n, k)
        if order <= self.numbering.order:
            units = self.numbering.ids(cells.pixels, order)
        else:
            units = cells.pixels * len(slots) + cells.slots
        # Multiples of the golden ratio spread evenly, and do not depend on the shards.
        kept = units.astype(np.uint64) * _GOLDEN_RATIO <= share * 2.0**64
        if not is_fair and share < 1:
            kept |= _stands_out(census, cells)
        return Sample(
            Cube(keys[kept], {"n": n[kept], "k": k[kept]}),
            sum_by(cells.slots, cells.n, len(slots)),
            sum_by(cells.slots, cells.k, len(slots)),
            Cube.total([Cube(self.numbering.ids(cells.pixels, census.ripple_order), {"n": n})]),
        )


def _stands_out(census: Census, cells: Cells) -> Bools:
    """Return which cells are in a pixel that holds much of the rarer outcome, at a high rate."""
    is_success_rarer = 2 * census.successes < census.rows
    total = min(census.successes, census.rows - census.successes)
    _, pixels = np.unique(cells.pixels, return_inverse=True)
    rarer = sum_by(pixels, cells.k if is_success_rarer else cells.n - cells.k)
    expected = sum_by(pixels, cells.n) * total / census.rows
    least = np.maximum(hyper.STANDOUT_SHARE * total, hyper.STANDOUT_RATE * expected)
    return ((rarer > least) & (rarer >= hyper.STANDOUT_COUNT))[pixels]
