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
    sources: dict[str, int]  # the sizes of the files that it was made from, by path

    @classmethod
    def of(cls, folder: str) -> Self | None:
        store = store_of(folder)
        if not store.holds(path := f"{folder}/{WRITTEN}"):
            return None
        with reading(path), store.open(path) as file:
            record = json.load(file)
            inputs = record.get("inputs", {})
            sources = {
                without_table(f"{inputs['root']}/{source['name']}"): source["size"]
                for source in inputs.get("files", ())
            }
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
        """Say whether it was made from these files, even if all have since moved."""

        def name(path: str) -> str:
            return path.rpartition("/")[2]

        def place(path: str) -> str:
            return path if is_remote(path) else os.path.realpath(path)

        # A link may have another name than the file that it leads to.
        names = {name(path) for source in self.sources for path in (source, place(source))}
        alike = (path for path in paths if {name(path), name(place(path))} & names)
        sizes = {place(path): File.at(path).size for path in alike}
        by_name = {(name(path), size) for path, size in sizes.items()}
        reached = []
        whole = True
        for source, size in self.sources.items():
            has_moved = (name(source), size) in by_name and not store_of(source).holds(source)
            if has_moved or place(source) in sizes:
                reached.append(source)
            whole &= has_moved or sizes.get(place(source)) == size
        if reached and not whole:
            raise JobError(
                f"{self.folder} repeats rows of {reached[0]}, but is no copy of the other files as "
                "they are now. Name either the copy or its sources."
            )
        return bool(reached)
