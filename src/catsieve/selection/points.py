"""From the coordinates and arrays that a user passes to the cells of a grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from catsieve.arrays import Bools, Ints
from catsieve.binding.arguments import in_unit, values_of
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, quoted
from catsieve.expression.values import Values
from catsieve.selection.footprint import Footprint


def _pixels(sky: Sky, coords: Any) -> Ints:
    from astropy.coordinates import BaseCoordinateFrame, SkyCoord

    if not isinstance(coords, SkyCoord | BaseCoordinateFrame):
        raise JobError(
            f"the first argument must be a SkyCoord, but got {type(coords).__name__}: "
            'SkyCoord(ra, dec, unit="deg").'
        )
    same_frame = SkyCoord(coords).frame.name == sky.frame
    with np.errstate(invalid="ignore"):
        place = (coords if same_frame else SkyCoord(coords).icrs).represent_as("unitspherical")
    longitude, latitude = (values_of(angle.degree)[0].floats() for angle in (place.lon, place.lat))
    pixels = (sky.from_own_frame if same_frame else sky.from_icrs)(longitude, latitude)
    return pixels.reshape(coords.shape)


def is_beyond(footprint: Footprint, coords: Any) -> Bools:
    from astropy.coordinates import SkyCoord

    with np.errstate(invalid="ignore"):
        place = SkyCoord(coords).icrs.represent_as("unitspherical")
    angles = (values_of(angle.degree)[0].floats() for angle in (place.lon, place.lat))
    return footprint.excludes(*angles).reshape(coords.shape)


def locate_bin(grid: Grid, given: Mapping[str, Any], units: Mapping[str, str]) -> int:
    """Return the one bin, counted over all the axes, that holds a value on each."""
    key = locate(Grid(None, grid.axes), None, given, units)
    if key.ndim or key < 0:
        raise JobError(f"give one value for each axis, within the grid: {grid}.")
    return int(key)


@dataclass(frozen=True)
class Located:
    """Points, flattened from the shape that a call's arguments broadcast to."""

    shape: tuple[int, ...]
    keys: Ints
    values: list[Values]  # on each axis, and then of any further argument


def locate(grid: Grid, coords: Any, given: Mapping[str, Any], units: Mapping[str, str]) -> Ints:
    """Return the cell of each point, in the shape that the arguments broadcast to."""
    points = locate_points(grid, coords, given, units)
    return points.keys.reshape(points.shape)


def locate_points(
    grid: Grid, coords: Any, given: Mapping[str, Any], units: Mapping[str, str], *further: Any
) -> Located:
    names = [axis.name for axis in grid.axes]
    for name in given:
        grid.place_of(name)
    if absent := [name for name in names if name not in given]:
        raise JobError(f"give a value for {quoted(absent)}, as in {absent[0]}=....")
    if grid.sky is None and coords is not None:
        raise JobError("this result has no `sky`, so it takes no coordinates.")
    pixels = _pixels(grid.sky, coords) if grid.sky else np.zeros((), np.int64)
    columns = [values_of(in_unit(given[name], units.get(name))) for name in names]
    columns += map(values_of, further)
    shapes = [pixels.shape, *(shape for _, shape in columns)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise JobError(f"the arguments do not broadcast: their shapes are {shapes}.") from None
    spread = []
    for axis, (values, _) in zip(grid.axes, columns, strict=False):
        axis.check(values)
    for values, given_shape in columns:
        if given_shape != shape:
            places = np.arange(np.prod(given_shape, dtype=int)).reshape(given_shape)
            values = values.take(np.broadcast_to(places, shape).ravel())
        spread.append(values)
    keys = grid.locate(np.broadcast_to(pixels, shape).flatten(), spread[: len(names)])
    return Located(shape, keys, spread)
