"""A function that was counted: one subsample's estimates by cell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints, distinct
from catsieve.catalog.units import conflict
from catsieve.cube.codes import OUTSIDE
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.runs import Runs
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.errors import JobError
from catsieve.expression.values import Values
from catsieve.functions import interpolation, regrid
from catsieve.functions.base import Function, Recognition
from catsieve.functions.estimators import Columns, Estimator
from catsieve.functions.fits import Fits
from catsieve.functions.footprint import Footprint
from catsieve.functions.lookups import MapLookup, lookups_of
from catsieve.functions.points import Pixels, Points
from catsieve.functions.recipe import Recipe
from catsieve.storage.record import RowCounts
from catsieve.storage.sky_map import SkyMap

_STRAYS = 1e-3  # the share of rows that may change cell, as between a Gaia id and its position


@dataclass(frozen=True, repr=False, eq=False)
class Counted(Function):
    name: str
    grid: Grid  # the estimator's, but perhaps with other names for the axes
    estimator: Estimator
    counts: RowCounts | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    footprint: Footprint | None = None
    origins: frozenset[str] = frozenset()  # marks of the files that were counted
    recipe: Recipe | None = None  # None for another program's file
    fits: Fits | None = None  # behind a job's own map from sWeights
    variations: Mapping[str, "Counted | None"] = field(default_factory=dict)  # None if it failed
    maps: Mapping[str, SkyMap] = field(
        default_factory=dict
    )  # that its axes use, by the job's names

    @cached_property
    def lookups(self) -> dict[str, MapLookup]:
        found = lookups_of(self.recipe, self.maps) if self.recipe and self.maps else {}
        return {axis.name: found[axis.name] for axis in self.grid.axes if axis.name in found}

    @property
    def looked_up(self) -> dict[str, frozenset[str]]:
        # A variation that takes the axis from elsewhere would have no value for it.
        varied = [own.lookups for own in self.variations.values() if own]
        return {
            name: lookup.names
            for name, lookup in self.lookups.items()
            if all(name in lookups for lookups in varied)
        }

    def completed(self, points: Points) -> Points:
        return points.completed(self.lookups)

    @property
    def quantity(self) -> str:
        return self.estimator.quantity

    @property
    def recipes(self) -> list[Recipe]:
        return [self.recipe] if self.recipe else []

    @property
    def takes_pixels(self) -> bool:
        return not (self.footprint or self.lookups or isinstance(self.grid.sky, Fields))

    @property
    def can_be_summed(self) -> bool:
        return self.estimator.has_counts

    @property
    def fills_empty_cells(self) -> bool:
        return self.estimator.fills_empty_cells

    @property
    def unreachable(self) -> float:
        return self.estimator.unreachable

    @cached_property
    def identity(self) -> str:
        """The same for one function under any names of its axes, and different for any other."""
        return f"{self.name} {self.estimator.digest}"

    def keys(self, points: Points) -> Ints:
        points = self.completed(points)
        if not isinstance(points.place, Pixels):
            return points.keys(self.grid, self.footprint)
        keys = points.keys(self.grid)
        if self.footprint:
            keys = self._within_footprint(keys, points.place.are_beyond(self.footprint))
        return keys

    def _within_footprint(self, keys: Ints, is_beyond: NDArray[np.bool_]) -> Ints:
        # A sliver of the footprint may be too thin to show in a pixel's area, and yet hold a row.
        is_beyond = is_beyond & (keys >= 0)
        is_beyond[is_beyond] = ~self.estimator.is_occupied(keys[is_beyond])
        return np.where(is_beyond, OUTSIDE, keys)

    def _on_axes(self, points: Points) -> list[Values]:
        return [self.completed(points).values[axis.name] for axis in self.grid.axes]

    def in_cells(self, keys: Ints, level: float | None) -> Columns:
        if self.footprint:
            is_beyond = self.coverage(np.maximum(keys, 0) // self.grid.bins) == 0
            keys = self._within_footprint(keys, is_beyond)
        columns = self.estimator.describe(keys, level)
        if level is None:
            return columns
        return self._with_syst(columns, lambda other: other.in_cells(keys, None)["mean"])

    @property
    def variation_names(self) -> list[str]:
        return list(self.variations)

    def varied(self, name: str) -> "Counted | None":
        return self.variations.get(name, self)

    def each_varied(self, change: Callable[["Counted"], "Counted"]) -> "Counted":
        """Return the function after a change, which each of its variations undergoes too."""
        variations = {name: own and change(own) for name, own in self.variations.items()}
        return replace(change(self), variations=variations)

    def each_with(
        self, other: "Counted", join: Callable[["Counted", "Counted"], "Counted"]
    ) -> "Counted":
        """Return two functions joined. Variations of one name go together."""
        variations = {}
        for name in {**self.variations, **other.variations}:
            ours = self.varied(name)
            theirs = other.varied(name)
            variations[name] = ours and theirs and replace(join(ours, theirs), variations={})
        return replace(join(self, other), variations=variations)

    def clamped(self) -> "Counted":
        return self.each_varied(lambda own: replace(own, grid=regrid.opened(own.grid)))

    def estimates(self, points: Points, level: float | None, interpolate: bool) -> Columns:
        keys = self.keys(points)
        cells, cell_of_point = points.distinct(keys)
        by_cell = self.estimator.describe(cells, level)
        columns = {name: values[cell_of_point] for name, values in by_cell.items()}
        if not interpolate:
            return columns
        shifts = interpolation.logit_shifts(self.estimator, keys, self._on_axes(points))
        return interpolation.interpolated(columns, shifts)

    def mean(self, points: Points, interpolate: bool = False) -> Floats:
        if interpolate:
            return super().mean(points, interpolate)
        return self.estimator.mean(self.keys(points))

    def draw(self, points: Points, noise: Noise) -> Floats:
        cells, cell_of_point = points.distinct(self.keys(points))
        return self.estimator.draw(cells, noise.of(self.identity))[cell_of_point]

    def weights(self, points: Points, *, counted: bool, flat: bool = False) -> Floats:
        cells, cell_of_point = points.distinct(self.keys(points))
        weights = self.estimator.weights(cells, counted=counted)[cell_of_point]
        if flat:
            return weights
        factors = interpolation.odds_factors(
            self.estimator, cells, cell_of_point, self._on_axes(points)
        )
        return weights + (weights - 1) * (factors - 1)

    def recognise(self, points: Points) -> Recognition:
        successes = self.estimator.successes
        if successes is None:
            return Recognition(could_be_counted=False, are_all_counted=False)
        cells, rows = np.unique(self.keys(points), return_counts=True)
        strays = _STRAYS * points.length
        too_many = np.maximum(rows - self.estimator.sums(cells)["k"], 0).sum()
        could_be = bool(too_many <= strays)
        return Recognition(could_be, could_be and abs(points.length - successes) <= strays)

    def labels(self, points: Points) -> list[NDArray[Any]]:
        return [self.keys(points)]

    def occupied(self) -> Iterator[Cube]:
        names = self.estimator.names
        for shard in self.estimator.cube:
            yield Cube(
                shard.keys, {name: shard.sums[names[name]] for name in "nk" if name in names}
            )

    def reach(self) -> Runs:
        if self.grid.sky is None:
            return Runs.whole_sky()
        if isinstance(self.grid.sky, Fields):
            return self.grid.sky.reach()
        order = self.grid.sky.order
        by_shard = [distinct(shard.keys // self.grid.bins) for shard in self.estimator.cube]
        pixels = np.concatenate(by_shard)
        coarser = order - self.estimator.filled_order(order)
        filled = Runs.of_pixels(distinct(pixels >> 2 * coarser), order - coarser)
        if self.footprint is None:
            return filled
        within = Runs.common([filled, self.footprint.runs(self.grid.sky.frame)])
        return within | Runs.of_pixels(pixels, order)

    def renamed(self, names: Mapping[str, str]) -> "Counted":
        return self.each_varied(lambda own: own._renamed(names))

    def _renamed(self, names: Mapping[str, str]) -> Self:
        units = {names.get(name, name): unit for name, unit in self.units.items()}
        recipe = self.recipe and self.recipe.renamed(names)
        return replace(self, grid=regrid.renamed(self.grid, names), units=units, recipe=recipe)

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "Counted":
        return self.each_varied(lambda own: own._onto(grid, bins))

    def _onto(self, grid: Grid, bins: Sequence[Ints | None]) -> Self:
        footprint = self.footprint if grid.sky else None
        estimator = self.estimator.onto(grid, bins)
        return replace(self, grid=grid, estimator=estimator, footprint=footprint)

    def prepared(self) -> Self:
        self.estimator.prepare()
        for varied in filter(None, self.variations.values()):
            varied.prepared()
        return self

    def plus(self, other: "Counted") -> "Counted":
        """Add the counts of a catalog that shares no row with this one."""
        refuse_unlike(self, other)
        self.estimator.plus(other.estimator)  # which refuses two of different kinds
        if self.recipe and other.recipe and self.recipe.definition != other.recipe.definition:
            raise JobError(
                f'"{self.name}" and "{other.name}" are not defined alike, so their successes do '
                "not add. Write the subsample, and any weight, in the same way in both jobs."
            )
        if self._map_digests != other._map_digests:
            raise JobError(
                "the two take their axes from different maps, so a sum could use neither."
            )
        if self.origins & other.origins:
            raise JobError(
                "the two read the same file, whose rows may be counted twice. To join two cuts on "
                "one catalog, run one job with `where: (one cut) OR (the other)`."
            )
        return self.each_with(other, Counted._plus)

    @property
    def _map_digests(self) -> set[str]:
        return {map.record.digest for map in self.maps.values()}

    def _plus(self, other: "Counted") -> Self:
        estimator = self.estimator.plus(other.estimator)
        recipe = self.recipe or other.recipe
        if self.recipe and other.recipe:
            recipe = self.recipe.widened(other.recipe.where)
        return replace(
            self,
            estimator=estimator,
            counts=self.counts and other.counts and self.counts + other.counts,
            units={**other.units, **self.units},
            origins=self.origins | other.origins,
            recipe=recipe,
            fits=None,
        )

    def shares_rows_with(self, other: "Counted") -> bool:
        """Say whether the two are different subsamples of one parent."""
        if not (self.recipe and other.recipe and self.origins & other.origins):
            return False
        are_alike = self.recipe.definition == other.recipe.definition
        return not are_alike and self.counts == other.counts

    def given(self, other: "Counted") -> "Counted":
        """Return this subsample's share of another of the same parent, which must contain it."""
        assert self.recipe
        assert other.recipe
        is_nested = self.recipe.conditions >= other.recipe.conditions
        if not is_nested or self.estimator.successes is None:
            raise JobError(
                f'"{self.name}" and "{other.name}" are subsamples of the same rows, so their '
                "errors are related in a way that is not stored. For the share of one within the "
                "other, run a job that has the other's condition as its `where`."
            )
        return self.each_with(other, Counted._given)

    def _given(self, other: "Counted") -> Self:
        if self.estimator.pairs:
            raise JobError(
                "with candidates, the errors of one subsample within another are not stored. Run "
                "a job that has the other's condition in its `where`."
            )
        cube = _Conditional(self.estimator, other.estimator)
        return replace(self, estimator=self.estimator.on_cube(cube, within=()), counts=None)


