"""From the coordinates and arrays that a user passes to the cells of a grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.catalog.formats.tables import unmasked
from catsieve.catalog.units import conflict, parse_unit
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, quoted
from catsieve.expression.values import Ints, Values, from_arrow, masked


def values_of(given: Any) -> tuple[Values, tuple[int, ...]]:
    """Return any array-like as flat values, with its shape. Masks and NA become missing."""
    if not isinstance(given, pa.Array | pa.ChunkedArray) and not hasattr(given, "to_numpy"):
        data, mask = unmasked(given)
        if data.dtype.kind in "biufU":
            return masked(data.ravel(), ~mask.ravel()), data.shape
        given, shape = np.ma.masked_array(data, mask).ravel().tolist(), data.shape
    elif np.ndim(given) != 1 or hasattr(given, "dims"):
        return values_of(given.to_numpy())
    else:
        shape = (len(given),)
    try:
        array = (
            given
            if isinstance(given, pa.Array | pa.ChunkedArray)
            else pa.array(given, from_pandas=True)
        )
    except (pa.ArrowException, TypeError) as error:
        raise JobError(f"needs numbers or text: {error}") from error
    return from_arrow(
        array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    ), shape


def _pixels(sky: Sky, coords: Any) -> Ints:
    from astropy.coordinates import BaseCoordinateFrame, SkyCoord

    if not isinstance(coords, SkyCoord | BaseCoordinateFrame):
        raise JobError(
            f"the first argument must be a SkyCoord, but got {type(coords).__name__}: "
            'SkyCoord(ra, dec, unit="deg").'
        )
    own = SkyCoord(coords).frame.name == sky.frame
    with np.errstate(invalid="ignore"):
        place = (coords if own else SkyCoord(coords).icrs).represent_as("unitspherical")
    longitude, latitude = (values_of(angle.degree)[0].floats() for angle in (place.lon, place.lat))
    pixels = (sky.from_own_frame if own else sky.from_icrs)(longitude, latitude)
    return pixels.reshape(coords.shape)


def in_unit(given: Any, unit: str | None) -> Any:
    """Convert an astropy quantity or column to the unit of the stored values, if both have one."""
    own: Any = getattr(given, "unit", None)
    if not (unit and hasattr(own, "is_equivalent") and conflict(str(own) or "1", unit)):
        return given
    if (wanted := parse_unit(unit)) is None or not own.is_equivalent(wanted):
        raise JobError(f"the values are in {own}, but the result's are in {unit}.")
    return np.ma.masked_array(np.asarray(given, np.float64), np.ma.getmask(given)) * own.to(wanted)


def locate_bin(grid: Grid, given: Mapping[str, Any], units: Mapping[str, str]) -> int:
    """Return the one bin, counted over all the axes, that holds a value on each."""
    found = locate(Grid(None, grid.axes), None, given, units)
    if found.ndim or found < 0:
        raise JobError(f"give one value for each axis, within the grid: {grid}.")
    return int(found)


def locate(grid: Grid, coords: Any, given: Mapping[str, Any], units: Mapping[str, str]) -> Ints:
    """Return the cell of each point, in the shape that the arguments broadcast to."""
    names = [axis.name for axis in grid.axes]
    for name in given:
        grid.place_of(name)
    if absent := [name for name in names if name not in given]:
        raise JobError(f"give a value for {quoted(absent)}, as in {absent[0]}=....")
    if grid.sky is None and coords is not None:
        raise JobError("this result has no `sky`, so it takes no coordinates.")
    pixels = _pixels(grid.sky, coords) if grid.sky else np.zeros((), np.int64)
    columns = [values_of(in_unit(given[name], units.get(name))) for name in names]
    shapes = [pixels.shape, *(shape for _, shape in columns)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise JobError(f"the arguments do not broadcast: their shapes are {shapes}.") from None
    spread = []
    for axis, (values, own) in zip(grid.axes, columns, strict=True):
        axis.check(values)
        if own != shape:
            places = np.arange(np.prod(own, dtype=int)).reshape(own)
            values = values.take(np.broadcast_to(places, shape).ravel())
        spread.append(values)
    return grid.locate(np.broadcast_to(pixels, shape).flatten(), spread).reshape(shape)
