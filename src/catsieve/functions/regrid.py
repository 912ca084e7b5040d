"""Coarser grids, each with the new number of every old bin."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from catsieve.arrays import Ints
from catsieve.cube.axes import Axis, Bins, Categories
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, quoted

Regridded = tuple[Grid, list[Ints | None]]


def same_bins(grid: Grid) -> list[Ints | None]:
    return [np.arange(len(axis)) for axis in grid.axes]


def lower_order(grid: Grid, order: int) -> Regridded:
    if not isinstance(grid.sky, Sky):
        raise JobError(f"this result has {'fields' if grid.sky else 'no `sky`'}, and so no order.")
    if not isinstance(order, Integral) or not 0 <= order <= grid.sky.order:
        raise JobError(f"without a new scan the order can be 0 to {grid.sky.order}, not {order}.")
    return Grid(replace(grid.sky, order=int(order)), grid.axes), same_bins(grid)


def merge_bins(grid: Grid, wanted: Mapping[str, int | Sequence[float]]) -> Regridded:
    axes = list(grid.axes)
    bins = same_bins(grid)
    for name, how in wanted.items():
        axis = axes[at := grid.place_of(name)]
        if not isinstance(axis, Bins):
            raise JobError(f'"{name}" has categories, which can only be summed out.')
        if np.ndim(how) == 0:
            if not isinstance(how, Integral) or int(how) < 1 or len(axis) % int(how):
                raise JobError(f'the {len(axis)} bins of "{name}" cannot be joined in {how}s.')
            kept = list(range(0, len(axis) + 1, int(how)))
        else:
            # Near enough, so that `np.arange(3, 20.1, 0.4)` finds its edges.
            slack = 1e-6 * min(np.diff(axis.edges).min(), 1e300)
            matches = (np.flatnonzero(np.isclose(axis.edges, e, 0, slack)) for e in np.ravel(how))
            kept = [int(places[0]) if len(places) else -1 for places in matches]
            if kept[:1] != [0] or kept[-1] != len(axis) or np.any(np.diff(kept) <= 0):
                raise JobError(
                    f'the new edges of "{name}" must be some of its own, in order, from '
                    f"{axis.edges[0]} to {axis.edges[-1]}."
                )
        axes[at] = Bins(name, tuple(axis.edges[index] for index in kept))
        bins[at] = np.repeat(np.arange(len(kept) - 1), np.diff(kept))
    return Grid(grid.sky, tuple(axes)), bins


def renamed(grid: Grid, names: Mapping[str, str]) -> Grid:
    axes = tuple(replace(axis, name=names.get(axis.name, axis.name)) for axis in grid.axes)
    counts = Counter(axis.name for axis in axes)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise JobError(f"two axes would have the name {quoted(twice)}.")
    return Grid(grid.sky, axes)


def opened(grid: Grid) -> Grid:
    """Return the grid whose axes have their outer edges at infinity."""
    axes = (
        replace(axis, edges=(-np.inf, *axis.edges[1:-1], np.inf))
        if isinstance(axis, Bins)
        else axis
        for axis in grid.axes
    )
    return Grid(grid.sky, tuple(axes))


def common(grids: Sequence[Grid]) -> Grid:
    """Return the coarsest grid whose every cell lies within one cell of each.

    Pixels of two frames do not nest. It then has the finest of them, or any fields.
    """
    skies = [grid.sky for grid in grids if grid.sky]
    axes: dict[str, Axis] = {}
    for grid in grids:
        for axis in grid.axes:
            axes[axis.name] = _common_axis(axes.get(axis.name, axis), axis)
    finest = max(skies, key=lambda sky: (isinstance(sky, Fields), sky.order), default=None)
    return Grid(finest, tuple(axes.values()))


def _common_axis(first: Axis, second: Axis) -> Axis:
    if isinstance(first, Bins) and isinstance(second, Bins):
        low = max(first.edges[0], second.edges[0])
        high = min(first.edges[-1], second.edges[-1])
        edges = sorted(edge for edge in {*first.edges, *second.edges} if low <= edge <= high)
        if len(edges) > 1:
            return Bins(first.name, tuple(edges))
    elif isinstance(first, Categories) and isinstance(second, Categories):
        listed = set(second.values)
        if values := tuple(value for value in first.values if value in listed):
            return Categories(first.name, values)
    raise JobError(
        f"two factors have an axis of one name, but not of one kind, or with no bin in common: "
        f"({first}) and ({second}). "
        "If they are different things, `rename` one."
    )


def drop(grid: Grid, names: Sequence[str]) -> Regridded:
    for name in names:
        if name != "sky" or grid.sky is None:
            grid.place_of(name)
    bins = [None if a.name in names else b for a, b in zip(grid.axes, same_bins(grid), strict=True)]
    axes = tuple(axis for axis in grid.axes if axis.name not in names)
    return Grid(None if "sky" in names else grid.sky, axes), bins
