"""Reading a job's footprint: circular fields, or a MOC."""

import numpy as np

from catsieve.arrays import Ints
from catsieve.binding.binder import Binder
from catsieve.binding.positions import bind_position
from catsieve.catalog.files import File, absolute, reading
from catsieve.catalog.formats.compression import unpacked
from catsieve.cube.runs import Runs
from catsieve.errors import JobError
from catsieve.expression.sphere import vectors
from catsieve.expression.tree import columns_of
from catsieve.functions.footprint import Circles, Footprint, Moc
from catsieve.selection.spec import FieldsSection
from catsieve.spec.base import degrees_in

_KEYS = ("selection", "sky", "footprint")
_DEEPEST = 29


def bind_footprint(binder: Binder, given: str | FieldsSection) -> tuple[Footprint, list[File]]:
    """Read a job's footprint, and return it with its files."""
    if isinstance(given, str):
        with binder.document.at(*_KEYS):
            file = File.at(absolute(given, binder.document.folder))
            return Moc(Runs(_moc_bounds(file))), [file]
    catalog = binder.find(given.fields, given.read, (*_KEYS, "fields"))
    texts = {"ra": given.ra, "dec": given.dec}
    position = bind_position(Binder(binder.document, catalog, {}), texts, _KEYS)
    batches = (
        rows for chunk in catalog.chunks for rows in chunk.batches(columns_of(position.expressions))
    )
    centres = np.hstack([np.empty((3, 0)), *(vectors(*position.icrs(rows)) for rows in batches)]).T
    if not len(centres) or not np.isfinite(centres).all():
        raise JobError(f"{binder.document.place(*_KEYS, named=True)}: a field has no position.")
    return Circles(centres, degrees_in(given.radius)), catalog.files


def _moc_bounds(file: File) -> Ints:
    from astropy.io import fits

    with (
        reading(file.path),
        unpacked(file, seekable=True) as stream,
        fits.open(stream, memmap=False) as units,
    ):
        header = units[1].header
        numbers = np.array(units[1].data.field(0), np.int64)
        is_spatial = header.get("COORDSYS", "C") == "C" and header.get("MOCDIM", "SPACE") == "SPACE"
        if header.get("ORDERING") not in ("NUNIQ", "RANGE") or not is_spatial or not len(numbers):
            raise JobError(
                f"{file.path} is no MOC of the sky in ICRS. For a table of fields, write "
                "`footprint: {fields: FILE, radius: 1 deg}`."
            )
    if header["ORDERING"] == "RANGE":
        return numbers
    orders = np.searchsorted(4 << 2 * np.arange(_DEEPEST + 1), numbers, "right") - 1
    pixels = numbers - (4 << 2 * orders)
    shifts = 2 * (_DEEPEST - orders)
    order = np.argsort(starts := pixels << shifts)
    starts = starts[order]
    stops = np.maximum.accumulate(((pixels + 1) << shifts)[order])
    is_new = np.append(True, starts[1:] > stops[:-1])
    return np.column_stack([starts[is_new], stops[np.roll(is_new, -1)]]).ravel()
