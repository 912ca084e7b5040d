"""What the fit of the sWeights adds to the errors of an efficiency map.

Beside its counts, such a map stores each cell's `Loadings`, for the rows that pass and for those
that fail. They are a cube with one more axis, the part of the fit, so they add up as counts do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import DerivedCube, ShardedCube, Term
from catsieve.cube.sparse import Cube
from catsieve.sweights.loadings import Layout, Loadings

FOLDER = "loadings"
SIDES = ("pass", "fail")
# What the fit adds to the variances of P and F, and to their covariance.
ADDED = ("fit_pass", "fit_fail", "fit_both")


def by_part(grid: Grid, parts: int) -> Grid:
    return replace(grid, axes=(*grid.axes, Bins("part", tuple(range(parts + 1)))))


def _names(subsample: str, side: str, count: int) -> list[str]:
    return [f"{side}{at}_{subsample}" for at in range(count)]


def as_cube(by_subsample: Mapping[str, Sequence[Loadings]]) -> Cube:
    """Return one cube, given the loadings of each subsample's `SIDES`."""
    keys = np.unique(np.concatenate([side.keys for both in by_subsample.values() for side in both]))
    sums: dict[str, Floats] = {}
    for subsample, both in by_subsample.items():
        for side, loadings in zip(SIDES, both, strict=True):
            names = _names(subsample, side, len(loadings.values))
            sums |= dict(zip(names, loadings.at(keys), strict=True))
    return Cube(keys, sums)


class FitDoubt(ShardedCube):
    """The `ADDED` terms of one subsample in each cell, from one fit."""

    def __init__(self, loadings: ShardedCube, subsample: str, layout: Layout) -> None:
        grid = replace(loadings.grid, axes=loadings.grid.axes[:-1])
        super().__init__(grid, (loadings.bounds[:-1] // layout.parts).tolist())
        self._loadings, self._subsample, self._layout = loadings, subsample, layout
        self._names = [_names(subsample, side, len(layout)) for side in SIDES]

    def load(self, index: int) -> Cube:
        cube, layout = self._loadings.shard(index), self._layout
        cells, cell_of_entry = np.unique(cube.keys // layout.parts, return_inverse=True)
        passed, failed = (np.array([cube.sums[name] for name in names]) for names in self._names)
        pairs = (passed, passed), (failed, failed), (passed, failed)
        terms = (layout.covariance(*pair, cell_of_entry, len(cells)) for pair in pairs)
        return Cube(cells, dict(zip(ADDED, terms, strict=True)))

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "FitDoubt":
        """Return the doubt on a coarser grid."""
        names, parts = {name: name for side in self._names for name in side}, self._layout.parts
        term = Term(self._loadings, names, [*bins, np.arange(parts)])
        return FitDoubt(DerivedCube(by_part(grid, parts), [term]), self._subsample, self._layout)
