"""A function as one FITS file, for healpy and for catsieve.

| extension | holds |
|---|---|
| `BIN0`, `BIN1`, … | a HEALPix table for each bin; or with fields or no sky, `CELLS` |
| `FIELDS` | the centre, radius and area of each, if they are the cells |
| `JOB` | the definitions and the prior of each factor, as lines of JSON |
| `FOOTPRINT` | the fields or the MOC |
| `CATSIEVE` | the files that `save` writes, as a ZIP archive, from which `catsieve.open` reads |
| `BINS` | which extension holds each bin |
"""

import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.catalog.files import reading
from catsieve.cube.fields import Fields
from catsieve.cube.runs import DEEPEST
from catsieve.cube.sky import UNSEEN, Sky
from catsieve.errors import JobError
from catsieve.functions import dense, saved
from catsieve.functions.base import Function
from catsieve.functions.estimators import STATUSES, Columns
from catsieve.functions.footprint import Circles, Footprint
from catsieve.storage.folder import RECORD
from catsieve.storage.record import FORMAT, CheckedFile
from catsieve.version import VERSION

_BLOCK = 2880  # bytes, to which FITS pads
_ARCHIVE = "CATSIEVE"


def _ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _table(columns: dict[str, Any], name: str) -> Any:
    from astropy.io import fits

    types = [(key, column.dtype) for key, column in columns.items()]
    return fits.BinTableHDU(np.rec.fromarrays([*columns.values()], dtype=types), name=name)


def write(function: Function, path: Path, level: float) -> str:
    from astropy.io import fits

    grid = function.grid
    dense.refuse_too_large(grid.size if isinstance(grid.sky, Fields) else 0, 200)
    labels = {}
    is_healpix = isinstance(grid.sky, Sky)
    for name, column in grid.labels(np.arange(grid.bins if is_healpix else grid.size)).items():
        if name != "healpix":
            is_text = column.dtype.kind == "U"
            plain_name = re.sub("[^A-Za-z0-9_]", "_", name)
            labels[plain_name] = np.array([_ascii(text) for text in column]) if is_text else column
    pixels = _needed_pixels(function)
    described = dense.columns(function, pixels, range(grid.bins), level)
    described = {name.upper(): described[name] for name in ["mean", *described]}
    described["STATUS"] = described["STATUS"].astype(np.int16)  # FITS takes int8 for a logical

    cards = {
        "EXTEND": True,
        "CREATOR": f"catsieve {VERSION}",
        "SAMPLE": _ascii(function.name),
        "QUANTITY": function.quantity,
        "LEVEL": level,
        "STATUS": " ".join(f"{code}={status}" for code, status in enumerate(STATUSES)),
    }
    fits.PrimaryHDU(header=fits.Header(cards)).writeto(path)
    extensions = _about(function)
    if not is_healpix:
        taken = {name.upper() for name in labels}
        for name, column in described.items():
            labels[f"SF_{name}" if name in taken else name] = column.ravel()
        extensions.insert(0, _table(labels, "CELLS"))
        advice = "Its first table has a row for each cell."
        if isinstance(grid.sky, Fields):
            fields = _circles_table(grid.sky, "FIELDS", AREA=dense.areas(function))
            extensions.insert(1, fields)
    else:
        _append_maps(function, path, np.asarray(pixels), described, labels)
        extensions.append(_table({"HDU": np.arange(grid.bins) + 1, **labels}, "BINS"))
        advice = "Read a bin with healpy.read_map(file, hdu=N, nest=True); the table BINS gives N."
        if function.footprint:
            advice += " COVERAGE is the share of each pixel within the footprint."
    for extension in extensions:
        fits.append(path, extension.data, extension.header, verify=False)
    return advice


def _needed_pixels(function: Function) -> Ints | range:
    """Return the pixels that may have a value, or all if those are most of the sky."""
    sky = function.grid.sky
    if not isinstance(sky, Sky):
        return range(function.grid.pixels)
    reach = function.reach()
    if not 0 < reach.count(sky.order) < len(sky) / 2:
        return range(len(sky))
    dense.refuse_too_large(reach.count(sky.order), 8)
    return reach.pixels(sky.order)


def _healpix_cards(sky: Sky, *, is_partial: bool) -> dict[str, Any]:
    cards = {
        "PIXTYPE": "HEALPIX",
        "ORDERING": "NESTED",
        "COORDSYS": "C" if sky.frame == "icrs" else "G",
        "NSIDE": 2**sky.order,
        "BAD_DATA": UNSEEN,
    }
    if is_partial:
        return cards | {"INDXSCHM": "EXPLICIT", "OBJECT": "PARTIAL"}
    whole = {"INDXSCHM": "IMPLICIT", "OBJECT": "FULLSKY", "FIRSTPIX": 0, "LASTPIX": len(sky) - 1}
    return cards | whole


