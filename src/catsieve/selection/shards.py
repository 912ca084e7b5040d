"""Merging the chunks' cubes across workers, by runs of coarse pixels.

Each chunk leaves its cube in the scratch folder and reports only an outline of its keys. A shard
then reads its range from just the cubes that reach into it, in chunk order. So no process holds
the whole cube, and a catalog partitioned by HEALPix is hardly merged at all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from catsieve.catalog.files import reading
from catsieve.cube.grid import Grid
from catsieve.cube.sparse import Cube
from catsieve.functions.stored import ShardRecord, store_shard
from catsieve.storage.staging import Staging

SHARD_CELLS = 1 << 19  # of the chunks' cubes, before they merge
_MARKS = 64

FOLDER = "counts"


@dataclass(frozen=True)
class Outline:
    """Where the keys of a chunk's cube lie."""

    cells: int
    marks: list[int]  # the first keys of equal runs of its cells
    last: int


@dataclass(frozen=True)
class Shard:
    """The keys `[start, stop)`, and the chunks that have cells there."""

    index: int
    start: int
    stop: int
    chunks: tuple[int, ...]

    def __str__(self) -> str:
        return f"shard {self.index} of the counts"


def spilt(staging: Staging, folder: str, chunk: int) -> Path:
    return staging.scratch / f"{folder}-{chunk}.arrow"


def spill(cube: Cube, staging: Staging, folder: str, chunk: int) -> Outline:
    """Leave a chunk's share of the cube that will be stored in `folder`."""
    batch = cube.to_arrow()
    with (
        staging.write(spilt(staging, folder, chunk)) as draft,
        pa.ipc.new_file(str(draft), batch.schema) as writer,
    ):
        writer.write_batch(batch)
    marks = cube.keys[:: len(cube) // _MARKS + 1]
    return Outline(len(cube), marks.tolist(), int(cube.keys.max(initial=-1)))


def plan(outlines: Sequence[Outline], grid: Grid, keys_in_cell: int = 1) -> list[Shard]:
    """Cut the keys into shards of nearly equal work, however crowded parts of the sky are."""
    size = grid.size * keys_in_cell
    # Without a sky, sums over an axis gather all the keys, and so there is one shard.
    block = (grid.block if grid.sky or keys_in_cell == 1 else grid.bins) * keys_in_cell
    chunks = np.flatnonzero([outline.cells for outline in outlines])
    filled = [outlines[chunk] for chunk in chunks.tolist()]
    if not filled:
        return [Shard(0, 0, size, (0,))]
    marks = np.concatenate([outline.marks for outline in filled])
    cells_per_mark = np.concatenate(
        [np.full(len(outline.marks), outline.cells / len(outline.marks)) for outline in filled]
    )
    order = np.argsort(marks, kind="stable")
    cells_below = np.cumsum(cells_per_mark[order])
    in_each = cells_below[-1] / math.ceil(cells_below[-1] / SHARD_CELLS)
    full = np.flatnonzero(np.diff(cells_below[:-1] // in_each)) + 1
    cuts = np.unique(marks[order][full] // block * block)
    bounds = [0, *cuts[cuts > marks.min()].tolist(), size]
    first, last = np.array([(outline.marks[0], outline.last) for outline in filled]).T
    return [
        Shard(index, start, stop, tuple(chunks[(first < stop) & (last >= start)].tolist()))
        for index, (start, stop) in enumerate(pairwise(bounds))
    ]


def merge(staging: Staging, folder: str, shard: Shard) -> tuple[ShardRecord, Cube]:
    """Write one shard of the result, and return its entry for the record, and its cells."""
    parts = []
    for chunk in shard.chunks:
        path = str(spilt(staging, folder, chunk))
        with reading(path), pa.memory_map(path) as file:
            cube = Cube.from_arrow(pa.ipc.open_file(file).read_all())
        parts.append(cube.between(shard.start, shard.stop))
    cube = Cube.total(parts)
    return store_shard(staging.store, folder, shard.index, shard.start, cube), cube
