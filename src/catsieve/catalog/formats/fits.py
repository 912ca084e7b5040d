"""FITS tables. astropy reads the header; binary rows are then streamed, which it cannot do."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import is_compressed, unpacked
from catsieve.catalog.formats.tables import LoadedWhole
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


@contextmanager
def _table(file: File) -> Iterator[Any]:
    from astropy.io import fits

    with (
        warnings.catch_warnings(action="ignore"),  # of cards that archives write loosely
        unpacked(file) as stream,
        fits.open(stream, memmap=False) as units,
    ):
        tables = [unit for unit in units if type(unit) in (fits.BinTableHDU, fits.TableHDU)]
        yield tables[choose_table(file, distinct([table.name for table in tables]))]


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
        return table


@dataclass(frozen=True)
class _Column:
    code: str  # the letter of TFORM
    null: int | None
    scale: float
    zero: float

    def decode(self, raw: NDArray[Any]) -> pa.Array:
        if self.code in "PQCMX" or 0 in raw.shape[1:]:
            return pa.nulls(len(raw), UNREADABLE)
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
            # By the standard TNULL is a stored value, such as either extreme. astropy writes the
            # value after the offset.
            if missing is not None and self.zero > 0 and 0 <= (self.null or 0) != self.zero - 1:
                missing = values == self.null
            return pa.array(values, mask=missing)
        return pa.array(data.astype(np.float64) * self.scale + self.zero, mask=missing)


def describe(file: File, settings: object) -> Source:
    with _table(file) as unit:
        if unit.header["XTENSION"].strip() == "TABLE":
            return LoadedWhole.describe(file, _load_ascii)
        dtype, offset = unit.columns.dtype.newbyteorder(">"), unit.fileinfo()["datLoc"]
        rows, width = unit.header["NAXIS2"], unit.header["NAXIS1"]
        columns, fields = {}, []
        for stored in unit.columns:
            column = _Column(
                stored.format.format, stored.null, stored.bscale or 1, stored.bzero or 0
            )
            columns[stored.name] = column
            kind = column.decode(np.zeros(0, dtype)[stored.name]).type
            fields.append(field(stored.name, kind, stored.unit))
    if dtype.itemsize != width:
        raise ValueError(f"its columns fill {dtype.itemsize} bytes of a row of {width}")
    step = max(min(_CUT_BYTES // max(width, 1), 1 << 20), 1)
    cuts = () if is_compressed(file.path) else range(step, rows, step)
    return Fits(file, pa.schema(fields), rows, cuts, dtype=dtype, offset=offset, columns=columns)


@dataclass(kw_only=True)
class Fits(Source):
    dtype: np.dtype[Any]
    offset: int
    columns: dict[str, _Column]

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        width = self.dtype.itemsize
        step = max(min(_BLOCK_BYTES // width, BATCH_ROWS), 1)
        with unpacked(self.file) as stream:
            stream.seek(self.offset + start * width)
            for first in range(start, stop, step):
                block = stream.read(min(step, stop - first) * width)
                raw = np.frombuffer(block, self.dtype, len(block) // width)
                yield len(raw), {name: self.columns[name].decode(raw[name]) for name in columns}
            while is_compressed(self.file.path) and stream.read(_BLOCK_BYTES):
                pass  # the checksum is at the end
