"""Merging the chunks' cubes across workers, by runs of coarse pixels.

Each chunk leaves its cube in the scratch folder and reports only an outline of its keys. A shard
then reads its range from just the cubes that reach into it, in chunk order. So no process holds
the whole cube, and a catalog partitioned by HEALPix is hardly merged at all.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.catalog.files import reading
from catsieve.cube.grid import Grid
from catsieve.cube.sparse import Cube
from catsieve.passes.scratch import Staging
from catsieve.stats import beta
from catsieve.stats.arrays import Floats

SHARD_CELLS = 1 << 20  # of the chunks' cubes, before they merge
_MARKS = 64

# A chunk's "cells", its "last" key, and "marks": the first keys of equal runs of its cells.
Outline = dict[str, Any]


@dataclass(frozen=True)
class Shard:
    """The keys `[start, stop)`, and the chunks that have cells there."""

    index: int
    start: int
    stop: int
    chunks: tuple[int, ...]

    def __str__(self) -> str:
        return f"shard {self.index} of the counts"


def spilt(staging: Staging, chunk: int) -> Path:
    return staging.scratch / f"cube-{chunk}.arrow"


def spill(cube: Cube, staging: Staging, chunk: int) -> Outline:
    batch = cube.to_arrow()
    with (
        staging.write(spilt(staging, chunk)) as draft,
        pa.ipc.new_file(str(draft), batch.schema) as writer,
    ):
        writer.write_batch(batch)
    marks = cube.keys[:: len(cube) // _MARKS + 1]
    return {"cells": len(cube), "marks": marks.tolist(), "last": int(cube.keys.max(initial=-1))}


def plan(outlines: Sequence[Outline], grid: Grid) -> list[Shard]:
    """Cut the keys into shards of nearly equal work, however crowded parts of the sky are."""
    filled = {chunk: outline for chunk, outline in enumerate(outlines) if outline["cells"]}
    if not filled:
        return [Shard(0, 0, grid.size, (0,))]
    marks = np.concatenate([one["marks"] for one in filled.values()])
    cells = np.concatenate(
        [np.full(len(one["marks"]), one["cells"] / len(one["marks"])) for one in filled.values()]
    )
    order = np.argsort(marks, kind="stable")
    full = np.flatnonzero(np.diff(np.cumsum(cells[order]) // SHARD_CELLS)) + 1
    cuts = np.unique(marks[order][full] // grid.block * grid.block)
    bounds = [0, *cuts[cuts > marks.min()].tolist(), grid.size]
    chunks = np.array(list(filled))
    first, last = np.array([(one["marks"][0], one["last"]) for one in filled.values()]).T
    return [
        Shard(index, start, stop, tuple(chunks[(first < stop) & (last >= start)].tolist()))
        for index, (start, stop) in enumerate(pairwise(bounds))
    ]


def reduce(
    staging: Staging, priors: Mapping[str, tuple[float, float]], shard: Shard
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Write one shard of the result.

    Return its entry for `result.json` and, while it is at hand, each fixed prior's pull on it.
    """
    parts = []
    for chunk in shard.chunks:
        path = str(spilt(staging, chunk))
        with reading(path), pa.memory_map(path) as file:
            cube = Cube.from_arrow(pa.ipc.open_file(file).read_all())
        parts.append(cube.between(shard.start, shard.stop))
    cube = Cube.total(parts)
    name = f"counts/part-{shard.index:06}.parquet"
    data = encode(cube)
    with staging.write(staging.result / name) as draft:
        draft.write_bytes(data)
    entry = {"file": name, "crc32": zlib.crc32(data), "start": shard.start, "cells": len(cube)}
    n = cube.sums["n"]
    return entry, {own: beta.pull(n, cube.sums[f"k_{own}"], *pair) for own, pair in priors.items()}


def encode(cube: Cube) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    table = pa.Table.from_batches([cube.to_arrow()])
    whole = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    pq.write_table(
        table,
        sink,
        use_dictionary=False,
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
    )
    return sink.getvalue()
