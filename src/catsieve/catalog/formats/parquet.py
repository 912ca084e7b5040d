"""Parquet, a page at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.catalog.fetched import Fetched
from catsieve.catalog.files import File, Remote, is_remote
from catsieve.catalog.formats.tables import astropy_header
from catsieve.catalog.frames import saved_frames
from catsieve.catalog.source import (
    BATCH_ROWS,
    Arrays,
    Batch,
    BoundedSpan,
    ConstantSpan,
    Source,
    fact,
    field,
    flattened,
    leaves,
)
from catsieve.catalog.traffic import ahead, count_traffic
from catsieve.expression.values import DTYPES, Values

_BATCH_CELLS = 1 << 22
_ROWS_TO_SPARE = 20_000  # in a row group, below which to read it is quicker than to look first
_FOOTER_BYTES = 1 << 16  # asked for at first from a remote store
_AHEAD_BYTES = 32 << 20  # of a remote file's columns, fetched at once


@lru_cache(maxsize=16)  # a chunk's row groups are read in many runs, if `where` skips others
def _footer(file: File) -> pq.FileMetaData:
    if not is_remote(file.path):
        return pq.read_metadata(pa.OSFile(file.path))
    store = Remote(file.path)
    (tail,) = store.ranges(file, [(max(file.size - _FOOTER_BYTES, 0), file.size)])
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail.endswith(b"PAR1") and len(tail) < length <= file.size:
        tail = store.ranges(file, [(file.size - length, file.size - len(tail))])[0] + tail
    return pq.read_metadata(pa.BufferReader(b"PAR1" + tail))


def _spans(footer: pq.FileMetaData, group: int, places: Sequence[int]) -> list[tuple[int, int]]:
    """Return where some columns of a row group are in the file."""
    spans = []
    for column in map(footer.row_group(group).column, places):
        start = min(
            filter(None, [column.dictionary_page_offset, column.data_page_offset]), default=0
        )
        spans.append((start, start + column.total_compressed_size))
    return spans


@lru_cache(maxsize=16)
def _of_votable(text: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    from catsieve.catalog.formats import votable

    table = (document := votable.parse(text)).get_first_table()
    return {column.name: column.unit for column in table.fields}, votable.frames_of(document, table)


def described(stored: pa.Schema) -> pa.Schema:
    """Return the leaves, with any units and frames from astropy, VOParquet or catsieve."""
    metadata = stored.metadata or {}
    units = dict[str, Any]()
    frames = dict[str, str]()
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
    footer = _footer.__wrapped__(file)
    stored = footer.schema.to_arrow_schema()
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
        for first, last, stored in self._stored(columns, start, stop):
            ends = {name: _ends(chunk, self.schema.field(name).type) for name, chunk in stored}
            yield first, last, {name: pair for name, pair in ends.items() if pair}

    def stand_ins(self, unseen: Mapping[str, int], start: int, stop: int) -> Iterator[ConstantSpan]:
        whole = [name for name in unseen if pa.types.is_integer(self.schema.field(name).type)]
        if not whole or self.rows < _ROWS_TO_SPARE * (len(self.cuts) + 1):
            yield start, stop, {}
            return
        for first, last, stored in self._stored(whole, start, stop):
            known = {name: chunk.statistics for name, chunk in stored if chunk.is_stats_set}
            yield (
                first,
                last,
                {
                    name: ends.min
                    for name, ends in known.items()
                    if ends.has_min_max and ends.has_null_count and not ends.null_count
                    if isinstance(ends.min, int)
                    and ends.min >> unseen[name] == ends.max >> unseen[name]
                },
            )

    def _stored(
        self, columns: Sequence[str], start: int, stop: int
    ) -> Iterator[tuple[int, int, list[tuple[str, pq.ColumnChunkMetaData]]]]:
        """Yield each row group's first and last row, and what the footer says of these columns."""
        footer = _footer(self.file)
        paths = [footer.schema.column(at).path for at in range(footer.num_columns)]
        places = {name: paths.index(name) for name in columns if name in paths}
        for group in map(footer.row_group, self._groups(start, stop)):
            yield start, start + group.num_rows, [(n, group.column(at)) for n, at in places.items()]
            start += group.num_rows

    @property
    def is_slow(self) -> bool:
        return is_remote(self.file.path)

    def cost(self, columns: Sequence[str], start: int, stop: int) -> int:
        return 0

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        footer = _footer(self.file)
        size = min(BATCH_ROWS, _BATCH_CELLS // (len(columns) + 1))
        places = _places(self.file, tuple(columns))
        spans = {group: _spans(footer, group, places) for group in self._groups(start, stop)}
        count_traffic(bytes=sum(end - first for group in spans.values() for first, end in group))
        for groups, stream in self._streams(spans):
            # Without these settings Arrow holds a whole row group, and trusts damaged pages.
            with stream:
                parquet = pq.ParquetFile(
                    stream,
                    metadata=footer,
                    pre_buffer=False,
                    buffer_size=1 << 16,
                    page_checksum_verification=True,
                )
                for batch in parquet.iter_batches(size, groups, columns, use_threads=False):
                    arrays: Arrays = {}
                    for name, array in zip(batch.schema.names, batch.columns, strict=True):
                        arrays |= flattened(name, array)
                    yield batch.num_rows, arrays

    def _streams(
        self, spans: Mapping[int, list[tuple[int, int]]]
    ) -> Iterator[tuple[list[int], Any]]:
        """Yield runs of row groups, each with a stream that has their columns."""
        if not is_remote(self.file.path):
            yield list(spans), pa.OSFile(self.file.path)
            return
        sizes = [sum(end - first for first, end in group) for group in spans.values()]
        runs = zip(spans, (total // _AHEAD_BYTES for total in accumulate(sizes)), strict=True)

        def fetch(groups: list[int]) -> tuple[list[int], Fetched]:
            return groups, Fetched(self.file, [span for group in groups for span in spans[group]])

        yield from ahead(fetch, ([g for g, _ in run] for _, run in groupby(runs, itemgetter(1))))


@lru_cache(maxsize=16)
def _places(file: File, columns: tuple[str, ...]) -> list[int]:
    """Return the stored leaves that make up these columns. A list has its own below it."""
    schema = _footer(file).schema
    below = tuple(f"{name}." for name in columns)
    return [at for at in range(len(schema)) if f"{schema.column(at).path}.".startswith(below)]
