"""Figures that show whether to trust a selection function, all from held-out rows."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from catsieve.arrays import sum_by
from catsieve.cube.fields import Fields
from catsieve.cube.sparse import Cube
from catsieve.drawing.style import colour, plain, scale
from catsieve.functions.base import Function
from catsieve.functions.plots.sky import draw_map, pixels_in_view, view_of
from catsieve.functions.validation import Validation
from catsieve.prior import beta

_CALIBRATION_LOGITS = np.arange(-14.5, 15)  # the borders of the groups
_FEW_OUTCOMES = 3  # a group that expects and has fewer of the rarer outcome shows nothing
_ROWS_IN_A_PIXEL = 40  # on the map of residuals, in the mean
_MOST_SIGMAS = 4


def plot_calibration(validation: Validation, ax: Any) -> None:
    """Draw the chosen share against the prediction, on scales that spread rates near 0 and 1."""
    p = validation.predictions[0].p
    groups = np.digitize(logit(p), _CALIBRATION_LOGITS)
    n, k, expected = (sum_by(groups, a) for a in (validation.n, validation.k, validation.n * p))
    rarer = np.maximum(np.minimum(expected, n - expected), np.minimum(k, n - k))
    shown = (rarer >= min(_FEW_OUTCOMES, rarer.max())) & (n > 0)
    predicted = expected[shown] / n[shown]
    k = k[shown]
    n = n[shown]
    low, high = beta.interval(k + 0.5, n - k + 0.5, beta.ONE_SIGMA)

    # A share of 0 or 1 lies beyond the scale, so only its error bar shows.
    inner = np.concatenate([predicted, low[k > 0], high[k < n]])
    ends = expit(logit([inner.min(), inner.max()]) + np.array([-0.5, 0.5]))
    ax.plot(ends, ends, color="0.6", linewidth=1, label="perfect")
    low[k == 0] = 0
    high[k == n] = 1
    ax.vlines(predicted, np.clip(low, *ends), np.clip(high, *ends), color=colour(0))
    is_inside = (k > 0) & (k < n)
    ax.plot(predicted[is_inside], (k / n)[is_inside], "o", color=colour(0), label="held-out rows")
    ax.set(xscale="logit", yscale="logit", xlim=ends, ylim=ends)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.6g}")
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


def plot_residuals(function: Function, validation: Validation, ax: Any) -> None:
    assert function.grid.sky
    pixels = validation.keys // function.grid.bins
    order = function.grid.sky.order
    while order and validation.n.sum() < _ROWS_IN_A_PIXEL * len(np.unique(pixels)):
        pixels = pixels >> 2
        order = order - 1
    p = validation.predictions[0].p
    sums = {"miss": validation.k - validation.n * p, "variance": validation.n * p * (1 - p)}
    view = view_of(function)
    dots = pixels_in_view(function, view) >> 2 * (function.grid.sky.order - order)
    miss, variance = Cube.total([Cube(pixels, sums)]).at(dots.ravel(), list(sums)).values()
    # The quarter keeps one success where almost none is expected from filling the scale.
    sigmas = np.where(variance > 0, miss / np.sqrt(variance + 0.25), np.nan).reshape(dots.shape)
    look = {"cmap": scale("RdBu_r", "0.6"), "vmin": -_MOST_SIGMAS, "vmax": _MOST_SIGMAS}
    draw_map(ax, view, sigmas, "chosen − predicted, in σ", **look)
    cells = "by field" if isinstance(function.grid.sky, Fields) else f"at order {order}"
    ax.set_title(plain(f"{function.name}: residuals {cells}"))
