"""Parquet, a page at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.catalog.files import File, is_remote
from catsieve.catalog.formats.tables import astropy_header
from catsieve.catalog.frames import saved_frames
from catsieve.catalog.source import (
    BATCH_ROWS,
    Arrays,
    Batch,
    BoundedSpan,
    Source,
    fact,
    field,
    flattened,
    leaves,
)
from catsieve.expression.values import DTYPES, Values

_BATCH_CELLS = 1 << 22


@contextmanager
def _open(file: File) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        source = stack.enter_context(file.open() if is_remote(file.path) else pa.OSFile(file.path))
        # Without these settings Arrow holds a whole row group, and trusts damaged pages.
        yield pq.ParquetFile(
            source, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
        )


@lru_cache(maxsize=16)
def _of_votable(text: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    from catsieve.catalog.formats import votable

    table = (document := votable.parse(text)).get_first_table()
    return {column.name: column.unit for column in table.fields}, votable.frames_of(document, table)


def described(stored: pa.Schema) -> pa.Schema:
    """Return the leaves, with any units and frames from astropy, VOParquet or catsieve."""
    metadata, units, frames = stored.metadata or {}, dict[str, Any](), dict[str, str]()
    if text := metadata.get(b"IVOA.VOTable-Parquet.content"):
        units, frames = _of_votable(text)
    elif text := metadata.get(b"table_meta_yaml"):
        header = astropy_header(text.decode())
        units = {column["name"]: column.get("unit") for column in header["datatype"]}
        frames = saved_frames(header)
    return pa.schema(
        field(
            leaf.name,
            leaf.type,
            units.get(leaf.name) or fact(leaf, "unit"),
            frame=frames.get(leaf.name) or fact(leaf, "frame"),
            odd=fact(leaf, "odd"),
            padded=fact(leaf, "padded"),
        )
        for column in stored
        for leaf in leaves(column)
    )


def describe(file: File, settings: object) -> Source:
    with _open(file) as parquet:
        footer, stored = parquet.metadata, parquet.schema_arrow
    sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    return Parquet(file, described(stored), footer.num_rows, list(accumulate(sizes[:-1])))


def _ends(column: pq.ColumnChunkMetaData, kind: pa.DataType) -> Values | None:
    """Return the least and greatest value of plain numbers, if their statistics can be trusted."""
    known = column.statistics
    plain = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())
    # Some writers let a NaN in, and then the bounds mean nothing.
    if not (plain and known and known.has_min_max and known.min <= known.max):
        return None
    return Values(np.array([known.min, known.max], DTYPES[kind.id]))


class Parquet(Source):
    def _groups(self, start: int, stop: int) -> range:
        starts = [0, *self.cuts]
        return range(bisect_left(starts, start), bisect_left(starts, stop))

    def bounds(self, columns: Sequence[str], start: int, stop: int) -> Iterator[BoundedSpan]:
        with _open(self.file) as parquet:
            footer = parquet.metadata
        paths = [footer.schema.column(at).path for at in range(footer.num_columns)]
        places = {name: paths.index(name) for name in columns if name in paths}
        for group in map(footer.row_group, self._groups(start, stop)):
            ends = {
                n: _ends(group.column(at), self.schema.field(n).type) for n, at in places.items()
            }
            yield start, start + group.num_rows, {n: pair for n, pair in ends.items() if pair}
            start += group.num_rows

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        groups = self._groups(start, stop)
        size = min(BATCH_ROWS, _BATCH_CELLS // (len(columns) + 1))
        with _open(self.file) as parquet:
            for batch in parquet.iter_batches(size, groups, columns, use_threads=False):
                arrays: Arrays = {}
                for name, array in zip(batch.schema.names, batch.columns, strict=True):
                    arrays |= flattened(name, array)
                yield batch.num_rows, arrays
