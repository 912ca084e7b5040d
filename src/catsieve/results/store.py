"""A stored cube, read a shard at a time, and its learnt priors."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.catalog.files import reading
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.errors import DataError
from catsieve.hierarchy.prior import Counts, Hierarchy


def _checked(folder: Path, entry: dict[str, Any]) -> bytes:
    """Return the bytes of a result's file, if they are those that its record describes."""
    path = folder / entry["file"]
    with reading(str(path)):
        data = path.read_bytes()
    if zlib.crc32(data) != entry["crc32"]:
        raise DataError(
            f"{path} is damaged, or was replaced after the result was opened. "
            "Open it again, or rerun the job with --overwrite."
        )
    return data


def read_prior(folder: Path, entry: dict[str, Any], counts: Counts) -> Hierarchy:
    return Hierarchy.from_bytes(counts, _checked(folder, entry))


class StoredCube(ShardedCube):
    def __init__(self, grid: Grid, folder: Path, shards: Sequence[dict[str, Any]]) -> None:
        super().__init__(grid, [shard["start"] for shard in shards])
        self._folder, self._shards = folder, shards

    def load(self, index: int) -> Cube:
        data = pa.BufferReader(_checked(self._folder, self._shards[index]))
        return Cube.from_arrow(pq.ParquetFile(data).read(use_threads=False))
