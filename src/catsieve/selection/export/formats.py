"""NetCDF, CSV and FITS, and the choice among all the formats."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from catsieve.errors import JobError, missing_extra, suggestion
from catsieve.selection import dense
from catsieve.selection.cellmap import CellMap
from catsieve.selection.estimators import STATUSES
from catsieve.selection.export import gaiaunlimited, root
from catsieve.storage.staging import replacing
from catsieve.version import VERSION

_RECORD = 2880  # bytes, to which FITS pads
_UNSEEN = -1.6375e30  # HEALPix's mark for a pixel with no value


def _netcdf(cells: CellMap, path: Path, level: float) -> str:
    try:
        import h5netcdf  # noqa: F401
        import h5py  # noqa: F401
    except ImportError as error:
        raise missing_extra("writing NetCDF", "hdf5") from error
    dataset = dense.to_xarray(cells.estimator, cells.name, cells.units, level)
    # Estimates that differ in every cell hardly shrink, and take longer to pack than to compute.
    kinds = "iu" if cells.estimator.fills_empty_cells else "iuf"
    packed = (name for name in dataset if dataset.sizes and dataset[name].dtype.kind in kinds)
    packing = {name: {"zlib": True, "complevel": 1} for name in packed}
    dataset.to_netcdf(path, engine="h5netcdf", encoding=packing)
    return "Read it with xarray.open_dataset."


def _inert(text: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    is_formula = isinstance(text, str) and text.lstrip(" ").startswith((*"=+-@\t\r",))
    return f"'{text}" if is_formula else text


def _csv(cells: CellMap, path: Path, level: float) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, table in enumerate(cells.frames(level)):
            for axis in cells.grid.axes:
                if axis.name in table and table[axis.name].dtype.kind not in "biuf":
                    table[axis.name] = table[axis.name].map(_inert)
            table.rename(columns=_inert).to_csv(file, index=False, header=not index)
    return "It has a row for each occupied cell." + (
        f" Pixels: {cells.grid.sky}." if cells.grid.sky else ""
    )


def _ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _fits(cells: CellMap, path: Path, level: float) -> str:
    """Write a full-sky table for each bin, and last a table of the bins."""
    from astropy.io import fits

    grid = cells.grid
    described = dense.columns(cells.estimator, range(grid.size), level)
    described = {name.upper(): described[name] for name in ["mean", *described]}
    described["STATUS"] = described["STATUS"].astype(np.int16)  # FITS takes int8 for a logical
    labels = {
        re.sub("[^A-Za-z0-9_]", "_", name): np.array([_ascii(text) for text in column])
        if column.dtype.kind == "U"
        else column
        for name, column in grid.labels(np.arange(grid.bins)).items()
        if name != "healpix"
    }

    def table(columns: dict[str, Any], name: str) -> Any:
        rows = np.rec.fromarrays(
            [*columns.values()], dtype=[(k, v.dtype) for k, v in columns.items()]
        )
        return fits.BinTableHDU(rows, name=name)

    cards = {
        "CREATOR": f"catsieve {VERSION}",
        "SAMPLE": _ascii(cells.name),
        "LEVEL": level,
        "STATUS": " ".join(f"{code}={status}" for code, status in enumerate(STATUSES)),
    }
    units = [fits.PrimaryHDU(header=fits.Header(cards | {"EXTEND": True}))]
    if grid.sky is None:
        taken = {name.upper() for name in labels}
        renamed = {
            f"SF_{name}" if name in taken else name: column for name, column in described.items()
        }
        fits.HDUList([*units, table(labels | renamed, "CELLS")]).writeto(path)
        return "It is one table, with a row for each cell."
    healpix = {
        "PIXTYPE": "HEALPIX",
        "ORDERING": "NESTED",
        "COORDSYS": "C" if grid.sky.frame == "icrs" else "G",
        "NSIDE": 2**grid.sky.order,
        "FIRSTPIX": 0,
        "LASTPIX": len(grid.sky) - 1,
        "INDXSCHM": "IMPLICIT",
        "OBJECT": "FULLSKY",
        "BAD_DATA": _UNSEEN,
    }
    for column in (column for column in described.values() if column.dtype.kind == "f"):
        np.copyto(column, _UNSEEN, where=np.isnan(column))
    first = table({name: column[:: grid.bins] for name, column in described.items()}, "BIN0")
    first.header.update(healpix)
    rows = np.empty(len(grid.sky), first.data.dtype.newbyteorder(">"))
    fits.HDUList(units).writeto(path)
    # astropy takes 5 ms to set up each table. These are alike, so it sets up only the first.
    with path.open("ab") as file:
        for at in range(grid.bins):
            header = first.header.copy()
            header["EXTNAME"] = f"BIN{at}"
            for name, column in labels.items():
                header.add_comment(f"{name} = {column[at]}")
            for name, column in described.items():
                rows[name] = column[at :: grid.bins]
            file.writelines([header.tostring().encode(), rows.data, bytes(-rows.nbytes % _RECORD)])
    bins = table({"HDU": np.arange(grid.bins) + 1, **labels}, "BINS")
    fits.append(path, bins.data, bins.header, verify=False)
    return "Read a bin with healpy.read_map(file, hdu=N, nest=True); the table BINS gives each N."


_WRITERS: dict[str, Callable[[CellMap, Path, float], str]] = {
    "nc": _netcdf,
    "fits": _fits,
    "csv": _csv,
    "root": root.write,
    "gaiaunlimited": gaiaunlimited.write,
}


def export(
    cells: CellMap,
    path: str | os.PathLike[str],
    format: str | None,
    level: float,
    *,
    overwrite: bool,
) -> str:
    target = Path(path).expanduser()
    kind = format or target.suffix.lower().lstrip(".")
    if kind not in _WRITERS:
        raise JobError(f'there is no export format "{kind}". {suggestion(kind, _WRITERS)}')
    with replacing(target, overwrite=overwrite) as draft:
        advice = _WRITERS[kind](cells, draft, level)
    return f"Wrote {target}. {advice}"
