"""The `SelectionFunction` of one subsample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.binding.arguments import in_unit
from catsieve.cube.axes import Bins
from catsieve.cube.codes import OUTSIDE
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.drawing.style import Colours
from catsieve.errors import JobError
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection import dense, regrid
from catsieve.selection.adding import added
from catsieve.selection.cellmap import CellMap
from catsieve.selection.correction import corrected
from catsieve.selection.interpolation import described_between, weights_between
from catsieve.selection.learnt import bayesian
from catsieve.selection.points import Located, is_beyond, locate_points
from catsieve.selection.ratio import RatioMap
from catsieve.selection.spec import PriorChoice, prior_shapes
from catsieve.selection.validation import Validation
from catsieve.spec.axis import AxisSection
from catsieve.spec.document import Document
from catsieve.storage.folder import PathLike

if TYPE_CHECKING:
    import pandas as pd


class SelectionFunction:
    """The probability that a row of the parent sample is in the subsample, cell by cell.

    Its methods take a point as `coords`, a SkyCoord in any frame, and a keyword for each axis.
    `coords` is left out if the grid has no sky. All broadcast together, a masked value is missing,
    and a Quantity is converted if the catalog stated a unit. A point that is outside the grid, or
    that no data inform, gives NaN.

    The examples of its methods go on from this one.

    >>> import catsieve
    >>> from astropy.coordinates import SkyCoord
    >>> stars = {"ra": [10] * 8, "dec": [20] * 8, "g": [1] * 4 + [3] * 4, "c": [0] * 8}
    >>> stars["rv"] = [7, 7, 7, None, 7, None, None, None]
    >>> axes = {"g": {"edges": [0, 2, 4]}, "c": {"edges": [0, 1]}}
    >>> selection = {"sky": {"order": 1}, "axes": axes, "prior": "uniform"}
    >>> job = {"selection": selection | {"subsamples": {"rvs": "rv IS NOT NULL"}}}
    >>> sf = catsieve.run(job, catalog=stars, output="rvs", workers=0).subsample()
    >>> here = SkyCoord(10, 20, unit="deg")
    """

    def __init__(self, cells: CellMap) -> None:
        self.cells = cells

    @property
    def name(self) -> str:
        """The subsample's name."""
        return self.cells.name

    @property
    def grid(self) -> Grid:
        """The pixels and the axes."""
        return self.cells.grid

    @property
    def rows(self) -> dict[str, int]:
        """How many rows were `read`, `cut`, `missing`, `outside` and `used`."""
        return asdict(self.cells.counts) if self.cells.counts else {}

    def _locate(self, coords: Any, axes: Mapping[str, Any], *further: Any) -> Located:
        points = locate_points(self.grid, coords, axes, self.cells.units, *further)
        if self.cells.footprint and self.grid.sky:
            beyond = np.broadcast_to(is_beyond(self.cells.footprint, coords), points.shape).ravel()
            points.keys[beyond] = np.minimum(points.keys[beyond], OUTSIDE)
        return points

    def query(self, coords: Any = None, /, *, interpolate: bool = False, **axes: Any) -> Any:
        """Return the probability at each point.

        Args:
            coords: The positions.
            interpolate: Whether to smooth the steps between the centres of bins. A cut stays sharp.
            **axes: The values on each axis.

        Returns:
            The posterior mean, in the shape of the arguments.

        >>> sf.query(here, g=[1, 3, 9], c=0).round(2).tolist()
        [0.67, 0.33, nan]
        """
        points, estimator = self._locate(coords, axes), self.cells.estimator
        if interpolate:
            mean = described_between(estimator, points.keys, points.values, None)["mean"]
        else:
            mean = estimator.mean(points.keys)
        return mean.reshape(points.shape)[()]

    def estimate(
        self,
        coords: Any = None,
        /,
        *,
        level: float = ONE_SIGMA,
        interpolate: bool = False,
        **axes: Any,
    ) -> "pd.DataFrame":
        """Return the probability at each point, with its counts and its interval.

        Args:
            coords: The positions.
            level: The probability between `low` and `high`.
            interpolate: As for `query`. The interval moves with the mean.
            **axes: The values on each axis.

        Returns:
            A row for each point: `n`, `k`, `mean`, `variance`, `low`, `high` and `status`.

        >>> sf.estimate(here, g=[1, 9], c=0)[["n", "k", "status"]]
           n  k   status
        0  4  3       ok
        1  0  0  outside
        """
        points, estimator = self._locate(coords, axes), self.cells.estimator
        level = dense.checked_level(level)
        if interpolate:
            return self.cells.frame(described_between(estimator, points.keys, points.values, level))
        return self.cells.frame(estimator.describe(points.keys, level))

    def weight(self, coords: Any = None, /, *, counted: bool = True, **axes: Any) -> Any:
        """Return how many rows of the parent a row of the subsample stands for.

        This is not 1/p. A chosen row has raised its own p, so Σ 1/p falls short of the parent.
        A weight follows the function within its bin, and the cell keeps its total in the mean.

        Args:
            coords: The positions of rows of the subsample.
            counted: Whether the function was counted from these rows. It was not, if they are
                real sources and it is from injected ones.
            **axes: Their values on each axis.

        Returns:
            The weights, in the shape of the arguments.

        >>> float(sf.weight(here, g=[1, 1, 1, 3], c=0).sum())
        8.0
        """
        points = self._locate(coords, axes)
        weights = weights_between(self.cells.estimator, points.keys, points.values, counted=counted)
        return weights.reshape(points.shape)[()]

    def correct(
        self,
        coords: Any = None,
        /,
        *,
        by: Any,
        edges: Sequence[float],
        counted: bool | None = None,
        **axes: Any,
    ) -> "pd.DataFrame":
        """Return the parent's histogram of a variable, from the rows of the subsample.

        Args:
            coords: The positions of the subsample's rows.
            by: Their values of the variable, which need not be an axis.
            edges: Those of the histogram's bins, each of which is `[low, high)`.
            counted: Whether the rows are among those that the function was counted from. Left out,
                that is assumed only if they are exactly those. The errors then allow for both.
            **axes: Their values on each axis.

        Returns:
            A row for each bin: `low`, `high`, the subsample's `rows`, the corrected `count`, its
            `error`, from both the sampling and the function's uncertainty, and `effective_rows`,
            the number of equally weighted rows that would be as precise. Its
            `attrs["unreachable"]` is the share of the parent that no weight brings back, and
            `attrs["unweighted"]` the number of rows that were left out for having no weight.

        >>> table = sf.correct(here, by=[-1, -1, 1, 1], edges=[-5, 0, 5], g=[1, 1, 1, 3], c=0)
        >>> table[["low", "high", "rows", "count"]].round(1)
           low  high  rows  count
        0 -5.0   0.0     2    2.7
        1  0.0   5.0     2    5.3
        """
        for name in {"by", "edges"} & {axis.name for axis in self.grid.axes}:
            raise JobError(f'`correct` has its own "{name}". Rename that axis, or use `weight`.')
        # A Quantity's edges may be in another unit.
        edges = in_unit(edges, str(getattr(by, "unit", None) or ""))
        section = Document.of({"edges": np.asarray(edges)}, "correct").validate(AxisSection)
        axis, points = Bins("by", section.edges or ()), self._locate(coords, axes, by)
        axis.check(points.values[-1])
        *values, by_values = points.values
        return corrected(self.cells.estimator, points.keys, values, axis, by_values, counted)

    def validate(self, *, seed: Any = 0) -> "pd.DataFrame":
        """Score this order and the five below it, under each prior, on held-out counts.

        Args:
            seed: For the split. Anything that `numpy.random.default_rng` takes.

        Returns:
            A row for each `order` and `prior`, the best first: the `log_loss` of a held-out row,
            and its `error`. All are scored on the same rows, so they differ by chance far less.

        >>> many = {name: values * 10 for name, values in stars.items()}
        >>> list(catsieve.run(job, catalog=many, output="many", workers=0).subsample().validate())
        ['order', 'prior', 'log_loss', 'error']
        """
        return Validation.of(self.cells, seed, orders=6).table()

    def posterior(self, coords: Any = None, /, **axes: Any) -> Any:
        """Return the posterior at each point.

        Args:
            coords: The positions.
            **axes: The values on each axis.

        Returns:
            A frozen `scipy.stats.beta`, in the shape of the arguments.

        >>> float(sf.posterior(here, g=1, c=0).cdf(0.5))
        0.1875
        """
        from scipy import stats

        points = self._locate(coords, axes)
        shapes = self.cells.estimator.posterior(points.keys)
        return stats.beta(*(shape.reshape(points.shape)[()] for shape in shapes))

    def sample(
        self, coords: Any = None, /, *, draws: int = 1, seed: Any = None, **axes: Any
    ) -> Floats:
        """Return draws of the whole function, at each point.

        A seed names one draw of the whole function, whichever points are asked for, and different
        functions draw apart. Points in one cell share a draw. Under the hierarchical prior, cells
        also move together as far as they were learnt together, so that sums scatter as they should.

        Args:
            coords: The positions.
            draws: How many.
            seed: Anything that `numpy.random.default_rng` takes.
            **axes: The values on each axis.

        Returns:
            An array with the draws along a new first dimension.

        >>> sf.sample(here, g=[1, 3], c=0, draws=100, seed=1).shape
        (100, 2)
        """
        points = self._locate(coords, axes)
        cells, cell_of_point = np.unique(points.keys, return_inverse=True)
        drawn = self.cells.estimator.draw(cells, Noise.seeded(seed, draws).of(self.name))
        return drawn.T[:, cell_of_point].reshape(draws, *points.shape)

    def table(self, *, level: float = ONE_SIGMA) -> "pd.DataFrame":
        """Return every occupied cell.

        Args:
            level: The probability between `low` and `high`.

        Returns:
            A row for each cell: `healpix`, the edges of its bins, and the columns of `estimate`.

        >>> sf.table()[["g_low", "g_high", "n", "k"]]
           g_low  g_high  n  k
        0    0.0     2.0  4  3
        1    2.0     4.0  4  1
        """
        import pandas as pd

        return pd.concat(self.cells.frames(level), ignore_index=True)

    def tables(self, *, level: float = ONE_SIGMA) -> Iterator["pd.DataFrame"]:
        """Yield `table` in parts, for a cube that is too large to hold.

        Args:
            level: The probability between `low` and `high`.

        Returns:
            An iterator of DataFrames.

        >>> sum(len(part) for part in sf.tables())
        2
        """
        return self.cells.frames(level)

    def with_prior(self, prior: str | dict[str, float]) -> "SelectionFunction":
        """Change the prior, with no new scan.

        Args:
            prior: As in a job: "uniform", "jeffreys", "hierarchical" or {"alpha": 2, "beta": 5}.

        Returns:
            The same counts under that prior.

        >>> float(sf.with_prior("jeffreys").query(here, g=1, c=0))
        0.7
        """
        estimator = self.cells.estimator
        estimator.refuse_counting("a prior")
        choice = Document.of({"prior": prior}, "with_prior").validate(PriorChoice)
        shapes = prior_shapes(choice.prior)
        changed = replace(
            bayesian(estimator.cube, estimator.names, shapes), within=estimator.within
        )
        return SelectionFunction(replace(self.cells, estimator=changed))

    def with_order(self, order: int) -> "SelectionFunction":
        """Sum the counts into coarser pixels.

        Args:
            order: A HEALPix order, no higher than the present one.

        Returns:
            The selection function at that order.

        >>> sf.with_order(0).grid.pixels
        12
        """
        return SelectionFunction(self.cells.onto(*regrid.lower_order(self.grid, order)))

    def rebin(self, **axes: int | Sequence[float]) -> "SelectionFunction":
        """Sum the counts into wider bins.

        Args:
            **axes: `g=5` joins each five bins, and `g=[3, 13, 20]` keeps only these edges.

        Returns:
            The selection function in those bins.

        >>> float(sf.rebin(g=2).query(here, g=1, c=0))
        0.5
        """
        return SelectionFunction(self.cells.onto(*regrid.merge_bins(self.grid, axes)))

    def sum_out(self, *names: str) -> "SelectionFunction":
        """Sum the counts over some axes. Rows that were missing or outside on them stay out.

        Args:
            *names: The axes, and "sky" for the pixels.

        Returns:
            The selection function of what is left.

        >>> sf.sum_out("sky", "c").estimate(g=3)["n"].item()
        4
        """
        return SelectionFunction(self.cells.onto(*regrid.drop(self.grid, names)))

    def __add__(self, other: "SelectionFunction") -> "SelectionFunction":
        """Add the counts of two catalogs that share no row."""
        if not isinstance(other, SelectionFunction):
            return NotImplemented
        return SelectionFunction(added(self.cells, other.cells))

    def ratio(self, other: "SelectionFunction") -> "SelectionFunction":
        """Return scale factors: this function over another, such as data over simulation.

        Args:
            other: One on the same grid, from other rows.

        Returns:
            The ratio with its intervals, to query, tabulate, rebin, plot and export.

        >>> sf.ratio(sf.with_prior("jeffreys")).query(here, g=1, c=0).round(2).item()
        0.95
        """
        return SelectionFunction(RatioMap.of(self.cells, other.cells))

    def healpix_map(self, column: str = "mean", /, *, level: float = ONE_SIGMA, **axes: Any) -> Any:
        """Return one bin's map of the whole sky.

        Args:
            column: A column of `estimate`.
            level: The probability between `low` and `high`.
            **axes: One value on each axis, which chooses the bin.

        Returns:
            A NESTED array in the grid's frame. Pass `nest=True` to healpy.

        >>> int(sf.healpix_map("n", g=1, c=0).sum())
        4
        """
        return dense.healpix_map(self.cells.estimator, self.cells.bin_of(axes), column, level)

    def pixel_centres(self, pixels: Any = None) -> Any:
        """Return the centres of pixels.

        Args:
            pixels: Their NESTED numbers. The default is all of them.

        Returns:
            A SkyCoord in the grid's frame.

        >>> sf.pixel_centres().shape
        (48,)
        """
        return dense.pixel_centres(self.grid, pixels)

    def to_xarray(self, *, level: float = ONE_SIGMA) -> Any:
        """Return the columns of `estimate` for every cell, occupied or not.

        Args:
            level: The probability between `low` and `high`.

        Returns:
            An `xarray.Dataset`. Its `status` is a code, which its attributes name.

        >>> sf.to_xarray()["mean"].dims
        ('healpix', 'g', 'c')
        """
        return dense.to_xarray(self.cells.estimator, self.name, self.cells.units, level)

    def export(
        self,
        path: PathLike,
        *,
        format: str | None = None,
        overwrite: bool = False,
        level: float = ONE_SIGMA,
    ) -> str:
        """Write a file for another program.

        Args:
            path: The file.
            format: "csv", "nc", "fits", "root" or "gaiaunlimited". The default is its suffix.
            overwrite: Whether to replace a file that exists.
            level: The probability between `low` and `high`.

        Returns:
            A sentence on how to read the file.

        >>> print(sf.export("rvs.csv"))
        Wrote rvs.csv. It has a row for each occupied cell. Pixels: HEALPix order 1, ICRS, NESTED.
        """
        from catsieve.selection.export.formats import export

        return export(self.cells, path, format, dense.checked_level(level), overwrite=overwrite)

    def plot_sky(
        self,
        quantity: str = "mean",
        /,
        *,
        ax: Any = None,
        zoom: bool | None = None,
        frame: str | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: Any = None,
        **axes: Any,
    ) -> Any:
        """Draw a map of the sky.

        Args:
            quantity: "mean", "error", "n" or "k".
            ax: The matplotlib axes to draw on. The default is a new figure.
            zoom: Whether to show only the occupied field. The default is to, if it is small.
            frame: "icrs" or "galactic". The default is that of the pixels.
            vmin, vmax: The ends of the colour scale. By default they follow the data.
            cmap: A matplotlib colour map, or its name.
            **axes: One value on an axis, which chooses the bin. An axis that is left out is summed.

        Returns:
            The axes.

        >>> sf.plot_sky(g=1).get_title()
        'rvs: 0 ≤ g < 2'
        """
        from catsieve.drawing.view import View
        from catsieve.selection.plots.sky import plot_sky

        view = View.of(self.cells.estimator.cube, zoom, frame)
        return plot_sky(self.cells, quantity, ax, view, axes, Colours(vmin, vmax, cmap))

    def plot_comparison(
        self,
        other: "SelectionFunction",
        names: tuple[str, str] = ("this", "other"),
        /,
        *,
        ax: Any = None,
        **axes: Any,
    ) -> Any:
        """Draw this map, another and their difference, whatever their grids.

        Args:
            other: The second selection function.
            names: What to call the two.
            ax: Three matplotlib axes to draw on. The default is a new figure.
            **axes: As for `plot_sky`.

        Returns:
            The three axes.

        >>> sf.plot_comparison(sf.with_order(0), ("fine", "coarse"), g=1)[2].get_title()
        'fine − coarse'
        """
        from catsieve.selection.plots.sky import plot_comparison

        return plot_comparison(self.cells, other.cells, names, axes, ax)

    def plot_axis(
        self,
        name: str,
        *,
        ax: Any = None,
        level: float = ONE_SIGMA,
        label: str | None = None,
        **axes: Any,
    ) -> Any:
        """Plot the estimate and its band along one axis, with all else summed.

        Args:
            name: The axis.
            ax: The matplotlib axes to draw on. The default is a new figure.
            level: The probability within the band.
            label: For the legend. The default is the subsample's name.
            **axes: One value on another axis, which chooses its bin instead of the sum.

        Returns:
            The axes.

        >>> sf.plot_axis("g").get_ylabel()
        'probability, with its 68% band'
        """
        from catsieve.selection.plots.bins import plot_axis

        return plot_axis(self.cells, name, ax, dense.checked_level(level), label, axes)

    def plot_plane(
        self,
        x: str,
        y: str,
        *,
        ax: Any = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: Any = None,
    ) -> Any:
        """Plot the estimate in the plane of two axes, with all else summed.

        Args:
            x: The axis that runs across.
            y: The axis that runs up.
            vmin, vmax, cmap: As for `plot_sky`.
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        >>> sf.plot_plane("g", "c").get_xlabel()
        'g'
        """
        from catsieve.selection.plots.bins import plot_plane

        return plot_plane(self.cells, x, y, ax, Colours(vmin, vmax, cmap))

    def __repr__(self) -> str:
        return f"<SelectionFunction {self.name}: {self.grid}>"
