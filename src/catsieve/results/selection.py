"""The selection function of one subsample."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.grid import Grid
from catsieve.errors import JobError
from catsieve.expression.values import Ints
from catsieve.job.document import Document
from catsieve.job.selection import BetaPrior, Prior, PriorChoice
from catsieve.results.points import locate
from catsieve.results.store import StoredCube
from catsieve.stats import beta
from catsieve.stats.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

_STATUSES = ("ok", "empty", "outside", "missing")


@dataclass(frozen=True, repr=False)
class SelectionFunction:
    """The probability that a row of the parent sample is in the subsample, cell by cell.

    `coords` is a SkyCoord in any frame, and is left out if the grid has no sky. Each axis is a
    keyword. All broadcast together. A point with no cell, or in an empty one, gives NaN.
    """

    name: str
    grid: Grid
    prior: Prior
    rows: dict[str, int]
    _cube: StoredCube

    def query(self, coords: Any = None, /, **axes: Any) -> Any:
        """Return the posterior mean, in the shape of the arguments."""
        return beta.mean(*self._posterior_at(coords, axes))[()]

    def posterior(self, coords: Any = None, /, **axes: Any) -> Any:
        """Return the posterior as a frozen `scipy.stats.beta`."""
        from scipy import stats

        return stats.beta(*(side[()] for side in self._posterior_at(coords, axes)))

    def estimate(
        self, coords: Any = None, /, *, level: float = beta.ONE_SIGMA, **axes: Any
    ) -> "pd.DataFrame":
        """Return n, k, mean, variance, low, high and status, a row for each point."""
        import pandas as pd

        keys = locate(self.grid, coords, axes).ravel()
        return pd.DataFrame(self._describe(keys, *self._counts(keys), level))

    def table(self, *, level: float = beta.ONE_SIGMA) -> "pd.DataFrame":
        """Return a row for each occupied cell: its pixel and bins, then as `estimate`."""
        import pandas as pd

        parts = [
            self.grid.labels(cube.keys)
            | self._describe(cube.keys, cube.sums["n"], cube.sums[f"k_{self.name}"], level)
            for cube in self._cube
        ]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

    def with_prior(self, prior: str | dict[str, float]) -> "SelectionFunction":
        """Return the same counts under another prior, written as in a job file."""
        return replace(self, prior=Document.of({"prior": prior}).validate(PriorChoice).prior)

    def _counts(self, keys: Ints) -> tuple[Ints, Ints]:
        n, k = self._cube.at(keys, ["n", f"k_{self.name}"]).values()
        return n, k

    def _shapes(self, n: Ints, k: Ints) -> tuple[Floats, Floats]:
        prior = self.prior
        a, b = (
            (prior.alpha, prior.beta) if isinstance(prior, BetaPrior) else beta.FIXED_PRIORS[prior]
        )
        return np.where(n > 0, k + a, np.nan), np.where(n > 0, n - k + b, np.nan)

    def _posterior_at(self, coords: Any, axes: dict[str, Any]) -> tuple[Floats, Floats]:
        keys = locate(self.grid, coords, axes)
        a, b = self._shapes(*self._counts(keys.ravel()))
        return a.reshape(keys.shape), b.reshape(keys.shape)

    def _describe(self, keys: Ints, n: Ints, k: Ints, level: float) -> dict[str, Any]:
        if not 0 < level < 1:
            raise JobError(f"level must be between 0 and 1, such as 0.95, but got {level}.")
        a, b = self._shapes(n, k)
        low, high = beta.interval(a, b, level)
        status = np.select([keys == MISSING, keys == OUTSIDE, n == 0], [3, 2, 1])
        return {
            "n": n,
            "k": k,
            "mean": beta.mean(a, b),
            "variance": beta.variance(a, b),
            "low": low,
            "high": high,
            "status": np.array(_STATUSES, object)[status],
        }

    def __repr__(self) -> str:
        return f"<SelectionFunction {self.name}: {self.grid}>"
