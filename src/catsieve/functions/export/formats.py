"""NetCDF and CSV, and the choice among all the formats."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from catsieve.cube.sky import Sky
from catsieve.errors import JobError, missing_extra, suggestion
from catsieve.functions import dense
from catsieve.functions.base import Function
from catsieve.functions.export import correctionlib, fits, gaiaunlimited, root
from catsieve.storage.staging import replacing


def _netcdf(function: Function, path: Path, level: float) -> str:
    try:
        import h5netcdf  # noqa: F401
        import h5py  # noqa: F401
    except ImportError as error:
        raise missing_extra("writing NetCDF", "hdf5") from error
    dataset = dense.to_xarray(function, level)
    # Estimates that differ in every cell hardly shrink, and take longer to pack than to compute.
    kinds = "iu" if function.fills_empty_cells else "iuf"
    packed = (name for name in dataset if dataset.sizes and dataset[name].dtype.kind in kinds)
    packing = {name: {"zlib": True, "complevel": 1} for name in packed}
    dataset.to_netcdf(path, engine="h5netcdf", encoding=packing)
    return "Read it with xarray.open_dataset."


def _inert(text: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    is_formula = isinstance(text, str) and text.lstrip(" ").startswith((*"=+-@\t\r",))
    return f"'{text}" if is_formula else text


def _csv(function: Function, path: Path, level: float) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, table in enumerate(dense.tables(function, level)):
            for axis in function.grid.axes:
                if axis.name in table and table[axis.name].dtype.kind not in "biuf":
                    table[axis.name] = table[axis.name].map(_inert)
            table.rename(columns=_inert).to_csv(file, index=False, header=not index)
    advice = "It has a row for each occupied cell."
    sky = function.grid.sky
    return f"{advice} Pixels: {sky}." if isinstance(sky, Sky) else advice


_WRITERS: dict[str, Callable[[Function, Path, float], str]] = {
    "nc": _netcdf,
    "fits": fits.write,
    "csv": _csv,
    "root": root.write,
    "json": correctionlib.write,
    "gaiaunlimited": gaiaunlimited.write,
}


def export(
    function: Function,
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
        advice = _WRITERS[kind](function, draft, level)
    return f"Wrote {target}. {advice}"
