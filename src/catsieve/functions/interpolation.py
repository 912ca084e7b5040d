"""Following a function within its bins, without smearing a hard cut.

A cell's estimate belongs to the mean position of its bin's rows, its anchor. The logit runs
straight from one anchor to the next. Where it changes far more than it did over the bin before,
that is a
cut: each side then keeps its own course up to the edge.

Some functions truly are flat within their bins. The chosen rows show that, since a slope moves them
to one side of the bin. So each bin's slopes are scaled by how well that bears them out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import OUTSIDE
from catsieve.cube.within import Within
from catsieve.expression.values import Values
from catsieve.functions.estimators import Columns, Estimator

_ALWAYS_SMOOTH = 0.5  # a change of the logit between two anchors that is never taken for a cut
_MOST_STEEPENING = 2.0  # of the slope from one bin to the next, beyond that
_NOISE_SIGMAS = 2.0  # a weight ignores a change between two cells that is smaller than this
_SCALE_SPREAD = 0.5  # of the scale of a bin's slopes about 1, before its rows are seen
_MOST_SCALE = 1.5
_AROUND = np.arange(-2, 3)[:, None]  # a bin, and two on each side


def _logit(p: Floats) -> Floats:
    inside = np.where((p > 0) & (p < 1), p, np.nan)
    return np.log(inside) - np.log1p(-inside)


def _gentler(first: Floats, second: Floats) -> Floats:
    """Return the smaller of two slopes, or 0 if they differ in sign or either is unknown."""
    smaller = np.where(np.abs(first) < np.abs(second), first, second)
    return np.where(first * second > 0, smaller, 0)


def _half_slope(
    ahead: Floats, further: Floats, behind: Floats, earlier: Floats, gap: Floats
) -> Floats:
    """Return the slope in one half of a bin, given those between the five anchors around it.

    `ahead` leads to the nearest anchor on that side, which is `gap` away.
    """
    course = np.nan_to_num(np.where(np.isnan(behind), further, behind))
    is_smooth = np.abs(ahead) * gap <= _MOST_STEEPENING * np.abs(course) * gap + _ALWAYS_SMOOTH
    within = np.where(is_smooth, ahead, _gentler(ahead, course))
    return np.where(np.isnan(ahead), _gentler(behind, earlier), within)


def _slopes(changes: Floats, anchors: Floats) -> tuple[Floats, Floats]:
    """Return the slopes on each side of the middle of five anchors, given the logit's changes."""
    gaps = np.diff(anchors, axis=0)
    gaps[gaps <= 0] = np.nan
    far_left, left, right, far_right = changes / gaps
    lower = _half_slope(left, far_left, right, far_right, gaps[1])
    upper = _half_slope(right, far_right, left, far_left, gaps[2])
    return lower, upper


def _around(by_bin: Floats, bins: Ints) -> Floats:
    """Return the values of five bins about each of some, with NaN beyond the axis."""
    return np.pad(by_bin, 2, constant_values=np.nan)[bins + 2 + _AROUND]


@dataclass(frozen=True)
class _BinShapes:
    """By bin, in the axis' own unit."""

    anchors: Floats  # NaN in a bin of infinite width
    spreads: Floats  # the standard deviation of the rows about the anchor
    scales: Floats  # of the slopes

    @classmethod
    def of(cls, axis: Bins, within: Within | None) -> "_BinShapes":
        widths = np.where(np.isfinite(axis.widths), axis.widths, np.nan)
        if within is None:
            return cls(axis.lows + widths / 2, widths / 12**0.5, np.ones(len(axis)))
        parent = within.parent
        chosen = within.chosen
        anchors = axis.lows + widths * parent.mean
        rates = np.divide(chosen.rows, np.maximum(parent.rows, 1))
        bins = np.arange(len(axis))
        changes = np.diff(_around(_logit(rates), bins), axis=0)
        slopes = np.nan_to_num(np.mean(_slopes(changes, _around(anchors, bins)), axis=0) * widths)

        # The scale is a logistic regression's slope on the place, over that between the bins.
        information = parent.variance * chosen.rows * (1 - rates)
        score = (chosen.mean - parent.mean) * chosen.rows
        precision = 1 / _SCALE_SPREAD**2
        scales = (slopes * score + precision) / (slopes**2 * information + precision)
        return cls(anchors, widths * np.sqrt(parent.variance), np.clip(scales, 0, _MOST_SCALE))


