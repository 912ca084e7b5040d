"""ROOT histograms."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats
from catsieve.cube.axes import Axis, Bins
from catsieve.drawing.style import finite_edges
from catsieve.errors import JobError, missing_extra
from catsieve.functions import dense
from catsieve.functions.base import Function
from catsieve.functions.estimators import STATUSES
from catsieve.functions.saved import factors_of
from catsieve.prior.beta import ONE_SIGMA
from catsieve.text import plural

# The column that gives the squared errors of another. The rest get none.
_SQUARES = {"n": "n", "k": "k", "w_pass": "w2_pass", "w_fail": "w2_fail"}
# What the bins of underflow and overflow hold, where that is not 0.
_BEYOND = dict.fromkeys(("mean", "variance", "low", "high", "syst"), np.nan) | {
    "status": STATUSES.index("outside")
}


def _root_axis(letter: str, axis: Axis) -> Any:
    import boost_histogram
    import uproot

    edges = np.array(axis.edges if isinstance(axis, Bins) else range(len(axis) + 1), np.float64)
    edges = finite_edges(edges)
    labels = None
    if not isinstance(axis, Bins):
        # ROOT finds a label's bin by a hidden number, which uproot sets only as it converts these.
        named = boost_histogram.axis.StrCategory([str(value) for value in axis.values])
        labels = uproot.to_writable(boost_histogram.Histogram(named)).axis().member("fLabels")
    return uproot.writing.identify.to_TAxis(
        f"{letter}axis", axis.name, len(axis), edges[0], edges[-1], edges, fLabels=labels
    )


def _as_counted(function: Function, axis: Axis) -> Axis:
    """Return an axis with the outer edges that it had before any `clamp`."""
    own = factors_of(function)[0].function
    for now, counted in zip(own.grid.axes, own.estimator.cube.grid.axes, strict=True):
        if now == axis:
            return replace(counted, name=axis.name)
    return axis


def write(function: Function, path: Path, level: float) -> str:
    """Write a histogram of each column. That of the mean has the total errors too."""
    try:
        import boost_histogram  # noqa: F401
        import uproot
        from uproot.writing import identify
    except ImportError as error:
        raise missing_extra("writing ROOT files", "root") from error
    grid = function.grid
    if grid.sky or not 1 <= len(grid.axes) <= 3:
        raise JobError(f"a ROOT histogram has one to three axes and no sky, but got: {grid}.")
    drawn = [_as_counted(function, axis) for axis in grid.axes]
    axes = [_root_axis(letter, axis) for letter, axis in zip("xyz", drawn, strict=False)]
    make = (identify.to_TH1x, identify.to_TH2x, identify.to_TH3x)[len(axes) - 1]
    statistics = [0.0] * (4, 7, 11)[len(axes) - 1]  # ROOT works them out from the bins
    columns = dense.every_cell(function, level)
    at_one_sigma = columns if level == ONE_SIGMA else dense.every_cell(function, ONE_SIGMA)
    squares = {name: columns[source] for name, source in _SQUARES.items() if source in columns}
    # Readers show an error of NaN as 0, so one that a variation left unknown is infinite.
    is_unknown = np.isnan(columns.get("syst", 0)) & ~np.isnan(columns["mean"])
    squares["mean"] = np.where(is_unknown, np.inf, dense.total_errors(at_one_sigma) ** 2)
    # A ratio's n and k are only its numerator's, and a product has none.
    if not (function.is_probability and function.can_be_summed):
        del columns["n"], columns["k"]
    entries = function.counts.used if function.counts else 0

    def padded(column: NDArray[Any], beyond: float) -> Floats:
        shaped = column.astype(np.float64).reshape([len(axis) for axis in grid.axes])
        for at, axis in enumerate(grid.axes):
            # What lies beyond the edge that stands in for infinity is still in the outer bin.
            ends = np.take(shaped, [0, -1], at)
            is_open = (
                np.isinf([axis.edges[0], axis.edges[-1]]) if isinstance(axis, Bins) else [0, 0]
            )
            below, above = (
                np.where(is_open[end], np.take(ends, [end], at), beyond) for end in (0, 1)
            )
            shaped = np.concatenate([below, shaped, above], at)
        return shaped.ravel("F")

    with uproot.recreate(path) as file:
        for name, column in columns.items():
            errors = padded(squares.get(name, np.zeros(grid.size)), 0)
            contents = padded(column, _BEYOND.get(name, 0))
            file[name] = make(name, function.name, contents, entries, *statistics, errors, *axes)
    advice = f"It has the histograms {', '.join(columns)}."
    if is_unknown.any():
        advice += (
            f" A variation has no value in {plural(is_unknown.sum(), 'cell')}: the error is inf."
        )
    return advice
