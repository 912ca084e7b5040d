"""Estimates for every cell, occupied or not: maps, and whole arrays."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, suggestion
from catsieve.expression.sphere import SKY_DEGREES
from catsieve.functions.base import Function
from catsieve.functions.estimators import STATUSES, Columns

if TYPE_CHECKING:
    import pandas as pd

_BLOCK = 1 << 20


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise JobError(f"level must be between 0 and 1, such as 0.95, but got {level}.")
    return level


def refuse_too_large(cells: int, bytes_each: int) -> None:
    import psutil

    needed = cells * bytes_each
    free = psutil.virtual_memory().available
    if needed > free / 2:
        raise JobError(
            f"all {cells:,} cells take {needed / 1e9:,.1f} GB, over half of the "
            f"{free / 1e9:.1f} GB free. Lower the order or merge bins first, or use the occupied "
            "cells alone: `table`, or a .csv file."
        )


def as_table(columns: Columns) -> "pd.DataFrame":
    """Return the columns of `describe` as a table, with the status in words."""
    import pandas as pd

    return pd.DataFrame(columns | {"status": np.array(STATUSES, object)[columns["status"]]})


def statistical_errors(columns: Columns) -> Floats:
    """Take columns with a 68% interval, which alone has the error where all rows pass or none."""
    errors = np.sqrt(columns["variance"])
    return np.where(errors == 0, columns["high"] - columns["low"], errors)


def total_errors(columns: Columns) -> Floats:
    return np.hypot(statistical_errors(columns), columns.get("syst", 0))


def tables(function: Function, level: float) -> Iterator["pd.DataFrame"]:
    """Yield the occupied cells, a part at a time."""
    for cube in function.occupied():
        labels = function.grid.labels(cube.keys)
        if function.footprint:
            labels["coverage"] = function.coverage(cube.keys // function.grid.bins)
        yield as_table(labels | function.in_cells(cube.keys, checked_level(level)))


def columns(
    function: Function, pixels: Ints | range, bins: range, level: float, only: str | None = None
) -> Columns:
    """Return the columns of `describe`, or one of them, each as pixels by bins."""
    blank = function.in_cells(np.empty(0, np.int64), checked_level(level))
    if only and only not in blank:
        raise JobError(f'there is no column "{only}". {suggestion(only, blank)}')
    dtypes = {name: column.dtype for name, column in blank.items() if only in (None, name)}
    cells = len(pixels) * len(bins)
    refuse_too_large(cells, sum(dtype.itemsize for dtype in dtypes.values()))
    whole = {name: np.empty(cells, dtype) for name, dtype in dtypes.items()}
    pixels = np.asarray(pixels, np.int64)
    for first in range(0, cells, _BLOCK):
        rows, offsets = np.divmod(np.arange(first, min(first + _BLOCK, cells)), len(bins))
        keys = pixels[rows] * function.grid.bins + bins.start + offsets
        block = function.in_cells(keys, level if only in (None, "low", "high", "syst") else None)
        for name, column in whole.items():
            column[first : first + _BLOCK] = block[name]
    return {name: column.reshape(len(pixels), len(bins)) for name, column in whole.items()}


def every_cell(function: Function, level: float) -> Columns:
    """Return the columns of `describe` in the order of the cells' keys."""
    grid = function.grid
    by_pixel = columns(function, range(grid.pixels), range(grid.bins), level)
    return {name: column.ravel() for name, column in by_pixel.items()}


def _sky_size(grid: Grid) -> int:
    if grid.sky is None:
        raise JobError("this result has no `sky`.")
    return len(grid.sky)


def healpix_map(function: Function, bin: int, column: str, level: float) -> NDArray[Any]:
    if isinstance(function.grid.sky, Fields):
        raise JobError("the cells are fields. For each one's value, query at `pixel_centres()`.")
    pixels = range(_sky_size(function.grid))
    values = columns(function, pixels, range(bin, bin + 1), level, column)[column].ravel()
    return np.array(STATUSES, object)[values] if column == "status" else values


def areas(function: Function) -> Floats:
    count = _sky_size(function.grid)
    if isinstance(fields := function.grid.sky, Fields):
        return fields.areas(np.arange(count), function.footprint and function.footprint.excludes)
    refuse_too_large(count, 64)
    return function.coverage(np.arange(count)) * SKY_DEGREES / count


def pixel_centres(grid: Grid, pixels: Any) -> Any:
    from astropy.coordinates import SkyCoord

    count = _sky_size(grid)
    if pixels is None:
        refuse_too_large(count, 64)
        pixels = np.arange(count)
    assert grid.sky
    return SkyCoord(*grid.sky.positions(np.asarray(pixels)), unit="deg", frame=grid.sky.frame)


def to_xarray(function: Function, level: float) -> Any:
    import xarray

    grid = function.grid
    described = every_cell(function, level)
    attributes: dict[str, Any] = {"subsample": function.name, "level": level}
    sizes: dict[str, int] = {}
    labels: dict[str, Any] = {}
    if grid.sky:
        pixels = np.arange(len(grid.sky))
        cell = grid.sky.cell_name
        sizes[cell] = len(pixels)
        labels |= {name: (cell, column) for name, column in grid.sky.labels(pixels).items()}
        if function.footprint:
            labels["coverage"] = (cell, function.coverage(pixels))
    if isinstance(grid.sky, Sky):
        attributes |= {"order": grid.sky.order, "frame": grid.sky.frame, "ordering": "NESTED"}
    for axis in grid.axes:
        # An axis may share its name with a column, such as `n`.
        is_taken = axis.name in described or axis.name in labels
        dimension = f"{axis.name}_bin" if is_taken else axis.name.replace("/", "_")
        sizes[dimension] = len(axis)
        unit = {"units": function.units[axis.name]} if axis.name in function.units else {}
        bounds = list(axis.labels(np.arange(len(axis))).values())
        if isinstance(axis, Bins):
            labels[dimension] = (dimension, axis.centres, unit)
            labels[f"{dimension}_low"] = (dimension, bounds[0], unit)
            labels[f"{dimension}_high"] = (dimension, bounds[1], unit)
        else:
            labels[dimension] = (dimension, bounds[0], unit)
    shape = tuple(sizes.values())
    arrays = {name: (list(sizes), column.reshape(shape)) for name, column in described.items()}
    dataset = xarray.Dataset(arrays, labels, attributes)
    dataset["status"].attrs = {
        "flag_values": np.arange(len(STATUSES), dtype=np.int8),
        "flag_meanings": " ".join(STATUSES),
    }
    return dataset
