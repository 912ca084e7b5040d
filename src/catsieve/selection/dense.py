"""Estimates for every cell, occupied or not: maps, and whole arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.errors import JobError, suggestion
from catsieve.selection.estimators import STATUSES, Columns, Estimator

_BLOCK = 1 << 20


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise JobError(f"level must be between 0 and 1, such as 0.95, but got {level}.")
    return level


def refuse_too_large(cells: int, bytes_each: int) -> None:
    import psutil

    needed, free = cells * bytes_each, psutil.virtual_memory().available
    if needed > free / 2:
        raise JobError(
            f"all {cells:,} cells take {needed / 1e9:,.1f} GB, over half of the "
            f"{free / 1e9:.1f} GB free. Lower the order or merge bins first, or use the occupied "
            "cells alone: `table`, or a .csv file."
        )


def columns(estimator: Estimator, keys: range, level: float, only: str | None = None) -> Columns:
    """Return the columns of `describe`, or one of them, for a range of keys."""
    blank = estimator.describe(np.empty(0, np.int64), checked_level(level))
    if only and only not in blank:
        raise JobError(f'there is no column "{only}". {suggestion(only, blank)}')
    dtypes = {name: column.dtype for name, column in blank.items() if only in (None, name)}
    refuse_too_large(len(keys), sum(dtype.itemsize for dtype in dtypes.values()))
    whole = {name: np.empty(len(keys), dtype) for name, dtype in dtypes.items()}
    for first in range(0, len(keys), _BLOCK):
        part = keys[first : first + _BLOCK]
        some = np.arange(part.start, part.stop, part.step)
        block = (
            {"mean": estimator.mean(some)} if only == "mean" else estimator.describe(some, level)
        )
        for name, column in whole.items():
            column[first : first + _BLOCK] = block[name]
    return whole


def _sky_size(grid: Grid) -> int:
    if grid.sky is None:
        raise JobError("this result has no `sky`.")
    return len(grid.sky)


def healpix_map(estimator: Estimator, bin: int, column: str, level: float) -> NDArray[Any]:
    grid = estimator.cube.grid
    values = columns(estimator, range(bin, _sky_size(grid) * grid.bins, grid.bins), level, column)
    return np.array(STATUSES, object)[values[column]] if column == "status" else values[column]


def pixel_centres(grid: Grid, pixels: Any) -> Any:
    import healpy
    from astropy.coordinates import SkyCoord

    count = _sky_size(grid)
    if pixels is None:
        refuse_too_large(count, 64)
        pixels = np.arange(count)
    angles = healpy.pix2ang(healpy.npix2nside(count), np.asarray(pixels), nest=True, lonlat=True)
    return SkyCoord(*angles, unit="deg", frame=grid.sky and grid.sky.frame)


def to_xarray(estimator: Estimator, name: str, units: dict[str, str], level: float) -> Any:
    import xarray

    grid = estimator.cube.grid
    described = columns(estimator, range(grid.size), level)
    attributes: dict[str, Any] = {"subsample": name, "level": level}
    sizes: dict[str, int] = {}
    labels: dict[str, Any] = {}
    if grid.sky:
        sizes["healpix"], labels["healpix"] = (
            len(grid.sky),
            ("healpix", np.arange(len(grid.sky)), {}),
        )
        attributes |= {"order": grid.sky.order, "frame": grid.sky.frame, "ordering": "NESTED"}
    for axis in grid.axes:
        # An axis may share its name with a column, such as `n`.
        dimension = f"{axis.name}_bin" if axis.name in described else axis.name.replace("/", "_")
        sizes[dimension], bounds = len(axis), list(axis.labels(np.arange(len(axis))).values())
        unit = {"units": units[axis.name]} if axis.name in units else {}
        labels[dimension] = (dimension, axis.centres if isinstance(axis, Bins) else bounds[0], unit)
        if isinstance(axis, Bins):
            labels[f"{dimension}_low"], labels[f"{dimension}_high"] = (
                (dimension, e, unit) for e in bounds
            )
    arrays = {
        key: (list(sizes), column.reshape(tuple(sizes.values())))
        for key, column in described.items()
    }
    dataset = xarray.Dataset(arrays, labels, attributes)
    flags = {
        "flag_values": np.arange(len(STATUSES), dtype=np.int8),
        "flag_meanings": " ".join(STATUSES),
    }
    dataset["status"].attrs = flags
    return dataset
