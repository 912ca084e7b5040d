"""`convert`: a catalog in any format, as Parquet."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from catsieve.catalog.source import UNREADABLE
from catsieve.engine.engine import Engine
from catsieve.errors import JobError, quoted
from catsieve.job.document import Document
from catsieve.job.read import read_section
from catsieve.passes.scratch import Staging
from catsieve.passes.table import Copy
from catsieve.pipeline.tables import Table, write_table
from catsieve.plan.binder import Binder, columns_of
from catsieve.plan.plan import PathLike, open_catalog
from catsieve.results.folder import Record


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
    lost = [
        name
        for name in (() if keep else catalog.columns)
        if any(form.type == UNREADABLE for form in catalog.fields(name).values())
    ]
    names = keep or [name for name in catalog.columns if name not in lost]
    kept = Binder(document, catalog, {}).kept(names, (), ())

    def work(engine: Engine, staging: Staging) -> Record:
        columns = columns_of(one.expression for one in kept.values())
        sums = engine.scan_one("Converting", partial(Copy, kept, staging), columns, catalog.chunks)
        warnings = [f"{quoted(lost)} cannot be read, and were left out."] if lost else []
        for name, one in kept.items():
            forms = catalog.fields(min(one.expression.columns)).values()
            if one.field.type == pa.float64() and any(form.type == pa.float32() for form in forms):
                warnings.append(f'"{name}" is widened from float32: a value on an edge may move.')
        return {"rows": sums["rows"], "warnings": warnings}

    settings = ["convert", list(names), read]
    return write_table(output, catalog, patterns, settings, work, where, overwrite=overwrite)
