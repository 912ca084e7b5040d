"""Functions that are multiplied and divided. Axes are matched by name."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.runs import Runs
from catsieve.cube.sparse import Cube
from catsieve.errors import JobError, quoted
from catsieve.functions import regrid
from catsieve.functions.base import Function, Recognition
from catsieve.functions.counted import Counted, common_units, refuse_unlike
from catsieve.functions.dense import refuse_too_large
from catsieve.functions.estimators import STATUSES, Columns
from catsieve.functions.footprint import overlap
from catsieve.functions.points import Points, Signature, cell_points
from catsieve.functions.recipe import Recipe

_WORST_FIRST = [STATUSES.index(name) for name in ("missing", "outside", "unphysical", "empty")]
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Factor:
    function: Counted
    power: int  # 1, or −1 for a divisor


@dataclass(frozen=True)
class Formula:
    """A user's callable, `f(coords, **axes)`. It is taken to have no error."""

    call: Callable[..., Any]
    power: int
    own_names: Mapping[str, str]  # of the axes that have been renamed since, by their new names

    @property
    def _keywords(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.call).parameters.values())[1:]

    @property
    def required(self) -> list[str]:
        """The axes that it cannot do without."""
        new_names = {own: new for new, own in self.own_names.items()}
        named = (p for p in self._keywords if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        return [new_names.get(p.name, p.name) for p in named if p.default is p.empty]

    def renamed(self, names: Mapping[str, str]) -> Self:
        kept = {new: own for new, own in self.own_names.items() if new not in names}
        moved = {new: self.own_names.get(old, old) for old, new in names.items()}
        return replace(self, own_names=kept | moved)

    def __call__(self, points: Points) -> Floats:
        from astropy.coordinates import SkyCoord

        if absent := [name for name in self.required if name not in points.values]:
            raise JobError(f"a callable takes {quoted(absent)}, which has no bins to list or draw.")
        if not points.length:
            return np.empty(0)
        takes_all = any(keyword.kind is keyword.VAR_KEYWORD for keyword in self._keywords)
        taken = {keyword.name for keyword in self._keywords}
        axes = {}
        for name, values in points.values.items():
            own_name = self.own_names.get(name, name)
            if takes_all or own_name in taken:
                numbers = values.data if values.kind == "U" else values.floats()
                axes[own_name] = np.broadcast_to(numbers, points.length)
        coords = points.place and SkyCoord(*points.place.icrs, unit="deg")
        returned = np.ma.filled(np.ma.asarray(self.call(coords, **axes), np.float64), np.nan)
        if np.shape(returned) not in ((), (points.length,)):
            raise JobError(
                f"a callable returned the shape {np.shape(returned)} for {points.length} points."
            )
        return np.broadcast_to(returned, points.length)


def _raised(values: Floats, power: int) -> Floats:
    """Return the values or their inverses. A divisor must be positive."""
    return values if power == 1 else 1 / np.where(values > 0, values, np.nan)


class Product(Function):
    def __init__(self, name: str, factors: Sequence[Factor], formulas: Sequence[Formula]) -> None:
        self.name = name
        self.factors = factors
        self.formulas = formulas
        functions = [factor.function for factor in factors]
        self.grid = regrid.common([function.grid for function in functions])
        self.units = common_units(functions)
        self.footprint = overlap([function.footprint for function in functions])
        self.counts = functions[0].counts if self.is_ratio else None

    @classmethod
    def of(cls, parts: Sequence[Any], powers: Sequence[int], name: str | None = None) -> Self:
        """Take functions and callables, each with its power. One that is a product is opened."""
        factors: list[Factor] = []
        formulas: list[Formula] = []
        for part, power in zip(parts, powers, strict=True):
            if isinstance(part, Counted):
                factors.append(Factor(part, power))
            elif isinstance(part, Product):
                factors += [replace(own, power=own.power * power) for own in part.factors]
                formulas += [replace(own, power=own.power * power) for own in part.formulas]
            elif callable(part):
                formulas.append(Formula(part, power, {}))
            else:
                raise JobError(
                    f"a factor is a selection function or a callable, not {type(part).__name__}."
                )
        if not factors:
            raise JobError("a product needs at least one selection function, for its axes.")
        names = dict.fromkeys(part.name for part in parts if isinstance(part, Function))
        return cls(name or "_".join(names), factors, formulas)

    @property
    def _functions(self) -> list[Counted]:
        return [factor.function for factor in self.factors]

    @property
    def is_ratio(self) -> bool:
        """Whether it is one function over another on the same grid."""
        powers = [factor.power for factor in self.factors]
        on_one_grid = all(function.grid == self.grid for function in self._functions)
        return powers == [1, -1] and on_one_grid and not self.formulas

    @property
    def _divides(self) -> bool:
        return any(part.power < 0 for part in [*self.factors, *self.formulas])  # type: ignore[attr-defined]

    @property
    def signature(self) -> Signature:
        binned = {axis.name for axis in self.grid.axes}
        required = (name for formula in self.formulas for name in formula.required)
        further = [name for name in dict.fromkeys(required) if name not in binned]
        return Signature(self.grid, self.units, further, bool(self.formulas), self.looked_up)

    @property
    def looked_up(self) -> dict[str, frozenset[str]]:
        looked_up = {}
        for axis in self.grid.axes:
            users = [own for own in self._functions if axis.name in [a.name for a in own.grid.axes]]
            if all(axis.name in own.looked_up for own in users):
                looked_up[axis.name] = frozenset().union(*(o.looked_up[axis.name] for o in users))
        return looked_up

    def completed(self, points: Points) -> Points:
        """Where two factors look an axis up, this has the first one's values."""
        for function in self._functions:
            points = function.completed(points)
        return points

    @property
    def quantity(self) -> str:
        return "scale factor" if self._divides else self._functions[0].quantity

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for function in self._functions for recipe in function.recipes]

    @property
    def takes_pixels(self) -> bool:
        frames = {function.grid.sky.frame for function in self._functions if function.grid.sky}
        return (
            len(frames) < 2 and not self.formulas and all(f.takes_pixels for f in self._functions)
        )

    @property
    def can_be_summed(self) -> bool:
        return self.is_ratio and all(function.can_be_summed for function in self._functions)

    @property
    def fills_empty_cells(self) -> bool:
        return any(function.fills_empty_cells for function in self._functions)

    @property
    def unreachable(self) -> float:
        return np.nan

    def _exact_part(self, points: Points) -> Floats:
        points = self.completed(points) if self.formulas else points
        factors = [_raised(formula(points), formula.power) for formula in self.formulas]
        return np.prod([np.ones(points.length), *factors], axis=0)

    @property
    def variation_names(self) -> list[str]:
        return list(dict.fromkeys(name for own in self._functions for name in own.variation_names))

    def varied(self, name: str) -> "Product | None":
        factors = [
            Factor(other, own.power) for own in self.factors if (other := own.function.varied(name))
        ]
        return (
            Product(self.name, factors, self.formulas)
            if len(factors) == len(self.factors)
            else None
        )

    def clamped(self) -> "Product":
        factors = [replace(own, function=own.function.clamped()) for own in self.factors]
        return Product(self.name, factors, self.formulas)

    def estimates(self, points: Points, level: float | None, interpolate: bool) -> Columns:
        described = [function.estimates(points, level, interpolate) for function in self._functions]
        exact = self._exact_part(points)
        powers = [factor.power for factor in self.factors]
        terms = [_raised(own["mean"], power) for own, power in zip(described, powers, strict=True)]
        mean = exact * np.prod(terms, axis=0)

        # The slope of the product in each factor. Its errors add in quadrature, and each side of
        # an interval is carried over by itself, so that a skewed one stays so.
        slopes = []
        for at, power in enumerate(powers):
            others = exact * np.prod(terms[:at] + terms[at + 1 :], axis=0)
            slopes.append(others if power == 1 else -others * terms[at] ** 2)
        self._join_repeats(points, slopes)
        variance, below, above = np.zeros((3, points.length))
        for own, slope in zip(described, slopes, strict=True):
            down = own["mean"] - own["low"]
            up = own["high"] - own["mean"]
            variance += slope**2 * own["variance"]
            below += (slope * np.where(slope > 0, down, up)) ** 2
            above += (slope * np.where(slope > 0, up, down)) ** 2

        most = np.inf if self._divides or self.formulas else np.maximum(mean, 1)
        statuses = np.array([own["status"] for own in described])
        worst = [np.any(statuses == status, axis=0) for status in _WORST_FIRST]
        status = np.select([*worst, np.isnan(mean)], [*_WORST_FIRST, STATUSES.index("unphysical")])
        unknown = np.full(points.length, np.nan)
        return {
            "n": described[0]["n"] if self.is_ratio else unknown,
            "k": described[0]["k"] if self.is_ratio else unknown,
            "mean": mean,
            "variance": variance,
            "low": np.maximum(mean - np.sqrt(below), 0),
            "high": np.minimum(mean + np.sqrt(above), most),
            "status": status.astype(np.int8),
        }

    def _join_repeats(self, points: Points, slopes: list[Floats]) -> None:
        """Add up the slopes of a function that is there twice, where both are in one cell."""
        functions = self._functions
        for first, second in combinations(range(len(functions)), 2):
            one = functions[first]
            other = functions[second]
            if one.name == other.name and one.identity == other.identity:
                is_same = one.keys(points) == other.keys(points)
                slopes[first] = slopes[first] + np.where(is_same, slopes[second], 0)
                slopes[second] = np.where(is_same, 0, slopes[second])

    def draw(self, points: Points, noise: Noise) -> Floats:
        drawn = self._exact_part(points)[:, None]
        for factor in self.factors:
            drawn = drawn * _raised(factor.function.draw(points, noise), factor.power)
        return drawn

    def weights(self, points: Points, *, counted: bool, flat: bool = False) -> Floats:
        if self._divides:
            raise JobError("a scale factor is no probability, so no weight undoes it. Use `query`.")
        weights = [own.weights(points, counted=counted, flat=flat) for own in self._functions]
        return _raised(self._exact_part(points), -1) * np.prod(weights, axis=0)

    def recognise(self, points: Points) -> Recognition:
        could_be = any(own.recognise(points).could_be_counted for own in self._functions)
        return Recognition(could_be, are_all_counted=False)

    def labels(self, points: Points) -> list[NDArray[Any]]:
        keys = [function.keys(points) for function in self._functions]
        return [*keys, self._exact_part(points)] if self.formulas else [*keys]

    def occupied(self) -> Iterator[Cube]:
        """Yield a ratio's numerator's cells, and otherwise those in which every factor has rows."""
        if self.is_ratio:
            yield from self._functions[0].occupied()
            return
        for keys in self._candidates():
            for function in self._functions:
                keys = keys[
                    function.estimator.is_occupied(function.keys(cell_points(self.grid, keys)))
                ]
            yield Cube(keys, {})

    def _candidates(self) -> Iterator[Ints]:
        grid = self.grid
        for function in self._functions:
            if function.grid == grid:
                yield from (cube.keys for cube in function.occupied())
                return
        pixels = np.zeros(1, np.int64)
        if isinstance(grid.sky, Fields):
            pixels = np.arange(len(grid.sky))
        elif grid.sky:
            refuse_too_large(self.reach().count(grid.sky.order) * grid.bins, 8)
            pixels = self.reach().pixels(grid.sky.order)
        for part in np.array_split(pixels, len(pixels) * grid.bins // _CELLS_AT_ONCE + 1):
            yield (part[:, None] * grid.bins + np.arange(grid.bins)).ravel()

    def reach(self) -> Runs:
        frame = self.grid.sky.frame if self.grid.sky else "icrs"
        parts = [
            own.reach() for own in self._functions if own.grid.sky and own.grid.sky.frame == frame
        ]
        return Runs.common([Runs.whole_sky(), *parts])

    def renamed(self, names: Mapping[str, str]) -> "Product":
        regrid.renamed(self.grid, names)  # which refuses two axes of one name
        factors = [replace(own, function=own.function.renamed(names)) for own in self.factors]
        return Product(self.name, factors, [formula.renamed(names) for formula in self.formulas])

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "Product":
        if not self.is_ratio:
            raise JobError(
                "the cells of a product cannot be summed, since no rows were counted in them. "
                "Give a value for every axis, or sum each factor first."
            )
        factors = [replace(own, function=own.function.onto(grid, bins)) for own in self.factors]
        return Product(self.name, factors, [])

    def prepared(self) -> Self:
        for function in self._functions:
            function.prepared()
        return self


def ratio(numerator: Function, denominator: Function) -> Function:
    refuse_unlike(numerator, denominator)
    if isinstance(numerator, Counted) and isinstance(denominator, Counted):  # noqa: SIM102
        if numerator.shares_rows_with(denominator):
            return numerator.given(denominator)
    return Product.of([numerator, denominator], [1, -1], numerator.name)
