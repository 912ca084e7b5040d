"""Reading gaiaunlimited's files: its subsample CSV, and its two published RVS maps."""

import ast
import math
from pathlib import Path
from typing import Any

import numpy as np

from catsieve.catalog.files import reading
from catsieve.cube.axes import Bins, decimal, even_edges, steps_in
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import WholeCube
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.errors import JobError, missing_extra
from catsieve.functions.counted import Counted
from catsieve.functions.estimators import FixedPrior, Tabulated
from catsieve.functions.recipe import origins_of
from catsieve.storage.record import Inputs, RowCounts

STEP_SLACK = 1e-6  # of a step


def _counted(name: str, path: Path, grid: Grid, places: list[Any], n: Any, k: Any) -> Counted:
    n = np.asarray(n, np.float64)
    k = np.asarray(k, np.float64)
    occupied = n > 0
    n = n[occupied]
    k = k[occupied]
    if not np.all((k >= 0) & (k <= n) & (n % 1 == 0) & (k % 1 == 0)):
        raise ValueError("its counts are not whole numbers with 0 ≤ k ≤ n")
    indices = [np.asarray(place)[occupied].astype(np.int64) for place in places]
    sizes = [grid.pixels, *map(len, grid.axes)]
    if any(np.any((at < 0) | (at >= size)) for at, size in zip(indices, sizes, strict=True)):
        raise ValueError("it has a pixel or a bin beyond its own grid")
    sums = {"n": n.astype(np.int64), "k": k.astype(np.int64)}
    cube = Cube.total([Cube(np.ravel_multi_index(indices, sizes), sums)])
    rows = RowCounts(read=int(n.sum()), used=int(n.sum()))
    estimator = FixedPrior(WholeCube(grid, cube), {"n": "n", "k": "k"}, 1, 1)
    return Counted(name, grid, estimator, rows, origins=origins_of(Inputs(), str(path)))


def _stepped(name: str, low: float, high: float, step: float) -> Bins:
    """Return bins of this step, the last of which is cut short if the range ends within it."""
    steps = steps_in(low, high, step)
    count = math.ceil(steps - STEP_SLACK)
    edges = even_edges(low, float(decimal(low) + count * decimal(step)), count)
    return Bins(name, (*edges[:-1], high) if count - steps > STEP_SLACK else edges)


def _read_csv(path: Path) -> Counted:
    import pandas as pd

    with path.open(encoding="utf-8-sig") as file:
        binning = ast.literal_eval(file.readline(100_000).strip().lstrip("#"))
        table = pd.read_csv(file, comment="#")
    names = [name for name in binning if name != "healpix"]
    grid = Grid(Sky(binning["healpix"]), tuple(_stepped(name, *binning[name]) for name in names))
    places = [table[f"{name}_"] for name in ["healpix", *names]]
    return _counted(path.stem, path, grid, places, table["n"], table["k"])


def _around(name: str, centres: Any) -> Bins:
    first = float(centres[0])
    last = float(centres[-1])
    half = (last - first) / (len(centres) - 1) / 2
    if not np.allclose(np.diff(centres), 2 * half, rtol=1e-3):
        raise ValueError(f"the bins of {name} are not even")
    return Bins(name, even_edges(round(first - half, 5), round(last + half, 5), len(centres)))


def _read_hdf5(path: Path) -> Counted:
    try:
        import h5py
    except ImportError as error:
        raise missing_extra("reading HDF5", "hdf5") from error
    from scipy.special import expit

    with h5py.File(path) as file:
        if "data" in file:
            data = file["data"][()]
            grid = Grid(Sky(5, "galactic"), tuple(_around(n, file[f"{n}_mid"][()]) for n in "gc"))
            places = [data[name] for name in ("ipix", "i_g", "i_c")]
            # The bins may count from 1. Then none is 0, and one is past the last.
            bins = list(zip(places[1:], grid.axes, strict=True))
            if all(at.min() >= 1 for at, _ in bins) and any(at.max() == len(a) for at, a in bins):
                places[1:] = [at - 1 for at, _ in bins]
            if places[0].min() >= 1 and places[0].max() == grid.pixels:
                places[0] = places[0] - 1
            return _counted("rvs", path, grid, places, data["n"], data["k"])
        if "x" not in file:
            raise ValueError("it has the layout of neither dr3-rvs-nk.h5 nor rvs_cogv.h5")
        logits = file["x"][()]
        limits = [file["x"].attrs[name] for name in ("Mlim", "Clim")]
    axes = [
        Bins(name, even_edges(float(str(ends[0])), float(str(ends[1])), count))
        for name, ends, count in zip("gc", limits, logits.shape, strict=False)
    ]
    grid = Grid(Sky(round(math.log(logits.shape[2] / 12, 4))), tuple(axes))
    if grid.size != logits.size:
        raise ValueError(f"{logits.shape[2]} is not a number of HEALPix pixels")
    flat = np.moveaxis(logits, 2, 0).ravel()
    keys = np.flatnonzero(~np.isnan(flat))
    cube = Cube(
        keys, {"p": expit(flat[keys].astype(np.float64)), "known": np.ones(len(keys), np.int8)}
    )
    return Counted("rvs", grid, Tabulated(WholeCube(grid, cube), {n: n for n in cube.sums}))


def read(path: Path) -> Counted:
    with reading(str(path)):
        with path.open("rb") as file:
            start = file.read(8).removeprefix(b"\xef\xbb\xbf")
        if start.startswith(b"\x89HDF"):
            return _read_hdf5(path)
        if start.startswith(b"#{"):
            return _read_csv(path)
    raise JobError(f"{path} is neither a result's folder nor one of gaiaunlimited's files.")
