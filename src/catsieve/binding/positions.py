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

_FEWEST_POSITIONS = 20  # from which to judge their unit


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
    binder: Binder, texts: Mapping[str, str], keys: Keys, unit: str | None = None
) -> Position:
    """Bind `ra` and `dec`, or `l` and `b`, given the text of each by its key."""
    (first_key, first), (second_key, second) = texts.items()
    longitude = _degrees(binder, first, (*keys, first_key), unit, is_hours=first_key == "ra")
    # The latitude has the unit of the longitude, unless that is hours.
    other_unit = "deg" if unit == "hour" else unit
    latitude = _degrees(binder, second, (*keys, second_key), other_unit, is_hours=False)
    with binder.document.at(*keys, first_key):
        frame = frames.GALACTIC if first_key == "l" else _frame(binder, longitude, latitude)
        is_bare = binder.source(longitude) and not binder.unit(longitude)
        if unit is None and is_bare:
            _refuse_other_units(binder, longitude, latitude)
    converted = f", converted from {frame}" if frame and first_key == "ra" else ""
    return Position(longitude, latitude, frame, f"the positions in {first} and {second}{converted}")


def _frame(binder: Binder, ra: Expression, dec: Expression) -> str:
    """Return the frame that the files state for a pair of equatorial coordinates."""
    of_ra, of_dec = (set(binder.sources(angle)) for angle in (ra, dec))
    if of_ra & of_dec:  # the job converts them itself
        return ""
    stated = [{source.frame for source in sources} - {""} for sources in (of_ra, of_dec)]
    if frames.GALACTIC in stated[0]:
        raise JobError("this is a Galactic longitude. Give the columns as `sky.l` and `sky.b`.")
    frame, *others = sorted((stated[0] | stated[1]) - {frames.GALACTIC}) or [""]
    if others or not frames.is_convertible(frame):
        listed = " and ".join([frame, *others])
        raise JobError(f"the positions are in {listed}, which catsieve does not convert to ICRS.")
    return frame


def _refuse_other_units(binder: Binder, longitude: Expression, latitude: Expression) -> None:
    """Refuse bare numbers that span just what the whole sky does in hours or radians."""

    def are_degrees(ends: Floats) -> bool:
        return bool(np.abs(ends[0]).max() > 24)

    if not (seen := binder.extent([longitude, latitude], are_degrees)):
        return
    rows, ends = seen
    length, height = np.ptp(ends, axis=1)
    filled = 1 - max(0.01, 8 / rows)
    in_radians = np.all(np.abs(ends).max(axis=1) <= np.array([2, 0.5]) * math.pi + 1e-6)
    if rows >= _FEWEST_POSITIONS and in_radians and length > filled * 2 * math.pi and height > 1.5:
        span, unit = "2π", "rad"
    elif rows >= _FEWEST_POSITIONS and length > filled * 24 and length <= 24 and height > 60:
        span, unit = "24", "hour"
    else:
        return
    raise JobError(
        f"these values have no unit, and fill a span of {span} as the whole sky would. "
        f"Set `sky.unit` to {unit}, or to deg if they are degrees after all."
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
