"""What candidates that share an event add to the variance of a cell.

A result stores sums over the pairs of candidates of one event, by the cells of both. They are a
cube with each axis twice, so they add up as counts do. Pairs in different pixels are left out.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import DerivedCube, ShardedCube, Term
from catsieve.cube.sparse import Cube
from catsieve.functions import regrid
from catsieve.functions.stored import ShardRecord, StoredCube, store_cube
from catsieve.storage.record import Writer

FOLDER = "pairs"
# Σ w w′ over the pairs in which both pass, both fail, and only the first passes.
PAIR_SUMS = ("both_pass", "both_fail", "first_passes")


def of_pairs(grid: Grid) -> Grid:
    return replace(grid, axes=(*grid.axes, *grid.axes))


def pair_names(subsample: str) -> dict[str, str]:
    """Return the plain name of each sum, by the name under which a job stores it."""
    return {f"{name}_{subsample}": name for name in PAIR_SUMS}


class Pairs(ShardedCube):
    """The `PAIR_SUMS` of the pairs that lie within one cell."""

    def __init__(self, grid: Grid, cube: ShardedCube, names: dict[str, str]) -> None:
        super().__init__(grid, (cube.bounds[:-1] // grid.bins).tolist())
        self._cube = cube
        self._names = names

    def load(self, index: int) -> Cube:
        cube = self._cube.shard(index)
        cells, other_bins = np.divmod(cube.keys, self.grid.bins)
        is_within = cells % self.grid.bins == other_bins
        sums = {name: cube.sums[stored][is_within] for stored, name in self._names.items()}
        return Cube(cells[is_within], sums)

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "Pairs":
        cube = DerivedCube(of_pairs(grid), [Term(self._cube, self._names, [*bins, *bins])])
        return Pairs(grid, cube, {name: name for name in PAIR_SUMS})

    def store(self, write: Writer, folder: str) -> list[ShardRecord]:
        # The cube may hold other subsamples too.
        return store_cube(write, folder, self.onto(self.grid, regrid.same_bins(self.grid))._cube)

    @classmethod
    def stored(
        cls, counts: StoredCube, shards: Sequence[ShardRecord], subsample: str | None
    ) -> Self:
        """Take the subsample of a job's own cube, or None for one that was saved."""
        names = pair_names(subsample) if subsample else {name: name for name in PAIR_SUMS}
        return cls(counts.grid, StoredCube(of_pairs(counts.grid), counts.read, shards), names)


def pair_sums(pairs: Sequence[Pairs], keys: Ints) -> Floats:
    """Return the `PAIR_SUMS` of some cells, over several catalogs."""
    sums = np.zeros((len(PAIR_SUMS), len(keys)))
    for own in pairs:
        sums += list(own.at(keys, PAIR_SUMS).values())
    return sums


def design_effects(pairs: Sequence[Pairs], keys: Ints, n: Ints, k: Ints) -> Floats | float:
    """Return the variance of each k/n over the binomial one, which is taken as the least."""
    if not pairs:
        return 1.0
    both_pass, both_fail, mixed = pair_sums(pairs, keys)
    trials = np.maximum(n, 1)
    rate = k / trials
    alike = (1 - rate) * both_pass / np.maximum(k, 1) + rate * both_fail / np.maximum(n - k, 1)
    return np.maximum(1 + alike - 2 * mixed / trials, 1)
