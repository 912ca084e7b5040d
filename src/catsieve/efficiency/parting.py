"""The cells in which a map's shapes are fitted."""

import math

from catsieve.cube.axes import Axis, Bins
from catsieve.cube.grid import Grid
from catsieve.functions import regrid

MOST_CELLS = 500
MOST_CELLS_OF_SEVERAL = 25  # observables


def cells_to_fit(of_map: Grid, of_split: Grid, most: int) -> Grid:
    """Return the cells of a map's axes and of a split. If they are too many, bins are joined."""
    axes = list(regrid.common([Grid(None, of_map.axes), of_split]).axes)
    while math.prod(map(len, axes)) > most:
        longest = max(axes, key=_crowding)
        at = axes.index(longest)
        axes[at : at + 1] = [_halved(longest)] if _crowding(longest) > 1 else []
    return Grid(None, tuple(axes))


def _crowding(axis: Axis) -> float:
    """Categories cannot be joined. They go last, the axis of the most first."""
    return len(axis) if isinstance(axis, Bins) and len(axis) > 1 else 1 - 1 / len(axis)


def _halved(axis: Axis) -> Bins:
    assert isinstance(axis, Bins)
    return Bins(axis.name, (*axis.edges[:-1:2], axis.edges[-1]))