def _append_maps(
    function: Function, path: Path, pixels: Ints, described: Columns, labels: dict[str, Any]
) -> None:
    """Write a table for each bin, given the columns as pixels by bins."""
    sky = function.grid.sky
    assert isinstance(sky, Sky)
    for column in described.values():
        if column.dtype.kind == "f":
            np.copyto(column, UNSEEN, where=np.isnan(column))
    is_partial = len(pixels) < len(sky)
    columns: dict[str, Any] = {"PIXEL": pixels} if is_partial else {}
    columns |= {name: column[:, 0] for name, column in described.items()}
    columns["COVERAGE"] = function.coverage(pixels)
    first = _table(columns, "BIN0")
    first.header.update(_healpix_cards(sky, is_partial=is_partial))

    # astropy takes 5 ms to set up each table. These are alike, so it sets up only the first.
    rows = np.array(first.data, first.data.dtype.newbyteorder(">"))
    with path.open("ab") as file:
        for at in range(function.grid.bins):
            header = first.header.copy()
            header["EXTNAME"] = f"BIN{at}"
            for name, column in labels.items():
                header.add_comment(f"{name} = {column[at]}")
            for name, column in described.items():
                rows[name] = column[:, at]
            file.writelines([header.tostring().encode(), rows.data, bytes(-rows.nbytes % _BLOCK)])


def _about(function: Function) -> list[Any]:
    """Return the extensions that say what the function is."""
    from astropy.io import fits

    lines = json.dumps(_definitions(function), indent=1).splitlines()
    extensions = [_table({"JSON": np.array(lines)}, "JOB")]
    if function.footprint:
        extensions.append(_footprint_table(function.footprint))
    if not saved.has_callable(function):
        archive = np.frombuffer(_archive(function), np.uint8)
        extensions.append(fits.ImageHDU(archive, name=_ARCHIVE))
    return extensions


def _without_folders(recipe: dict[str, Any] | None) -> dict[str, Any] | None:
    """Leave out where the joined tables and the maps lay, since the file is to be published."""
    for table in recipe["join"].values() if recipe else ():
        table["catalog"] = [PurePath(path).name for path in table["catalog"]]
    for map in recipe["maps"].values() if recipe else ():
        map["section"]["file"] = PurePath(map["section"]["file"]).name
    return recipe


def _definitions(function: Function) -> list[dict[str, Any]]:
    definitions = []
    for factor in saved.factors_of(function):
        own = factor.function
        recipe = _without_folders(own.recipe.model_dump() if own.recipe else None) or {}
        said = {"name": own.name, "power": factor.power, "estimates": str(own.estimator)}
        definitions.append(said | {"grid": str(own.grid)} | recipe)
    return definitions


def _circles_table(circles: Fields, name: str, **areas: Floats) -> Any:
    ra, dec = circles.positions(np.arange(len(circles)))
    table = _table({"RA": ra, "DEC": dec, "RADIUS": circles.radii, **areas}, name)
    for column in table.columns:
        column.unit = "deg2" if column.name in areas else "deg"
    return table


def _footprint_table(footprint: Footprint) -> Any:
    if isinstance(footprint, Circles):
        return _circles_table(footprint.as_fields(), "FOOTPRINT")
    table = _table({"RANGE": footprint.runs("icrs").bounds}, "FOOTPRINT")
    cards = {"MOCVERS": "2.0", "MOCDIM": "SPACE", "ORDERING": "RANGE", "COORDSYS": "C"}
    table.header.update(cards | {"MOCORD_S": DEEPEST})
    return table


def _archive(function: Function) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:

        def write(name: str, data: bytes) -> CheckedFile:
            archive.writestr(zipfile.ZipInfo(name), bytes(data))
            return CheckedFile(file=name, crc32=zlib.crc32(data))

        record = {"catsieve_format": FORMAT} | saved.store(function, write).model_dump()
        for factor in record["function"]["factors"]:  # type: ignore[index]
            for own in (factor, *filter(None, factor["variations"].values())):
                _without_folders(own["recipe"])
        write(RECORD, json.dumps(record, allow_nan=False).encode())
    return packed.getvalue()


@dataclass(frozen=True)
class Archive:
    """The files within an exported one. The ZIP format checks each as it is read."""

    path: Path
    data: bytes

    @classmethod
    def of(cls, path: Path) -> "Archive":
        from astropy.io import fits

        with reading(str(path)), fits.open(path) as extensions:
            if _ARCHIVE in extensions:
                return cls(path, extensions[_ARCHIVE].data.tobytes())
        raise JobError(
            f"{path} holds no function that catsieve can open. Its own FITS exports do, unless "
            "they are of a product with a callable, or were made before format 3."
        )

    def read(self, name: str) -> bytes:
        with reading(str(self.path)), zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            return archive.read(name)

    def __call__(self, file: CheckedFile) -> bytes:
        return self.read(file.file)
