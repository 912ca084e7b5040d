"""One small reader for each format. Each has `describe(file, settings)`, which gives a Source."""

from collections.abc import Mapping
from importlib import import_module

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import without_compression
from catsieve.catalog.source import Source
from catsieve.errors import JobError
from catsieve.spec.read import ReadSection

Suffixes = Mapping[str, tuple[str, ...]]

_SUFFIXES: Suffixes = {
    "parquet": (".parquet", ".parq", ".pq", ".pqt", ".parquet.snappy", ".parquet.gzip"),
    "csv": (".csv", ".tsv", ".ecsv"),
    "fits": (".fits", ".fit", ".fts", ".colfits"),
    "votable": (".vot", ".votable"),
    "root": (".root",),
}
# Such files often lie beside a catalog as models or caches, so they count only if they are alone.
IF_ALONE: Suffixes = {
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "feather": (".feather", ".arrow", ".ipc"),
    "csv": (".tbl", ".ipac", ".mrt"),
}
# Folders hold many such files that are no tables, so these count only when a job names them or
# their format.
IF_NAMED: Suffixes = {"csv": (".txt", ".dat", ".tab", ".cat"), "votable": (".xml",)}


def format_of(path: str, *suffixes: Suffixes) -> str | None:
    name = without_compression(path).lower()
    tables = (_SUFFIXES, *suffixes)
    return next((k for table in tables for k, ends in table.items() if name.endswith(ends)), None)


def describe(file: File, settings: ReadSection, *, may_guess: bool = False) -> Source:
    if not file.size:
        raise ValueError("it has no bytes, as after a failed copy or export")
    name = settings.format or format_of(file.path, IF_ALONE, IF_NAMED)
    if name is None:
        with file.open() as stream:
            if stream.read(4) != b"PAR1":
                known = ", ".join({**_SUFFIXES, **IF_ALONE})
                raise JobError(
                    f"the name of {file.path} does not tell its format. "
                    f"Set `read: {{format: ...}}` to one of {known}."
                )
    options = {"may_guess": may_guess} if name == "csv" else {}
    return import_module(f"{__name__}.{name or 'parquet'}").describe(file, settings, **options)
