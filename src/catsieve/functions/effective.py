"""The effective selection function: the share of a population that is selected, by distance.

For a sight line and a distance, it is the weighted mean of p over the population's members, each
at its apparent values (Bovy et al. 2016, ApJ 818, 130).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.binding.arguments import in_unit, values_of
from catsieve.cube.axes import Bins
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, quoted
from catsieve.expression.sphere import vectors
from catsieve.expression.values import Values
from catsieve.functions.base import Function
from catsieve.functions.points import Pixels, Place, Points, Positions, cell_points, positions_of
from catsieve.spec.base import listed

_VALUES_AT_ONCE = 1 << 22
_SAME = 1e-7  # radians, as between two positions of which one was in single precision


@dataclass(frozen=True)
class Population:
    values: Mapping[str, Values]  # by axis
    weights: Floats  # which add up to 1

    @classmethod
    def of(cls, function: Function, axes: Mapping[str, Any], weights: Any) -> Self:
        """Take the members' values and weights, which broadcast together."""
        given = function.signature.members(axes, 1.0 if weights is None else weights)
        shares = given.further[0].require("biuf", "`weights`").floats()
        if not (np.all(shares >= 0) and 0 < shares.sum() < np.inf):
            raise JobError("`weights` must be finite and not negative, and some above 0.")
        if lacking := [n for n, own in given.points.values.items() if not np.all(own.present())]:
            raise JobError(f"some members have no value of {quoted(lacking)}. Leave them out.")
        return cls(given.points.values, shares / shares.sum())

    def __len__(self) -> int:
        return len(self.weights)


def _numbers(given: Any, unit: str | None) -> Floats:
    values, shape = values_of(in_unit(given, unit))
    return values.require("iuf", "a distance modulus or an extinction").floats().reshape(shape)


def _shifts(
    function: Function,
    population: Population,
    lines: int,
    distmod: Any,
    magnitudes: Sequence[str],
    extinction: Mapping[str, Any],
) -> dict[str, Floats]:
    """Return what is added to the members' values on some axes, as sight lines by distances."""
    if not magnitudes:
        raise JobError('say which axes the distance dims, as in magnitudes=["h"].')
    if lacking := sorted({*magnitudes, *extinction} - population.values.keys()):
        raise JobError(f"give the intrinsic values of {quoted(lacking)}, as in {lacking[0]}=....")
    moduli = np.atleast_1d(_numbers(distmod, "mag"))
    shape = lines, moduli.shape[-1]
    shifts = {}
    for name in dict.fromkeys([*magnitudes, *extinction]):
        population.values[name].require("iuf", f'a shift of "{name}"')
        dimming = _numbers(extinction.get(name, 0.0), function.units.get(name))
        # One value for each sight line must not pass for one at each distance.
        if dimming.ndim == 1 and lines > 1:
            raise JobError(
                f'the extinction of "{name}" is sight lines by distances. For one value along '
                "each sight line, give A[:, None]."
            )
        try:
            shifts[name] = np.broadcast_to(dimming + moduli * (name in magnitudes), shape)
        except ValueError:
            raise JobError(
                f"`distmod` and the extinction must broadcast to {shape}: sight lines by "
                f"distances. They have the shapes {moduli.shape} and {dimming.shape}."
            ) from None
    return shifts


def _as_fields(sky: Sky | Fields | None, positions: Positions) -> Place:
    """Take the centres of fields for those fields, though a mask or another may cover a centre."""
    if not isinstance(sky, Fields):
        return positions
    cells = positions.pixels(sky)
    directions = vectors(*positions.icrs).T
    if len(cells) == len(sky) and np.allclose(directions, sky.centres, 0, _SAME):
        cells[sky.distinct] = sky.distinct
    are_centres = np.all(cells >= 0) and np.allclose(directions, sky.centres[cells], 0, _SAME)
    return Pixels(cells, sky) if are_centres else positions


