"""Reading a job's footprint: circular fields, or a mask."""

import numpy as np

from catsieve.arrays import Floats
from catsieve.binding.binder import Binder, number
from catsieve.binding.positions import bind_position
from catsieve.binding.sky_functions import in_degrees
from catsieve.catalog.files import File, absolute
from catsieve.errors import JobError
from catsieve.expression.sphere import vectors
from catsieve.expression.tree import Expression, Literal, columns_of
from catsieve.functions.footprint import Circles, Footprint
from catsieve.selection.masks import read_mask
from catsieve.selection.spec import FieldsSection, MapSection
from catsieve.spec.base import LEAST_DEGREES, degrees_in, is_number_with_unit

_KEYS = ("selection", "sky", "footprint")


def bind_footprint(
    binder: Binder, given: str | MapSection | FieldsSection
) -> tuple[Footprint, list[File]]:
    """Read a job's footprint, and return it with its files."""
    if isinstance(given, FieldsSection):
        return _fields(binder, given)
    section = MapSection(map=given) if isinstance(given, str) else given
    with binder.document.at(*_KEYS):
        file = File.at(absolute(section.map, binder.document.folder))
        return read_mask(file, section.frame), [file]


def _fields(binder: Binder, given: FieldsSection) -> tuple[Footprint, list[File]]:
    catalog = binder.find(given.fields, given.read, (*_KEYS, "fields"))
    table = Binder(binder.document, catalog, {})
    position = bind_position(table, given.coordinates(), _KEYS, given.unit, "footprint")
    radius = _radius(table, given.radius)
    parts: list[Floats] = [np.empty((4, 0))]
    for chunk in catalog.chunks:
        for rows in chunk.batches(columns_of([*position.expressions, radius])):
            parts.append(np.vstack([vectors(*position.icrs(rows)), rows.floats(radius)]))
    *centres, radii = np.hstack(parts)
    with binder.document.at(*_KEYS):
        if not len(radii) or not np.isfinite(centres).all():
            raise JobError("a field has no position.")
        if not np.all((radii >= LEAST_DEGREES) & (radii <= 180)):
            raise JobError("a field has no radius above 0 and up to 180 deg.")
    return Circles(np.transpose(centres), radii), catalog.dependencies


def _radius(table: Binder, text: str) -> Expression:
    if is_number_with_unit(text):
        return Literal(degrees_in(text))
    column = table.expression(text, (*_KEYS, "radius"), number)
    with table.document.at(*_KEYS, "radius"):
        return in_degrees(table.source, [column])[0]
