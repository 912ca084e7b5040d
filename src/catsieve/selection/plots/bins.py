"""The probability along one axis, and in the plane of two."""

from typing import Any

import numpy as np

from catsieve.drawing.style import axes_or_new, colour, lay_out, plain, scale
from catsieve.errors import JobError
from catsieve.selection.cellmap import CellMap


def plot_axis(cells: CellMap, name: str, ax: Any, level: float, label: str | None) -> Any:
    cells, ax = cells.only(name), axes_or_new(ax)
    described = cells.estimator.describe(np.arange(cells.grid.size), level)
    edges, ink = lay_out(ax.xaxis, cells.grid.axes[0], cells.units.get(name)), colour(len(ax.lines))
    x, (low, high, mean) = (
        np.repeat(edges, 2)[1:-1],
        (np.repeat(described[key], 2) for key in ("low", "high", "mean")),
    )
    ax.fill_between(x, low, high, color=ink, alpha=0.25, linewidth=0)
    ax.plot(x, mean, color=ink, label=plain(label or cells.name))
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    limits = (
        max(np.nanmin(drawn, initial=0), -0.5) - 0.03,
        min(np.nanmax(drawn, initial=1), 1.5) + 0.03,
    )
    ax.set(
        ylabel=f"{cells.estimator.quantity}, with its {level:.0%} band",
        xlim=edges[[0, -1]],
        ylim=limits,
    )
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def plot_plane(cells: CellMap, x: str, y: str, ax: Any) -> Any:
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
        *edges, mean.T if next(iter(axes)) == x else mean, cmap=scale("viridis"), vmin=0, vmax=1
    )
    ax.figure.colorbar(mesh, ax=ax, label=f"{cells.estimator.quantity}; grey has no value")
    ax.set_title(plain(cells.name))
    return ax