@dataclass(frozen=True)
class _Course:
    """How the logit runs along one axis, by cell."""

    axis: int
    ends: tuple[float, float]  # of the axis, beyond which a clamped function stays flat
    anchors: Floats
    spreads: Floats
    lower: Floats  # the slope below the anchor
    upper: Floats
    is_measured: bool  # false if the anchors are only the bins' centres

    @property
    def sides(self) -> Floats:
        """The shifts at one standard deviation to each side, which stand for the parent's rows."""
        return np.array([-self.lower, self.upper]) * self.spreads

    def mean_shifts(self, rates: Floats) -> Floats:
        """Return how far the bend of the logistic curve would move each cell's mean logit."""
        mean = moved(rates, self.sides).mean(axis=0)
        return np.nan_to_num(_logit(mean) - _logit(rates)) * self.is_measured

    def shifts(self, values: Floats, cells: Ints) -> Floats:
        away = np.nan_to_num(np.clip(values, *self.ends) - self.anchors[cells], posinf=0, neginf=0)
        return away * np.where(away < 0, self.lower[cells], self.upper[cells])


def _courses(estimator: Estimator, cells: Ints, *, for_weights: bool) -> Iterator[_Course]:
    """Yield the course along each axis that has one, given distinct keys."""
    grid = estimator.cube.grid
    stride = grid.bins
    for index, (axis, bins) in enumerate(zip(grid.axes, grid.split(cells)[1], strict=True)):
        stride //= len(axis)
        within = estimator.within[index] if estimator.within else None
        # Only the rows' own positions can keep a cell's total of weights.
        if not isinstance(axis, Bins) or len(axis) < 2 or (for_weights and within is None):
            continue
        shapes = _BinShapes.of(axis, within)
        anchors = _around(shapes.anchors, bins)
        around = np.where(np.isnan(anchors), OUTSIDE, cells + _AROUND * stride)
        neighbours, places = np.unique(around, return_inverse=True)
        described = estimator.describe(neighbours, None)
        changes = np.diff(_logit(described["mean"])[places], axis=0)
        if for_weights:
            noise = _own_noise(described)[places]
            noise = _NOISE_SIGMAS**2 * (noise[1:] + noise[:-1])
            changes *= np.maximum(1 - noise / (changes**2 + 1e-30), 0)
        lower, upper = _slopes(changes, anchors) * shapes.scales[bins]
        yield _Course(
            index,
            (axis.edges[0], axis.edges[-1]),
            anchors[2],
            np.nan_to_num(shapes.spreads[bins]),
            lower,
            upper,
            within is not None,
        )


def _own_noise(described: Columns) -> Floats:
    """Return the variance that a cell's own rows give its logit. Its neighbours share the rest."""
    spread = described["mean"] * (1 - described["mean"])
    # With no prior, a rate may be exactly 0 or 1, and then has no logit.
    return described["n"] * described["variance"] ** 2 / np.where(spread > 0, spread, np.nan) ** 3


def logit_shifts(estimator: Estimator, keys: Ints, values: Sequence[Values]) -> Floats:
    """Return how far each point's logit lies from its cell's, given its value on each axis."""
    shifts = np.zeros(len(keys))
    placed = np.flatnonzero(keys >= 0)
    cells, cell_of_point = np.unique(keys[placed], return_inverse=True)
    if not len(cells):
        return shifts
    rates = estimator.mean(cells)
    for course in _courses(estimator, cells, for_weights=False):
        shifts[placed] -= course.mean_shifts(rates)[cell_of_point]
        shifts[placed] += course.shifts(values[course.axis].floats()[placed], cell_of_point)
    return shifts


def odds_factors(
    estimator: Estimator, cells: Ints, cell_of_point: Ints, values: Sequence[Values]
) -> Floats:
    """Return the factor on weight − 1 at each point. Its mean over a cell's chosen rows is 1."""
    factors = np.ones(len(cell_of_point))
    codes = np.count_nonzero(cells < 0)  # for points with no cell, which sort first
    if codes == len(cells) or not any(estimator.within):
        return factors
    placed = np.flatnonzero(cell_of_point >= codes) if codes else slice(None)
    cells = cells[codes:]
    cell_of_point = cell_of_point[placed] - codes
    rates = estimator.mean(cells)
    for course in _courses(estimator, cells, for_weights=True):
        chosen = moved(rates, course.sides)
        mean = np.sum(chosen * np.exp(-course.sides), axis=0) / chosen.sum(axis=0)
        shifts = course.shifts(values[course.axis].floats()[placed], cell_of_point)
        factors[placed] *= np.exp(-shifts) / mean[cell_of_point]
    return factors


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
