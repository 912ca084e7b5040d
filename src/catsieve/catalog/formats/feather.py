"""Arrow's own files, a record batch at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from catsieve.catalog.files import File, is_remote
from catsieve.catalog.formats.parquet import described
from catsieve.catalog.source import BATCH_ROWS, Arrays, Batch, Source, flattened, leaves


@contextmanager
def _open(file: File, fields: Sequence[int]) -> Iterator[pa.ipc.RecordBatchFileReader]:
    with file.open() if is_remote(file.path) else pa.memory_map(file.path) as stream:
        options = pa.ipc.IpcReadOptions(included_fields=list(fields), use_threads=False)
        yield pa.ipc.open_file(stream, options=options)


def describe(file: File, settings: object) -> Source:
    with _open(file, []) as reader:
        stored = reader.schema
    with _open(file, [0]) as reader:
        sizes = [reader.get_batch(at).num_rows for at in range(reader.num_record_batches)]
    owners = {leaf.name: at for at, column in enumerate(stored) for leaf in leaves(column)}
    return Feather(file, described(stored), sum(sizes), list(accumulate(sizes[:-1])), owners=owners)


@dataclass(kw_only=True)
class Feather(Source):
    owners: dict[str, int]  # the place of the stored column that has each leaf

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        starts = [0, *self.cuts]
        with _open(self.file, sorted({self.owners[name] for name in columns}) or [0]) as reader:
            for at in range(bisect_left(starts, start), bisect_left(starts, stop)):
                whole = reader.get_batch(at)
                for first in range(0, whole.num_rows, BATCH_ROWS):
                    batch = whole.slice(first, BATCH_ROWS)
                    arrays: Arrays = {}
                    for name, array in zip(batch.schema.names, batch.columns, strict=True):
                        arrays |= flattened(name, array)
                    yield batch.num_rows, arrays