def effective(
    function: Function,
    coords: Any,
    distmod: Any,
    magnitudes: Sequence[str],
    extinction: Mapping[str, Any],
    population: Population,
    noise: Noise | None,
) -> Floats:
    """Return sight lines by distances, and given noise, that for each draw."""
    if not isinstance(extinction, Mapping):
        raise JobError('say which axis the extinction is added to, as in extinction={"h": A}.')
    positions, shape = positions_of(coords)
    lines = len(positions.longitudes)
    place = _as_fields(function.grid.sky, positions)
    shifts = _shifts(function, population, lines, distmod, listed(magnitudes), extinction)
    distances = next(iter(shifts.values())).shape[1]
    draws = noise.draws if noise else 1
    axes = [axis for axis in function.grid.axes if axis.name in population.values]
    grid = Grid(None, tuple(axes))
    # A callable may change within a bin, so it must see every member.
    is_binned = not function.signature.takes_anything
    is_binned &= all(isinstance(axis, Bins) for axis in axes if axis.name in shifts)
    is_binned &= grid.bins < len(population) * distances * 10
    size = grid.bins * (distances + draws) if is_binned else len(population) * distances * draws
    step = max(_VALUES_AT_ONCE // size, 1)
    shares = np.empty((lines, distances, draws))
    for start in range(0, lines, step):
        part = np.arange(start, min(start + step, lines))
        sight = _Sight(function, place.take(part), population, noise)
        own = {name: shift[part] for name, shift in shifts.items()}
        shares[part] = sight.by_bin(grid, own) if is_binned else sight.by_member(own)
    for shift in shifts.values():
        shares[np.isnan(shift)] = np.nan
    shares = np.moveaxis(shares, 2, 0).reshape(draws, *shape, distances)
    return shares if noise else shares[0]


@dataclass(frozen=True)
class _Sight:
    """Some sight lines. Its methods return them by distances by draws."""

    function: Function
    place: Place
    population: Population
    noise: Noise | None

    def _rates(self, lines: Ints, values: Mapping[str, Values]) -> Floats:
        points = Points(len(lines), self.place.take(lines), values)
        if self.noise:
            return np.nan_to_num(self.function.draw(points, self.noise))
        return np.nan_to_num(self.function.mean(points))[:, None]

    def by_member(self, shifts: Mapping[str, Floats]) -> Floats:
        shape = (*next(iter(shifts.values())).shape, len(self.population))
        lines, distances, members = np.indices(shape).reshape(3, -1)
        values = {name: own.take(members) for name, own in self.population.values.items()}
        for name, shift in shifts.items():
            values[name] = Values(values[name].floats() + shift[lines, distances])
        rates = self._rates(lines, values).reshape(*shape, -1)
        return np.einsum("ldmr,m->ldr", rates, self.population.weights)

    def by_bin(self, grid: Grid, shifts: Mapping[str, Floats]) -> Floats:
        in_bins = _in_bins(grid, self.population, shifts)
        lines, bins = np.nonzero(in_bins.any(axis=1))
        reached = self._rates(lines, cell_points(grid, bins).values)
        rates = np.zeros((len(in_bins), grid.bins, reached.shape[1]))
        rates[lines, bins] = reached
        return in_bins @ rates


def _in_bins(grid: Grid, population: Population, shifts: Mapping[str, Floats]) -> Floats:
    """Return the population's share in each bin, as sight lines by distances by bins."""
    from catsieve.cube.shifted import add_shifted

    strides = grid.bins // np.cumprod([len(axis) for axis in grid.axes])
    fixed = np.zeros(len(population), np.int64)  # what the axes that do not move add to a key
    is_inside = np.ones(len(population), np.bool_)
    moving: list[Bins] = []
    for axis, stride in zip(grid.axes, strides, strict=True):
        if isinstance(axis, Bins) and axis.name in shifts:
            moving.append(axis)
        else:
            bins = axis.locate(population.values[axis.name])
            fixed += stride * bins
            is_inside &= bins >= 0
    values = np.array([population.values[axis.name].floats() for axis in moving])
    members = np.flatnonzero(is_inside)[np.argsort(values[0, is_inside])]
    sizes = np.array([len(axis) for axis in moving])
    edges = np.full((len(moving), sizes.max() + 1), np.inf)
    for row, axis in zip(edges, moving, strict=True):
        row[: len(axis) + 1] = axis.edges
    by_axis = np.stack([shifts[axis.name] for axis in moving], axis=-1)
    shares = np.zeros((*by_axis.shape[:2], grid.bins))
    add_shifted(
        np.ascontiguousarray(values[:, members]),
        fixed[members],
        population.weights[members],
        by_axis.reshape(-1, len(moving)),
        edges,
        sizes,
        strides[[grid.place_of(axis.name) for axis in moving]],
        shares.reshape(-1, grid.bins),
    )
    return shares
