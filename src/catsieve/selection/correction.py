"""The parent's histogram, from the rows of the subsample.

A bin's count is Σw over its rows. With C the covariance of the function's relative errors:

    S = Σ w (w − 1)                  from which rows happened to be chosen
    D = Σ w w′ C − Σ w (w − 1) C     from the function's uncertainty, over pairs and over rows

For rows that the function has not seen, the variance is S + D. For the rows that it was counted
from, it is S − D: a chance excess of chosen rows also raised the function, and lowered their w.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from catsieve.arrays import Floats, Ints, sum_by
from catsieve.cube.axes import Bins
from catsieve.cube.codes import MISSING
from catsieve.cube.noise import Noise
from catsieve.errors import JobError
from catsieve.expression.values import Values
from catsieve.selection.estimators import Estimator
from catsieve.selection.interpolation import odds_factors

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = (30, 200)  # the fewest and the most
_DRAWN_VALUES = 20_000_000
_LEAST_SHARE = 0.5  # of S, as S − D is a difference of two numbers that are only roughly known
_NOTABLE = 0.05  # a share of the parent
_STRAYS = 1e-3  # the share of rows that may change cell, as between a Gaia id and its position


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
        bins, cells, weights = bins[used], self.cells[used], self.weights[used]
        by_cell = csr_array((weights, (bins, cells)), shape=(count, len(self.errors)))
        chance = np.maximum(weights * (weights - 1), 0)
        with_itself = sum_by(bins, chance * self.errors.var(axis=1, ddof=1)[cells], count)
        pairs = (by_cell @ self.errors).var(axis=1, ddof=1)
        return sum_by(bins, chance, count), np.maximum(pairs - with_itself, 0)


def corrected(
    estimator: Estimator,
    keys: Ints,
    values: Sequence[Values],
    axis: Bins,
    by: Values,
    counted: bool | None,
) -> "pd.DataFrame":
    """Return the table of `SelectionFunction.correct`, given each row's cell and values."""
    import pandas as pd

    cells, cell_of_row, rows_in_cell = np.unique(keys, return_inverse=True, return_counts=True)
    has_weight = ~np.isnan(estimator.weights(cells))
    could_be_counted, are_all = _compared(estimator, cells[has_weight], rows_in_cell[has_weight])
    if counted and not could_be_counted:
        raise JobError(
            "`counted=True` says that the function was counted from these rows, but some cells "
            "have more of them than it counted. Give only those rows, or `counted=False`."
        )
    is_counted = are_all if counted is None else counted
    is_unclear = counted is None and could_be_counted and not are_all

    used = has_weight[cell_of_row]
    cell_of_row = cell_of_row[used]
    factors = odds_factors(estimator, keys, values)[used]
    bins = axis.locate(by)[used] if by.data is not None else np.full(used.sum(), MISSING)
    in_histogram = bins >= 0

    def weights_if(*, counted: bool) -> Floats:
        excess = estimator.weights(cells, counted=counted)[cell_of_row] - 1
        if not (counted and are_all):
            return 1 + excess * factors
        # With all the rows at hand, each bin of the grid keeps its total exactly.
        _, grid_bins = np.unique(keys[used] % estimator.cube.grid.bins, return_inverse=True)
        kept = sum_by(grid_bins, excess) / np.maximum(sum_by(grid_bins, excess * factors), 1e-300)
        return 1 + excess * factors * kept[grid_bins]

    def histogram(amounts: Floats) -> Floats:
        return sum_by(bins[in_histogram], amounts[in_histogram], len(axis))

    weights = weights_if(counted=is_counted or is_unclear)
    draws = int(np.clip(_DRAWN_VALUES // max(len(cells), 1), *_DRAWS))
    errors = np.nan_to_num(estimator.relative_errors(cells, Noise.seeded(0, draws)))
    weighted = _Weighted(cell_of_row, weights, errors)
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
        error += np.abs(histogram(weights - weights_if(counted=False)))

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
        "unreachable": estimator.unreachable,
        "unweighted": int(np.count_nonzero(~used)),
        "effective_rows": float(count.sum() ** 2 / max(squares.sum(), 1e-300)),
        "counted": is_counted,
    }
    if estimator.unreachable > _NOTABLE:
        logging.getLogger("catsieve").warning(
            "%.0f%% of the parent lies where no row was chosen, and no weight brings it back.",
            100 * estimator.unreachable,
        )
    return table


def _compared(estimator: Estimator, cells: Ints, rows: Ints) -> tuple[bool, bool]:
    """Say whether some rows could be among the function's successes, and whether they are all."""
    if estimator.successes is None:
        return False, False
    strays = _STRAYS * rows.sum()
    could_be = np.maximum(rows - estimator.sums(cells)["k"], 0).sum() <= strays
    return bool(could_be), bool(could_be and abs(rows.sum() - estimator.successes) <= strays)
