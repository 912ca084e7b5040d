"""A stored cube, read a shard at a time."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from catsieve.catalog.files import reading
from catsieve.cube.sparse import Cube
from catsieve.errors import DataError
from catsieve.expression.values import Ints

_HELD_VALUES = 1 << 25  # of recently read shards, at eight bytes each


class StoredCube:
    def __init__(self, folder: Path, shards: Sequence[dict[str, Any]]) -> None:
        self._folder, self._shards = folder, shards
        self._starts = np.array([shard["start"] for shard in shards])
        self._held: dict[int, Cube] = {}

    def __iter__(self) -> Iterator[Cube]:
        return map(self._shard, range(len(self._shards)))

    def _shard(self, index: int) -> Cube:
        cube = self._held.pop(index, None) or self._load(self._shards[index])
        while sum(len(c) * (len(c.sums) + 1) for c in self._held.values()) > _HELD_VALUES:
            del self._held[next(iter(self._held))]
        self._held[index] = cube
        return cube

    def _load(self, shard: dict[str, Any]) -> Cube:
        path = self._folder / shard["file"]
        with reading(str(path)):
            data = path.read_bytes()
            if zlib.crc32(data) != shard["crc32"]:
                raise DataError(
                    f"{path} is damaged, or was replaced after the result was opened. "
                    "Open it again, or rerun the job with --overwrite."
                )
            return Cube.from_arrow(pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False))

    def at(self, keys: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return the named sums at each key, and zero where there is no occupied cell."""
        order = np.argsort(keys)
        ordered = keys[order]
        bounds = [0, *np.searchsorted(ordered, self._starts[1:]), len(keys)]
        found: dict[str, NDArray[Any]] = {}
        for index in np.flatnonzero(np.diff(bounds)).tolist() if len(keys) else [0]:
            part = slice(bounds[index], bounds[index + 1])
            for name, sums in self._shard(index).at(ordered[part], names).items():
                found.setdefault(name, np.zeros(len(keys), sums.dtype))[order[part]] = sums
        return found
