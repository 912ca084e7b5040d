"""Folders whose files are not all part of the table: a log or a record says which are."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

import pyarrow as pa

from catsieve.catalog.files import (
    File,
    has_no_aws_keys,
    is_remote,
    reading,
    store_of,
    without_table,
)
from catsieve.catalog.source import leaves
from catsieve.errors import DataError, JobError, missing_extra

WRITTEN = "_catsieve.json"
_BEYOND_THE_FILES = {"deletionVectors", "columnMapping"}

Logged = tuple[tuple[str, pa.Scalar], ...]


def folder_above(path: str) -> str | None:
    above = path.rpartition("/")[0]
    return None if not above or above.endswith(":/") else above


def live_files(folder: str) -> dict[str, Logged] | None:
    """Return the files of a Delta Lake's latest version, or None if the folder is no such table.

    With each goes its value of every column, in case it lacks that: its partition's, or else null.
    """
    store = store_of(folder)
    if store.holds(f"{folder}/.hoodie"):
        raise _unreadable(folder, "a Hudi table")
    metadata = f"{folder}/metadata"
    with suppress(PermissionError):
        has_metadata = store.holds(metadata) and store.is_folder(metadata)
        if has_metadata and any(".metadata.json" in entry for entry in store.entries(metadata)):
            raise _unreadable(folder, "an Iceberg table")
    if not store.holds(f"{folder}/_delta_log"):
        return None
    try:
        from deltalake import DeltaTable
    except ImportError as error:
        raise missing_extra("reading Delta Lake", "delta") from error

    with reading(folder):
        table = DeltaTable(folder, storage_options=_store_options(folder))
        settings = table.metadata().configuration
        features = set(table.protocol().reader_features or ()) & _BEYOND_THE_FILES
        if features or settings.get("delta.columnMapping.mode", "none") != "none":
            raise _unreadable(folder, "a Delta table with deletion vectors or mapped columns")
        actions = pa.table(table.get_add_actions(flatten=True))
        columns = [
            leaf for column in pa.schema(table.schema().to_arrow()) for leaf in leaves(column)
        ]
        nulls = {column.name: pa.scalar(None, column.type) for column in columns}
        partitions = table.metadata().partition_columns
        files = {}
        for at, name in enumerate(actions["path"].to_pylist()):
            values = {key: actions[f"partition.{key}"][at] for key in partitions}
            files[_located(folder, name)] = tuple((nulls | values).items())
    return files


def _located(folder: str, name: str) -> str:
    """Return the path of a file, which the log has as a relative or an absolute URL."""
    path = re.sub("^file:/+", "/", name)
    if not (is_remote(path) or path.startswith("/")):
        path = f"{folder}/{path}"
    return path if "%" not in path or store_of(path).exists(path) else unquote(path)


def _store_options(folder: str) -> dict[str, str] | None:
    """deltalake reads the same environment as fsspec, but has other defaults."""
    if not folder.startswith(("s3://", "s3a://")):
        return None
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    options = {"aws_region": region}
    if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://"):
        options["aws_allow_http"] = "true"
    if has_no_aws_keys():
        options["aws_skip_signature"] = "true"
    return options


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
