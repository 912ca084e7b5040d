"""Reading a map's file, a part at a time: whole or partial HEALPix FITS, or healsparse."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints, distinct
from catsieve.catalog.files import File, is_remote, reading
from catsieve.catalog.formats.compression import is_compressed, unpacked
from catsieve.cube.runs import DEEPEST
from catsieve.cube.sky import UNSEEN, Frame, Sky
from catsieve.errors import DataError, JobError, missing_extra, quoted, suggestion
from catsieve.maps.spec import MapFileSection
from catsieve.selection.masks import FRAMES
from catsieve.storage.sky_map import MapForm

PIECE_BITS = 22  # a stored file holds 2²² values
_FITS_BLOCK = 2880
_BYTES_AT_ONCE = 1 << 23
_MOST_BLOCK_BITS = 12
_MOST_PADDING = 4  # stored values for each that a partial map lists
_PIXEL_NAMES = ("PIXEL", "HPXPIXEL", "IPIX")
_ORDERINGS = {"RING": "ring", "NESTED": "nested", "NEST": "nested"}


@dataclass(frozen=True)
class Content:
    """A map's values, in blocks of consecutive pixels."""

    parts: Iterator[NDArray[Any]]  # of any lengths
    blocks: Ints | None = None  # None for the whole sky
    block_bits: int = 0


class MapFile(ABC):
    file: File
    form: MapForm
    is_frame_assumed = False

    @abstractmethod
    def content(self) -> Content: ...

    def _frame(self, system: str, given: Frame | None) -> Frame:
        system = system.strip().upper()
        if system and system not in FRAMES:
            raise JobError(
                f"{self.file.path} is in the frame {system}. Turn it into ICRS or Galactic "
                "coordinates first, as `healpy.Rotator` does."
            )
        if system and given not in (None, FRAMES[system]):
            raise JobError(f"{self.file.path} is in the frame {FRAMES[system]}. Leave `frame` out.")
        self.is_frame_assumed = not (system or given)
        return FRAMES.get(system) or given or "icrs"

    def _column(self, names: Sequence[str], wanted: str | None) -> str:
        if wanted is None and len(names) != 1:
            raise JobError(
                f"{self.file.path} has the columns {quoted(names)}. Choose one, as in "
                "`{file: FILE, column: NAME}`."
            )
        found = [name for name in names if wanted is None or name.casefold() == wanted.casefold()]
        if not found:
            advice = suggestion(str(wanted), names)
            raise JobError(f'{self.file.path} has no column "{wanted}". {advice}')
        return found[0]

    def _plain(self, values: NDArray[Any], bad: float) -> NDArray[Any]:
        """Return the values in the stored type, with NaN for a float that is marked as bad."""
        plain = values.astype(self.form.dtype)
        if plain.dtype.kind == "f":
            # HEALPix's own mark may have been through single precision.
            marked = np.flatnonzero((plain == bad) | (plain < UNSEEN * 0.9999))
            plain[marked[(plain[marked] > UNSEEN * 1.0001) | (plain[marked] == bad)]] = np.nan
        return plain


def open_map(file: File, section: MapFileSection) -> MapFile:
    """Read the header of a map."""
    if os.path.isdir(file.path):
        raise JobError(f"{file.path} is a folder. Save the map as one FITS or healsparse file.")
    with reading(file.path), unpacked(file) as stream:
        if stream.read(6) != b"SIMPLE":
            raise JobError(f"{file.path} is no FITS file. A map is HEALPix FITS, or healsparse.")
    with reading(file.path), unpacked(file) as stream:
        header = _header(stream)
    kind = _Healsparse if header.get("PIXTYPE") == "HEALSPARSE" else _Healpix
    with reading(file.path):
        return kind(file, header, section)


def _header(stream: IO[bytes]) -> Any:
    """Return the header of the first table, or else of the file, and stop after it."""
    from astropy.io import fits

    primary = fits.Header.fromfile(stream)
    return primary if primary["NAXIS"] else fits.Header.fromfile(stream)


