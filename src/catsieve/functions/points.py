"""The points at which a function is asked: a place on the sky, and a value on each axis."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.binding.arguments import in_unit, values_of
from catsieve.catalog.frames import GALACTIC, to_icrs
from catsieve.cube.axes import Axis, Bins
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, quoted
from catsieve.expression.values import NULL, Values
from catsieve.functions.footprint import Footprint


@dataclass(frozen=True)
class Positions:
    """In degrees."""

    longitudes: Floats
    latitudes: Floats
    frame: str  # "icrs" or "galactic"

    @cached_property
    def icrs(self) -> tuple[Floats, Floats]:
        if self.frame == GALACTIC:
            return to_icrs(self.longitudes, self.latitudes, GALACTIC)
        return self.longitudes, self.latitudes

    def take(self, rows: Ints) -> Self:
        return replace(self, longitudes=self.longitudes[rows], latitudes=self.latitudes[rows])

    def joined(self, parts: Sequence[Self]) -> Self:
        longitudes = np.concatenate([part.longitudes for part in parts])
        latitudes = np.concatenate([part.latitudes for part in parts])
        return replace(self, longitudes=longitudes, latitudes=latitudes)

    def as_floats(self) -> list[Floats]:
        return [self.longitudes, self.latitudes]

    @cached_property
    def _placed(self) -> dict[Fields, tuple[Ints, Bools]]:
        return {}

    def in_fields(self, fields: Fields) -> tuple[Ints, Bools]:
        """Return the field of each position, and which lie in several."""
        if fields not in self._placed:
            self._placed[fields] = fields.placed(*self.icrs)
        return self._placed[fields]

    def pixels(self, sky: Sky | Fields) -> Ints:
        if isinstance(sky, Fields):
            return self.in_fields(sky)[0].copy()
        if self.frame == sky.frame:
            return sky.from_own_frame(self.longitudes, self.latitudes)
        return sky.from_icrs(*self.icrs)

    def are_beyond(self, footprint: Footprint) -> Bools:
        return footprint.excludes(*self.icrs)


@dataclass(frozen=True)
class Pixels:
    """Whole pixels or fields, or `MISSING` or `OUTSIDE`. Each acts as its centre."""

    numbers: Ints
    sky: Sky | Fields

    @cached_property
    def _centres(self) -> Positions:
        angles = self.sky.positions(np.maximum(self.numbers, 0))
        longitudes, latitudes = np.where(self.numbers >= 0, angles, np.nan)
        return Positions(longitudes, latitudes, self.sky.frame)

    @property
    def icrs(self) -> tuple[Floats, Floats]:
        return self._centres.icrs

    def take(self, rows: Ints) -> Self:
        return replace(self, numbers=self.numbers[rows])

    def joined(self, parts: Sequence[Self]) -> Self:
        return replace(self, numbers=np.concatenate([part.numbers for part in parts]))

    def as_floats(self) -> list[Floats]:
        return [self.numbers.astype(np.float64)]

    def pixels(self, sky: Sky | Fields) -> Ints:
        if sky == self.sky:
            return self.numbers.copy()
        are_healpix = isinstance(sky, Sky) and isinstance(self.sky, Sky)
        if are_healpix and sky.frame == self.sky.frame and sky.order <= self.sky.order:
            coarser = self.numbers >> 2 * (self.sky.order - sky.order)
        else:
            coarser = self._centres.pixels(sky)
        return np.where(self.numbers >= 0, coarser, self.numbers)

    def are_beyond(self, footprint: Footprint) -> Bools:
        return footprint.coverage(self.sky, np.maximum(self.numbers, 0)) == 0


Place = Positions | Pixels


class Lookup(Protocol):
    def at(self, place: Place, length: int) -> Values: ...


@dataclass(frozen=True)
class Points:
    length: int
    place: Place | None
    values: Mapping[str, Values]  # by the name of each axis

    # Several subsamples and several calls ask for the same cells.
    _keys: dict[tuple[Grid, Footprint | None], Ints] = field(default_factory=dict, init=False)
    _distinct: list[tuple[Ints, Ints, Ints]] = field(default_factory=list, init=False)
    _completed: dict[tuple["Lookup", ...], "Points"] = field(default_factory=dict, init=False)

    @classmethod
    def joined(cls, parts: Sequence["Points"]) -> "Points":
        """Return points of the same types, end to end."""
        values = {
            name: Values.joined([part.values[name] for part in parts]) for name in parts[0].values
        }
        places: list[Any] = [part.place for part in parts]
        return cls(
            sum(part.length for part in parts), places[0] and places[0].joined(places), values
        )

    def take(self, rows: Ints) -> "Points":
        values = {name: column.take(rows) for name, column in self.values.items()}
        return Points(len(rows), self.place and self.place.take(rows), values)

    def completed(self, lookups: Mapping[str, "Lookup"]) -> "Points":
        """Return the points with a value, from maps, on each of these axes that has none."""
        wanted = {name: own for name, own in lookups.items() if name not in self.values}
        if not (wanted and self.place):
            return self
        if (key := tuple(wanted.values())) not in self._completed:
            found = {name: own.at(self.place, self.length) for name, own in wanted.items()}
            self._completed[key] = Points(self.length, self.place, {**self.values, **found})
        return self._completed[key]

    def as_floats(self) -> list[Floats]:
        """Return its place and its numeric values."""
        numeric = [values for values in self.values.values() if values.kind in ("i", "u", "f")]
        place = self.place.as_floats() if self.place else []
        return [*place, *(values.floats() for values in numeric)]

    def keys(self, grid: Grid, footprint: Footprint | None = None) -> Ints:
        """Return each point's cell, `MISSING` or `OUTSIDE`."""
        if (grid, footprint) not in self._keys:
            if grid.sky and self.place:
                pixels = self.place.pixels(grid.sky)
                if footprint:
                    pixels[self.place.are_beyond(footprint) & (pixels != MISSING)] = OUTSIDE
            else:
                pixels = np.zeros(self.length, np.int64)
            on_axes = [self.values[axis.name] for axis in grid.axes]
            self._keys[grid, footprint] = grid.locate(pixels, on_axes)
        return self._keys[grid, footprint]

    def distinct(self, keys: Ints) -> tuple[Ints, Ints]:
        """Return the cells among its keys, in order, and each point's place among those."""
        for known, cells, places in self._distinct:
            if known is keys:
                return cells, places
        cells, places = np.unique(keys, return_inverse=True)
        self._distinct.append((keys, cells, places))
        return cells, places


