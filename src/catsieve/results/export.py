"""Files for other programs."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from catsieve.cube.axes import Bins
from catsieve.errors import JobError, missing_extra, suggestion
from catsieve.passes.scratch import replacing
from catsieve.results import dense, gaiaunlimited
from catsieve.results.estimators import STATUSES
from catsieve.results.selection import SelectionFunction
from catsieve.version import VERSION


def _netcdf(sf: SelectionFunction, path: Path, level: float) -> str:
    try:
        import h5netcdf  # noqa: F401
        import h5py  # noqa: F401
    except ImportError as error:
        raise missing_extra("writing NetCDF", "hdf5") from error
    dataset = sf.to_xarray(level=level)
    packing = {name: {"zlib": True, "complevel": 1} for name in dataset if dataset.sizes}
    dataset.to_netcdf(path, engine="h5netcdf", encoding=packing)
    return "Read it with xarray.open_dataset."


def _inert(text: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    is_formula = isinstance(text, str) and text.lstrip(" ").startswith((*"=+-@\t\r",))
    return f"'{text}" if is_formula else text


def _csv(sf: SelectionFunction, path: Path, level: float) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, table in enumerate(sf.tables(level=level)):
            for axis in sf.grid.axes:
                if axis.name in table and table[axis.name].dtype.kind not in "biuf":
                    table[axis.name] = table[axis.name].map(_inert)
            table.rename(columns=_inert).to_csv(file, index=False, header=not index)
    return "It has a row for each occupied cell." + (
        f" Pixels: {sf.grid.sky}." if sf.grid.sky else ""
    )


def _ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _fits(sf: SelectionFunction, path: Path, level: float) -> str:
    """Write a full-sky table for each bin, and last a table of the bins."""
    from astropy.io import fits

    grid = sf.grid
    found = dense.columns(sf.estimator, range(grid.size), level)
    found = {name.upper(): found[name] for name in ["mean", *found]}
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
        "SAMPLE": _ascii(sf.name),
        "LEVEL": level,
        "STATUS": " ".join(f"{code}={status}" for code, status in enumerate(STATUSES)),
    }
    units = [fits.PrimaryHDU(header=fits.Header(cards))]
    if grid.sky is None:
        taken = {name.upper() for name in labels}
        own = {f"SF_{name}" if name in taken else name: column for name, column in found.items()}
        fits.HDUList([*units, table(labels | own, "CELLS")]).writeto(path)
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
    }
    for at in range(grid.bins):
        units.append(table({k: column[at :: grid.bins] for k, column in found.items()}, f"BIN{at}"))
        units[-1].header.update(healpix)
        for name, column in labels.items():
            units[-1].header.add_comment(f"{name} = {column[at]}")
    fits.HDUList([*units, table({"HDU": np.arange(grid.bins) + 1, **labels}, "BINS")]).writeto(path)
    return "Read a bin with healpy.read_map(file, hdu=N, nest=True); the table BINS gives each N."


def _root(sf: SelectionFunction, path: Path, level: float) -> str:
    """Write a histogram of each column. That of the mean has the errors too."""
    try:
        import uproot
        from uproot.writing import identify
    except ImportError as error:
        raise missing_extra("writing ROOT files", "root") from error
    grid = sf.grid
    if grid.sky or not 1 <= len(grid.axes) <= 3:
        raise JobError(f"a ROOT histogram has one to three axes and no sky, but got: {grid}.")
    axes = []
    for letter, axis in zip("xyz", grid.axes, strict=False):
        edges = np.array(axis.edges if isinstance(axis, Bins) else range(len(axis) + 1), np.float64)
        if not np.isfinite(edges).all():
            raise JobError(f'a ROOT histogram needs finite edges, which "{axis.name}" lacks.')
        labels = None
        if not isinstance(axis, Bins):
            labels = identify.to_THashList([identify.to_TObjString(str(v)) for v in axis.values])
            for number, label in enumerate(labels, 1):
                label._bases[0]._members["@fUniqueID"] = number  # how ROOT finds a label's bin
        axes.append(
            identify.to_TAxis(
                f"{letter}axis", axis.name, len(axis), edges[0], edges[-1], edges, fLabels=labels
            )
        )
    make = (identify.to_TH1x, identify.to_TH2x, identify.to_TH3x)[len(axes) - 1]
    found = dense.columns(sf.estimator, range(grid.size), level)
    squares = {"mean": "variance", "n": "n", "k": "k", "w_pass": "w2_pass", "w_fail": "w2_fail"}

    def padded(column: Any, beyond: float) -> Any:
        cells = column.astype(np.float64).reshape([len(axis) for axis in grid.axes])
        return np.pad(cells, 1, constant_values=beyond).ravel("F")

    with uproot.recreate(path) as file:
        for name, column in found.items():
            beyond = {
                "status": 2,
                **dict.fromkeys(("mean", "variance", "low", "high"), np.nan),
            }.get(name, 0)
            errors = padded(found[squares[name]] if name in squares else np.zeros(grid.size), 0)
            statistics = [0.0] * (4, 7, 11)[len(axes) - 1]  # ROOT works them out from the bins
            data = padded(column, beyond)
            file[name] = make(
                name, sf.name, data, sf.rows.get("used", 0), *statistics, errors, *axes
            )
    return f"It has the histograms {', '.join(found)}."


_WRITERS: dict[str, Callable[[SelectionFunction, Path, float], str]] = {
    "nc": _netcdf,
    "fits": _fits,
    "csv": _csv,
    "root": _root,
    "gaiaunlimited": gaiaunlimited.write,
}


def export(
    sf: SelectionFunction,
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
        advice = _WRITERS[kind](sf, draft, level)
    return f"Wrote {target}. {advice}"
