"""Cubes and learnt priors as files of a result."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.storage.record import CheckedFile, Reader, Record, Writer


class ShardRecord(CheckedFile):
    start: int  # its first key
    cells: int  # that are occupied


class PriorRecord(Record):
    """A learnt prior."""

    model: CheckedFile
    posteriors: list[ShardRecord]  # of the occupied cells, for each shard of the counts
    weight_cap: float | None  # None if the weights need none
    unreachable: float


class StoredCube(ShardedCube):
    def __init__(self, grid: Grid, read: Reader, shards: Sequence[ShardRecord]) -> None:
        super().__init__(grid, [shard.start for shard in shards])
        self.read = read
        self._shards = shards

    def load(self, index: int) -> Cube:
        data = pa.BufferReader(self.read(self._shards[index]))
        return Cube.from_arrow(pq.ParquetFile(data).read(use_threads=False))


def store_shard(write: Writer, folder: str, index: int, start: int, cube: Cube) -> ShardRecord:
    file = write(f"{folder}/part-{index:06}.parquet", encode(cube))
    return ShardRecord(**file.model_dump(), start=start, cells=len(cube))


def store_cube(write: Writer, folder: str, cube: ShardedCube) -> list[ShardRecord]:
    starts = cube.bounds.tolist()
    return [store_shard(write, folder, at, starts[at], shard) for at, shard in enumerate(cube)]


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
