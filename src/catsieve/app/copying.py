"""A Parquet copy, for one run, of a table that is in memory."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from catsieve.catalog import memory
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.engine.engine import Engine
from catsieve.storage.staging import Staging


def _copy(columns: Sequence[str], staging: Staging, index: int, table: Any) -> None:
    with staging.write(staging.scratch / f"partition-{index}") as draft:
        memory.write(table, columns, draft)


def copied(table: Any, columns: Sequence[str], engine: Engine, staging: Staging) -> Catalog:
    """Return a copy of a table's columns that workers can read, and that every pass sees alike."""
    copy = partial(_copy, columns, staging)
    if memory.is_partitioned(table):
        engine.each_partition(table, copy)
    else:
        copy(0, table)
    count = table.npartitions if memory.is_partitioned(table) else 1
    paths = (staging.scratch / f"partition-{index}" for index in range(count))
    return Catalog.open([File.at(str(path)) for path in paths])
