"""Parquet, a page at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.catalog.files import File, is_remote
from catsieve.catalog.formats.tables import astropy_header
from catsieve.catalog.source import (
    BATCH_ROWS,
    Arrays,
    Batch,
    Source,
    fact,
    field,
    flattened,
    leaves,
)


@contextmanager
def _open(file: File) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        source = stack.enter_context(file.open() if is_remote(file.path) else pa.OSFile(file.path))
        # Without these settings Arrow holds a whole row group, and trusts damaged pages.
        yield pq.ParquetFile(
            source, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
        )


def describe(file: File, settings: object) -> Source:
    with _open(file) as parquet:
        footer, stored = parquet.metadata, parquet.schema_arrow
    sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    header = (stored.metadata or {}).get(b"table_meta_yaml")
    declared = astropy_header(header.decode())["datatype"] if header else []
    units = {column["name"]: column.get("unit") for column in declared}
    columns = [leaf for column in stored for leaf in leaves(column)]
    schema = pa.schema(
        [field(c.name, c.type, units.get(c.name) or fact(c, "unit")) for c in columns]
    )
    return Parquet(file, schema, footer.num_rows, list(accumulate(sizes[:-1])))


class Parquet(Source):
    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        starts = [0, *self.cuts]
        groups = range(bisect_left(starts, start), bisect_left(starts, stop))
        with _open(self.file) as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, groups, columns, use_threads=False):
                arrays: Arrays = {}
                for name, array in zip(batch.schema.names, batch.columns, strict=True):
                    arrays |= flattened(name, array)
                yield batch.num_rows, arrays
