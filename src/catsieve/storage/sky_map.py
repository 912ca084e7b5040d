"""A HEALPix map, as files of which a look-up holds only one at a time."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints, distinct, look_up, starts_run
from catsieve.cube.codes import MISSING
from catsieve.cube.runs import Runs
from catsieve.cube.sky import Sky
from catsieve.expression.values import Values, masked
from catsieve.storage.record import CheckedFile, FolderReader, Reader, Record, Writer

_FEW_RUNS = 4
_SMALL_SHARE = 0.05  # of the sky, up to which `reach` outlines a map
_OUTLINE_PIXELS = 100_000


class MapForm(Record):
    """What a map's header says."""

    sky: Sky
    is_ring: bool
    dtype: str
    fill: int | None  # the integer that means no value. For floats that is NaN
    unit: str

    def numbered(self, nested: Ints) -> Ints:
        """Return NESTED pixels in the map's own ordering. Negative ones stay so."""
        if not self.is_ring:
            return nested
        import healpy

        ring = healpy.nest2ring(2**self.sky.order, np.maximum(nested, 0))
        return np.where(nested < 0, nested, ring)


class MapRecord(Record):
    """The values of some blocks of consecutive pixels, end to end."""

    form: MapForm
    block_bits: int
    blocks: CheckedFile | None  # their numbers, rising. None if the map has every pixel
    piece_bits: int  # each file but the last holds 2 to this power of values
    pieces: list[CheckedFile]

    @property
    def digest(self) -> str:
        """Equal for maps of the same values, wherever they are stored."""
        files = [file.crc32 for file in (self.blocks, *self.pieces) if file]
        return hashlib.blake2b(repr([self.form, files]).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True, eq=False)
class SkyMap:
    record: MapRecord
    read: Reader
    _held: dict[str, bytes] = field(default_factory=dict, init=False)

    def _array(self, file: CheckedFile, dtype: str) -> NDArray[Any]:
        if isinstance(self.read, FolderReader):
            # Once the array is dropped, its pages no longer count as this process's memory.
            return np.frombuffer(self.read.mapped(file), dtype)
        if file.file not in self._held:  # an exported file is in memory already
            self._held[file.file] = self.read(file)
        return np.frombuffer(self._held[file.file], dtype)

    def _piece(self, index: int) -> NDArray[Any]:
        return self._array(self.record.pieces[index], self.record.form.dtype)

    def _places(self, pixels: Ints) -> Ints:
        """Return where each pixel's value is stored, and a negative number if it has none."""
        if self.record.blocks is None:
            return pixels
        bits = self.record.block_bits
        blocks = look_up(self._array(self.record.blocks, "<i8"), pixels >> bits)
        return np.where(blocks < 0, MISSING, (blocks << bits) + (pixels & (1 << bits) - 1))

    def values(self, pixels: Ints) -> Values:
        """Return the values of pixels in the map's own ordering. A negative one has none."""
        form = self.record.form
        places = self._places(pixels)
        bits = self.record.piece_bits
        pieces = (places >> bits).astype(np.int16 if len(self.record.pieces) < 2**15 else np.int64)
        within = places & (1 << bits) - 1
        data = np.zeros(len(pixels), form.dtype)
        for piece, rows in _by_piece(pieces):
            if piece >= 0:
                data[rows] = self._piece(piece).take(within[rows])
        is_known = places >= 0
        return masked(data, is_known if form.fill is None else is_known & (data != form.fill))

    def _known_pixels(self) -> Iterator[Ints]:
        record = self.record
        for index in range(len(record.pieces)):
            piece = self._piece(index)
            is_known = piece == piece if record.form.fill is None else piece != record.form.fill
            places = np.flatnonzero(is_known) + (index << record.piece_bits)
            if record.blocks:
                blocks, within = np.divmod(places, 1 << record.block_bits)
                places = (self._array(record.blocks, "<i8")[blocks] << record.block_bits) + within
            yield places

    def reach(self) -> Runs:
        """Return a part of the sky, in the map's frame, beyond which it has no value."""
        import healpy

        form = self.record.form
        order = form.sky.order
        outline = np.empty(0, np.int64)
        count = 0
        for pixels in self._known_pixels():
            count += len(pixels)
            if count > _SMALL_SHARE * len(form.sky):
                return Runs.whole_sky()
            nested = healpy.ring2nest(2**form.sky.order, pixels) if form.is_ring else pixels
            outline = distinct(np.sort(np.append(outline, nested >> 2 * (form.sky.order - order))))
            while len(outline) > _OUTLINE_PIXELS:
                outline = distinct(outline >> 2)
                order -= 1
        return Runs.of_pixels(outline, order)

    def store(self, write: Writer, folder: str) -> MapRecord:
        """Copy its files into another result."""

        def copy(file: CheckedFile) -> CheckedFile:
            return write(f"{folder}/{file.file.rpartition('/')[2]}", self.read(file))

        record = self.record
        blocks = record.blocks and copy(record.blocks)
        pieces = [copy(piece) for piece in record.pieces]
        return record.model_copy(update={"blocks": blocks, "pieces": pieces})


def _by_piece(pieces: NDArray[Any]) -> Iterator[tuple[int, slice | Ints]]:
    """Yield each piece with its rows. In a catalog that is sorted on the sky, those are runs."""
    starts = np.flatnonzero(starts_run(pieces))
    if len(starts) <= _FEW_RUNS:
        for start, stop in pairwise([*starts, len(pieces)]):
            yield pieces[start], slice(start, stop)
        return
    order = np.argsort(pieces, kind="stable")
    for rows in np.split(order, np.flatnonzero(starts_run(pieces[order]))[1:]):
        yield pieces[rows[0]], rows
