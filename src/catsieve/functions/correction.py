"""The parent's histogram, from the rows of the subsample.

A bin's count is Σw over its rows. With C the covariance of the function's relative errors:

    S = Σ w (w − 1)                  from which rows happened to be chosen
    D = Σ w w′ C − Σ w (w − 1) C     from the function's uncertainty, over pairs and over rows

For rows that the function has not seen, the variance is S + D. For the rows that it was counted
from, it is S − D: a chance excess of chosen rows also raised the function, and lowered their w.
"""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from catsieve.arrays import Floats, Ints, sum_by
from catsieve.cube.axes import Bins
from catsieve.cube.codes import MISSING
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.errors import JobError
from catsieve.expression.values import Values
from catsieve.functions.base import Function
from catsieve.functions.points import Points

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = (30, 200)  # the fewest and the most
_DRAWN_VALUES = 20_000_000
_LEAST_SHARE = 0.5  # of S, as S − D is a difference of two numbers that are only roughly known
_NOTABLE = 0.05  # a share of the parent


@dataclass(frozen=True)
class _Weighted:
    """Rows that have a weight."""

    cells: Ints  # each one's row of `errors`
    weights: Floats
    errors: Floats  # draws of δp/p, cells by draws

    def variances(self, bins: Ints, count: int) -> tuple[Floats, Floats]:
        """Return S and D for each bin. A row whose bin is negative is in none."""
        from scipy.sparse import csr_array

        used = bins >= 0
        bins = bins[used]
        cells = self.cells[used]
        weights = self.weights[used]
        by_cell = csr_array((weights, (bins, cells)), shape=(count, len(self.errors)))
        chance = np.maximum(weights * (weights - 1), 0)
        with_itself = sum_by(bins, chance * self.errors.var(axis=1, ddof=1)[cells], count)
        pairs = (by_cell @ self.errors).var(axis=1, ddof=1)
        return sum_by(bins, chance, count), np.maximum(pairs - with_itself, 0)


def corrected(
    function: Function, points: Points, axis: Bins, by: Values, counted: bool | None
) -> "pd.DataFrame":
    """Return the table of `SelectionFunction.correct`, given the rows and their values of `by`."""
    import pandas as pd

    all_rows = points.length
    used = np.flatnonzero(~np.isnan(function.weights(points, counted=True, flat=True)))
    points = points.take(used)
    bins = axis.locate(by)[used] if by.data is not None else np.full(len(used), MISSING)
    in_histogram = bins >= 0

    def histogram(amounts: Floats) -> Floats:
        return sum_by(bins[in_histogram], amounts[in_histogram], len(axis))

    known = function.recognise(points)
    if counted and not known.could_be_counted:
        raise JobError(
            "`counted=True` says that the function was counted from these rows, but some cells "
            "have more of them than it counted. Give only those rows, or `counted=False`."
        )
    is_counted = known.are_all_counted if counted is None else counted
    is_unclear = counted is None and known.could_be_counted and not known.are_all_counted
    weights = function.weights(points, counted=is_counted or is_unclear)
    if is_counted and known.are_all_counted:
        weights = _with_exact_totals(function, points, weights)

    distinct, group_of_row = function.grouped(points)
    draws = int(np.clip(_DRAWN_VALUES // max(distinct.length, 1), *_DRAWS))
    errors = function.draw(distinct, Noise.seeded(0, draws)) / function.mean(distinct)[:, None] - 1
    weighted = _Weighted(group_of_row, weights, errors)
    sampling, from_function = weighted.variances(bins, len(axis))
    if is_counted:
        # Over all the rows D is at most S, and draws may overstate it.
        (most,), (drawn,) = weighted.variances(np.zeros_like(bins), 1)
        from_function *= min(most / drawn, 1) if drawn else 0
        error = np.sqrt(np.maximum(sampling - from_function, _LEAST_SHARE * sampling))
    else:
        error = np.sqrt(sampling + from_function)
    if is_unclear:
        # The interval must also hold the count that the rows would have if they were new.
        error += np.abs(histogram(weights - function.weights(points, counted=False)))

    low, high = axis.labels(np.arange(len(axis))).values()
    count = histogram(weights)
    squares = histogram(weights**2)
    table = pd.DataFrame(
        {
            "low": low,
            "high": high,
            "rows": np.bincount(bins[in_histogram], minlength=len(axis)),
            "count": count,
            "error": error,
            "effective_rows": count**2 / np.maximum(squares, 1e-300),
        }
    )
    table.attrs = {
        "unreachable": function.unreachable,
        "unweighted": all_rows - len(used),
        "effective_rows": float(count.sum() ** 2 / max(squares.sum(), 1e-300)),
        "counted": is_counted,
    }
    if function.unreachable > _NOTABLE:
        logging.getLogger("catsieve").warning(
            "%.0f%% of the parent lies where no row was chosen, and no weight brings it back.",
            100 * function.unreachable,
        )
    return table


def _with_exact_totals(function: Function, points: Points, weights: Floats) -> Floats:
    """Scale the weights of all the counted rows so that each bin of the grid keeps its total."""
    flat = function.weights(points, counted=True, flat=True)
    keys = function.completed(points).keys(Grid(None, function.grid.axes))
    _, bins = np.unique(keys, return_inverse=True)
    scales = sum_by(bins, flat - 1) / np.maximum(sum_by(bins, weights - 1), 1e-300)
    return 1 + (weights - 1) * scales[bins]
