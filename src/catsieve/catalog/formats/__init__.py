"""One small reader for each format. Each has `describe(file, settings)`, which gives a Source."""

from importlib import import_module

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import without_compression
from catsieve.catalog.source import Source
from catsieve.errors import JobError
from catsieve.spec.read import ReadSection

_SUFFIXES = {
    "parquet": (".parquet", ".parq", ".pq", ".pqt", ".parquet.snappy", ".parquet.gzip"),
    "csv": (".csv", ".tsv", ".ecsv"),
    "fits": (".fits", ".fit", ".fts"),
    "votable": (".vot", ".votable"),
    "root": (".root",),
}
# Folders hold many such files that are no tables, so these count only when a job names them or
# their format.
IF_NAMED: dict[str, tuple[str, ...]] = {"csv": (".txt", ".dat", ".tab"), "votable": (".xml",)}


def format_of(path: str, suffixes: dict[str, tuple[str, ...]] | None = None) -> str | None:
    name = without_compression(path).lower()
    return next((k for k, ends in (suffixes or _SUFFIXES).items() if name.endswith(ends)), None)


def describe(file: File, settings: ReadSection) -> Source:
    if not file.size:
        raise ValueError("it has no bytes, as after a failed copy or export")
    name = settings.format or format_of(file.path) or format_of(file.path, IF_NAMED)
    if name is None:
        with file.open() as stream:
            if stream.read(4) != b"PAR1":
                raise JobError(
                    f"the name of {file.path} does not tell its format. "
                    f"Set `read: {{format: ...}}` to one of {', '.join(_SUFFIXES)}."
                )
    return import_module(f"{__name__}.{name or 'parquet'}").describe(file, settings)
