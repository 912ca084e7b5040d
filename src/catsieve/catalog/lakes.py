"""Folders whose files are not all part of the table: a log or a record says which are."""

import json
import os
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from catsieve.catalog.files import File, is_remote, reading, store_of, without_table
from catsieve.errors import DataError, JobError, missing_extra

WRITTEN = "_catsieve.json"
_PARTITIONS = re.compile(r"(/[^/]+=[^/]*)*/[^/]+$")
_BEYOND_THE_FILES = {"deletionVectors", "columnMapping"}


def table_folder(path: str) -> str:
    """Return the folder above a file and its Hive partitions."""
    return _PARTITIONS.sub("", path)


def live_files(folder: str) -> set[str] | None:
    """Return the files of a Delta Lake's latest version, or None if the folder is no such table."""
    store = store_of(folder)
    if store.holds(f"{folder}/.hoodie"):
        raise _unreadable(folder, "a Hudi table")
    above, _, name = folder.rpartition("/")
    metadata = f"{above}/metadata"
    has_metadata = name == "data" and store.holds(metadata) and store.is_folder(metadata)
    if has_metadata and any(".metadata.json" in entry for entry in store.entries(metadata)):
        raise _unreadable(above, "an Iceberg table")
    if not store.holds(f"{folder}/_delta_log"):
        return None
    try:
        from deltalake import DeltaTable
    except ImportError as error:
        raise missing_extra("reading Delta Lake", "delta") from error
    import pyarrow as pa

    with reading(folder):
        table = DeltaTable(folder)
        settings = table.metadata().configuration
        features = set(table.protocol().reader_features or ()) & _BEYOND_THE_FILES
        if features or settings.get("delta.columnMapping.mode", "none") != "none":
            raise _unreadable(folder, "a Delta table with deletion vectors or mapped columns")
        names = pa.table(table.get_add_actions())["path"].to_pylist()
    return {
        f"{folder}/{name if store.exists(f'{folder}/{name}') else unquote(name)}" for name in names
    }


def _unreadable(folder: str, kind: str) -> JobError:
    return JobError(
        f"{folder} is {kind}, whose files also hold deleted rows. Export it as plain Parquet."
    )


@dataclass(frozen=True)
class Written:
    """What the record says of a folder that `convert` or `apply` wrote."""

    folder: str
    sizes: dict[str, int]  # by path
    sources: set[str]

    @classmethod
    def of(cls, folder: str) -> Self | None:
        store = store_of(folder)
        if not store.holds(path := f"{folder}/{WRITTEN}"):
            return None
        with reading(path), store.open(path) as file:
            record = json.load(file)
            inputs = record.get("inputs", {})
            sources = {f"{inputs['root']}/{source['name']}" for source in inputs.get("files", ())}
            sizes = {f"{folder}/{name}": size for name, size in record["files"].items()}
        return cls(folder, sizes, sources)

    def check(self, paths: set[str]) -> None:
        """Raise unless these are its files, as they were written."""
        for path in sorted(paths | self.sizes.keys()):
            if path not in paths or File.at(path).size != self.sizes.get(path):
                fault = "is missing" if path not in paths else "is not as catsieve wrote it"
                raise DataError(
                    f"{path} {fault}. Write or copy {self.folder} again; or, if the change is "
                    f"meant, delete its {WRITTEN}."
                )

    def is_copy_of(self, paths: set[str]) -> bool:
        """Say whether it was made from some of these files, even if all have since moved."""

        def mark(path: str) -> str:
            return path if is_remote(path) or not os.path.exists(path) else os.path.realpath(path)

        sources = {mark(without_table(source)) for source in self.sources}
        gone = {
            source.rpartition("/")[2] for source in sources if not store_of(source).holds(source)
        }
        return any(mark(path) in sources or path.rpartition("/")[2] in gone for path in paths)