def cell_points(grid: Grid, keys: Ints) -> Points:
    """Return a point that stands for each of some cells."""
    pixels, bins_by_axis = grid.split(keys)
    values = {
        axis.name: Values(_inner_values(axis)[bins])
        for axis, bins in zip(grid.axes, bins_by_axis, strict=True)
    }
    return Points(len(keys), Pixels(pixels, grid.sky) if grid.sky else None, values)


def _inner_values(axis: Axis) -> Any:
    """Return a value within each bin: its centre, or its finite end if it has only one."""
    if not isinstance(axis, Bins):
        return np.array(axis.values)
    highs = np.nextafter(np.array(axis.edges[1:], np.float64), -np.inf)
    ends = np.where(np.isfinite(axis.lows), axis.lows, highs)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(axis.widths), axis.centres, ends)


@dataclass(frozen=True)
class Arguments:
    """A call's points, flattened from the shape that its arguments broadcast to."""

    shape: tuple[int, ...]
    points: Points
    further: list[Values]  # of any argument that is no axis

    def shaped(self, column: Any) -> Any:
        return column.reshape(self.shape)[()]


@dataclass(frozen=True)
class Signature:
    """What a function must be given."""

    grid: Grid
    units: Mapping[str, str]  # of the axes whose files state one
    further_axes: Sequence[str] = ()  # that have no bins, as only a callable takes them
    takes_anything: bool = False  # true if there is a callable, which may want more
    looked_up: Collection[str] = ()  # the axes that it can find in maps, given a position

    def arguments(self, coords: Any, given: Mapping[str, Any], *further: Any) -> Arguments:
        """Check and broadcast a SkyCoord, a keyword for each axis, and any further arrays."""
        self._check_names(given)
        if coords is not None and not self.takes_positions:
            raise JobError("this result has no `sky`, so it takes no coordinates.")
        if coords is None and (absent := [name for name in self.looked_up if name not in given]):
            raise JobError(f"give a SkyCoord at which to look up {quoted(absent)}, or a value.")
        has_place = self.grid.sky is not None or coords is not None
        place, place_shape = positions_of(coords) if has_place else (None, ())
        return self._broadcast(place, place_shape, given, further)

    def members(self, given: Mapping[str, Any], *further: Any) -> Arguments:
        """Check and broadcast the values of a population, which has no positions yet."""
        self._check_names(given)
        return self._broadcast(None, (), given, further)

    @property
    def takes_positions(self) -> bool:
        return bool(self.grid.sky or self.takes_anything or self.looked_up)

    def _broadcast(
        self,
        place: Positions | None,
        place_shape: tuple[int, ...],
        given: Mapping[str, Any],
        further: Sequence[Any],
    ) -> Arguments:
        columns = [values_of(in_unit(value, self.units.get(name))) for name, value in given.items()]
        columns += map(values_of, further)
        shapes = [place_shape, *(shape for _, shape in columns)]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise JobError(f"the arguments do not broadcast: their shapes are {shapes}.") from None

        spread = [_spread(values, own_shape, shape) for values, own_shape in columns]
        by_name = dict(zip(given, spread, strict=False))
        for axis in self.grid.axes:
            axis.check(by_name.get(axis.name, NULL))
        place = place and _spread(place, place_shape, shape)
        return Arguments(shape, Points(int(np.prod(shape)), place, by_name), spread[len(given) :])

    def _check_names(self, given: Mapping[str, Any]) -> None:
        for name in () if self.takes_anything else given:
            self.grid.place_of(name)
        names = [*(axis.name for axis in self.grid.axes), *self.further_axes]
        if absent := [name for name in names if name not in {*given, *self.looked_up}]:
            raise JobError(f"give a value for {quoted(absent)}, as in {absent[0]}=....")


