"""A compiled HEALPix routine that is several times as fast as healpy's, and defers to it.

Its steps have no branch and call no library, so the compiler does several rows at once. It is good
to about 1e-15, and marks any position within 1e-12 of a pixel's border for healpy to decide.
"""

import math

import numpy as np

from catsieve.arrays import Bools, Floats, Ints, read_only
from catsieve.cube.codes import MISSING, OUTSIDE, UNDECIDED
from catsieve.cube.compiler import compiled, inlined

_MARGIN = 1e-12
# The place within a face changes by under 1.5 of its sides in a radian, anywhere on the sphere.
_STEEPEST = 1.6
_RUN = 32
_BLOCK = 30 * _RUN  # rows that stay in the fastest cache from one step to the next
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
    sine = angle * _series(_SINE, angle * angle)
    cosine = _series(_COSINE, angle * angle)
    turn = quarters - 4 * np.floor(quarters / 4)
    odd = (turn == 1) | (turn == 3)
    sign = -1.0 if turn >= 2 else 1.0
    return sign * (cosine if odd else sine), sign * (-sine if odd else cosine)


@inlined
def _quarters(x: float, y: float) -> float:
    """Return the direction of (x, y) in quarter turns, from 0 to 4."""
    steep = abs(y) > abs(x)
    small = abs(x) if steep else abs(y)
    large = abs(y) if steep else abs(x)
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
def _directions(longitude: Floats, latitude: Floats, rotation: Floats, work: Floats) -> None:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation
    x = work[0]
    y = work[1]
    z = work[2]
    for row in range(len(longitude)):
        x[row], y[row] = _sin_cos(longitude[row])
    for row in range(len(longitude)):
        c, ring = _sin_cos(latitude[row])
        a = ring * y[row]
        b = ring * x[row]
        x[row] = xx * a + xy * b + xz * c
        y[row] = yx * a + yy * b + yz * c
        z[row] = zx * a + zy * b + zz * c


@compiled
def _strips(work: Floats, count: int) -> None:
    """Turn x and y into the turn about the pole, and the size of a face at that latitude."""
    first = work[0]
    second = work[1]
    heights = work[2]
    for row in range(count):
        x = first[row]
        y = second[row]
        first[row] = _quarters(x, y)
        second[row] = np.sqrt(3 * (x * x + y * y) / (1 + abs(heights[row])))


@compiled
def _places(work: Floats, count: int, side: float) -> None:
    """Turn the strips into the place within a face, the face, and the room to the nearest border.

    The face is -1 if that room is within the margin.
    """
    first = work[0]
    second = work[1]
    third = work[2]
    rooms = work[3]
    width = 1 / side
    for row in range(count):
        turn = first[row]
        size = second[row]
        z = third[row]
        # The pixel is where a rising and a falling strip cross, counted in sides of a face.
        quarter = np.floor(turn)
        polar = abs(z) > 2 / 3
        up = (turn - quarter) * size if polar else 0.5 + turn - 0.75 * z
        down = (quarter + 1 - turn) * size if polar else 0.5 + turn + 0.75 * z
        up_face = np.floor(up)
        down_face = np.floor(down)
        i = (up - up_face) * side
        j = (down - down_face) * side
        off_i = abs(i - np.floor(i) - 0.5)
        off_j = abs(j - np.floor(j) - 0.5)
        rooms[row] = room = (0.5 - (off_i if off_i > off_j else off_j)) * width
        clear = (room > _MARGIN) & (abs(abs(z) - 2 / 3) > _MARGIN)
        i = np.floor(i if clear else 0.0)
        j = np.floor(j if clear else 0.0)
        belt = 4 + up_face - 4 * np.floor(up_face / 4)
        face = up_face if up_face < down_face else down_face + 8
        face = belt if up_face == down_face else face
        cap = quarter if z > 0 else quarter + 8
        face = cap if polar else face
        north = polar & (z > 0)
        south = polar & (z < 0)
        below_north = i if south else j
        first[row] = side - 1 - j if north else below_north
        second[row] = j if south else side - 1 - i
        third[row] = face if clear else -1.0


@compiled
def _numbers(longitude: Floats, latitude: Floats, work: Floats, order: int, pixels: Ints) -> None:
    across = work[0]
    along = work[1]
    faces = work[2]
    for row in range(len(pixels)):
        face = np.int64(np.int32(faces[row]))
        pixel = (face << 2 * order) + _spread(across[row]) + 2 * _spread(along[row])
        lon = abs(longitude[row])
        lat = abs(latitude[row])
        fault = OUTSIDE if (lon < np.inf) & (lat < np.inf) else MISSING
        found = pixel if face >= 0 else UNDECIDED
        pixels[row] = found if (lon <= 360) & (lat <= 90) else fault


