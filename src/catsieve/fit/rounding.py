"""Telling from its moments whether an observable has been rounded."""

from collections.abc import Callable

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.fit.moments import Binned
from catsieve.fit.support import Lattice

_FEWEST_VALUES = 4
_FEWEST_REPEATS = 20
_ALIKE = 0.02  # of a bin: values this close are one
_ASTRAY = 0.1  # of a step, which single precision may move a value
_CROWDED = 20  # rows at a point, whose neighbours can then hardly be empty by chance
_HALVED = 0.72  # an end point with less than this share of its neighbour's rows has half a step


def find_lattice(
    binned: Binned,
    allows: Callable[[Floats], Bools],
    stated: float | None,  # the step, if the job gives it
    *,
    has_rows_beyond: bool,
) -> Lattice | None:
    """Return the even lattice on which all the rows lie, if there is one."""
    ((low, high),) = binned.ranges
    squares = binned.squares()
    width = (high - low) / binned.bins
    below, above = squares.x.reshape(2, -1)
    has_repeats = binned.rows >= len(below) + _FEWEST_REPEATS
    if not (stated or has_repeats) or np.any(above - below > _ALIKE * width):
        return None
    firsts = np.flatnonzero(np.diff(below, prepend=-np.inf) > _ALIKE * width)
    values = ((below + above) / 2)[firsts]
    rows = np.add.reduceat(squares.weights[: len(below)], firsts)
    rows *= binned.rows / rows.sum()
    if (steps := _steps(values, stated)) is None:
        return None
    places, step, origin = steps

    # Points that no row has may lie beyond those seen. One on the range's end is in the range.
    before = max(int((origin - low) / step + 1e-3), 0)
    last = max(int((high - origin) / step + 1e-3), int(places[-1]))
    points: Floats = origin + step * np.arange(-before, last + 1)
    counts = np.zeros(len(points))
    counts[places.astype(int) + before] = rows
    # Without the noise of the fit above, so that `mass < 3.2` decides 3.2 as it did for the rows.
    typed = np.round(points, 3 - int(np.floor(np.log10(step))))
    open_ = (counts > 0) | allows(typed)
    if not stated and _has_holes(counts, open_):
        return None

    reach = [points[0] - step / 2, points[-1] + step / 2]
    for end, inner, limit in ((0, 1, low), (-1, -2, high)):
        was_cut_first = not has_rows_beyond and counts[end] < _HALVED * counts[inner]
        if was_cut_first and abs(points[end] - limit) < _ASTRAY * step:
            reach[end] = limit
    vetoed = tuple(np.flatnonzero(~open_).tolist())
    return Lattice(float(points[0]), float(step), len(points), (reach[0], reach[1]), vetoed)


def _steps(values: Floats, stated: float | None) -> tuple[Floats, float, float] | None:
    """Return the place of each distinct value on an even lattice, its step, and its place 0."""
    if stated:
        places = np.round((values - values[0]) / stated)
        step = stated
        origin = np.mean(values - step * places)
    elif len(values) < _FEWEST_VALUES:
        return None
    else:
        gaps = np.diff(values)
        single = gaps < 1.5 * gaps.min()
        if single.mean() < 0.25:
            return None
        places = np.cumsum([0, *np.round(gaps / gaps[single].mean())])
        step, origin = np.polyfit(places, values - values[0], 1) + np.array([0, values[0]])
    is_even = np.abs(origin + step * places - values).max() <= _ASTRAY * step
    return (places, step, origin) if is_even else None


def _has_holes(counts: Floats, open_: Bools) -> bool:
    """Say whether crowded points alternate with empty ones, as when the step is not even."""
    crowded = counts >= _CROWDED
    holes = crowded[:-2] & (counts[1:-1] == 0) & open_[1:-1] & crowded[2:]
    return bool(holes.sum() > 1)
