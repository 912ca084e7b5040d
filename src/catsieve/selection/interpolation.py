"""Smoothing the steps between bins, without smearing a hard cut.

The logit runs straight from one bin's centre to the next. Where it changes far more than it did
over the bin before, that is a cut: each side then keeps its own course up to the edge.
"""

from collections.abc import Sequence

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import OUTSIDE
from catsieve.expression.values import Values
from catsieve.selection.estimators import Columns, Estimator
from catsieve.selection.ratio import Ratio

_ALWAYS_SMOOTH = 0.5  # a change of the logit between two centres that is never taken for a cut
_MOST_STEEPENING = 2.0  # of the slope from one bin to the next, beyond that


def _logit(p: Floats) -> Floats:
    inside = np.where((p > 0) & (p < 1), p, np.nan)
    return np.log(inside) - np.log1p(-inside)


def _gentler(first: Floats, second: Floats) -> Floats:
    """Return the smaller of two slopes, or 0 if they differ in sign or either is unknown."""
    return np.where(first * second > 0, np.where(np.abs(first) < np.abs(second), first, second), 0)


def _half_slope(
    ahead: Floats, further: Floats, behind: Floats, earlier: Floats, gap: Floats
) -> Floats:
    """Return the slope in one half of a bin, given those between the five centres around it.

    `ahead` leads to the nearest centre on that side, which is `gap` away.
    """
    course = np.nan_to_num(np.where(np.isnan(behind), further, behind))
    is_smooth = np.abs(ahead) * gap <= _MOST_STEEPENING * np.abs(course) * gap + _ALWAYS_SMOOTH
    within = np.where(is_smooth, ahead, _gentler(ahead, course))
    return np.where(np.isnan(ahead), _gentler(behind, earlier), within)


def logit_shifts(estimator: Estimator, keys: Ints, values: Sequence[Values]) -> Floats:
    """Return how far each point's logit lies from its cell's, given its value on each axis."""
    grid, shifts = estimator.cube.grid, np.zeros(len(keys))
    placed = np.flatnonzero(keys >= 0)
    cells, cell_of_point = np.unique(keys[placed], return_inverse=True)
    offsets, stride = np.arange(-2, 3)[:, None], grid.bins
    for axis, bins, x in zip(grid.axes, grid.split(cells)[1], values, strict=True):
        stride //= len(axis)
        if not isinstance(axis, Bins) or len(axis) < 2 or not len(placed):
            continue
        finite = np.where(np.isfinite(axis.centres), axis.centres, np.nan)
        centres = np.pad(finite, 2, constant_values=np.nan)[bins + 2 + offsets]
        around = np.where(np.isnan(centres), OUTSIDE, cells + offsets * stride)
        distinct, places = np.unique(around, return_inverse=True)
        logits = _logit(estimator.mean(distinct))[places].reshape(around.shape)
        gaps = np.diff(centres, axis=0)
        far_left, left, right, far_right = np.diff(logits, axis=0) / gaps
        lower = _half_slope(left, far_left, right, far_right, gaps[1])[cell_of_point]
        upper = _half_slope(right, far_right, left, far_left, gaps[2])[cell_of_point]
        away = np.nan_to_num(x.floats()[placed] - centres[2][cell_of_point], posinf=0, neginf=0)
        shifts[placed] += away * np.where(away < 0, lower, upper)
    return shifts


def moved(p: Floats, shifts: Floats) -> Floats:
    """Return probabilities whose logits are shifted."""
    raised = p * np.exp(shifts)
    return np.where(shifts == 0, p, raised / (raised + (1 - p)))


def interpolated(columns: Columns, shifts: Floats) -> Columns:
    """Return the columns of `Estimator.describe`, with the estimates moved by `logit_shifts`."""
    before = columns["mean"]
    after = {name: moved(columns[name], shifts) for name in ("mean", "low", "high")}
    # The error of the logit stays as it is, and dp = p (1 − p) dlogit.
    spreads = after["mean"] * (1 - after["mean"]), before * (1 - before)
    stretch = np.divide(*spreads, out=np.ones(len(shifts)), where=shifts != 0)
    return columns | after | {"variance": columns["variance"] * stretch**2}


def described_between(
    estimator: Estimator, keys: Ints, values: Sequence[Values], level: float | None
) -> Columns:
    """Return the columns of `Estimator.describe` at points within their cells."""
    if isinstance(estimator, Ratio):  # which is no probability, and has no logit
        return estimator.divided(lambda side: described_between(side, keys, values, level))
    return interpolated(estimator.describe(keys, level), logit_shifts(estimator, keys, values))
