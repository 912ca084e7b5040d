"""The probability along one axis, and in the plane of two."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from catsieve.cube.grid import Grid
from catsieve.drawing.style import (
    Colours,
    axes_or_new,
    colour,
    lay_out,
    plain,
    span_of_shares,
)
from catsieve.errors import JobError
from catsieve.functions.base import Function
from catsieve.functions.points import locate_bin


def plot_axis(
    function: Function,
    name: str,
    ax: Any,
    level: float,
    label: str | None,
    others: Mapping[str, Any],
) -> Any:
    function = function.only(name, *others)
    ax = axes_or_new(ax)
    axes = function.grid.axes
    along = function.grid.place_of(name)
    rest = Grid(None, axes[:along] + axes[along + 1 :])
    chosen = np.array([locate_bin(rest, others, function.units)])
    bins = rest.split(chosen)[1]
    keys = np.ravel_multi_index(
        (*bins[:along], np.arange(len(axes[along])), *bins[along:]), [len(axis) for axis in axes]
    )
    described = function.in_cells(keys, level)
    edges = lay_out(ax.xaxis, axes[along], function.units.get(name))
    ink = colour(len(ax.lines))
    label = label or ", ".join(filter(None, [function.name, rest.describe(chosen[0])]))
    x = np.repeat(edges, 2)[1:-1]
    low, high, mean = (np.repeat(described[key], 2) for key in ("low", "high", "mean"))
    ax.fill_between(x, low, high, color=ink, alpha=0.25, linewidth=0)
    ax.plot(x, mean, color=ink, label=plain(label))
    # The scale follows every curve on these axes, with the usual width of the band.
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    if len(drawn := np.clip(drawn[np.isfinite(drawn)], -0.5, 1.5)):
        margin = 0.03 * np.ptp(drawn) + np.nanmedian(np.append(high - low, 1e-6))
        ax.set_ylim(drawn.min() - margin, drawn.max() + margin)
    ax.set(
        ylabel=f"{function.quantity}, with its {level:.0%} band",
        xlim=edges[[0, -1]],
    )
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def plot_plane(function: Function, x: str, y: str, ax: Any, colours: Colours) -> Any:
    if x == y:
        raise JobError("a plane needs two different axes.")
    function = function.only(x, y)
    ax = axes_or_new(ax)
    axes = {axis.name: axis for axis in function.grid.axes}
    mean = function.in_cells(np.arange(function.grid.size), None)["mean"].reshape(
        [len(axis) for axis in axes.values()]
    )
    edges = (
        lay_out(ax.xaxis, axes[x], function.units.get(x)),
        lay_out(ax.yaxis, axes[y], function.units.get(y)),
    )
    mesh = ax.pcolormesh(
        *edges,
        mean.T if next(iter(axes)) == x else mean,
        **colours.look("viridis", span_of_shares(mean)),
    )
    ax.figure.colorbar(mesh, ax=ax, label=f"{function.quantity}; grey has no value")
    ax.set_title(plain(function.name))
    return ax
