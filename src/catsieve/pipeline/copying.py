"""Copying a catalog to Parquet: for good by `convert`, and for one run if it is in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from catsieve.catalog import memory
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.catalog.source import UNREADABLE
from catsieve.engine.engine import Engine
from catsieve.engine.placement import placed
from catsieve.errors import JobError, quoted
from catsieve.job.document import Document
from catsieve.job.read import read_section
from catsieve.passes.scratch import Staging
from catsieve.passes.table import Copy
from catsieve.pipeline.producing import UP_TO_DATE, produce
from catsieve.plan.binder import Binder, columns_of
from catsieve.plan.plan import PathLike, describe_inputs, open_catalog
from catsieve.results.folder import LISTING, Folder, Record, fingerprint
from catsieve.results.summary import plural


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


@dataclass(frozen=True, repr=False)
class Table:
    """A folder of Parquet files that catsieve wrote. Pass `path` to any Parquet reader."""

    path: Path
    record: Record
    computed: bool

    def __repr__(self) -> str:
        record = self.record
        lines = [f"WARNING: {warning}" for warning in record["warnings"]]
        files = plural(len(record["files"]), "file")
        lines.append(f"{plural(record['rows'], 'row')} in {files}: {self.path}")
        lines += [f"  {note}" for note in record.get("notes", ())]
        return "\n".join(lines if self.computed else [*lines, UP_TO_DATE])


def table_folder(path: PathLike, catalog: Catalog, patterns: Sequence[str]) -> Folder:
    folder = Folder(path, LISTING)
    folder.refuse_inputs(source.file for source in catalog.sources)
    for pattern in patterns:
        reached = Path(os.path.realpath(pattern.partition("**")[0]))
        if any(
            path == reached or path.match(str(reached))
            for path in (folder.path, *folder.path.parents)
        ):
            raise JobError(
                f"{folder.path} would become part of {pattern}. Choose a folder outside it."
            )
    return folder


def convert(
    source: str | os.PathLike[str] | Sequence[str],
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    read: dict[str, Any] | None = None,
    overwrite: bool = False,
    **where: Any,
) -> Table:
    """Copy a catalog's files to checksummed Parquet: every column, or those in `keep`.

    `read` is as in a job. The other arguments say where to run, as for `run`.
    """
    document, keep = Document.of({}, "convert"), [keep] if isinstance(keep, str) else keep
    catalog, patterns = open_catalog(document, source, read_section(read))
    if not patterns:
        raise JobError("`convert` copies files. Give a table in memory straight to `run`.")
    catalog.refuse_empty()
    folder = table_folder(output, catalog, patterns)
    lost = (
        []
        if keep
        else [
            n
            for n in catalog.columns
            if any(f.type == UNREADABLE for f in catalog.fields(n).values())
        ]
    )
    names = keep or [name for name in catalog.columns if name not in lost]
    kept = Binder(document, catalog, {}).kept(names, (), ())
    digest = fingerprint(["convert", list(names), read], [one.file for one in catalog.sources])

    def work(engine: Engine, staging: Staging) -> Record:
        columns = columns_of(one.expression for one in kept.values())
        sums = engine.scan_one("Converting", partial(Copy, kept, staging), columns, catalog.chunks)
        warnings = [f"{quoted(lost)} cannot be read, and were left out."] if lost else []
        for name, one in kept.items():
            forms = catalog.fields(min(one.expression.columns)).values()
            if one.field.type == pa.float64() and any(form.type == pa.float32() for form in forms):
                warnings.append(f'"{name}" is widened from float32: a value on an edge may move.')
        return {
            "rows": sums["rows"],
            "warnings": warnings + catalog.warnings[:10],
            "inputs": describe_inputs(catalog, in_memory=False),
        }

    with placed(**where) as placement:
        computed = produce(folder, digest, catalog.chunks, work, placement, overwrite=overwrite)
    return Table(folder.path, folder.record() or {}, computed)
