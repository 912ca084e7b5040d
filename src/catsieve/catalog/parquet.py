"""Parquet, a row group at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow.parquet as pq

from catsieve.catalog.source import BATCH_ROWS, Batch, File, Source


def _open(file: File) -> pq.ParquetFile:
    # Without these settings Arrow holds a whole row group, and trusts damaged pages.
    return pq.ParquetFile(
        file.path, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
    )


def describe(file: File) -> Source:
    with _open(file) as parquet:
        footer = parquet.metadata
        sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        schema = parquet.schema_arrow.remove_metadata()
        return Parquet(file, schema, footer.num_rows, list(accumulate(sizes[:-1])))


class Parquet(Source):
    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        starts = [0, *self.cuts]
        groups = range(bisect_left(starts, start), bisect_left(starts, stop))
        with _open(self.file) as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, groups, columns, use_threads=False):
                yield batch.num_rows, {name: batch[name] for name in columns}
