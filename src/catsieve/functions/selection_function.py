"""The `SelectionFunction`: the one class through which users hold any function."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.binding.arguments import in_unit
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.drawing.style import Colours
from catsieve.errors import JobError, quoted
from catsieve.functions import dense, regrid, saved
from catsieve.functions.average import average
from catsieve.functions.base import Function
from catsieve.functions.correction import corrected
from catsieve.functions.counted import Counted
from catsieve.functions.counted import counted as as_counted
from catsieve.functions.effective import Population, effective
from catsieve.functions.fits import Fits
from catsieve.functions.learnt import under_prior
from catsieve.functions.points import Arguments
from catsieve.functions.product import Product, ratio
from catsieve.functions.randoms import randoms
from catsieve.functions.spec import RESERVED_NAMES, PriorChoice
from catsieve.functions.validation import Validation
from catsieve.prior.beta import ONE_SIGMA
from catsieve.spec.axis import AxisSection
from catsieve.spec.document import Document
from catsieve.storage.folder import PathLike
from catsieve.storage.record import Average

if TYPE_CHECKING:
    import pandas as pd


class SelectionFunction:
    """The probability that a row of the parent sample is in the subsample, cell by cell.

    Efficiency maps, ratios and products are of this class too.

    Its methods take a point as `coords`, a SkyCoord in any frame, and a keyword for each axis.
    `coords` is left out if the grid has no sky, and an axis that is a map is looked up there unless
    it is given. All broadcast together, a masked value is missing,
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

    def __init__(self, function: Function) -> None:
        self.function = function

    @property
    def name(self) -> str:
        """The subsample's name."""
        return self.function.name

    @property
    def grid(self) -> Grid:
        """The pixels and the axes."""
        return self.function.grid

    @property
    def rows(self) -> dict[str, int]:
        """How many rows were `read`, `cut`, `missing`, `outside` and `used`."""
        return asdict(self.function.counts) if self.function.counts else {}

    def _arguments(self, coords: Any, axes: Mapping[str, Any], *further: Any) -> Arguments:
        return self.function.signature.arguments(coords, axes, *further)

    def _refuse_axes_called(self, method: str, *options: str) -> None:
        if taken := [axis.name for axis in self.grid.axes if axis.name in options]:
            raise JobError(
                f"`{method}` has its own {quoted(taken)}. Give that axis another name first, as in "
                f'sf.rename({taken[0]}="x").'
            )

    def _claim_for_axes(self, axes: dict[str, Any], **options: Any) -> list[Any]:
        """Move each option that has an axis' name to `axes`, and return the options after that."""
        for name in options.keys() & {axis.name for axis in self.grid.axes}:
            is_frame = name == "frame" and str(options[name]).lower() in ("icrs", "galactic")
            if options[name] is not None and not is_frame:
                axes[name] = options[name]
                options[name] = None
        return list(options.values())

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
        given = self._arguments(coords, axes)
        return given.shaped(self.function.mean(given.points, interpolate))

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
            If the job has variations, `syst` is their shifts in quadrature.

        >>> sf.estimate(here, g=[1, 9], c=0)[["n", "k", "status"]]
           n  k   status
        0  4  3       ok
        1  0  0  outside
        """
        points = self._arguments(coords, axes).points
        level = dense.checked_level(level)
        return dense.as_table(self.function.describe(points, level, interpolate))

    def average(self, coords: Any = None, /, *, weights: Any = 1.0, **axes: Any) -> Average:
        """Return the mean over some rows, with the function's own error.

        That error has all the correlations: between rows in one cell, between cells that were
        learnt or fitted together, and between factors that are the same function.

        Args:
            coords: The rows' positions.
            weights: Their weights in the mean.
            **axes: Their values on each axis.

        Returns:
            An object with `mean` and `error`. `rows` is how many rows had a value, and `left_out`
            how many had none. `syst` is from any variations.

        >>> round(sf.average(here, g=[1, 3], c=0, weights=[3, 1]).mean, 3)
        0.583
        """
        self._refuse_axes_called("average", "weights")
        given = self._arguments(coords, axes, weights)
        return average(
            self.function, given.points, given.further[0].require("biuf", "`weights`").floats()
        )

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
        given = self._arguments(coords, axes)
        return given.shaped(self.function.weights(given.points, counted=counted))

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
        self._refuse_axes_called("correct", "by", "edges")
        # A Quantity's edges may be in another unit.
        edges = in_unit(edges, str(getattr(by, "unit", None) or ""))
        section = Document.of({"edges": np.asarray(edges)}, "correct").validate(AxisSection)
        axis = Bins("by", section.edges or ())
        given = self._arguments(coords, axes, by)
        axis.check(given.further[0])
        return corrected(self.function, given.points, axis, given.further[0], counted)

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
        return Validation.of(as_counted(self.function, "validation"), seed, orders=6).table()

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

        function = as_counted(self.function, "a posterior")
        given = self._arguments(coords, axes)
        estimator = function.estimator.plain_counts("a posterior")
        return stats.beta(*map(given.shaped, estimator.posterior(function.keys(given.points))))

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
        noise = _noise(seed, draws)
        given = self._arguments(coords, axes)
        drawn = self.function.draw(given.points, noise)
        return drawn.T.reshape(draws, *given.shape)

    def effective(
        self,
        coords: Any,
        distmod: Any,
        /,
        *,
        magnitudes: Sequence[str] = (),
        extinction: Mapping[str, Any] | None = None,
        weights: Any = None,
        draws: int | None = None,
        seed: Any = None,
        **axes: Any,
    ) -> Floats:
        """Return the share of a population that is selected, by sight line and distance.

        Where the function has no value, it counts as 0.

        Args:
            coords: The sight lines. The centres of fields stand for those fields.
            distmod: The distance moduli: one list for all, or sight lines by distances.
            magnitudes: The axes to which `distmod` is added.
            extinction: What is added to some axes, colours too, each as sight lines by distances.
            weights: Those of the population's members. The default is equal ones.
            draws, seed: As for `sample`. With no `draws`, it uses the posterior mean.
            **axes: The members' intrinsic values, such as an isochrone's.

        Returns:
            An array of sight lines by distances. Any draws are along a new first dimension.

        >>> sf.effective(here, [0, 2, 4], magnitudes=["g"], g=[0.5, 1.5], c=0).round(2).tolist()
        [0.67, 0.33, 0.0]
        """
        self._refuse_axes_called("effective", "magnitudes", "extinction", "weights")
        noise = None if draws is None else _noise(seed, draws)
        population = Population.of(self.function, axes, weights)
        dimming = {} if extinction is None else extinction
        return effective(self.function, coords, distmod, magnitudes, dimming, population, noise)

    def randoms(self, n: int, /, *, seed: Any = None, weights: Any = None, **axes: Any) -> Any:
        """Return random positions within the footprint, as dense as the function.

        They also pass each term of the job's `where` that has only maps, `ra` and `dec`.

        Args:
            n: How many.
            seed: Anything that `numpy.random.default_rng` takes.
            weights: Those of the population's members. The default is equal ones.
            **axes: One value on each axis, or a population's true values, over which the function
                is averaged. An axis that is a map is looked up at each position.

        Returns:
            An ICRS SkyCoord.

        >>> bool(sf.randoms(100, seed=1, g=1, c=0).separation(here).deg.max() < 45)
        True
        """
        self._refuse_axes_called("randoms", "weights")
        if not self.function.signature.takes_positions:
            raise JobError("this result has no `sky` and no map, so it has no randoms.")
        return randoms(self.function, n, Population.of(self.function, axes, weights), seed)

    def table(self, *, level: float = ONE_SIGMA) -> "pd.DataFrame":
        """Return every occupied cell.

        Args:
            level: The probability between `low` and `high`.

        Returns:
            A row for each cell: `healpix` or `field`, the edges of its bins, and the columns of
            `estimate`.

        >>> sf.table()[["g_low", "g_high", "n", "k"]]
           g_low  g_high  n  k
        0    0.0     2.0  4  3
        1    2.0     4.0  4  1
        """
        import pandas as pd

        return pd.concat(dense.tables(self.function, level), ignore_index=True)

    def tables(self, *, level: float = ONE_SIGMA) -> Iterator["pd.DataFrame"]:
        """Yield `table` in parts, for a cube that is too large to hold.

        Args:
            level: The probability between `low` and `high`.

        Returns:
            An iterator of DataFrames.

        >>> sum(len(part) for part in sf.tables())
        2
        """
        return dense.tables(self.function, level)

    def _fits(self) -> Fits:
        if (fits := as_counted(self.function, "a list of fits").fits) is None:
            raise JobError(
                "this function has no fits. They come with a job's own map from sWeights, from "
                "format 3 on, and not with a sum, a saved function or an export."
            )
        return fits

    @property
    def fits(self) -> "pd.DataFrame":
        """The fits behind a map from sWeights: a row for each part and side.

        The columns are its bins, `side`, `rows`, each parameter with its `_error`, `chi2`, `ndf`
        and `status`. Under `shapes: shared`, the side is "both".
        """
        return self._fits().table()

    def plot_fit(
        self, observable: str | None = None, /, *, ax: Any = None, log: bool = False, **axes: Any
    ) -> Any:
        """Plot the fits of the rows that pass and that fail in one cell, with their pulls.

        Args:
            observable: Which of several to project on. The default is the first.
            ax: Two matplotlib axes to draw on. The default is a new figure.
            log: Whether the counts have a logarithmic scale.
            **axes: One value on each axis of the map, and of any split.

        Returns:
            The axes, of the rows that pass first.

        >>> import numpy as np
        >>> rng = np.random.default_rng(1)
        >>> probes = {"mass": np.append(rng.normal(5, 0.2, 900), rng.uniform(0, 10, 900))}
        >>> probes |= {"pt": rng.uniform(0, 2, 1800), "iso": rng.random(1800)}
        >>> shapes = {"signal": {"shape": "gaussian"}, "background": {"shape": "uniform"}}
        >>> model = {"observable": "mass", "range": [0, 10], "components": shapes}
        >>> by_pt = {"axes": {"pt": {"edges": [0, 1, 2]}}, "subsamples": {"id": "iso < 0.8"}}
        >>> job = {"sweights": model, "selection": by_pt | {"weight": "sw_signal"}}
        >>> efficiency = catsieve.run(job, catalog=probes, output="probes", workers=0).subsample()
        >>> [side.get_title() for side in efficiency.plot_fit(pt=1.5)]
        ['pass id: 1 ≤ pt < 2', 'fail id: 1 ≤ pt < 2']
        """
        fits = self._fits()
        for name in axes.keys() - fits.axis_names:
            self.grid.place_of(name)
        return fits.plot(axes, observable, ax, log)

    def with_prior(self, prior: str | dict[str, float]) -> "SelectionFunction":
        """Change the prior, with no new scan.

        Args:
            prior: As in a job: "uniform", "jeffreys", "hierarchical", "none" or {"alpha": 2,
            "beta": 5}.

        Returns:
            The same counts under that prior.

        >>> float(sf.with_prior("jeffreys").query(here, g=1, c=0))
        0.7
        """
        choice = Document.of({"prior": prior}, "with_prior").validate(PriorChoice)

        def changed(function: Counted) -> Counted:
            old = function.estimator.plain_counts("a prior")
            new = under_prior(old.cube, old.names, choice.prior, old.within)
            return replace(function, estimator=replace(new, pairs=old.pairs))

        return SelectionFunction(as_counted(self.function, "a prior").each_varied(changed))

    def clamp(self) -> "SelectionFunction":
        """Give a point beyond an axis the value of the nearest bin, as experiments do.

        Returns:
            The same function, whose outer bins go on for ever. Nothing measured it out there.

        >>> sf.clamp().query(here, g=[3, 9], c=0).round(2).tolist()
        [0.33, 0.33]
        """
        return SelectionFunction(self.function.clamped())

    def with_order(self, order: int) -> "SelectionFunction":
        """Sum the counts into coarser pixels.

        Args:
            order: A HEALPix order, no higher than the present one.

        Returns:
            The selection function at that order.

        >>> sf.with_order(0).grid.pixels
        12
        """
        return SelectionFunction(self.function.onto(*regrid.lower_order(self.grid, order)))

    def rebin(self, **axes: int | Sequence[float]) -> "SelectionFunction":
        """Sum the counts into wider bins.

        Args:
            **axes: `g=5` joins each five bins, and `g=[3, 13, 20]` keeps only these edges.

        Returns:
            The selection function in those bins.

        >>> float(sf.rebin(g=2).query(here, g=1, c=0))
        0.5
        """
        return SelectionFunction(self.function.onto(*regrid.merge_bins(self.grid, axes)))

    def sum_out(self, *names: str) -> "SelectionFunction":
        """Sum the counts over some axes. Rows that were missing or outside on them stay out.

        Args:
            *names: The axes, and "sky" for the pixels.

        Returns:
            The selection function of what is left.

        >>> sf.sum_out("sky", "c").estimate(g=3)["n"].item()
        4
        """
        return SelectionFunction(self.function.onto(*regrid.drop(self.grid, names)))

    def __add__(self, other: "SelectionFunction") -> "SelectionFunction":
        """Add the counts of two catalogs that share no row."""
        if not isinstance(other, SelectionFunction):
            return NotImplemented
        first, second = (as_counted(sf.function, "adding") for sf in (self, other))
        return SelectionFunction(first.plus(second))

    def __mul__(self, other: Any) -> "SelectionFunction":
        """Multiply by another function, or by a callable, as `catsieve.product` does."""
        return (
            product(self, other)
            if isinstance(other, SelectionFunction) or callable(other)
            else NotImplemented
        )

    __rmul__ = __mul__

    def rename(self, **names: str) -> "SelectionFunction":
        """Give axes other names. In a product, it still moves as one with the original.

        Args:
            **names: The new name of each axis that is to change, as in `P="K1_P"`.

        Returns:
            The same function under those names.

        >>> float(sf.rename(g="mag").query(here, mag=1, c=0).round(2))
        0.67
        """
        for old, new in names.items():
            if old not in self.function.signature.further_axes:
                self.grid.place_of(old)
            if not isinstance(new, str) or not new or new in RESERVED_NAMES:
                raise JobError(f"an axis cannot be called {new!r}.")
        return SelectionFunction(self.function.renamed(names))

    def ratio(self, other: "SelectionFunction") -> "SelectionFunction":
        """Return scale factors: this function over another, such as data over simulation.

        Args:
            other: One on the same grid, from other rows. Or else a subsample of the same rows whose
                condition is part of this one's, as `A` is of `A AND B`. That gives p(B given A).

        Returns:
            The ratio with its intervals, to use like any other function.

        >>> sf.ratio(sf.with_prior("jeffreys")).query(here, g=1, c=0).round(2).item()
        0.95
        """
        return SelectionFunction(ratio(self.function, other.function))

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
        return dense.healpix_map(self.function, self.function.bin_of(axes), column, level)

    def areas(self) -> Floats:
        """Return the square degrees of each pixel that lie within the footprint.

        Returns:
            A NESTED array in the grid's frame. With no footprint, every pixel is whole. For
            fields, it is in their order, and an overlap counts toward the nearest centre.

        >>> round(sf.areas().sum())
        41253
        """
        return dense.areas(self.function)

    def pixel_centres(self, pixels: Any = None) -> Any:
        """Return the centres of pixels, or of fields.

        Args:
            pixels: Their NESTED numbers, or places in the table of fields. The default is all of
            them.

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
        return dense.to_xarray(self.function, level)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Store the function as a result, for `open`, `show`, `report`, `apply` and `export`.

        Args:
            path: The folder.
            overwrite: Whether to replace an earlier result.

        Returns:
            The folder's path.

        >>> catsieve.open((sf * sf).save("squared")).subsample().name
        'rvs'
        """
        return saved.save(self.function, path, overwrite=overwrite).path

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
            format: "csv", "nc", "fits", "root", "json" or "gaiaunlimited". The default is its
            suffix.
            overwrite: Whether to replace a file that exists.
            level: The probability between `low` and `high`.

        Returns:
            A sentence on how to read the file.

        >>> print(sf.export("rvs.csv"))
        Wrote rvs.csv. It has a row for each occupied cell. Pixels: HEALPix order 1, ICRS, NESTED.
        """
        from catsieve.functions.export.formats import export

        return export(self.function, path, format, dense.checked_level(level), overwrite=overwrite)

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
            **axes: One value on an axis, which chooses the bin. An axis that is left out is summed,
                or looked up if it is a map.

        Returns:
            The axes.

        >>> sf.plot_sky(g=1).get_title()
        'rvs: 0 ≤ g < 2'
        """
        from catsieve.functions.plots.sky import plot_sky, view_of

        if "quantity" not in [axis.name for axis in self.grid.axes]:
            quantity = axes.pop("quantity", quantity)
        options = {"frame": frame, "vmin": vmin, "vmax": vmax, "cmap": cmap}
        frame, vmin, vmax, cmap = self._claim_for_axes(axes, **options)
        view = view_of(self.function, zoom, frame)
        return plot_sky(self.function, quantity, ax, view, axes, Colours(vmin, vmax, cmap))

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
        from catsieve.functions.plots.sky import plot_comparison

        return plot_comparison(self.function, other.function, names, axes, ax)

    def plot_axis(
        self,
        name: str,
        *,
        ax: Any = None,
        level: float = ONE_SIGMA,
        label: str | None = None,
        **axes: Any,
    ) -> Any:
        """Plot the estimate along one axis, with all else summed.

        An efficiency or a scale factor is drawn as points with error bars, and else as a band.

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
        from catsieve.functions.plots.bins import plot_axis

        (label,) = self._claim_for_axes(axes, label=label)
        return plot_axis(self.function, name, ax, dense.checked_level(level), label, axes)

    def plot_ratio(
        self,
        name: str,
        labels: tuple[str, str] = ("data", "simulation"),
        /,
        *,
        ax: Any = None,
        level: float = ONE_SIGMA,
        **axes: Any,
    ) -> Any:
        """Plot the two functions of a `ratio` along one axis, with the ratio below them.

        Args:
            name: The axis.
            labels: What to call the two.
            ax, level, **axes: As for `plot_axis`.

        Returns:
            The upper axes.

        >>> sf.ratio(sf.with_prior("jeffreys")).plot_ratio("g").child_axes[0].get_ylabel()
        'data / simulation'
        """
        from catsieve.functions.plots.bins import plot_ratio

        return plot_ratio(self.function, name, ax, dense.checked_level(level), labels, axes)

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

        Up to 12 bins along each, every cell has its number, and half its 68% interval.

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
        from catsieve.functions.plots.bins import plot_plane

        return plot_plane(self.function, x, y, ax, Colours(vmin, vmax, cmap))

    def __repr__(self) -> str:
        return f"<SelectionFunction {self.name}: {self.grid}>"


