"""Reading a job's fields, and its footprint: circles, or a mask."""

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.binding.binder import Binder, number
from catsieve.binding.positions import bind_position
from catsieve.binding.sky_functions import in_degrees
from catsieve.catalog.files import File, absolute
from catsieve.cube.fields import Fields
from catsieve.errors import JobError
from catsieve.expression.sphere import vectors
from catsieve.expression.tree import Expression, Literal, columns_of
from catsieve.functions.footprint import Circles, Footprint
from catsieve.selection.masks import read_mask
from catsieve.selection.spec import FieldsSection, MapSection, SkySection
from catsieve.spec.base import LEAST_DEGREES, Keys, degrees_in, is_number_with_unit
from catsieve.spec.positions import PositionSection

MAX_FIELDS = 200_000
_SKY = ("selection", "sky")
_KEYS = (*_SKY, "footprint")


def bind_footprint(
    binder: Binder, given: str | MapSection | FieldsSection
) -> tuple[Footprint, list[File]]:
    """Read a job's footprint, and return it with its files."""
    if isinstance(given, FieldsSection):
        catalog = binder.find(given.fields, given.read, (*_KEYS, "fields"))
        table = Binder(binder.document, catalog, {})
        return _circles(table, given, _KEYS, given.radius, _KEYS), catalog.dependencies
    section = MapSection(map=given) if isinstance(given, str) else given
    with binder.document.at(*_KEYS):
        file = File.at(absolute(section.map, binder.document.folder))
        return read_mask(file, section.frame), [file]


def bind_fields(binder: Binder, sky: SkySection) -> tuple[Fields, list[File]]:
    """Read the fields that are a job's cells, and return them with their files."""
    assert sky.fields
    assert sky.radius
    keys = (*_SKY, "fields")
    catalog = binder.find(sky.fields.catalog, sky.fields.read, keys)
    circles = _circles(Binder(binder.document, catalog, {}), sky.fields, keys, sky.radius, _SKY)
    if len(circles.radii) > MAX_FIELDS:
        place = binder.document.place(*keys, named=True)
        raise JobError(f"{place}: they are past the limit of {MAX_FIELDS:,}. Use a `footprint`.")
    return circles.as_fields(), catalog.dependencies


def _circles(
    table: Binder, columns: PositionSection, keys: Keys, radius_text: str, radius_keys: Keys
) -> Circles:
    try:
        position = bind_position(table, columns.coordinates(), keys, columns.unit, str(keys[-1]))
    except JobError as error:
        if columns.ra or columns.l or keys != (*_SKY, "fields") or table.has("ra"):
            raise
        advice = "Name the table's own as `fields: {catalog: FILE, ra: NAME, dec: NAME}`."
        raise JobError(f"{error} {advice}") from error
    radius = _radius(table, radius_text, (*radius_keys, "radius"))
    parts: list[Floats] = [np.empty((4, 0))]
    for chunk in table.catalog.chunks:
        for rows in chunk.batches(columns_of([*position.expressions, radius])):
            parts.append(np.vstack([vectors(*position.icrs(rows)), rows.floats(radius)]))
    *centres, radii = np.hstack(parts)
    with table.document.at(*keys):
        if not len(radii):
            raise JobError("the table has no fields.")
        _refuse_any(~np.isfinite(centres[0]), "has no position")
    with table.document.at(*radius_keys, "radius"):
        is_usable = (radii >= LEAST_DEGREES) & (radii <= 180)
        _refuse_any(~is_usable, "has no radius above 0 and up to 180 deg")
    return Circles(np.transpose(centres), radii)


def _refuse_any(is_faulty: Bools, fault: str) -> None:
    if is_faulty.any():
        row = is_faulty.argmax() + 1
        raise JobError(f"a field {fault}, in row {row:,} of the table. Fix that row, or remove it.")


def _radius(table: Binder, text: str, keys: Keys) -> Expression:
    if is_number_with_unit(text):
        return Literal(degrees_in(text))
    column = table.expression(text, keys, number)
    with table.document.at(*keys):
        return in_degrees(table.source, [column])[0]
