"""Binding a pair of coordinates, in whatever unit and frame the files state."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats
from catsieve.binding.binder import Binder, number
from catsieve.binding.columns import ColumnSource
from catsieve.catalog import frames
from catsieve.catalog.source import fact
from catsieve.catalog.units import degrees_per
from catsieve.errors import JobError
from catsieve.expression.parse import SKY_FUNCTIONS
from catsieve.expression.tree import Call, Expression, Literal, Rows
from catsieve.expression.values import Values
from catsieve.spec.base import Keys
from catsieve.spec.positions import USUAL_POSITION, PositionSection

_FEWEST_POSITIONS = 8  # from which to judge their unit


@dataclass(frozen=True)
class Position:
    longitude: Expression  # in degrees
    latitude: Expression
    frame: str  # as `frames` writes it
    origin: str  # for a result's record

    @property
    def expressions(self) -> list[Expression]:
        return [self.longitude, self.latitude]

    def stored(self, rows: Rows) -> tuple[Floats, Floats]:
        return rows.floats(self.longitude), rows.floats(self.latitude)

    def icrs(self, rows: Rows) -> tuple[Floats, Floats]:
        return frames.to_icrs(*self.stored(rows), self.frame) if self.frame else self.stored(rows)


def bind_position(
    binder: Binder,
    texts: Mapping[str, str],
    keys: Keys,
    unit: str | None = None,
    section: str | None = "sky",
) -> Position:
    """Bind `ra` and `dec`, or `l` and `b`, given the text of each by its key.

    `section` has the keys `unit`, `l` and `b` for these columns, if any does.
    """
    (first_key, first), (second_key, second) = texts.items()
    longitude = _degrees(binder, first, (*keys, first_key), unit, is_hours=first_key == "ra")
    # The latitude has the unit of the longitude, unless that is hours.
    other_unit = "deg" if unit == "hour" else unit
    latitude = _degrees(binder, second, (*keys, second_key), other_unit, is_hours=False)
    with binder.document.at(*keys, first_key):
        frame = frames.GALACTIC if first_key == "l" else _frame(binder, longitude, latitude)
        if frame == frames.GALACTIC and first_key == "ra" and section:
            raise JobError(
                f"this is a Galactic longitude. Give the columns as `{section}.l` and "
                f"`{section}.b`, in place of `ra` and `dec`."
            )
        is_bare = binder.source(longitude) and not binder.unit(longitude)
        if unit is None and is_bare and (other := _possible_unit(binder, longitude, latitude)):
            raise _unclear_unit(other, first, second, section)
    converted = f", converted from {frame}" if frame and first_key == "ra" else ""
    return Position(longitude, latitude, frame, f"the positions in {first} and {second}{converted}")


def usual_position(binder: Binder, sky: PositionSection | None, keys: Keys) -> Position:
    """Bind the catalog's own positions: those of the job's sky, or else its usual columns."""
    hats = binder.catalog.hats
    usual = {"ra": hats.ra, "dec": hats.dec} if hats else USUAL_POSITION
    if sky:
        return bind_position(binder, sky.coordinates(usual), keys, sky.unit)
    return bind_position(binder, usual, keys, None, None)


def _frame(binder: Binder, ra: Expression, dec: Expression) -> str:
    """Return the frame that the files state for a pair of coordinates."""
    of_ra, of_dec = (set(binder.sources(angle)) for angle in (ra, dec))
    if of_ra & of_dec:  # the job converts them itself
        return ""
    stated = [{source.frame for source in sources} - {""} for sources in (of_ra, of_dec)]
    if frames.GALACTIC in stated[0]:
        return frames.GALACTIC
    frame, *others = sorted((stated[0] | stated[1]) - {frames.GALACTIC}) or [""]
    if others or not frames.is_convertible(frame):
        listed = " and ".join([frame, *others])
        raise JobError(f"the positions are in {listed}, which catsieve does not convert to ICRS.")
    return frame


def _possible_unit(binder: Binder, longitude: Expression, latitude: Expression) -> str | None:
    """Return any unit other than degrees in which some bare numbers may well be."""

    def are_degrees(ends: Floats) -> bool:
        return bool(np.abs(ends[0]).max() > 24)

    if not (seen := binder.extent([longitude, latitude], are_degrees)):
        return None
    rows, ends = seen
    length, height = np.ptp(ends, axis=1)
    if rows < _FEWEST_POSITIONS or not (length and height):
        return None
    # In degrees, that is a two-thousandth of the sky.
    if np.all(np.abs(ends).max(axis=1) <= np.array([2, 0.5]) * math.pi + 1e-6):
        return "rad"
    # Hours make any region fifteen times too narrow.
    width = length * math.cos(math.radians(ends[1].mean()))
    is_strip = height > 4 * width or height > 24
    return "hour" if is_strip and ends[0].min() >= 0 else None


def _unclear_unit(unit: str, longitude: str, latitude: str, section: str | None) -> JobError:
    converted = (
        f"degrees({longitude}), degrees({latitude})"
        if unit == "rad"
        else f"{longitude} * 15, {latitude}"
    )
    if section is None:
        advice = f"Write `match: [{converted}]`, or `match: [{longitude} * 1, {latitude}]`"
    else:
        advice = f"Set `{section}.unit` to {unit}, or to deg"
    in_apply = (
        f' For `apply`, --column converts them, or confirms them as "{longitude}={longitude} * 1".'
    )
    return JobError(
        f"these values have no unit, and may well be in {'radians' if unit == 'rad' else 'hours'}. "
        f"{advice} if they are degrees after all.{in_apply if section == 'sky' else ''}"
    )


def _number_or_text(values: Values) -> None:
    values.require("iufU", "this")


def _degrees(
    binder: Binder, text: str, keys: Keys, given: str | None, *, is_hours: bool
) -> Expression:
    """Return a coordinate in degrees, from the unit that its column states or else the job."""
    angle = binder.expression(text, keys, _number_or_text)
    with binder.document.at(*keys):
        if any(rows[angle].kind == "U" for rows in binder.catalog.blanks(angle.columns)):
            if any(source.stated("odd") for source in binder.sources(angle)):
                binder.tried(angle, number)
            unmarked = Literal(15 if is_hours and given != "deg" else 1)
            return binder.tried(Call("sexagesimal", angle, unmarked), None)
        if source := binder.source(angle):
            factor = _factor(source, given)
        else:
            _refuse_unclear_unit(binder, angle)
            factor = degrees_per(given or "") or 1
    return angle if factor == 1 else Call("*", angle, Literal(factor))


def _refuse_unclear_unit(binder: Binder, angle: Expression) -> None:
    for source in binder.sources(angle, skip=("degrees", "sin", "cos", "tan", *SKY_FUNCTIONS)):
        if (degrees_per(source.unit) or 1) > 1:
            raise JobError(
                f'"{source.name}" is in {source.unit}, so the unit of this expression is unclear. '
                "Name the column alone, which is converted, or put it inside degrees()."
            )


def _factor(column: ColumnSource, given: str | None) -> float:
    """Return the degrees in a column's unit."""
    unit = column.unit
    name = column.name
    if (factor := degrees_per(unit or given or "")) is None:
        raise JobError(
            f'"{name}" is in {unit}, which is no unit of angle. Write an expression that gives '
            f"degrees, such as `{name} * 1`."
        )
    bare = [file for file, form in column.forms.items() if not fact(form, "unit")]
    if unit and bare and factor != degrees_per(given or ""):
        raise JobError(f'"{name}" is in {unit} in some files, but has no unit in {bare[0]}.')
    return factor
