"""NESTED HEALPix pixels, from positions or from Gaia ids."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from catsieve.arrays import Floats, Ints, read_only
from catsieve.cube.codes import MISSING, UNDECIDED
from catsieve.expression.sphere import TO_GALACTIC
from catsieve.expression.values import Values

Frame = Literal["icrs", "galactic"]
UNSEEN = -1.6375e30  # HEALPix's mark for a pixel with no value


@dataclass(frozen=True)
class Sky:
    order: int
    frame: Frame = "icrs"

    cell_name: ClassVar[str] = "healpix"

    def __len__(self) -> int:
        return 12 * 4**self.order

    def positions(self, cells: Ints) -> tuple[Floats, Floats]:
        """Return the centres of pixels, in degrees in its own frame."""
        import healpy

        return healpy.pix2ang(2**self.order, cells, nest=True, lonlat=True)

    def labels(self, cells: Ints) -> dict[str, Ints]:
        """Return the columns that name some pixels in a table."""
        return {self.cell_name: cells}

    def from_icrs(self, ra: Floats, dec: Floats) -> Ints:
        """Return the pixels of ICRS positions in degrees."""
        return self._pixels(ra, dec, rotate=self.frame == "galactic")

    def from_own_frame(self, longitude: Floats, latitude: Floats) -> Ints:
        return self._pixels(longitude, latitude, rotate=False)

    def _pixels(self, longitude: Floats, latitude: Floats, *, rotate: bool) -> Ints:
        from catsieve.cube.pixels import nested

        pixels = nested(longitude, latitude, TO_GALACTIC if rotate else np.eye(3), self.order)
        if (close := pixels == UNDECIDED).any():
            pixels[close] = self._by_healpy(longitude[close], latitude[close], rotate=rotate)
        return pixels

    def _by_healpy(self, longitude: Floats, latitude: Floats, *, rotate: bool) -> Ints:
        import healpy

        if rotate:
            phi = np.radians(longitude)
            delta = np.radians(latitude)
            ring = np.cos(delta)
            x = ring * np.cos(phi)
            y = ring * np.sin(phi)
            z = np.sin(delta)
            # Not a matrix product, whose rounding depends on the size of the batch.
            turned = [a * x + b * y + c * z for a, b, c in TO_GALACTIC]
            return healpy.vec2pix(2**self.order, *turned, nest=True)
        return healpy.ang2pix(2**self.order, longitude, latitude, nest=True, lonlat=True)

    def from_index(self, index: Values, bits: int) -> Ints:
        """Return the pixels of integers that hold an order-0 pixel above their lowest `bits`."""
        from catsieve.cube import kernels

        whole = index.data.astype(np.int64, copy=False)
        pixels = np.empty(len(index.data), np.int64)
        kernels.shift(read_only(whole), bits - 2 * self.order, len(self), pixels)
        return pixels if index.valid is None else np.where(index.valid, pixels, MISSING)

    def __str__(self) -> str:
        frame = "ICRS" if self.frame == "icrs" else "Galactic"
        return f"HEALPix order {self.order}, {frame}, NESTED"
