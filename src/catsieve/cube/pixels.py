"""A compiled HEALPix routine that is several times as fast as healpy's, and defers to it.

It has no branch and calls no library, so the compiler does several rows at once. It is good to
about 1e-15, and marks any position within 1e-12 of a pixel's border for healpy to decide.
"""

import math

import numpy as np

from catsieve.cube.codes import MISSING, OUTSIDE, UNDECIDED
from catsieve.cube.kernels import compiled, inlined
from catsieve.expression.values import Ints
from catsieve.stats.arrays import Floats

_MARGIN = 1e-12
# Taylor's series in the square, nine terms at a time.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(9))
_ATAN, _ATAN_REST = (tuple((-1) ** k / (2 * k + 1) for k in range(n, n + 9)) for n in (0, 9))


@inlined
def _series(terms: tuple[float, ...], s: float) -> float:
    a, b, c, d, e, f, g, h, i = terms
    return a + s * (b + s * (c + s * (d + s * (e + s * (f + s * (g + s * (h + s * i)))))))


@inlined
def _sin_cos(degrees: float) -> tuple[float, float]:
    quarters = np.floor(degrees * (1 / 90) + 0.5)
    angle = (degrees - 90 * quarters) * (np.pi / 180)
    sine, cosine = angle * _series(_SINE, angle * angle), _series(_COSINE, angle * angle)
    turn = quarters - 4 * np.floor(quarters / 4)
    odd, sign = (turn == 1) | (turn == 3), -1.0 if turn >= 2 else 1.0
    return sign * (cosine if odd else sine), sign * (-sine if odd else cosine)


@inlined
def _quarters(x: float, y: float) -> float:
    """Return the direction of (x, y) in quarter turns, from 0 to 4."""
    steep = abs(y) > abs(x)
    small, large = abs(x) if steep else abs(y), abs(y) if steep else abs(x)
    far = small > 0.41421356 * large  # then measure from 45°, so that the series is short
    t = (small - large if far else small) / (small + large if far else large)
    t2 = t * t
    t6 = t2 * t2 * t2
    angle = t * (_series(_ATAN, t2) + t6 * t6 * t6 * _series(_ATAN_REST, t2))
    turn = angle * (2 / np.pi) + (0.5 if far else 0.0)
    turn = 1 - turn if steep else turn
    turn = 2 - turn if x < 0 else turn
    return 4 - turn if y < 0 else turn


@inlined
def _spread(value: float) -> np.int64:
    """Return a whole number with a zero put before each of its bits."""
    bits = np.int64(np.int32(value))
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits << 2) & 0x3333333333333333
    return (bits | bits << 1) & 0x5555555555555555


@compiled
def nested(longitude: Floats, latitude: Floats, rotation: Floats, order: int, pixels: Ints) -> None:
    """Find the NESTED pixels of positions in degrees, after a rotation (Górski et al. 2005)."""
    side = float(1 << order)
    room = 0.5 - _MARGIN * side
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation
    for row in range(len(pixels)):
        lon, lat = longitude[row], latitude[row]
        good = (abs(lon) <= 360) & (abs(lat) <= 90)
        sin_lon, cos_lon = _sin_cos(lon if good else 1.0)
        c, ring = _sin_cos(lat if good else 1.0)
        a, b = ring * cos_lon, ring * sin_lon
        x, y, z = xx * a + xy * b + xz * c, yx * a + yy * b + yz * c, zx * a + zy * b + zz * c
        turn, polar = _quarters(x, y), abs(z) > 2 / 3
        # The pixel is where a rising and a falling strip cross, counted in sides of a face.
        quarter, size = np.floor(turn), np.sqrt(3 * (x * x + y * y) / (1 + abs(z)))
        up = (turn - quarter) * size if polar else 0.5 + turn - 0.75 * z
        down = (quarter + 1 - turn) * size if polar else 0.5 + turn + 0.75 * z
        up_face, down_face = np.floor(up), np.floor(down)
        i, j = (up - up_face) * side, (down - down_face) * side
        clear = (abs(i - np.floor(i) - 0.5) < room) & (abs(j - np.floor(j) - 0.5) < room)
        clear &= abs(abs(z) - 2 / 3) > _MARGIN
        i, j = np.floor(i if clear else 0.0), np.floor(j if clear else 0.0)
        belt = 4 + up_face - 4 * np.floor(up_face / 4)
        face = belt if up_face == down_face else (up_face if up_face < down_face else down_face + 8)
        face = (quarter if z > 0 else quarter + 8) if polar else face
        north, south = polar & (z > 0), polar & (z < 0)
        across = side - 1 - j if north else (i if south else j)
        along = j if south else side - 1 - i
        found = (
            (np.int64(np.int32(face if clear else 0.0)) << 2 * order)
            + _spread(across)
            + 2 * _spread(along)
        )
        finite = (abs(lon) < np.inf) & (abs(lat) < np.inf)
        pixels[row] = (found if clear else UNDECIDED) if good else (OUTSIDE if finite else MISSING)
