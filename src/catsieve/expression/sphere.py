"""Geometry on the sky, in degrees."""

import math
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import JobError
from catsieve.expression.values import Values, masked

SKY_DEGREES = 4 * math.pi * math.degrees(1) ** 2  # square ones
GAIA_ORDER = 12  # a Gaia id is its order-12 pixel times 2³⁵, plus a running number

# ICRS to Galactic, as astropy defines it.
TO_GALACTIC = np.array(
    [
        [-0.05487565771259163, -0.8734370519556159, -0.48383507361671546],
        [0.4941094371927268, -0.44482972122329517, 0.7469821839866676],
        [-0.8676661375596576, -0.19807633727300059, 0.45598381368730156],
    ]
)


def vectors(longitude: Any, latitude: Any) -> Floats:
    """Return unit vectors, with x, y and z first. What is no position gives NaN."""
    phi = np.radians(longitude)
    delta = np.radians(np.where(np.abs(latitude) <= 90, latitude, np.nan))
    ring = np.cos(delta)
    return np.array(np.broadcast_arrays(ring * np.cos(phi), ring * np.sin(phi), np.sin(delta)))


def angles_of(directions: Floats) -> tuple[Floats, Floats]:
    """Return the longitudes and latitudes of vectors of any length, with x, y and z first."""
    x, y, z = directions
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def tangents(longitude: Floats, latitude: Floats) -> tuple[Floats, Floats]:
    """Return the unit vectors that point east and north, with x, y and z first."""
    phi = np.radians(longitude)
    delta = np.radians(latitude)
    east = np.array([-np.sin(phi), np.cos(phi), np.zeros_like(phi)])
    north = np.array([-np.sin(delta) * east[1], np.sin(delta) * east[0], np.cos(delta)])
    return east, north


def chord(degrees: Any) -> Any:
    """Return the straight distance between unit vectors that are this far apart."""
    return 2 * np.sin(np.radians(degrees) / 2)


def arc(length: Any) -> Any:
    """Return the degrees that a `chord` spans."""
    return np.degrees(2 * np.arcsin(np.minimum(length / 2, 1)))


def distance(ra1: Any, dec1: Any, ra2: Any, dec2: Any) -> Any:
    pairs = list(zip(vectors(ra1, dec1), vectors(ra2, dec2), strict=True))
    apart, together = (np.sqrt(sum((a + sign * b) ** 2 for a, b in pairs)) for sign in (-1, 1))
    return np.degrees(2 * np.arctan2(apart, together))


def _galactic(ra: Any, dec: Any) -> list[Any]:
    x, y, z = vectors(ra, dec)
    return [a * x + b * y + c * z for a, b, c in TO_GALACTIC]


def galactic_longitude(ra: Any, dec: Any) -> Any:
    x, y, _ = _galactic(ra, dec)
    return np.degrees(np.arctan2(y, x)) % 360


def galactic_latitude(ra: Any, dec: Any) -> Any:
    x, y, z = _galactic(ra, dec)
    return np.degrees(np.arctan2(z, np.hypot(x, y)))


def gaia_pixel(order: Values, source_id: Values) -> Values:
    if not isinstance(order.data, int) or not 0 <= order.data <= GAIA_ORDER:
        raise JobError(f"`gaia_healpix_index` takes an order from 0 to {GAIA_ORDER}, and an id.")
    return Values(np.asarray(source_id.data, np.int64) >> 59 - 2 * order.data, source_id.valid)


def pixel(order: Values, ra: Values, dec: Values) -> Values:
    import healpy

    if not isinstance(order.data, int) or not 0 <= order.data <= 29:
        raise JobError("`healpix` takes an order from 0 to 29, and a position: (order, ra, dec).")
    longitude, latitude = np.broadcast_arrays(ra.floats(), dec.floats())
    is_position = np.isfinite(longitude) & (np.abs(latitude) <= 90)
    angles = np.where(is_position, [longitude, latitude], 0)
    return masked(healpy.ang2pix(2**order.data, *angles, nest=True, lonlat=True), is_position)


def distance_to_box(ra: float, dec: float, ras: Floats, decs: Floats) -> float:
    """Return the least distance from a position to those between two RAs and two declinations."""
    if (ra - ras[0]) % 360 <= ras[1] - ras[0]:
        return float(max(decs[0] - dec, dec - decs[1], 0))
    # It lies on one of the two meridians: where that comes nearest, or at an end.
    x, _, z = vectors(ra - ras, dec)
    nearest = np.clip(np.degrees(np.arctan2(z, x)), *decs)
    return float(np.min(distance(ra, dec, ras, np.array([nearest, decs, decs[::-1]]))))