def _spread(flat: Any, own_shape: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    if own_shape == shape:
        return flat
    rows = np.arange(np.prod(own_shape, dtype=int)).reshape(own_shape)
    return flat.take(np.broadcast_to(rows, shape).ravel())


def positions_of(coords: Any) -> tuple[Positions, tuple[int, ...]]:
    from astropy.coordinates import BaseCoordinateFrame, SkyCoord

    if not isinstance(coords, SkyCoord | BaseCoordinateFrame):
        raise JobError(
            f"the first argument must be a SkyCoord, but got {type(coords).__name__}: "
            'SkyCoord(ra, dec, unit="deg").'
        )
    coords = SkyCoord(coords)
    with np.errstate(invalid="ignore"):
        coords = coords if coords.frame.name == GALACTIC else coords.icrs
        angles = coords.represent_as("unitspherical")
    longitudes, _ = values_of(angles.lon.degree)
    latitudes, shape = values_of(angles.lat.degree)
    return Positions(longitudes.floats(), latitudes.floats(), coords.frame.name), shape


def locate(grid: Grid, coords: Any, given: Mapping[str, Any], units: Mapping[str, str]) -> Ints:
    """Return the cell of each point, in the shape that the arguments broadcast to."""
    arguments = Signature(grid, units).arguments(coords, given)
    return arguments.points.keys(grid).reshape(arguments.shape)


def locate_bin(grid: Grid, given: Mapping[str, Any], units: Mapping[str, str]) -> int:
    """Return the one bin, counted over all the axes, that holds a value on each."""
    key = locate(Grid(None, grid.axes), None, given, units)
    if key.ndim or key < 0:
        raise JobError(f"give one value for each axis, within the grid: {grid}.")
    return int(key)
