"""HDF5, through h5py. A table is a compound dataset, or a group with a dataset for each column."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.catalog.files import File, is_remote
from catsieve.catalog.formats.compression import is_compressed, unpacked
from catsieve.catalog.formats.tables import astropy_array, astropy_header
from catsieve.catalog.frames import saved_frames
from catsieve.catalog.source import BATCH_ROWS, UNREADABLE, Batch, Source, choose_table, field
from catsieve.errors import missing_extra

try:
    import h5py
except ImportError as error:
    raise missing_extra("reading HDF5", "hdf5") from error

_STEP = 8 * BATCH_ROWS
_ASTROPY = ".__table_column_meta__"


@contextmanager
def _open(file: File) -> Iterator[Any]:
    with ExitStack() as stack:
        # Only by its path can HDF5 find the other files that one refers to.
        source = (
            file.path if _is_on_disk(file) else stack.enter_context(unpacked(file, seekable=True))
        )
        yield stack.enter_context(h5py.File(source, locking=False))


def _is_on_disk(file: File) -> bool:
    return not (is_remote(file.path) or is_compressed(file))


def _linked_files(file: File, root: Any, name: str) -> list[File]:
    """Return the other files that a table's columns are in. HDF5 reads a lost one as zeros."""
    table = root[name]
    is_group = isinstance(table, h5py.Group)
    paths = set()
    for member in [name, *(f"{name}/{column}" for column in table)] if is_group else [name]:
        item = root.get(member)
        if item is None:
            raise ValueError(f'the link "{member}" leads nowhere')
        paths.add(item.file.filename)
        if isinstance(item, h5py.Dataset) and item.is_virtual:
            paths.update(_virtual_sources(file, item))
    return [File.at(path) for path in sorted(paths - {root.filename})]


def _virtual_sources(file: File, dataset: Any) -> Iterator[str]:
    own = dataset.file.filename
    for source in dataset.virtual_sources():
        if source.file_name == ".":
            is_there = source.dset_name in dataset.file
        else:
            _refuse_unless_on_disk(file)
            # HDF5 tries the name as it is if absolute, and then beside the file that has it.
            places = [source.file_name, os.path.basename(source.file_name)]
            paths = [os.path.join(os.path.dirname(own), place) for place in places]
            path = next(filter(os.path.exists, paths), None)
            is_there = False
            if path:
                with h5py.File(path, locking=False) as other:
                    is_there = source.dset_name in other
                yield path
        if not is_there:
            raise ValueError(
                f"it takes rows from {source.file_name}:{source.dset_name}, which is missing"
            )


def _refuse_unless_on_disk(file: File) -> None:
    if not _is_on_disk(file):
        raise ValueError("it refers to other files; put them all on a disk, uncompressed")


def _datasets(group: Any) -> dict[str, Any]:
    """Return the datasets in a group that could be columns."""
    return {
        name: item
        for name, item in group.items()
        if isinstance(item, h5py.Dataset) and item.shape and not item.dtype.names
        if not name.endswith(_ASTROPY)
    }


def _tables(file: File, root: Any) -> list[str]:
    names = ["/"] if _datasets(root) else []

    def visit(name: str, item: Any) -> None:
        if "pandas_type" in item.attrs:
            raise ValueError("pandas wrote it, in blocks of its own; use `to_parquet`")
        if _datasets(item) if isinstance(item, h5py.Group) else getattr(item.dtype, "names", None):
            names.append(name)

    root.visititems(visit)
    links: dict[str, Any] = {}
    root.visititems_links(links.__setitem__)
    for name in (name for name, link in links.items() if isinstance(link, h5py.ExternalLink)):
        _refuse_unless_on_disk(file)
        if root.get(name) is None:
            raise ValueError(f'the link "{name}" leads nowhere')
        visit(name, root[name])
    return names


def _columns(table: Any) -> dict[str, Any]:
    """Return something to slice for each column."""
    if isinstance(table, h5py.Group):
        return _datasets(table)
    return {name: table.fields(name) for name in table.dtype.names}


def _array(data: Any) -> pa.Array:
    if (element := h5py.check_vlen_dtype(data.dtype)) in (str, bytes):
        texts = [text.decode(errors="replace") or None for text in data]
        return pa.array(texts, pa.string())
    if element:
        return pa.array(list(data), pa.list_(pa.from_numpy_dtype(element)))
    return astropy_array(
        np.strings.decode(data, errors="replace") if data.dtype.kind == "S" else data
    )


def describe(file: File, settings: object) -> Source:
    with _open(file) as root:
        names = _tables(file, root)
        wanted = File(file.path, 0, 0, file.table.strip("/") or file.table)
        table = root[name := names[choose_table(wanted, names)]]
        beside = _linked_files(file, root, name)
        columns = _columns(table)
        header = {}
        if len(lengths := {len(column) for column in columns.values()}) != 1:
            raise ValueError(f'the datasets of "{name}" differ in length, so they are no table')
        if name + _ASTROPY in root:
            header = astropy_header(b"\n".join(root[name + _ASTROPY]).decode())
        units = {column["name"]: column.get("unit") for column in header.get("datatype", ())}
        frames = saved_frames(header)
        fields = []
        for column, values in columns.items():
            attributes = getattr(values, "attrs", {})
            unit = units.get(column) or attributes.get("unit", attributes.get("units"))
            try:
                kind = _array(values[:1]).type
            except (pa.ArrowException, TypeError, ValueError):
                kind = UNREADABLE
            unit = unit.decode() if isinstance(unit, bytes) else unit
            fields.append(field(column, kind, unit, frame=frames.get(column, "")))
    (rows,) = lengths
    return Hdf5(file, pa.schema(fields), rows, range(_STEP, rows, _STEP), beside=beside, table=name)


@dataclass(kw_only=True)
class Hdf5(Source):
    table: str

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        with _open(self.file) as root:
            stored = _columns(root[self.table])
            for first in range(start, stop, BATCH_ROWS):
                last = min(first + BATCH_ROWS, stop)
                yield last - first, {name: _array(stored[name][first:last]) for name in columns}
