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
from catsieve.selection.cellmap import CellMap
from catsieve.selection.points import locate_bin
from catsieve.sweights.split import describe_cell


def plot_axis(
    cells: CellMap, name: str, ax: Any, level: float, label: str | None, others: Mapping[str, Any]
) -> Any:
    cells, ax = cells.only(name, *others), axes_or_new(ax)
    axes, along = cells.grid.axes, cells.grid.place_of(name)
    rest = Grid(None, axes[:along] + axes[along + 1 :])
    chosen = np.array([locate_bin(rest, others, cells.units)])
    bins = rest.split(chosen)[1]
    keys = np.ravel_multi_index(
        (*bins[:along], np.arange(len(axes[along])), *bins[along:]), [len(axis) for axis in axes]
    )
    described = cells.estimator.describe(keys, level)
    edges, ink = lay_out(ax.xaxis, axes[along], cells.units.get(name)), colour(len(ax.lines))
    label = label or ", ".join(filter(None, [cells.name, describe_cell(rest, chosen[0])]))
    x, (low, high, mean) = (
        np.repeat(edges, 2)[1:-1],
        (np.repeat(described[key], 2) for key in ("low", "high", "mean")),
    )
    ax.fill_between(x, low, high, color=ink, alpha=0.25, linewidth=0)
    ax.plot(x, mean, color=ink, label=plain(label))
    # The scale follows every curve on these axes, with the usual width of the band.
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    if len(drawn := np.clip(drawn[np.isfinite(drawn)], -0.5, 1.5)):
        margin = 0.03 * np.ptp(drawn) + np.nanmedian(np.append(high - low, 1e-6))
        ax.set_ylim(drawn.min() - margin, drawn.max() + margin)
    ax.set(
        ylabel=f"{cells.estimator.quantity}, with its {level:.0%} band",
        xlim=edges[[0, -1]],
    )
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def plot_plane(cells: CellMap, x: str, y: str, ax: Any, colours: Colours) -> Any:
    if x == y:
        raise JobError("a plane needs two different axes.")
    cells, ax = cells.only(x, y), axes_or_new(ax)
    axes = {axis.name: axis for axis in cells.grid.axes}
    mean = cells.estimator.mean(np.arange(cells.grid.size)).reshape(
        [len(axis) for axis in axes.values()]
    )
    edges = (
        lay_out(ax.xaxis, axes[x], cells.units.get(x)),
        lay_out(ax.yaxis, axes[y], cells.units.get(y)),
    )
    mesh = ax.pcolormesh(
        *edges,
        mean.T if next(iter(axes)) == x else mean,
        **colours.look("viridis", span_of_shares(mean)),
    )
    ax.figure.colorbar(mesh, ax=ax, label=f"{cells.estimator.quantity}; grey has no value")
    ax.set_title(plain(cells.name))
    return ax