def _noise(seed: Any, draws: int) -> Noise:
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise JobError(f"`draws` is a whole number from 1, but got {draws!r}.")
    return Noise.seeded(seed, int(draws))


def product(*factors: Any, name: str | None = None) -> SelectionFunction:
    """Multiply functions. Axes are matched by name, and the grids may differ.

    Args:
        *factors: Selection functions, efficiency maps, ratios, or callables `f(coords, **axes)`.
            A callable gets an ICRS SkyCoord and arrays, and returns a factor for each point.
        name: For its columns in `apply`. The default joins the factors' names.

    Returns:
        The product, which has a value wherever every factor has one.

    >>> import catsieve
    >>> job = {"selection": {"axes": {"g": {"edges": [0, 9]}}, "subsamples": {"faint": "g > 2"}}}
    >>> sf = catsieve.run(job, catalog={"g": [1, 3, 4]}, output="factor", workers=0).subsample()
    >>> catsieve.product(sf, lambda coords, g: g / 10).query(g=5).round(2).item()
    0.3
    """
    parts = [part.function if isinstance(part, SelectionFunction) else part for part in factors]
    joined = Product.of(parts, [1] * len(parts), name)
    if len(joined.factors) == 1 and not joined.formulas:
        return SelectionFunction(replace(joined.factors[0].function, name=joined.name))
    return SelectionFunction(joined)