@compiled
def _one_by_one(
    longitude: Floats, latitude: Floats, rotation: Floats, order: int, work: Floats, pixels: Ints
) -> None:
    """Find the pixels of a few rows, and leave the room around each in `work[3]`."""
    _directions(longitude, latitude, rotation, work)
    _strips(work, len(pixels))
    _places(work, len(pixels), float(1 << order))
    _numbers(longitude, latitude, work, order, pixels)


@compiled
def _mark_spread(longitude: Floats, latitude: Floats, rooms: Floats, known: Ints) -> None:
    """Forget the pixel of each run in which a row might be past a border, or out of range."""
    for run in range(len(known)):
        first = np.uint64(run * _RUN)
        lon = longitude[run * _RUN + _RUN // 2]
        lat = latitude[run * _RUN + _RUN // 2]
        reach = min(np.degrees(rooms[run] - _MARGIN) / _STEEPEST, 90 - abs(lat))
        # The most that a degree of longitude is worth within that reach, as cos x ≤ 1 − 4x²/π².
        ring = 1 - (max(abs(lat) - reach, 0.0) / 90) ** 2
        near = 0
        for step in range(_RUN):
            row = first + np.uint64(step)
            square = ((longitude[row] - lon) * ring) ** 2 + (latitude[row] - lat) ** 2
            near += (square < reach**2) & (abs(longitude[row]) <= 360)
        known[run] = known[run] if near == _RUN else UNDECIDED


@compiled
def _in_runs(
    longitude: Floats,
    latitude: Floats,
    known: Ints,
    rotation: Floats,
    order: int,
    work: Floats,
    pixels: Ints,
) -> None:
    start = 0
    while start < len(pixels):
        stop = start
        while stop < min(start + _BLOCK, len(pixels)) and (
            stop // _RUN == len(known) or known[stop // _RUN] < 0
        ):
            stop += _RUN
        if stop == start:
            stop += _RUN
            for row in range(np.uint64(start), np.uint64(stop)):
                pixels[row] = known[start // _RUN]
        else:
            rows = slice(start, stop)
            _one_by_one(longitude[rows], latitude[rows], rotation, order, work, pixels[rows])
        start = stop


def nested(longitude: Floats, latitude: Floats, rotation: Floats, order: int) -> Ints:
    """Return the NESTED pixels of positions in degrees, after a rotation (Górski et al. 2005).

    Most catalogs are sorted on the sky, so a run of rows that all lie nearer to its middle one than
    that does to any border takes its pixel with no more work.
    """
    runs = len(longitude) // _RUN
    latitude = read_only(latitude)
    longitude = read_only(longitude)
    lons, lats = (read_only(angles[_RUN // 2 :: _RUN][:runs]) for angles in (longitude, latitude))
    known = np.empty(runs, np.int64)
    work = np.empty((4, runs))
    _one_by_one(lons, lats, rotation, order, work, known)
    _mark_spread(longitude, latitude, work[3], known)
    pixels = np.empty(len(longitude), np.int64)
    _in_runs(longitude, latitude, known, rotation, order, np.empty((4, _BLOCK)), pixels)
    return pixels


@compiled
def _nearest_circles(
    ra: Floats,
    dec: Floats,
    cells: Ints,
    starts: Ints,
    circles: Ints,
    centres: Floats,
    limits: Floats,
    is_shared: Bools,
) -> None:
    for row in range(len(cells)):
        pixel = cells[row]
        if pixel < 0:
            continue
        cells[row] = OUTSIDE
        if starts[pixel] == starts[pixel + 1]:
            continue
        sine, cosine = _sin_cos(ra[row])
        z, ring = _sin_cos(dec[row])
        least = np.inf
        for circle in circles[starts[pixel] : starts[pixel + 1]]:
            square = (centres[circle, 0] - ring * cosine) ** 2
            square += (centres[circle, 1] - ring * sine) ** 2 + (centres[circle, 2] - z) ** 2
            if square <= limits[circle]:
                is_shared[row] = least < np.inf
                if square < least:
                    least = square
                    cells[row] = circle


def nearest_circles(
    ra: Floats,
    dec: Floats,
    cells: Ints,
    starts: Ints,
    circles: Ints,
    centres: Floats,
    limits: Floats,
) -> Bools:
    """Turn pixels into the nearest circle that holds each position. Return which lie in several.

    Pixel p touches `circles[starts[p]:starts[p + 1]]`. The `limits` are squared chords.
    """
    is_shared = np.zeros(len(cells), np.bool_)
    angles = read_only(ra), read_only(dec)
    _nearest_circles(*angles, cells, starts, circles, read_only(centres), limits, is_shared)
    return is_shared
