"""Writing one row for each input row, with the file and row that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.errors import DataError
from catsieve.expression.tree import Expression, Rows, TableColumn
from catsieve.expression.values import Values, to_arrow
from catsieve.storage.staging import Staging, start_flush, writing

_GROUP_ROWS = 1 << 19
_GROUP_BYTES = 64 << 20
_FILE_BYTES = 512 << 20  # before compression

ORIGIN = ("source_file", "source_row")
CANDIDATE = "source_candidate"


def column_of(expression: Expression, rows: Rows) -> pa.Array:
    """Return a table's column as it is stored, whatever its type, or else the job's own."""
    if isinstance(expression, TableColumn):
        if rows.parent is not None:
            picked = to_arrow(Values(rows.picked), rows.length)
            return column_of(expression, rows.parent).take(picked)
        return expression.stored(rows)
    return to_arrow(rows[expression], rows.length)


@dataclass(frozen=True)
class Kept:
    """A column that is copied to the output, in a type that suits every file."""

    expression: Expression
    field: pa.Field

    def array(self, rows: Rows) -> pa.Array:
        array = column_of(self.expression, rows)
        try:
            return array if array.type == self.field.type else array.cast(self.field.type)
        except pa.ArrowInvalid as error:
            raise DataError(
                f'"{self.field.name}" does not fit the other files\' type: {error}'
            ) from error


def origin(rows: Rows) -> dict[str, pa.Array]:
    """Return the file and the row that each row came from."""
    text = rows.file.encode(errors="replace")
    offsets = pa.py_buffer(np.array([0, len(text)], np.int32))
    label = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(text)])
    codes = to_arrow(Values(np.zeros(rows.length, np.int32)), rows.length)
    events = (
        rows.start + rows.picked
        if rows.candidates
        else np.arange(rows.start, rows.start + rows.length)
    )
    numbers = to_arrow(Values(events), rows.length)
    files = pa.DictionaryArray.from_arrays(codes, label, safe=False)
    columns = dict(zip(ORIGIN, [files, numbers], strict=True))
    if rows.candidates:
        candidates = (np.arange(rows.length) % rows.candidates).astype(np.int8)
        columns[CANDIDATE] = to_arrow(Values(candidates), rows.length)
    return columns


class PartWriter:
    """Writes a chunk's share of a folder of Parquet files: one file, unless that grows large."""

    def __init__(self, staging: Staging, folder: str, index: int, keep: Mapping[str, Kept]) -> None:
        self._staging = staging
        self._stem = Path(folder, f"part-{index:06}")
        self._keep = keep
        self._names: list[str] = []
        self._waiting: list[pa.RecordBatch] = []
        self._writer: pq.ParquetWriter | None = None
        self._written = 0
        self._held = np.zeros(2, np.int64)  # the rows and bytes that wait

    def add(
        self, rows: Rows, before: Mapping[str, pa.Array], after: Mapping[str, pa.Array]
    ) -> None:
        """Add a batch, with these columns on either side of the kept ones."""
        kept = {name: column.array(rows) for name, column in self._keep.items()}
        arrays = {**before, **kept, **after}
        fields = [
            self._keep[name].field
            if name in kept
            else pa.field(name, array.type, name not in (*ORIGIN, CANDIDATE))
            for name, array in arrays.items()
        ]
        self._waiting.append(
            pa.RecordBatch.from_arrays([*arrays.values()], schema=pa.schema(fields))
        )
        self._held += (rows.length, self._waiting[-1].get_total_buffer_size())
        if np.any(self._held >= (_GROUP_ROWS, _GROUP_BYTES)):
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._waiting)
        self._waiting = []
        self._held[:] = 0
        if self._written >= _FILE_BYTES:
            self._close()
        with writing(self._staging.result / self._stem):
            if self._writer is None:
                self._names.append(f"{self._stem}-{len(self._names):04}.parquet")
                self._writer = self._open(table.schema)
            self._writer.write_table(table)
            start_flush(Path(self._writer.where))
        self._written += table.nbytes

    def _open(self, schema: pa.Schema) -> pq.ParquetWriter:
        copied = list(self._keep)
        counted = [name for name in (ORIGIN[1],) if name in schema.names and name not in copied]
        texts = (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)
        return pq.ParquetWriter(
            str(self._staging.draft()),
            schema,
            # Weights are noise to a compressor, which would take longer than all the rest.
            compression=dict.fromkeys(copied, "snappy") or "none",
            use_dictionary=[f.name for f in schema if any(test(f.type) for test in texts)],
            column_encoding=dict.fromkeys(counted, "DELTA_BINARY_PACKED"),
            write_statistics=copied,
            write_page_checksum=True,
            write_batch_size=16_384,
        )

    def _close(self) -> None:
        if self._writer:
            path = self._staging.result / self._names[-1]
            with writing(path):
                self._writer.close()
                self._staging.settle(Path(self._writer.where), path)
        self._writer = None
        self._written = 0

    def finish(self) -> list[str]:
        if self._waiting:
            self._flush()
        self._close()
        return [self._staging.name_of(self._staging.result / name) for name in self._names]
