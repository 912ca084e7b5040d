"""Sums over the occupied cells of a grid, and the accumulator that builds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.arrays import Ints
from catsieve.expression.values import Values, from_arrow, to_arrow


@dataclass(frozen=True)
class Cube:
    """The increasing keys of the occupied cells, and named 64-bit sums for each."""

    keys: Ints
    sums: Mapping[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def total(cls, cubes: Sequence["Cube"]) -> "Cube":
        """Add cubes up, in the order given. Their keys may repeat and need not be sorted."""
        keys = np.concatenate([cube.keys for cube in cubes])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        first = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        return cls(
            keys[first],
            {
                name: np.add.reduceat(np.concatenate([c.sums[name] for c in cubes])[order], first)
                for name in cubes[0].sums
            },
        )

    def between(self, start: int, stop: int) -> "Cube":
        """Return the cells whose keys are in `[start, stop)`."""
        part = slice(*np.searchsorted(self.keys, [start, stop]))
        return Cube(self.keys[part], {name: sums[part] for name, sums in self.sums.items()})

    def at(self, keys: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return the named sums at each key, and zero where a cell is not occupied."""
        if not len(self):
            return {name: np.zeros(len(keys), self.sums[name].dtype) for name in names}
        places = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
        is_occupied = self.keys[places] == keys
        return {name: np.where(is_occupied, self.sums[name][places], 0) for name in names}

    def to_arrow(self) -> pa.RecordBatch:
        columns = {"cell": self.keys, **self.sums}
        arrays = [to_arrow(Values(column), len(self)) for column in columns.values()]
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "Cube":
        def whole(column: pa.ChunkedArray) -> pa.Array:
            return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

        columns = {name: from_arrow(whole(table[name])).data for name in table.column_names}
        return cls(columns.pop("cell"), columns)


class Accumulator:
    """Counts rows into a cube, as "n", and sums any other amounts of theirs.

    Its memory follows the occupied cells, whatever the grid's size.
    """

    def __init__(self, dtypes: Mapping[str, type]) -> None:
        self._used = 0
        self._cells = np.empty(0, np.int64)
        self._table = np.zeros(0, np.uint32)
        self._sums: dict[str, NDArray[Any]] = {
            name: np.empty(0, dtype) for name, dtype in {"n": np.int64, **dtypes}.items()
        }

    def add(self, keys: Ints, amounts: Mapping[str, NDArray[Any]]) -> None:
        from catsieve.cube import kernels

        if self._used + len(keys) > len(self._cells):
            self._grow(1 << (self._used + len(keys)).bit_length())
        slots = np.empty(len(keys), np.uint32)
        self._used = kernels.find_slots(keys, self._table, self._cells, self._used, slots)
        kernels.count(slots, self._sums["n"])
        for name, amount in amounts.items():
            kernels.add(slots, amount, self._sums[name])

    def _grow(self, capacity: int) -> None:
        from catsieve.cube import kernels

        known = self._cells[: self._used]
        self._cells = np.empty(capacity, np.int64)
        self._table = np.zeros(2 * capacity, np.uint32)
        kernels.find_slots(known, self._table, self._cells, 0, np.empty(len(known), np.uint32))
        for name, sums in self._sums.items():
            self._sums[name] = np.zeros(capacity, sums.dtype)
            self._sums[name][: self._used] = sums[: self._used]

    def cube(self) -> Cube:
        order = np.argsort(self._cells[: self._used])
        return Cube(self._cells[order], {name: sums[order] for name, sums in self._sums.items()})
