"""The part of the sky that a survey covers: circular fields, or a MOC."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.binding.binder import Binder
from catsieve.binding.positions import bind_position
from catsieve.catalog.files import File, absolute, reading
from catsieve.catalog.formats.compression import unpacked
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.sphere import chord, vectors
from catsieve.expression.tree import columns_of
from catsieve.selection.spec import FieldsSection
from catsieve.spec.base import degrees_in

_KEYS = ("selection", "sky", "footprint")
_DEEPEST = 29


@dataclass(frozen=True, eq=False)
class Footprint:
    centres: Floats  # of the fields, as unit vectors by rows
    radius: float
    bounds: Ints  # where the runs of a MOC's order-29 pixels start and stop, in turn

    def __eq__(self, other: object) -> bool:
        names = self.__dataclass_fields__
        return isinstance(other, Footprint) and all(
            np.array_equal(getattr(self, n), getattr(other, n)) for n in names
        )

    def __hash__(self) -> int:
        return hash(self.radius)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.centres)

    def excludes(self, ra: Floats, dec: Floats) -> Bools:
        """Return which ICRS positions lie beyond it. A missing one does not."""
        if len(self.bounds):
            pixels = Sky(_DEEPEST).from_icrs(ra, dec)
            return (pixels >= 0) & (np.searchsorted(self.bounds, pixels, "right") % 2 == 0)
        points = vectors(ra, dec).T
        beyond = np.isfinite(points[:, 0])
        most = chord(self.radius) * (1 + 1e-12)
        beyond[beyond] = np.isinf(self._tree.query(points[beyond], distance_upper_bound=most)[0])
        return beyond

    def to_bytes(self) -> bytes:
        np.savez_compressed(
            file := io.BytesIO(), centres=self.centres, radius=self.radius, bounds=self.bounds
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data)) as file:
            return cls(file["centres"], float(file["radius"]), file["bounds"])


def bind_footprint(binder: Binder, given: str | FieldsSection) -> tuple[Footprint, list[File]]:
    """Read a job's footprint, and return it with its files."""
    if isinstance(given, str):
        with binder.document.at(*_KEYS):
            file = File.at(absolute(given, binder.document.folder))
            return Footprint(np.empty((0, 3)), 0, _moc_bounds(file)), [file]
    catalog = binder.find(given.fields, given.read, (*_KEYS, "fields"))
    texts = {"ra": given.ra, "dec": given.dec}
    position = bind_position(Binder(binder.document, catalog, {}), texts, _KEYS)
    batches = (
        rows for chunk in catalog.chunks for rows in chunk.batches(columns_of(position.expressions))
    )
    centres = np.hstack([np.empty((3, 0)), *(vectors(*position.icrs(rows)) for rows in batches)]).T
    if not len(centres) or not np.isfinite(centres).all():
        raise JobError(f"{binder.document.place(*_KEYS, named=True)}: a field has no position.")
    return Footprint(centres, degrees_in(given.radius), np.empty(0, np.int64)), catalog.files


def _moc_bounds(file: File) -> Ints:
    from astropy.io import fits

    with (
        reading(file.path),
        unpacked(file, seekable=True) as stream,
        fits.open(stream, memmap=False) as units,
    ):
        header, numbers = units[1].header, np.array(units[1].data.field(0), np.int64)
        is_spatial = header.get("COORDSYS", "C") == "C" and header.get("MOCDIM", "SPACE") == "SPACE"
        if header.get("ORDERING") not in ("NUNIQ", "RANGE") or not is_spatial or not len(numbers):
            raise JobError(
                f"{file.path} is no MOC of the sky in ICRS. For a table of fields, write "
                "`footprint: {fields: FILE, radius: 1 deg}`."
            )
    if header["ORDERING"] == "RANGE":
        return numbers
    orders = np.searchsorted(4 << 2 * np.arange(_DEEPEST + 1), numbers, "right") - 1
    pixels, shifts = numbers - (4 << 2 * orders), 2 * (_DEEPEST - orders)
    order = np.argsort(starts := pixels << shifts)
    starts, stops = starts[order], np.maximum.accumulate(((pixels + 1) << shifts)[order])
    is_new = np.append(True, starts[1:] > stops[:-1])
    return np.column_stack([starts[is_new], stops[np.roll(is_new, -1)]]).ravel()
