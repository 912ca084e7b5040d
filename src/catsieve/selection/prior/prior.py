"""The learnt prior of a sharded cube.

A shard works out the pixels that lie wholly inside it. The few that straddle shards, and their
children, make a small `top` of the tree that every shard shares.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.errors import JobError
from catsieve.selection.prior import scatter as scatters
from catsieve.selection.prior.across_bins import Neighbours, log_evidence
from catsieve.selection.prior.tree import Belief, Levels, descend, lift

MAX_BINS = 100_000
_FOOTPRINT_ROWS = 16  # in the mean occupied pixel, so that few in the footprint are empty
_SHARES = (0.0, 0.3, 0.6, 0.88)  # never all: a bin may go its own way where the data cannot tell
_ROUNDS = 5  # each weighs the evidence better, by the scatter that the one before found
_TRIED_CELLS = 200_000
_BLOCK = 1 << 19  # keys answered at once

Mapper = Callable[[Callable[[int], Any], Sequence[int]], Iterable[Any]]


def check_grid(grid: Grid) -> None:
    if grid.bins > MAX_BINS:
        raise JobError(
            f"the hierarchical prior takes up to {MAX_BINS:,} bins in a pixel, and these axes "
            f"make {grid.bins:,}."
        )


def _select(cube: Cube, kept: Bools) -> Cube:
    return Cube(cube.keys[kept], {name: sums[kept] for name, sums in cube.sums.items()})


@dataclass(frozen=True)
class Counts:
    """The trials and successes of one subsample."""

    cube: ShardedCube
    successes: str

    @property
    def orders(self) -> int:
        return self.cube.grid.sky.order + 1 if self.cube.grid.sky else 0

    def leaves(self, index: int) -> Cube:
        shard = self.cube.shard(index)
        return Cube(shard.keys, {"n": shard.sums["n"] * 1.0, "k": shard.sums[self.successes] * 1.0})

    def levels(self, index: int, scatter: Floats) -> tuple[Levels, Levels]:
        """Return by order the pixels wholly in a shard: those whose parent is, and the rest."""
        bins = self.cube.grid.bins
        first, stop = self.cube.bounds[index : index + 2] // bins
        inner: Levels = []
        outer: Levels = []
        level = self.leaves(index)
        for order in reversed(range(self.orders)):
            first, stop = -(-first // 4), stop // 4 if order else 0
            inside = (level.keys >= first * 4 * bins) & (level.keys < stop * 4 * bins)
            inner.insert(0, _select(level, inside))
            outer.insert(0, _select(level, ~inside))
            level = lift(inner[0], scatter, order)
        return inner, outer

    def survey(self, scatter: Floats, index: int) -> tuple[Floats, Ints, Levels, Ints]:
        """Return a shard's `_tally`, its part of the top, and its numbers of rows and cells."""
        inner, outer = self.levels(index, scatter)
        n = self.cube.shard(index).sums["n"]
        return *_tally(inner, scatter), outer, np.array([n.sum(), len(n)])


