"""A survey's circular fields as the cells of the sky, in place of pixels."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.runs import DEEPEST, Runs
from catsieve.cube.sky import Frame, Sky
from catsieve.expression.sphere import SKY_DEGREES, angles_of, chord, tangents
from catsieve.text import plural

_FINEST_INDEX = 9  # the order of the pixels by which fields are found
_SAMPLES = 4_096  # in a field, for its area
_FIELDS_AT_ONCE = 256


@dataclass(frozen=True, eq=False, repr=False)
class Fields:
    """A position in several belongs to the nearest centre, and of equal ones to the first."""

    centres: Floats  # unit vectors by rows, in ICRS
    radii: Floats  # in degrees

    frame: ClassVar[Frame] = "icrs"
    order: ClassVar[int] = 0  # no field lies within a coarser one
    cell_name: ClassVar[str] = "field"
    COLUMNS: ClassVar = ("field", "field_ra", "field_dec", "field_radius")  # in a table

    def __len__(self) -> int:
        return len(self.radii)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> bytes:
        return self.centres.tobytes() + self.radii.tobytes()

    def __repr__(self) -> str:
        return f"Fields({hashlib.blake2b(self._identity, digest_size=8).hexdigest()})"

    def __str__(self) -> str:
        ends = dict.fromkeys(f"{radius:.4g}" for radius in (self.radii.min(), self.radii.max()))
        return f"{plural(len(self), 'field')} of radius {' to '.join(ends)} deg"

    def positions(self, cells: Ints) -> tuple[Floats, Floats]:
        return angles_of(self.centres[cells].T)

    def labels(self, cells: Ints) -> dict[str, NDArray[Any]]:
        columns = cells, *self.positions(cells), self.radii[cells]
        return dict(zip(self.COLUMNS, columns, strict=True))

    @cached_property
    def distinct(self) -> Ints:
        """The fields that do not merely repeat an earlier one, as a table by cohort has them."""
        circles = np.column_stack([self.centres, self.radii])
        return np.sort(np.unique(circles, axis=0, return_index=True)[1])

    def _touched(self, field: int, order: int) -> Ints:
        import healpy

        radius = math.radians(self.radii[field])
        return healpy.query_disc(2**order, self.centres[field], radius, inclusive=True, nest=True)

    @cached_property
    def _index(self) -> tuple[Sky, Ints, Ints]:
        """Some pixels, where each one's list starts, and the fields that touch each."""
        order = min(_order_for(float(np.mean(self.radii**2)) ** 0.5), _FINEST_INDEX)
        touched = [self._touched(field, order) for field in self.distinct]
        pixels = np.concatenate(touched)
        fields = np.repeat(self.distinct, [len(own) for own in touched])
        counts = np.bincount(pixels, minlength=len(Sky(order)))
        starts = np.cumulative_sum(counts, include_initial=True)
        return Sky(order), starts, fields[np.argsort(pixels, kind="stable")]

    def placed(self, ra: Floats, dec: Floats) -> tuple[Ints, Bools]:
        """Return the field of each ICRS position, and which positions lie in several."""
        from catsieve.cube.pixels import nearest_circles

        sky, starts, fields = self._index
        cells = sky.from_icrs(ra, dec)
        limits = (chord(self.radii) * (1 + 1e-12)) ** 2
        return cells, nearest_circles(ra, dec, cells, starts, fields, self.centres, limits)

    def from_icrs(self, ra: Floats, dec: Floats) -> Ints:
        return self.placed(ra, dec)[0]

    from_own_frame = from_icrs

    def reach(self) -> Runs:
        """Return small pixels that hold every field whole."""
        orders = [min(_order_for(radius) + 1, DEEPEST - 2) for radius in self.radii]
        starts, stops = np.hstack(
            [
                (self._touched(field, orders[field]) + np.c_[0, 1].T)
                << 2 * (DEEPEST - orders[field])
                for field in self.distinct
            ]
        )
        return Runs.of(starts, stops, DEEPEST)

    def areas(self, cells: Ints, excludes: Any = None) -> Floats:
        """Return the square degrees that belong to some fields, less those that a mask `excludes`.

        They are exact for a whole circle, and otherwise good to about 0.1% of it.
        """
        shares = np.empty(len(cells))
        for start in range(0, len(cells), _FIELDS_AT_ONCE):
            part = cells[start : start + _FIELDS_AT_ONCE]
            ra, dec = self._samples(part)
            is_own = self.from_icrs(ra, dec) == np.repeat(part, _SAMPLES)
            if excludes:
                is_own &= ~excludes(ra, dec)
            shares[start : start + _FIELDS_AT_ONCE] = is_own.reshape(-1, _SAMPLES).mean(axis=1)
        return shares * SKY_DEGREES * chord(self.radii[cells]) ** 2 / 4

    def _samples(self, cells: Ints) -> tuple[Floats, Floats]:
        """Return evenly spread positions in each field, as the seeds of a sunflower are."""
        steps = np.arange(_SAMPLES) + 0.5
        turns = steps * math.pi * (3 - math.sqrt(5))
        angles = 2 * np.arcsin(chord(self.radii[cells, None]) / 2 * np.sqrt(steps / _SAMPLES))
        east, north = (own[..., None] for own in tangents(*self.positions(cells)))
        sideways = east * np.cos(turns) + north * np.sin(turns)
        directions = self.centres[cells].T[..., None] * np.cos(angles) + sideways * np.sin(angles)
        return angles_of(directions.reshape(3, -1))

    def widened(self, least_radius: float) -> "Fields":
        """Return the fields as a picture needs them, in which none is too small to see."""
        return Fields(self.centres, np.maximum(self.radii, least_radius))


def _order_for(radius: float) -> int:
    """Return the order whose pixels are about half as wide as a radius."""
    return max(math.ceil(math.log2(2 * math.sqrt(SKY_DEGREES / 12) / radius)), 0)
