"""The arguments of `distance`, `gal_l`, `gal_b` and `CONTAINS`, in degrees and in ICRS.

A column that is named alone is converted from the unit and the frame that its files state. Any
other expression is taken as it is, since it may well be the conversion.
"""

from collections.abc import Sequence

from catsieve.binding.columns import ColumnSource, SourceOf
from catsieve.catalog import frames
from catsieve.catalog.units import degrees_per
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Expression, Literal, Rows
from catsieve.expression.values import Values


class _InIcrs(Call):
    """One coordinate of a position in another frame."""

    def __init__(self, frame: str, at: int, longitude: Expression, latitude: Expression) -> None:
        super().__init__(f"{frame} to ICRS {at}", longitude, latitude)
        self._frame = frame
        self._at = at

    def evaluate(self, rows: Rows) -> Values:
        longitude, latitude = map(rows.floats, self.arguments)
        return Values(frames.to_icrs(longitude, latitude, self._frame)[self._at])


def in_degrees(source_of: SourceOf, angles: Sequence[Expression]) -> list[Expression]:
    """Convert one radius, or the coordinates of one or two positions."""
    scaled = [_scaled(angle, source_of(angle)) for angle in angles]
    if len(angles) == 1:
        return scaled
    starts = range(0, len(angles), 2)
    stated = [_frame(source_of(angles[at]), source_of(angles[at + 1])) for at in starts]
    # A distance in l and b is from a centre in l and b, unless the other columns are equatorial.
    if len(stated) == 2 and set(stated) <= {frames.GALACTIC, None}:
        return scaled
    converted: list[Expression] = []
    for at, frame in zip(starts, stated, strict=True):
        pair = scaled[at : at + 2]
        converted += [_InIcrs(frame, side, *pair) for side in (0, 1)] if frame else pair
    return converted


def _frame(longitude: ColumnSource | None, latitude: ColumnSource | None) -> str | None:
    if not (longitude and latitude):
        return None
    if not frames.is_convertible(longitude.frame):
        raise JobError(f"the positions are in {longitude.frame}, which catsieve does not convert.")
    return longitude.frame


def _scaled(angle: Expression, source: ColumnSource | None) -> Expression:
    if source is None:
        return angle
    factor = degrees_per(source.unit)
    if factor is None:
        raise JobError(
            f'"{source.name}" is in {source.unit}, which is no unit of angle. Write an expression '
            f"that gives degrees, such as `{source.name} * 1`."
        )
    return angle if factor == 1 else Call("*", angle, Literal(factor))