def _tally(levels: Levels, scatter: Floats) -> tuple[Floats, Ints]:
    """Return the evidence on θ, and the number of occupied pixels, of each order."""
    sums = [scatters.evidence(level, scatter, order) for order, level in enumerate(levels)]
    pixels = [np.count_nonzero(np.diff(one.keys // scatter.shape[1], prepend=-1)) for one in levels]
    return np.array(sums), np.array(pixels)


@dataclass(frozen=True)
class Hierarchy:
    counts: Counts
    scatter: Floats  # θ, by order and bin
    top: Levels
    root: Floats  # n, k, mean and spread of each bin over the whole sky
    common: float  # the share of a pixel's scatter that its bins have in common
    footprint: int  # the order at which a pixel with no row is outside the catalog
    _held: dict[int, Levels] = field(default_factory=dict, init=False)

    @classmethod
    def learn(cls, counts: Counts, each: Mapper = map) -> "Hierarchy":
        """Learn the prior in a few passes over the shards, which `each` may run anywhere."""
        grid, shards = counts.cube.grid, range(len(counts.cube))
        check_grid(grid)
        neighbours, scatter = Neighbours(grid), np.full((counts.orders, grid.bins), 0.01)
        if not counts.orders:
            whole = Cube.total([counts.leaves(index) for index in shards])
            return cls(counts, scatter, [], _root(whole, neighbours), 0.0, 0)
        for left in reversed(range(_ROUNDS)):
            sums, pixels, top, (rows, cells) = _survey(counts, scatter, each)
            whole = lift(top[0], scatter, 0)
            if left:
                n, k = whole.at(np.arange(grid.bins), ["n", "k"]).values()
                near_n, near_k = (neighbours.window(c, np.ones(len(grid.axes))) for c in (n, k))
                scatter = scatters.learn(sums, scatter, (near_k + 0.1) / (near_n + 0.2), neighbours)
        crowded = np.flatnonzero(rows >= _FOOTPRINT_ROWS * pixels)
        footprint = max(int(crowded.max(initial=0)) - 1, 0)
        found = cls(counts, scatter, top, _root(whole, neighbours), 0.0, footprint)
        stride = cells // _TRIED_CELLS | 1
        fits = np.sum(list(each(partial(found._fit_of_shares, stride), shards)), axis=0)
        return replace(found, common=_SHARES[int(np.argmax(fits))])

    def _fit_of_shares(self, stride: int, index: int) -> list[float]:
        """Return the marginal likelihood of some of a shard's pixels, for each common share."""
        keys = self.counts.cube.shard(index).keys
        keys = keys[keys // self.counts.cube.grid.bins // 4 % stride == 0]
        beliefs = (self._belief(index, keys, share) for share in _SHARES)
        return [log_evidence(one.n, one.k, *one.shapes()) for one in beliefs]

    def _levels(self, index: int) -> Levels:
        if index not in self._held:
            inner, _ = self.counts.levels(index, self.scatter)
            self._held.clear()
            self._held[index] = [Cube.total(pair) for pair in zip(inner, self.top, strict=True)]
        return self._held[index]

    def _belief(self, index: int, keys: Ints, common: float) -> Belief:
        bins = self.root.shape[1]
        n, k, mean, spread = self.root
        root = Belief(np.arange(bins), n, k, mean, spread)
        return descend(root, self._levels(index), self.scatter, common, keys)

    def priors(self, index: int, keys: Ints) -> dict[str, Floats]:
        """Return α and β for sorted keys of one shard; NaN for those far from any data."""
        grid = self.counts.cube.grid
        found = np.full((2, len(keys)), np.nan)
        known = (keys >= 0) & Neighbours(grid).near(self.root[0] > 0)[keys % grid.bins]
        if grid.sky:
            occupied = self._levels(index)[self.footprint].keys // grid.bins
            known &= np.isin(keys // grid.bins >> 2 * (grid.sky.order - self.footprint), occupied)
        places = np.flatnonzero(known)
        for part in np.split(places, range(_BLOCK, len(places), _BLOCK)):
            belief = self._belief(index, keys[part], self.common)
            found[:, part] = np.array(belief.shapes())[:, np.searchsorted(belief.keys, keys[part])]
        return {"alpha": found[0], "beta": found[1]}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_held": {}}

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _STORED}
        for order, level in enumerate(self.top):
            arrays |= {
                f"cell_{order}": level.keys,
                f"n_{order}": level.sums["n"],
                f"k_{order}": level.sums["k"],
            }
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, counts: Counts, data: bytes) -> "Hierarchy":
        with np.load(io.BytesIO(data)) as file:
            top = [
                Cube(file[f"cell_{order}"], {name: file[f"{name}_{order}"] for name in "nk"})
                for order in range(counts.orders)
            ]
            return cls(counts, top=top, **{name: file[name][()] for name in _STORED})


_STORED = ("scatter", "root", "common", "footprint")


def _survey(counts: Counts, scatter: Floats, each: Mapper) -> tuple[Floats, Ints, Levels, Ints]:
    sums, pixels, outers, sizes = zip(
        *each(partial(counts.survey, scatter), range(len(counts.cube))), strict=True
    )
    top: Levels = []
    for order in reversed(range(counts.orders)):
        below = [lift(top[0], scatter, order + 1)] if top else []
        top.insert(0, Cube.total([*below, *(outer[order] for outer in outers)]))
    top_sums, top_pixels = _tally(top, scatter)
    return sum(sums, top_sums), sum(pixels, top_pixels), top, np.sum(sizes, axis=0)


def _root(whole: Cube, neighbours: Neighbours) -> Floats:
    n, k = whole.at(np.arange(neighbours.grid.bins), ["n", "k"]).values()
    return np.array([n, k, *neighbours.prior(n, k)])
