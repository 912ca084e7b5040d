"""Writing one row for each input row, with the file and row that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.errors import DataError
from catsieve.expression.tree import Column, Expression, Rows
from catsieve.expression.values import Values, to_arrow
from catsieve.passes.scratch import Staging, settle, writing

_GROUP_ROWS = 1 << 19

ORIGIN = ("source_file", "source_row")


def column_of(expression: Expression, rows: Rows) -> pa.Array:
    """Return a catalog's column as it is stored, whatever its type, or else the job's own."""
    if isinstance(expression, Column):
        return rows.arrays[expression.name]
    return to_arrow(rows[expression], rows.length)


@dataclass(frozen=True)
class Kept:
    """A column that is copied to the output, in a type that suits every file."""

    expression: Expression
    type: pa.DataType


class PartWriter:
    """Writes a chunk's part of a folder of Parquet files."""

    def __init__(self, staging: Staging, name: str, keep: Mapping[str, Kept]) -> None:
        self._name, self._keep = name, keep
        self._draft, self._path = staging.draft(), staging.result / name
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.RecordBatch] = []

    def add(self, rows: Rows, columns: Mapping[str, pa.Array]) -> None:
        arrays = dict(columns)
        for name, kept in self._keep.items():
            array = column_of(kept.expression, rows)
            try:
                arrays[name] = array if array.type == kept.type else array.cast(kept.type)
            except pa.ArrowInvalid as error:
                raise DataError(f'"{name}" does not fit the other files\' type: {error}') from error
        text = rows.file.encode(errors="replace")
        offsets = pa.py_buffer(np.array([0, len(text)], np.int32))
        label = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(text)])
        codes = to_arrow(Values(np.zeros(rows.length, np.int32)), rows.length)
        arrays["source_file"] = pa.DictionaryArray.from_arrays(codes, label, safe=False)
        numbers = np.arange(rows.start, rows.start + rows.length)
        arrays["source_row"] = to_arrow(Values(numbers), rows.length)
        self._waiting.append(pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays)))
        if sum(map(len, self._waiting)) >= _GROUP_ROWS:
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._waiting)
        self._waiting = []
        with writing(self._path):
            # Weights are noise to a compressor, which would take longer than all the rest.
            self._writer = self._writer or pq.ParquetWriter(
                self._draft,
                table.schema,
                compression=dict.fromkeys(self._keep, "snappy") or "none",
                use_dictionary=["source_file", *self._keep],
                column_encoding={"source_row": "DELTA_BINARY_PACKED"},
                write_statistics=list(self._keep),
                write_page_checksum=True,
            )
            self._writer.write_table(table)

    def finish(self) -> str:
        if self._waiting:
            self._flush()
        with writing(self._path):
            if self._writer:
                self._writer.close()
            settle(self._draft, self._path)
        return self._name
