"""The folders of Parquet files that `apply` and `convert` write."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from catsieve.catalog.catalog import Catalog
from catsieve.engine.engine import Engine
from catsieve.engine.placement import placed
from catsieve.errors import JobError
from catsieve.passes.scratch import Staging
from catsieve.pipeline.producing import UP_TO_DATE, produce
from catsieve.plan.plan import PathLike, describe_inputs
from catsieve.results.folder import LISTING, Folder, Record, fingerprint
from catsieve.results.summary import plural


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


def _folder(path: PathLike, catalog: Catalog, patterns: Sequence[str]) -> Folder:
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


def write_table(
    output: PathLike,
    catalog: Catalog,
    patterns: Sequence[str],
    settings: object,
    work: Callable[[Engine, Staging], Record],
    where: dict[str, Any],
    *,
    overwrite: bool,
) -> Table:
    """Do the work, unless the output is up to date with the catalog and the settings.

    A catalog with no `patterns` is the outline of a table in memory.
    """
    folder = _folder(output, catalog, patterns)
    digest = fingerprint(settings, [one.file for one in catalog.sources]) if patterns else None

    def recorded(engine: Engine, staging: Staging) -> Record:
        record = work(engine, staging)
        return record | {
            "warnings": [*record.get("warnings", ()), *catalog.warnings[:10]],
            "inputs": describe_inputs(catalog, in_memory=not patterns),
        }

    with placed(**where) as placement:
        chunks = catalog.chunks if patterns else None
        computed = produce(folder, digest, chunks, recorded, placement, overwrite=overwrite)
    return Table(folder.path, folder.record() or {}, computed)
