"""Figures that show whether to trust a selection function, all from held-out rows."""

from typing import Any

import numpy as np

from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.drawing.style import colour, plain, scale
from catsieve.drawing.view import View
from catsieve.selection.beta import ONE_SIGMA
from catsieve.selection.cellmap import CellMap
from catsieve.selection.efficiency import WeightSums
from catsieve.selection.plots.sky import draw_map
from catsieve.selection.validation import Validation

_CALIBRATION_EDGES = np.arange(0.5, 10, 1) / 10
_ROWS_IN_A_PIXEL = 40  # on the map of residuals, in the mean
_MOST_SIGMAS = 4


def plot_calibration(validation: Validation, ax: Any) -> None:
    p = validation.predictions[0].p
    groups = np.digitize(p, _CALIBRATION_EDGES)
    n, k, expected = (
        np.bincount(groups, amounts).astype(np.float64)
        for amounts in (validation.n, validation.k, validation.n * p)
    )
    n, k, expected = n[n > 0], k[n > 0], expected[n > 0]
    bounds = np.array(WeightSums(k, n - k, k, n - k).interval(ONE_SIGMA))
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="perfect")
    errors = np.abs(bounds - k / n)
    ax.errorbar(expected / n, k / n, errors, fmt="o", color=colour(0), label="held-out rows")
    ax.set(xlabel="predicted probability", ylabel="share that was chosen")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)


def plot_scores(validation: Validation, ax: Any) -> None:
    table = validation.table().sort_values("order", kind="stable")
    for at, (prior, scores) in enumerate(table.groupby("prior")):
        ax.plot(scores["order"], scores["log_loss"], "o-", color=colour(at), label=plain(prior))
    ax.set(xlabel="HEALPix order", ylabel="held-out log loss", xticks=table["order"].unique())
    ax.grid(alpha=0.3)
    ax.legend(frameon=False, title="prior")


def plot_residuals(cells: CellMap, validation: Validation, ax: Any) -> None:
    assert cells.grid.sky
    pixels, order = validation.keys // cells.grid.bins, cells.grid.sky.order
    while order and validation.n.sum() < _ROWS_IN_A_PIXEL * len(np.unique(pixels)):
        pixels, order = pixels >> 2, order - 1
    p = validation.predictions[0].p
    sums = {"miss": validation.k - validation.n * p, "variance": validation.n * p * (1 - p)}
    view = View.of(cells.estimator.cube)
    dots = view.pixels(Sky(order, cells.grid.sky.frame))
    miss, variance = Cube.total([Cube(pixels, sums)]).at(dots.ravel(), list(sums)).values()
    # The quarter keeps one success where almost none is expected from filling the scale.
    sigmas = np.where(variance > 0, miss / np.sqrt(variance + 0.25), np.nan).reshape(dots.shape)
    look = {"cmap": scale("RdBu_r", "0.6"), "vmin": -_MOST_SIGMAS, "vmax": _MOST_SIGMAS}
    draw_map(ax, view, sigmas, "chosen − predicted, in σ", **look)
    ax.set_title(plain(f"{cells.name}: residuals at order {order}"))
