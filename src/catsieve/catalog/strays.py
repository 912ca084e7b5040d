"""Files that a search passes over for their names, and that may yet hold rows of the catalog."""

import re
from collections.abc import Sequence
from typing import Any

from catsieve.catalog import formats
from catsieve.catalog.files import File, PassingError, reading, store_of
from catsieve.catalog.formats import IF_ALONE, IF_NAMED, format_of
from catsieve.catalog.source import Source
from catsieve.errors import DataError, JobError
from catsieve.spec.read import ReadSection

_BACKUP = re.compile(r"(\.(bak|old|orig)|~)$", re.IGNORECASE)
_LOOKED_AT = 5  # files with one suffix


def refuse_strays(pattern: str, taken: Sequence[str], passed_over: Sequence[str]) -> None:
    """Raise if one of the files is a table with most of the columns of the catalog."""
    by_suffix: dict[str, list[str]] = {}
    for path in passed_over:
        if not _BACKUP.search(path):
            by_suffix.setdefault(path.rpartition(".")[2], []).append(path)
    strays = (
        [_table(path) for paths in by_suffix.values() for path in paths[:_LOOKED_AT]]
        if taken
        else []
    )
    tables = [stray for stray in strays if stray and stray.rows]
    catalog = _table(taken[0]) if tables else None
    if catalog is None:
        return
    for table in tables:
        if 2 * len(_names(table) & _names(catalog)) >= len(_names(catalog)):
            raise JobError(
                f"{pattern} also holds {table.file.path}, which has the columns of {taken[0]}. It "
                "may be a copy, or further rows. Name the files that are meant with a glob, such "
                "as *.parquet, or a list of globs."
            )


def _names(table: Source) -> set[str]:
    return {name.casefold() for name in table.schema.names}


def _table(path: str) -> Source | None:
    """Return a file's header, if it is a table under its suffix or the one before."""
    try:
        with reading(path):
            format: Any = format_of(path, IF_ALONE, IF_NAMED) or format_of(
                path.rpartition(".")[0], IF_ALONE
            )
            if format is None:
                with store_of(path).open(path) as file:
                    if file.read(4) != b"PAR1":
                        return None
            return formats.describe(
                File.at(path), ReadSection(format=format or "parquet"), may_guess=True
            )
    except PassingError:
        raise
    except (DataError, JobError) as error:
        if isinstance(error.__cause__, ImportError):  # it cannot be judged without an extra
            raise
        return None
