"""A joined table's columns as expressions. They read files that the run prepares first."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.arrays import Ints
from catsieve.binding.ids import look_up
from catsieve.expression.tree import Expression, Rows, TableColumn
from catsieve.expression.values import Values

ROW_BITS = 40  # of a catalog row's key, below the number of its file


@dataclass
class Prepared:
    """Where the files of one join are. The run fills this in before any worker gets it."""

    stem: Path = Path()
    file_numbers: Mapping[str, int] = field(default_factory=dict)  # by the catalog's labels

    def path(self, name: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}-{name}")

    def array(self, name: str) -> Any:
        return np.load(self.path(name), mmap_mode="r")

    def first_key(self, rows: Rows) -> int:
        return (self.file_numbers[rows.file] << ROW_BITS) + rows.start


class _FromBatch(Expression):
    def evaluate(self, rows: Rows) -> Values:
        return rows.parent.value(self).take(rows.picked) if rows.parent else self._of(rows)

    def _of(self, rows: Rows) -> Values:
        raise NotImplementedError


class Match(_FromBatch):
    """Each row's place in the prepared table, which is missing if it has none."""

    def __init__(self, signature: str, prepared: Prepared, own_id: Expression | None) -> None:
        self.prepared = prepared
        self._id = own_id
        self.signature = f"<join {signature}>"
        self.columns = own_id.columns if own_id else frozenset()

    def _of(self, rows: Rows) -> Values:
        places: Ints = np.zeros(rows.length, np.int64)
        is_found = np.zeros(rows.length, np.bool_)
        if not rows.length or not len(keys := self.prepared.array("keys")):
            return Values(places, is_found)
        if self._id:
            return Values(*look_up(keys, rows[self._id], rows.length))
        first = self.prepared.first_key(rows)
        start, stop = np.searchsorted(keys, [first, first + rows.length])
        matched = keys[start:stop] - first
        places[matched] = np.arange(start, stop)
        is_found[matched] = True
        return Values(places, is_found)


class Found(_FromBatch):
    def __init__(self, match: Match) -> None:
        self._match = match
        self.columns = match.columns
        self.signature = f"{match.signature}?"

    def _of(self, rows: Rows) -> Values:
        return Values(rows.value(self._match).valid)


class Joined(TableColumn):
    def __init__(self, match: Match, column: pa.Field) -> None:
        self._match = match
        self.field = column
        self.name = column.name
        self.columns = match.columns
        self.signature = f"{match.signature}.{column.name}"

    def stored(self, rows: Rows) -> pa.Array:
        places = rows.value(self._match)
        if not places.present().any():
            return pa.nulls(rows.length, self.field.type)
        with pa.memory_map(str(self._match.prepared.path("table"))) as file:
            column = pa.ipc.open_file(file).get_batch(0)[self.name]
            return column.take(pa.array(places.data, mask=~places.present()))
