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
from catsieve.functions import regrid
from catsieve.functions.dense import refuse_too_large
from catsieve.functions.stored import ShardRecord, StoredCube, store_cube
from catsieve.storage.record import Record, Writer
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


class FitErrorsRecord(Record):
    subsample: str  # as the columns name it
    layout: Layout
    shards: list[ShardRecord]


class FitErrors(ShardedCube):
    """The `ADDED` terms of one subsample in each cell, from one fit."""

    def __init__(self, loadings: ShardedCube, subsample: str, layout: Layout) -> None:
        grid = replace(loadings.grid, axes=loadings.grid.axes[:-1])
        super().__init__(grid, (loadings.bounds[:-1] // layout.parts).tolist())
        self._loadings = loadings
        self._subsample = subsample
        self._layout = layout
        self._names = [_names(subsample, side, len(layout)) for side in SIDES]

    def load(self, index: int) -> Cube:
        cube = self._loadings.shard(index)
        layout = self._layout
        cells, cell_of_entry = np.unique(cube.keys // layout.parts, return_inverse=True)
        passed, failed = (np.array([cube.sums[name] for name in names]) for names in self._names)
        pairs = (passed, passed), (failed, failed), (passed, failed)
        terms = (layout.covariance(*pair, cell_of_entry, len(cells)) for pair in pairs)
        return Cube(cells, dict(zip(ADDED, terms, strict=True)))

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "FitErrors":
        """Return the errors on a coarser grid."""
        names = {name: name for side in self._names for name in side}
        parts = self._layout.parts
        term = Term(self._loadings, names, [*bins, np.arange(parts)])
        return FitErrors(DerivedCube(by_part(grid, parts), [term]), self._subsample, self._layout)

    def combined(self, cells: Ints, of_pass: Floats, of_fail: Floats) -> tuple[Floats, Floats]:
        """Return c and z of a sum of each cell's P and F, as cells by the fit's dimensions."""
        layout = self._layout
        refuse_too_large(len(cells) * len(layout) * layout.parts, 32)
        own = np.zeros((2, len(cells), layout.parts, layout.own))
        shared = np.zeros((2, len(cells), layout.shared))
        for cube in self._loadings:
            cell_of_entry, parts = np.divmod(cube.keys, layout.parts)
            is_wanted = np.isin(cell_of_entry, cells)
            rows = np.searchsorted(cells, cell_of_entry[is_wanted])
            passed, failed = ([cube.sums[name][is_wanted] for name in side] for side in self._names)
            values = (np.array(passed) * of_pass[rows] + np.array(failed) * of_fail[rows]).T
            c, z, shared_c, shared_z = np.hsplit(
                values, np.cumsum([layout.own, layout.own, layout.shared])
            )
            own[:, rows, parts[is_wanted]] = c, z
            np.add.at(shared[0], rows, shared_c)
            np.add.at(shared[1], rows, shared_z)
        c, z = np.concatenate([own.reshape(2, len(cells), -1), shared], axis=2)
        return c, z

    def store(self, write: Writer, folder: str) -> FitErrorsRecord:
        # The cube may hold other subsamples too.
        own = self.onto(self.grid, regrid.same_bins(self.grid))._loadings
        shards = store_cube(write, folder, own)
        return FitErrorsRecord(subsample=self._subsample, layout=self._layout, shards=shards)

    @classmethod
    def stored(cls, counts: StoredCube, content: object) -> "FitErrors":
        record = FitErrorsRecord.model_validate(content)
        loadings = StoredCube(by_part(counts.grid, record.layout.parts), counts.read, record.shards)
        return cls(loadings, record.subsample, record.layout)
