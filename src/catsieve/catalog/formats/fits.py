"""FITS tables. astropy reads the header; binary rows are then streamed, which it cannot do."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import is_compressed, unpacked
from catsieve.catalog.formats.tables import FRAME_KEYS, LoadedWhole, fits_frames
from catsieve.catalog.source import (
    BATCH_ROWS,
    UNREADABLE,
    Batch,
    Source,
    choose_table,
    distinct,
    field,
)

_BLOCK_BYTES = 16 << 20
_CUT_BYTES = 256 << 20
_ASTROPYS_NULL = 999_999
_STORED = {
    "L": "u1",
    "B": "u1",
    "A": "S1",
    "I": ">i2",
    "J": ">i4",
    "K": ">i8",
    "E": ">f4",
    "D": ">f8",
}


@contextmanager
def _table(file: File) -> Iterator[Any]:
    from astropy.io import fits

    with (
        warnings.catch_warnings(action="ignore"),  # of cards that archives write loosely
        unpacked(file, seekable=True) as stream,
        fits.open(stream, memmap=False) as units,
    ):
        tables = [unit for unit in units if type(unit) in (fits.BinTableHDU, fits.TableHDU)]
        table = tables[choose_table(file, distinct([table.name for table in tables]))]
        for number in range(1, table.header["TFIELDS"] + 1):
            if not table.header.get(f"TTYPE{number}"):  # the standard needs none, but astropy does
                table.header[f"TTYPE{number}"] = f"col{number}"
        if table.header.get("INHERIT") is True:
            for key in FRAME_KEYS:
                if key in units[0].header:
                    table.header.setdefault(key, units[0].header[key])
        yield table


def _load_ascii(file: File) -> Any:
    from astropy.table import MaskedColumn, Table

    with _table(file) as unit:
        text = np.array(unit.data.view(np.ndarray))
        table = Table()
        for column in unit.columns:
            # astropy reads a blank number as 0.
            cells = np.strings.strip(text[column.name])
            missing = (cells == b"") | (cells == str(column.null or "").strip().encode())
            table[column.name] = MaskedColumn(
                unit.data[column.name], mask=missing, unit=column.unit
            )
        table.meta["frames"] = fits_frames(unit.header, table.colnames)
        return table


@dataclass(frozen=True)
class _Column:
    code: str  # the letter of TFORM
    null: int | None
    scale: float
    zero: float
    element: str = ""  # the letter of the elements, if the rows' arrays are in the heap
    bits: int = 0

    @classmethod
    def of(cls, stored: Any) -> Self:
        form = stored.format
        scaling = stored.null, stored.bscale or 1, stored.bzero or 0
        return cls(form.format, *scaling, form.p_format or "", form.repeat)

    def from_heap(self, raw: NDArray[Any], read: Callable[[int, int], bytes]) -> pa.Array:
        """Return arrays of varying length, given each one's length and its offset in the heap."""
        if self.element not in _STORED:
            return pa.nulls(len(raw), UNREADABLE)
        dtype = np.dtype(_STORED[self.element])
        lengths, offsets = raw.astype(np.int64).T
        sizes = lengths * dtype.itemsize
        filled = lengths > 0
        first = offsets[filled].min() if filled.any() else 0
        heap = read(first, np.max((offsets + sizes)[filled], initial=first) - first)
        pieces = [heap[at : at + size] for at, size in zip(offsets - first, sizes, strict=True)]
        if self.element == "A":
            return pa.array(
                [p.decode(errors="replace").strip("\0 ") or None for p in pieces], pa.string()
            )
        values = replace(self, code=self.element).decode(np.frombuffer(b"".join(pieces), dtype))
        return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)

    def decode(self, raw: NDArray[Any]) -> pa.Array:
        if self.code in "CM" or 0 in raw.shape[1:]:
            return pa.nulls(len(raw), UNREADABLE)
        if self.code == "X":
            flags = np.unpackbits(
                raw.reshape(len(raw), -(-self.bits // 8)), axis=1, count=self.bits
            )
            return pa.FixedSizeListArray.from_arrays(flags.ravel().view(np.bool_), self.bits)
        if raw.ndim > 1:
            return pa.FixedSizeListArray.from_arrays(
                self.decode(raw.ravel()), int(np.prod(raw.shape[1:]))
            )
        if self.code == "A":
            text = np.strings.strip(np.strings.decode(raw, "utf-8", "replace"))
            return pa.array(text, pa.string(), mask=text == "")
        if self.code == "L":
            letters = raw.view(np.uint8)
            return pa.array(letters == ord("T"), mask=(letters != ord("T")) & (letters != ord("F")))
        data = raw.astype(raw.dtype.newbyteorder("="))
        whole = data.dtype.kind in "iu"
        missing = data == self.null if whole and isinstance(self.null, int) else None
        if (self.scale, self.zero) == (1, 0):
            return pa.array(data, mask=missing)
        if whole and self.scale == 1 and self.zero == int(self.zero):
            # How FITS stores unsigned integers and signed bytes.
            kind = np.uint64 if self.zero >= 2**63 else np.int64
            values = data.astype(kind) + kind(self.zero)
            # By the standard TNULL is a stored value. astropy writes the one after the offset,
            # which shows where it is astropy's own default, or too large to be stored.
            bits = 8 * data.itemsize
            null = self.null or 0
            is_astropys = null == _ASTROPYS_NULL % 2**bits or null > np.iinfo(data.dtype).max
            if missing is not None and self.zero == 2 ** (bits - 1) and is_astropys:
                missing = values == self.null
            return pa.array(values, mask=missing)
        return pa.array(data.astype(np.float64) * self.scale + self.zero, mask=missing)


def describe(file: File, settings: object) -> Source:
    with _table(file) as unit:
        if unit.header["XTENSION"].strip() == "TABLE":
            return LoadedWhole.describe(file, _load_ascii)
        header = unit.header
        offset = unit.fileinfo()["datLoc"]
        columns = {stored.name: _Column.of(stored) for stored in unit.columns}
        frames = fits_frames(header, list(columns))
        units = {stored.name: stored.unit for stored in unit.columns}
        by_column = _by_column(unit)
        dtype = np.dtype(by_column[1]) if by_column else unit.columns.dtype.newbyteorder(">")
    rows = by_column[0] if by_column else header["NAXIS2"]
    width = header["NAXIS1"]
    if dtype.itemsize * (rows if by_column else 1) != width:
        raise ValueError(f"its columns fill {dtype.itemsize} bytes of a row of {width}")
    fields = []
    for name, column in columns.items():
        blank = np.zeros(0, dtype)[name]
        array = column.from_heap(blank, lambda *_: b"") if column.element else column.decode(blank)
        fields.append(field(name, array.type, units[name], frame=frames[name]))
    step = max(min(_CUT_BYTES // max(dtype.itemsize, 1), 1 << 20), 1)
    packed = is_compressed(file)
    return Fits(
        file,
        pa.schema(fields),
        rows,
        () if packed else range(step, rows, step),
        dtype=dtype,
        offset=offset,
        heap=offset + header.get("THEAP", header["NAXIS2"] * width),
        columns=columns,
        is_by_column=bool(by_column),
        is_compressed=packed,
    )


def _by_column(unit: Any) -> tuple[int, list[Any]] | None:
    """Return the rows and a row's fields if this is colfits: one row of whole columns."""
    shapes = [[int(n) for n in re.findall("[0-9]+", column.dim or "")] for column in unit.columns]
    codes = [column.format.format for column in unit.columns]
    if unit.header["NAXIS2"] != 1 or not all(shapes) or not set(codes) <= _STORED.keys():
        return None
    if len({shape[-1] for shape in shapes}) != 1 or [
        *zip(codes, map(len, shapes), strict=True)
    ].count(("A", 1)):
        return None
    fields = []
    for name, code, shape in zip(unit.columns.names, codes, shapes, strict=True):
        kind, inner = (f"S{shape[0]}", shape[1:-1]) if code == "A" else (_STORED[code], shape[:-1])
        fields.append((name, kind, (math.prod(inner),) if math.prod(inner) > 1 else ()))
    return shapes[0][-1], fields


@dataclass(kw_only=True)
class Fits(Source):
    dtype: np.dtype[Any]  # of a row
    offset: int  # of the data; this and the next are from the start of the file
    heap: int
    columns: dict[str, _Column]
    is_by_column: bool
    is_compressed: bool

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        step = max(min(_BLOCK_BYTES // self.dtype.itemsize, BATCH_ROWS), 1)
        with ExitStack() as stack:
            # One stream for each run of bytes, since a compressed one is slow to go back.
            @cache
            def stream_for(purpose: str) -> IO[bytes]:
                return stack.enter_context(unpacked(self.file, seekable=True))

            def read_at(purpose: str, place: int, size: int) -> bytes:
                stream_for(purpose).seek(place)
                return stream_for(purpose).read(size)

            def from_heap(place: int, size: int) -> bytes:
                return read_at("heap", self.heap + place, size)

            for first in range(start, stop, step):
                length, raw = self._raw(read_at, columns, first, min(step, stop - first))
                arrays = {
                    name: column.from_heap(raw[name], from_heap)
                    if column.element
                    else column.decode(raw[name])
                    for name, column in ((name, self.columns[name]) for name in columns)
                }
                yield length, arrays
            while self.is_compressed and stream_for("rows").read(_BLOCK_BYTES):
                pass  # the checksum is at the end

    def _raw(
        self,
        read_at: Callable[[str, int, int], bytes],
        columns: Sequence[str],
        first: int,
        count: int,
    ) -> tuple[int, Any]:
        """Return how many of these rows there are, and the stored values by column."""
        width = self.dtype.itemsize
        raw = {}
        if not self.is_by_column:
            block = read_at("rows", self.offset + first * width, count * width)
            return len(block) // width, np.frombuffer(block, self.dtype, len(block) // width)
        for name in columns:
            kind, before = dict(self.dtype.fields or ())[name][:2]
            place = self.offset + before * self.rows + first * kind.itemsize
            block = read_at(f"column {name}", place, count * kind.itemsize)
            raw[name] = np.frombuffer(block, kind, count)
        return count, raw
