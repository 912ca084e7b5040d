"""`convert`: a catalog in any format, as Parquet."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from catsieve.app.annotate import Annotate
from catsieve.app.plan import Input
from catsieve.app.record import TableRecord
from catsieve.app.tables import WrittenTable, write_table
from catsieve.binding.binder import Binder
from catsieve.catalog.source import UNREADABLE
from catsieve.engine.engine import Engine
from catsieve.engine.launch.placement import Cluster, Placement, Scheduler
from catsieve.errors import JobError, quoted
from catsieve.spec.base import listed
from catsieve.spec.document import Document
from catsieve.storage.folder import PathLike
from catsieve.storage.staging import Staging


def convert(
    source: PathLike | Sequence[str],
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    read: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    client: Any = None,
    scheduler: Scheduler | None = None,
    cluster: Cluster | None = None,
    memory_limit: str | int | None = None,
    wait: float | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> WrittenTable:
    """Copy a catalog's files to checksummed Parquet.

    Args:
        source: A folder, a file, a glob or a URL, or a list of them.
        output: The folder to write.
        keep: The columns to copy. The default is all of them.
        read: The settings of a job's `read` section.
        overwrite: Whether to copy again, and replace earlier output.
        workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress: As for `run`.

    Returns:
        An object whose `path` is the folder. Print it for a summary.

    >>> import catsieve, pandas as pd
    >>> pd.DataFrame({"g": [12.5, 14.0]}).to_csv("stars.csv", index=False)
    >>> pd.read_parquet(catsieve.convert("stars.csv", "stars", workers=0).path)["g"].tolist()
    [12.5, 14.0]
    """
    placement = Placement(
        workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress
    )
    work = partial(_convert, output, listed(keep), read, placement, overwrite=overwrite)
    return Input.tried("convert", source, read, work)


def _convert(
    output: PathLike,
    keep: Sequence[str],
    read: Mapping[str, Any] | None,
    placement: Placement,
    given: Input,
    *,
    overwrite: bool,
) -> WrittenTable:
    if given.in_memory:
        raise JobError("`convert` copies files. Give a table in memory straight to `run`.")
    catalog = given.catalog
    catalog.refuse_empty()
    lost = [
        name
        for name in (() if keep else catalog.columns)
        if any(form.type == UNREADABLE for form in catalog.fields(name).values())
    ]
    names = keep or [name for name in catalog.columns if name not in lost]
    kept = Binder(Document.of({}, "convert"), catalog, {}).kept(names, (), ())

    def copy(engine: Engine, staging: Staging) -> TableRecord:
        copying = Annotate([], kept, staging, with_origin=False)
        rows = engine.reduce("Converting", copying, catalog.chunks).rows
        warnings = [f"{quoted(lost)} cannot be read, and were left out."] if lost else []
        for name, column in kept.items():
            types = {form.type for form in catalog.fields(min(column.expression.columns)).values()}
            if column.field.type == pa.float64() and pa.float32() in types:
                warnings.append(f'"{name}" is widened from float32: a value on an edge may move.')
        return TableRecord(rows=rows, warnings=warnings)

    settings = ["convert", list(names), read]
    return write_table(output, given, settings, copy, placement, overwrite=overwrite)
