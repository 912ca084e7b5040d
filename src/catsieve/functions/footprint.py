"""The part of the sky that a survey covers."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.fields import Fields
from catsieve.cube.runs import DEEPEST, Runs
from catsieve.cube.sky import Frame, Sky
from catsieve.expression.sphere import TO_GALACTIC, chord, vectors

_BASE_PIXEL_DEGREES = 58.6  # the side of a pixel of order 0
_PIXELS_IN_A_RADIUS = 64  # at which a circle's area is right to 0.1%
_MOST_RIM_PIXELS = 500_000  # times the fields, which bounds their runs
_SAMPLES = 1_000_000  # that stand for a MOC in the Galactic frame


class Footprint(ABC):
    """Whether a position is within it is exact. The areas are from very small pixels."""

    def __init__(self) -> None:
        self._runs: dict[str, Runs] = {}
        self._shares: dict[Fields, Floats] = {}

    @abstractmethod
    def excludes(self, ra: Floats, dec: Floats) -> Bools:
        """Return which ICRS positions lie beyond it. A missing one does not."""

    @abstractmethod
    def _drawn(self, frame: str) -> Runs: ...

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    def runs(self, frame: str) -> Runs:
        if frame not in self._runs:
            self._runs[frame] = self._drawn(frame)
        return self._runs[frame]

    def coverage(self, sky: Sky | Fields, pixels: Ints) -> Floats:
        """Return the share of each pixel or field that lies within it."""
        if isinstance(sky, Fields):
            if sky not in self._shares:
                every = np.arange(len(sky))
                areas = np.maximum(sky.areas(every), 1e-300)
                self._shares[sky] = sky.areas(every, self.excludes) / areas
            return self._shares[sky][pixels]
        return self.runs(sky.frame).shares(pixels, sky.order)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runs": {}}


class Circles(Footprint):
    def __init__(self, centres: Floats, radii: Floats | float) -> None:
        """Take unit vectors by rows, in ICRS, and radii in degrees."""
        super().__init__()
        self.centres = centres
        self.radii = np.broadcast_to(radii, len(centres))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Circles):
            return False
        return np.array_equal(self.centres, other.centres) and bool(all(self.radii == other.radii))

    def __hash__(self) -> int:
        return len(self.centres)

    def as_fields(self) -> Fields:
        return Fields(np.ascontiguousarray(self.centres), np.array(self.radii))

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        # Lifted into a fourth dimension, a smaller circle is as far off as the largest at its rim.
        chords = chord(self.radii)
        return KDTree(np.column_stack([self.centres, np.sqrt(chords.max() ** 2 - chords**2)]))

    def excludes(self, ra: Floats, dec: Floats) -> Bools:
        points = np.column_stack([*vectors(ra, dec), np.zeros(len(ra))])
        is_beyond = np.isfinite(points[:, 0])
        most = chord(self.radii.max()) * (1 + 1e-12)
        distances, _ = self._tree.query(points[is_beyond], distance_upper_bound=most)
        is_beyond[is_beyond] = np.isinf(distances)
        return is_beyond

    def _drawn(self, frame: str) -> Runs:
        import healpy

        fineness = np.clip(_MOST_RIM_PIXELS / len(self.radii), 8, _PIXELS_IN_A_RADIUS)
        centres = self.centres @ TO_GALACTIC.T if frame == "galactic" else self.centres
        runs = []
        for centre, radius in zip(centres, self.radii, strict=True):
            order = min(
                max(math.ceil(math.log2(_BASE_PIXEL_DEGREES * fineness / radius)), 0), DEEPEST
            )
            disc = healpy.query_disc(
                2**order, centre, math.radians(radius), nest=True, return_ranges=True
            )
            runs.append(disc << 2 * (DEEPEST - order))
        starts, stops = np.vstack(runs).T
        return Runs.of(starts, stops, DEEPEST)

    def to_bytes(self) -> bytes:
        return _packed(centres=self.centres, radius=self.radii, bounds=np.empty(0, np.int64))


class Moc(Footprint):
    """Pixels in one frame."""

    def __init__(self, pixels: Runs, frame: Frame = "icrs") -> None:
        super().__init__()
        self.pixels = pixels
        self.frame = frame

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Moc):
            return False
        return self.frame == other.frame and np.array_equal(self.pixels.bounds, other.pixels.bounds)

    def __hash__(self) -> int:
        return len(self.pixels.bounds)

    def excludes(self, ra: Floats, dec: Floats) -> Bools:
        pixels = Sky(DEEPEST, self.frame).from_icrs(ra, dec)
        return (pixels >= 0) & ~self.pixels.hold(pixels)

    def _drawn(self, frame: str) -> Runs:
        if frame == self.frame:
            return self.pixels
        return turned(self.pixels, TO_GALACTIC if self.frame == "icrs" else TO_GALACTIC.T)

    def to_bytes(self) -> bytes:
        return _packed(bounds=self.pixels.bounds, frame=self.frame)


def turned(runs: Runs, rotation: Floats) -> Runs:
    """Return the small pixels of another frame whose centres lie in some runs."""
    import healpy

    order = min(round(math.log(_SAMPLES / runs.sky_share / 12, 4)), DEEPEST)
    nside = 2**order
    directions = rotation @ healpy.pix2vec(nside, runs.pixels(order), nest=True)
    landed = healpy.vec2pix(nside, *directions, nest=True)
    around = healpy.get_all_neighbours(nside, landed, nest=True)
    near = Runs.of_pixels(np.append(landed, around[around >= 0]), order).pixels(order)
    directions = rotation.T @ healpy.pix2vec(nside, near, nest=True)
    return Runs.of_pixels(
        near[runs.hold(healpy.vec2pix(2**DEEPEST, *directions, nest=True))], order
    )


class Overlap(Footprint):
    """What lies in each of several footprints."""

    def __init__(self, parts: Sequence[Footprint]) -> None:
        super().__init__()
        self._parts = parts

    def excludes(self, ra: Floats, dec: Floats) -> Bools:
        return np.any([part.excludes(ra, dec) for part in self._parts], axis=0)

    def _drawn(self, frame: str) -> Runs:
        return Runs.common([part.runs(frame) for part in self._parts])

    def to_bytes(self) -> bytes:
        return Moc(self.runs("icrs")).to_bytes()


def overlap(footprints: Sequence[Footprint | None]) -> Footprint | None:
    parts = list(dict.fromkeys(filter(None, footprints)))
    return Overlap(parts) if len(parts) > 1 else next(iter(parts), None)


def _packed(**arrays: Any) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def footprint_from(data: bytes) -> Footprint:
    with np.load(io.BytesIO(data)) as file:
        if len(file["bounds"]):
            return Moc(
                Runs(file["bounds"]), "galactic" if file.get("frame") == "galactic" else "icrs"
            )
        return Circles(file["centres"], file["radius"])


def fields_to_bytes(fields: Fields) -> bytes:
    return Circles(fields.centres, fields.radii).to_bytes()


def fields_from(data: bytes) -> Fields:
    circles = footprint_from(data)
    assert isinstance(circles, Circles)
    return circles.as_fields()
