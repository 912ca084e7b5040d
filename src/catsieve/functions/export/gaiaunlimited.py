"""gaiaunlimited's subsample CSV."""

from pathlib import Path
from typing import Any

import numpy as np

from catsieve.cube.axes import Bins, steps_in
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.sphere import GAIA_ORDER
from catsieve.functions.base import Function
from catsieve.functions.counted import counted
from catsieve.functions.dense import refuse_too_large
from catsieve.functions.published import STEP_SLACK


def _binning(function: Function) -> dict[str, Any]:
    """Return the dict that describes the grid to gaiaunlimited, or say why there is none."""
    grid = function.grid
    if function.footprint:
        raise JobError(
            "gaiaunlimited's file cannot hold a footprint, so it would give values beyond it. "
            "Export to FITS."
        )
    if not isinstance(grid.sky, Sky) or grid.sky.frame != "icrs" or grid.sky.order > GAIA_ORDER:
        raise JobError(
            f"gaiaunlimited takes ICRS pixels up to order {GAIA_ORDER}, but got: {grid}."
        )
    binning: dict[str, Any] = {"healpix": grid.sky.order}
    for axis in grid.axes:
        if not (isinstance(axis, Bins) and axis.is_even and len(axis) > 1):
            raise JobError(f"gaiaunlimited takes two or more even bins on an axis, but got {axis}.")
        if not axis.name.isidentifier():
            raise JobError(f'gaiaunlimited cannot take "{axis.name}" for a name. Rename the axis.')
        low = axis.edges[0]
        high = axis.edges[-1]
        step = float(steps_in(low, high, len(axis)))
        # It counts the bins with `arange`, which can find one too many.
        spare = len(np.arange(low, high, step)) > len(axis)
        binning[axis.name] = [low, high - step * STEP_SLACK / 10 if spare else high, step]
    return binning


def write(function: Function, path: Path, level: float) -> str:
    import pandas as pd

    estimator = counted(function, "gaiaunlimited").estimator.plain_counts("gaiaunlimited")
    binning = _binning(function)
    grid = function.grid
    if path.suffix != ".csv":
        raise JobError("gaiaunlimited looks for a file whose name ends in .csv.")
    refuse_too_large(grid.size, 40)  # it holds every cell
    occupied = np.concatenate([shard.keys for shard in estimator.cube])
    # Every pixel and every bin must appear once, or it takes the map for one of another size.
    strides = np.cumprod([1, *(len(axis) for axis in reversed(grid.axes))])
    sizes = [*(len(axis) for axis in reversed(grid.axes)), grid.pixels]
    fillers = [np.arange(size) * stride for size, stride in zip(sizes, strides, strict=True)]
    keys = np.unique(np.concatenate([occupied, *fillers]))
    pixels, bins = grid.split(keys)
    table = pd.DataFrame(
        {f"{name}_": numbers for name, numbers in zip(binning, [pixels, *bins], strict=True)}
    )
    counts = pd.DataFrame(estimator.sums(keys), dtype="Int64")
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(f"#{binning}\n")
        table.join(counts[counts["n"] > 0]).to_csv(file, index=False)
    call = f"SubsampleSelectionFunction('', {path.stem!r}, {binning})"
    note = "It holds the counts, to which gaiaunlimited applies its own uniform prior."
    return f"{note} In $GAIAUNLIMITED_DATADIR, it opens as {call}."
