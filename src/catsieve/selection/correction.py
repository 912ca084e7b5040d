"""The parent's histogram, from the rows of the subsample.

A bin's count is Σw over its rows. With C the covariance of the function's relative errors:

    S = Σ w (w − 1)                  from which rows happened to be chosen
    D = Σ w w′ C − Σ w (w − 1) C     from the doubt about the function, over pairs and over rows

For rows that the function has not seen, the variance is S + D. For the rows that it was counted
from, it is S − D: a chance excess of chosen rows also raised the function, and lowered their w.
"""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import MISSING
from catsieve.expression.values import Values
from catsieve.selection.estimators import Estimator

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = (30, 200)  # the fewest and the most
_DRAWN_VALUES = 20_000_000
_LEAST_SHARE = 0.05  # of S, as D is known only from draws
_NOTABLE = 0.05  # a share of the parent


def _variances(
    cell_weights: Floats, errors: Floats, cell_of_row: Ints, bins: NDArray[Any], count: int
) -> tuple[Floats, Floats]:
    """Return S and D for each bin, given draws of the relative errors, cells by draws."""
    from scipy.sparse import csr_array

    weights = cell_weights[cell_of_row]
    by_cell = csr_array((weights, (bins, cell_of_row)), shape=(count, len(errors)))
    chance = np.maximum(weights * (weights - 1), 0)
    with_itself = np.bincount(bins, chance * errors.var(axis=1, ddof=1)[cell_of_row], count)
    doubt = np.maximum((by_cell @ errors).var(axis=1, ddof=1) - with_itself, 0)
    return np.bincount(bins, chance, count).astype(np.float64), doubt


def corrected(estimator: Estimator, keys: Ints, axis: Bins, values: Values) -> "pd.DataFrame":
    """Return the table of `SelectionFunction.correct`, given each row's cell and value."""
    import pandas as pd

    cells, cell_of_row, rows_in_cell = np.unique(keys, return_inverse=True, return_counts=True)
    cell_weights = estimator.weights(cells)
    known = ~np.isnan(cell_weights)
    bins = axis.locate(values) if values.data is not None else np.full(len(keys), MISSING)
    used = known[cell_of_row] & (bins >= 0)
    draws = int(np.clip(_DRAWN_VALUES // max(len(cells), 1), *_DRAWS))
    errors = np.nan_to_num(estimator.relative_errors(cells, draws, np.random.default_rng(0)))
    bins, cell_of_row = bins[used], cell_of_row[used]
    sampling, doubt = _variances(cell_weights, errors, cell_of_row, bins, len(axis))
    if estimator.may_have_counted(cells[known], rows_in_cell[known]):
        # The function's parts are drawn apart, which overstates D. For all rows it is at most S.
        most, drawn = _variances(cell_weights, errors, cell_of_row, np.zeros_like(bins), 1)
        doubt *= min(most[0] / drawn[0], 1) if drawn[0] else 0
        variance = np.maximum(sampling - doubt, _LEAST_SHARE * sampling)
    else:
        variance = sampling + doubt

    low, high = axis.labels(np.arange(len(axis))).values()
    table = pd.DataFrame(
        {
            "low": low,
            "high": high,
            "rows": np.bincount(bins, minlength=len(axis)),
            "count": np.bincount(bins, cell_weights[cell_of_row], len(axis)),
            "error": np.sqrt(variance),
        }
    )
    table.attrs = {
        "unreachable": estimator.unreachable,
        "unweighted": int(rows_in_cell[~known].sum()),
    }
    if estimator.unreachable > _NOTABLE:
        logging.getLogger("catsieve").warning(
            "%.0f%% of the parent lies where no row was chosen, and no weight brings it back.",
            100 * estimator.unreachable,
        )
    return table
