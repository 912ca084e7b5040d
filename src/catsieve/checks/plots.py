"""A variable in the sample and in the reference: two histograms, and their ratio."""

from typing import Any

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.checks.record import Agreement
from catsieve.drawing.style import axes_or_new, colour, plain

_BINS = 30
_TAIL = 0.005  # of the weight, beyond which a few outliers would squeeze all the rest


def _bins(x: Floats, cdfs: Floats) -> tuple[Floats, Ints]:
    """Return edges, and at which stored point each lies; −1 stands for before the first."""
    if len(x) <= _BINS:  # a few distinct values, each with a bin about it
        half = np.diff(x).min() / 2 if len(x) > 1 else 0.5
        return np.append(x[0] - half, x + half), np.arange(-1, len(x))
    last = max(int(np.argmax(cdfs.min(axis=0) >= 1 - 2 * _TAIL)), 1)
    wanted = np.linspace(x[0], x[last], _BINS + 1)
    nearest = np.unique(np.abs(x - wanted[:, None]).argmin(axis=1))
    return x[nearest], nearest


def plot_agreement(name: str, agreement: Agreement, ax: Any = None) -> Any:
    ax = axes_or_new(ax, (6.4, 5.2))
    x = np.array(agreement.x)
    if not len(x):
        return ax
    edges, places = _bins(x, np.array(agreement.cdfs))
    widths = np.diff(edges)
    centres = (edges[:-1] + edges[1:]) / 2

    def in_bins(cumulative: Any) -> Floats:
        return np.diff(np.pad(cumulative, ((0, 0), (1, 0)))[:, places + 1])

    sample, reference = in_bins(agreement.cdfs) / widths
    squares = agreement.squares or np.zeros((2, len(x)))
    error, reference_error = np.sqrt(np.maximum(in_bins(squares), 0)) / widths
    points = {"fmt": "o", "markersize": 3, "linewidth": 1, "color": colour(0)}
    ax.stairs(reference, edges, color=colour(1), linewidth=1.3, label="reference")
    ax.errorbar(centres, sample, error, widths / 2, label="sample", **points)
    distance = f"KS = {agreement.ks:.4f}, p = {agreement.p_value:.2g}"
    ax.legend(frameon=False, title=distance, alignment="left")
    ax.set(ylabel="share of the weight, per unit", xlim=edges[[0, -1]])
    ax.set_ylim(top=1.3 * max(sample.max(), reference.max()))
    ax.tick_params(labelbottom=False)

    below = ax.inset_axes((0, -0.33, 1, 0.28), sharex=ax)
    scale = np.where(reference > 0, reference, np.nan)
    band = np.nan_to_num(reference_error / scale)
    below.stairs(1 + band, edges, baseline=1 - band, fill=True, color=colour(1), alpha=0.25)
    below.axhline(1, color=colour(1), linewidth=1)
    below.errorbar(centres, sample / scale, error / scale, widths / 2, **points)
    below.set(xlabel=plain(name), ylabel="ratio")
    below.set_ylim(np.clip(below.get_ylim(), -0.5, 3))
    return ax
