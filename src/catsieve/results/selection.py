"""The selection function of one subsample."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.cube.grid import Grid
from catsieve.cube.sharded import DerivedCube, Term
from catsieve.errors import JobError
from catsieve.expression.values import Ints
from catsieve.hierarchy.prior import check_grid
from catsieve.job.document import Document
from catsieve.job.selection import PriorChoice, prior_shapes
from catsieve.results import dense, regrid
from catsieve.results.estimators import STATUSES, Estimator, FixedPrior, bayesian
from catsieve.results.points import locate, locate_bin
from catsieve.stats.arrays import Floats
from catsieve.stats.beta import ONE_SIGMA

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class SelectionFunction:
    """The probability that a row of the parent sample is in the subsample, cell by cell.

    `coords` is a SkyCoord in any frame, and is left out if the grid has no sky. Each axis is a
    keyword. All broadcast together. A point outside the grid, or that no data inform, gives NaN.
    """

    name: str
    estimator: Estimator
    rows: dict[str, int]
    units: dict[str, str] = field(default_factory=dict)  # of the axes whose files state one
    origins: frozenset[tuple[str, str | None]] = frozenset()  # each file counted, with its `where`

    @property
    def grid(self) -> Grid:
        return self.estimator.cube.grid

    def _keys(self, coords: Any, axes: dict[str, Any]) -> Ints:
        return locate(self.grid, coords, axes, self.units)

    def query(self, coords: Any = None, /, **axes: Any) -> Any:
        """Return the posterior mean, in the shape of the arguments."""
        keys = self._keys(coords, axes)
        return self.estimator.mean(keys.ravel()).reshape(keys.shape)[()]

    def estimate(
        self, coords: Any = None, /, *, level: float = ONE_SIGMA, **axes: Any
    ) -> "pd.DataFrame":
        """Return n, k, mean, variance, low, high and status, a row for each point."""
        return self._frame({}, self._keys(coords, axes).ravel(), level)

    def posterior(self, coords: Any = None, /, **axes: Any) -> Any:
        """Return the posterior as a frozen `scipy.stats.beta`."""
        from scipy import stats

        keys = self._keys(coords, axes)
        return stats.beta(
            *(s.reshape(keys.shape)[()] for s in self.estimator.posterior(keys.ravel()))
        )

    def sample(
        self, coords: Any = None, /, *, draws: int = 1, seed: Any = None, **axes: Any
    ) -> Floats:
        """Return `draws` samples from the posterior, along a new first dimension.

        Points in one cell get the same draw, since they share one unknown rate.
        """
        keys = self._keys(coords, axes)
        cells, where = np.unique(keys, return_inverse=True)
        a, b = self.estimator.posterior(cells)
        known, drawn = ~np.isnan(a), np.full((draws, len(cells)), np.nan)
        drawn[:, known] = np.random.default_rng(seed).beta(a[known], b[known], (draws, known.sum()))
        return drawn[:, where.ravel()].reshape(draws, *keys.shape)

    def table(self, *, level: float = ONE_SIGMA) -> "pd.DataFrame":
        """Return a row for each occupied cell: its pixel and bins, then as `estimate`."""
        import pandas as pd

        return pd.concat(self.tables(level=level), ignore_index=True)

    def tables(self, *, level: float = ONE_SIGMA) -> Iterator["pd.DataFrame"]:
        """Yield `table` in parts, for a cube that is too large to hold."""
        for cube in self.estimator.cube:
            yield self._frame(self.grid.labels(cube.keys), cube.keys, level)

    def _frame(self, labels: dict[str, Any], keys: Ints, level: float) -> "pd.DataFrame":
        import pandas as pd

        columns = self.estimator.describe(keys, dense.checked_level(level))
        columns["status"] = np.array(STATUSES, object)[columns["status"]]
        return pd.DataFrame(labels | columns)

    def with_prior(self, prior: str | dict[str, float]) -> "SelectionFunction":
        """Return the same counts under another prior, written as in a job file."""
        self.estimator.refuse_counting("a prior")
        shapes = prior_shapes(
            Document.of({"prior": prior}, "with_prior").validate(PriorChoice).prior
        )
        if shapes is None:
            check_grid(self.grid)
        return replace(self, estimator=bayesian(self.estimator.cube, self.estimator.names, shapes))

    def with_order(self, order: int) -> "SelectionFunction":
        """Return the counts in coarser pixels."""
        return self._onto(*regrid.lower_order(self.grid, order))

    def rebin(self, **axes: int | Sequence[float]) -> "SelectionFunction":
        """Merge bins: `g=5` joins each five, and `g=[3, 13, 20]` keeps only these edges."""
        return self._onto(*regrid.merge_bins(self.grid, axes))

    def sum_out(self, *names: str) -> "SelectionFunction":
        """Return the counts summed over these axes; "sky" sums over the pixels."""
        return self._onto(*regrid.drop(self.grid, names))

    def _term(self, bins: Sequence[Ints | None]) -> Term:
        self.estimator.refuse_summing("adding cells")
        return Term(
            self.estimator.cube, {old: new for new, old in self.estimator.names.items()}, bins
        )

    def _onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "SelectionFunction":
        return replace(self, estimator=self.estimator.on(DerivedCube(grid, [self._term(bins)])))

    def __add__(self, other: "SelectionFunction") -> "SelectionFunction":
        """Add the counts of two catalogs that share no row."""
        if not isinstance(other, SelectionFunction):
            return NotImplemented
        regrid.refuse_unlike(self.grid, other.grid, self.units, other.units)
        terms = [one._term(regrid.same_bins(self.grid)) for one in (self, other)]
        kinds = [
            (type(e), (e.alpha, e.beta) if isinstance(e, FixedPrior) else None)
            for e in (self.estimator, other.estimator)
        ]
        if kinds[0] != kinds[1]:
            raise JobError("the two differ in their prior or weighting. Use `with_prior` on one.")
        if regrid.overlap(self.origins, other.origins):
            raise JobError("the two count rows of the same file, which would be counted twice.")
        rows = {name: count + other.rows[name] for name, count in self.rows.items()}
        estimator = self.estimator.on(DerivedCube(self.grid, terms))
        return SelectionFunction(
            self.name, estimator, rows, other.units | self.units, self.origins | other.origins
        )

    def bin_of(self, /, **axes: Any) -> int:
        """Return the number, within a pixel, of the bin that holds one value of each axis."""
        return locate_bin(self.grid, axes, self.units)

    def healpix_map(self, column: str = "mean", /, *, level: float = ONE_SIGMA, **axes: Any) -> Any:
        """Return a column of `estimate` in every pixel, for the bin that holds the axes' values.

        The map is NESTED, in the grid's frame: pass `nest=True` to healpy.
        """
        return dense.healpix_map(self.estimator, self.bin_of(**axes), column, level)

    def pixel_centres(self, pixels: Any = None) -> Any:
        """Return the centres of these pixels, or of all, as a SkyCoord in the grid's frame."""
        return dense.pixel_centres(self.grid, pixels)

    def to_xarray(self, *, level: float = ONE_SIGMA) -> Any:
        """Return the columns of `estimate` on the whole grid, as an `xarray.Dataset`."""
        return dense.to_xarray(self.estimator, self.name, self.units, level)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        overwrite: bool = False,
        level: float = ONE_SIGMA,
    ) -> str:
        """Write a file in the format that its suffix names, and return how to read it."""
        from catsieve.results.export import export

        return export(self, path, format, dense.checked_level(level), overwrite=overwrite)

    def plot_sky(
        self, quantity: str = "mean", /, *, ax: Any = None, zoom: bool | None = None, **axes: Any
    ) -> Any:
        """Map "mean", "error" or "n" in the bin of these values. An axis left out is summed.

        A small field is zoomed in on, unless `zoom` is False.
        """
        from catsieve.plots.sky import plot_sky

        return plot_sky(self, quantity, ax, zoom, axes)

    def plot_comparison(
        self,
        other: "SelectionFunction",
        names: tuple[str, str] = ("this", "other"),
        /,
        *,
        ax: Any = None,
        **axes: Any,
    ) -> Any:
        """Map this, the other and their difference on three axes, whatever their grids."""
        from catsieve.plots.sky import plot_comparison

        return plot_comparison(self, other, names, ax, axes)

    def plot_axis(
        self, name: str, *, ax: Any = None, level: float = ONE_SIGMA, label: str | None = None
    ) -> Any:
        """Plot the estimate and its band along one axis, with all else summed."""
        from catsieve.plots.bins import plot_axis

        return plot_axis(self, name, ax, dense.checked_level(level), label)

    def plot_plane(self, x: str, y: str, *, ax: Any = None) -> Any:
        """Plot the estimate in the plane of two axes, with all else summed."""
        from catsieve.plots.bins import plot_plane

        return plot_plane(self, x, y, ax)

    def __repr__(self) -> str:
        return f"<SelectionFunction {self.name}: {self.grid}>"