def _table(header: Any, rows: int, data: bytes) -> Any:
    """Return some rows of a table, which astropy decodes as a file of its own."""
    from astropy.io import fits

    header = header.copy()
    header["NAXIS2"] = rows
    whole = b"".join([header.tostring().encode(), data, bytes(-len(data) % _FITS_BLOCK)])
    return fits.BinTableHDU.fromstring(whole, uint=True)


class _Healpix(MapFile):
    def __init__(self, file: File, header: Any, section: MapFileSection) -> None:
        self.file = file
        self._header = header
        if header.get("XTENSION") != "BINTABLE":
            raise JobError(f"{file.path} is an image, and no HEALPix table. Reproject it first.")
        is_ring = self._is_ring(section)
        blank = _table(header, 1, b"F" * header["NAXIS1"])  # a byte that every type can hold
        names = blank.columns.names
        # A table that lists its pixels need not have them in order, whatever its header says.
        listed = [name for name in names if name.upper() in _PIXEL_NAMES and len(names) > 1]
        if header.get("INDXSCHM") == "EXPLICIT" or header.get("OBJECT") == "PARTIAL":
            listed = listed or names[:1]
        self._pixel_name = listed[0] if listed else None
        self._is_partial = bool(listed)
        self._name = self._column([n for n in names if n != self._pixel_name], section.column)
        column = blank.columns[self._name]
        row = blank.data.field(self._name)
        if row.dtype.kind not in "biuf":
            raise JobError(f'the column "{self._name}" of {file.path} holds no numbers.')
        sky = Sky(self._order(row.size), self._frame(header.get("COORDSYS") or "", section.frame))
        self._bad = float(header.get("BAD_DATA", UNSEEN))
        null = column.null if isinstance(column.null, int) else None
        dtype = row.dtype.newbyteorder("<")
        fill = None
        if dtype.kind in "iu":
            is_in_range = np.iinfo(dtype).min <= self._bad <= np.iinfo(dtype).max
            null = int(self._bad) if null is None and is_in_range else null
            fill = null
        if self._is_partial and dtype.kind != "f" and fill is None:
            # The gaps in its blocks need a value that it cannot have.
            dtype = np.dtype(f"<i{min(2 * dtype.itemsize, 8)}")
            fill = int(np.iinfo(dtype).min)
        unit = (column.unit or "").strip()
        unit = "" if unit.lower() == "unknown" else unit
        self.form = MapForm(sky=sky, is_ring=is_ring, dtype=dtype.str, fill=fill, unit=unit)

    def _is_ring(self, section: MapFileSection) -> bool:
        path = self.file.path
        stated = str(self._header.get("ORDERING") or "").strip().upper()
        if stated and stated not in _ORDERINGS:
            raise JobError(f"{path} has the ordering {stated}. A map needs RING or NESTED.")
        if not (stated or section.ordering):
            raise JobError(
                f"{path} does not say how its pixels are ordered. Write "
                "`{file: FILE, ordering: ring}`, or `ordering: nested`."
            )
        if stated and section.ordering not in (None, _ORDERINGS[stated]):
            raise JobError(f"{path} has the ordering {stated}. Leave `ordering` out.")
        return (section.ordering or _ORDERINGS[stated]) == "ring"

    def _order(self, values_in_row: int) -> int:
        count = self._header["NAXIS2"] * values_in_row
        of_whole_sky = math.isqrt(count // 12)
        nside = int(self._header.get("NSIDE", of_whole_sky * (12 * of_whole_sky**2 == count)))
        if nside.bit_count() != 1 or nside > 2**DEEPEST:
            raise JobError(f"{self.file.path} needs an NSIDE that is a power of 2, not {nside}.")
        if not self._is_partial and count != 12 * nside**2:
            raise JobError(
                f"{self.file.path} has {count:,} values, and NSIDE {nside} has {12 * nside**2:,} "
                "pixels. A partial map lists its pixels, and has INDXSCHM = 'EXPLICIT'."
            )
        return nside.bit_length() - 1

    def _tables(self) -> Iterator[Any]:
        width = self._header["NAXIS1"]
        count = self._header["NAXIS2"]
        step = max(_BYTES_AT_ONCE // width, 1)
        with reading(self.file.path), unpacked(self.file) as stream:
            _header(stream)
            for start in range(0, count, step):
                rows = min(step, count - start)
                if len(data := stream.read(rows * width)) < rows * width:
                    raise DataError(f"{self.file.path} is cut off. Copy it again.")
                yield _table(self._header, rows, data).data

    def _values(self, table: Any) -> NDArray[Any]:
        return self._plain(table.field(self._name).ravel(), self._bad)

    def content(self) -> Content:
        if not self._is_partial:
            return Content(map(self._values, self._tables()))
        parts = [
            (table.field(self._pixel_name).ravel().astype(np.int64), self._values(table))
            for table in self._tables()
        ]
        if not parts:
            raise DataError(f"{self.file.path} lists no pixel.")
        pixels, values = map(np.concatenate, zip(*parts, strict=True))
        by_pixel = np.argsort(pixels, kind="stable")
        pixels = pixels[by_pixel]
        if pixels[0] < 0 or pixels[-1] >= len(self.form.sky) or len(distinct(pixels)) < len(pixels):
            raise DataError(f"{self.file.path} lists a pixel twice, or one beyond its NSIDE.")
        bits = _MOST_BLOCK_BITS
        while len(blocks := distinct(pixels >> bits)) << bits > _MOST_PADDING * len(pixels):
            bits -= 2
        fill = np.nan if self.form.fill is None else self.form.fill
        padded = np.full(len(blocks) << bits, fill, self.form.dtype)
        places = (np.searchsorted(blocks, pixels >> bits) << bits) + (pixels & (1 << bits) - 1)
        padded[places] = values[by_pixel]
        return Content(iter([padded]), blocks, bits)


class _Healsparse(MapFile):
    def __init__(self, file: File, header: Any, section: MapFileSection) -> None:
        try:
            from healsparse import HealSparseCoverage
        except ImportError as error:
            raise missing_extra("reading healsparse", "healsparse") from error
        if is_remote(file.path) or is_compressed(file):
            raise JobError(f"healsparse reads only a local file that is unpacked, not {file.path}.")
        if section.ordering == "ring":
            raise JobError(f"{file.path} is healsparse, which is NESTED. Leave `ordering` out.")
        self.file = file
        coverage = HealSparseCoverage.read(file.path)
        self._blocks = np.flatnonzero(coverage.coverage_mask)
        self._block_bits = int(coverage.bit_shift)
        if not len(self._blocks):
            raise JobError(f"{file.path} covers none of the sky.")
        try:
            first = self._read(self._blocks[:1])
        except ValueError as error:
            raise JobError(
                f"healsparse cannot read {file.path}: {str(error).rstrip('.')}. If it has int8 or "
                "wide unsigned values, save it with a wider signed type."
            ) from error
        if first.is_wide_mask_map:
            raise JobError(f"{file.path} is a wide mask. Save the bits that matter as integers.")
        self._name = None
        if first.is_rec_array or section.column:
            self._name = self._column(first.dtype.names or (), section.column)
        single = self._single(first)
        dtype = np.dtype(single.dtype).newbyteorder("<")
        self._sentinel = single.sentinel
        sky = Sky(int(first.nside_sparse).bit_length() - 1, section.frame or "icrs")
        fill = int(single.sentinel) if dtype.kind in "iu" else None
        self.form = MapForm(sky=sky, is_ring=False, dtype=dtype.str, fill=fill, unit="")

    def _read(self, blocks: Ints) -> Any:
        from healsparse import HealSparseMap

        return HealSparseMap.read(self.file.path, pixels=blocks.tolist())

    def _single(self, sparse: Any) -> Any:
        return sparse.get_single(self._name, copy=True) if self._name else sparse

    def _parts(self) -> Iterator[NDArray[Any]]:
        bits = self._block_bits
        step = max(1 << PIECE_BITS >> bits, 1)
        for start in range(0, len(self._blocks), step):
            blocks = self._blocks[start : start + step]
            pixels = (blocks[:, None] << bits) + np.arange(1 << bits)
            with reading(self.file.path):
                values = self._single(self._read(blocks)).get_values_pix(pixels.ravel())
            yield self._plain(values, self._sentinel)

    def content(self) -> Content:
        return Content(self._parts(), self._blocks, self._block_bits)