class _Conditional(ShardedCube):
    """A cube whose trials are one subsample's successes, and whose successes are another's."""

    def __init__(self, inner: Estimator, outer: Estimator) -> None:
        super().__init__(outer.cube.grid, outer.cube.bounds[:-1].tolist())
        self._inner = inner
        self._outer = outer

    def load(self, index: int) -> Cube:
        shard = self._outer.cube.shard(index)
        trials = shard.sums[self._outer.names["k"]]
        keys = shard.keys[trials > 0]
        return Cube(keys, {"n": trials[trials > 0], "k": self._inner.sums(keys)["k"]})


def counted(function: Function, action: str) -> Counted:
    """Return a function that has cells of its own, or refuse the action."""
    if not isinstance(function, Counted):
        kind = "a product" if function.is_probability else "scale factors"
        raise JobError(f"{action} cannot take {kind}. Do that to each factor first.")
    return function


def refuse_unlike(first: Function, second: Function) -> None:
    if first.grid != second.grid:
        raise JobError(
            f"the grids differ, in frame, order, edges or the order of categories: "
            f"({first.grid}) and ({second.grid})."
        )
    if first.footprint != second.footprint:
        raise JobError("the two have different footprints.")
    common_units([first, second])


def common_units(functions: Sequence[Function]) -> dict[str, str]:
    units: dict[str, str] = {}
    for function in functions:
        for name, unit in function.units.items():
            if conflict(units.setdefault(name, unit), unit):
                raise JobError(f'"{name}" is in {units[name]} in one, and {unit} in the other.')
    return units
