"""The probability along one axis, and in the plane of two."""

from typing import TYPE_CHECKING, Any

import numpy as np

from catsieve.cube.axes import Axis, Bins
from catsieve.errors import JobError
from catsieve.plots.style import axes_or_new, colour, plain, scale
from catsieve.stats.arrays import Floats

if TYPE_CHECKING:
    from catsieve.results.selection import SelectionFunction


def lay_out(side: Any, axis: Axis, unit: str | None = None) -> Floats:
    """Label one side of a plot, and return the edges to draw. An open bin gets a finite width."""
    side.set_label_text(plain(axis.name, unit))
    if not isinstance(axis, Bins):
        side.set_ticks(range(len(axis)), [plain(value) for value in axis.values])
        return np.arange(len(axis) + 1, dtype=np.float64) - 0.5
    edges = np.array(axis.edges, np.float64)
    finite = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.zeros(1)
    margin = np.ptp(finite) / 5 or 1
    drawn = np.clip(edges, finite[0] - margin, finite[-1] + margin)
    if np.isinf(edges).any():
        side.set_ticks(drawn, [f"{edge:g}".replace("inf", "∞") for edge in edges])
    return drawn


def onto(sf: "SelectionFunction", *names: str, sky: bool = False) -> "SelectionFunction":
    """Return the function of these axes alone, and of the sky if that is kept."""
    kept = [sf.grid.place_of(name) for name in names]
    others = [axis.name for at, axis in enumerate(sf.grid.axes) if at not in kept]
    others += ["sky"] if sf.grid.sky and not sky else []
    return sf.sum_out(*others) if others else sf


def estimated(sf: "SelectionFunction") -> str:
    return "efficiency" if "w_pass" in sf.estimator.names else "probability"


def plot_axis(sf: "SelectionFunction", name: str, ax: Any, level: float, label: str | None) -> Any:
    sf, ax = onto(sf, name), axes_or_new(ax)
    found = sf.estimator.describe(np.arange(sf.grid.size), level)
    edges, ink = lay_out(ax.xaxis, sf.grid.axes[0], sf.units.get(name)), colour(len(ax.lines))
    x, (low, high, mean) = (
        np.repeat(edges, 2)[1:-1],
        (np.repeat(found[key], 2) for key in ("low", "high", "mean")),
    )
    ax.fill_between(x, low, high, color=ink, alpha=0.25, linewidth=0)
    ax.plot(x, mean, color=ink, label=plain(label or sf.name))
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    limits = (
        max(np.nanmin(drawn, initial=0), -0.5) - 0.03,
        min(np.nanmax(drawn, initial=1), 1.5) + 0.03,
    )
    ax.set(ylabel=f"{estimated(sf)}, with its {level:.0%} band", xlim=edges[[0, -1]], ylim=limits)
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def plot_plane(sf: "SelectionFunction", x: str, y: str, ax: Any) -> Any:
    if x == y:
        raise JobError("a plane needs two different axes.")
    sf, ax = onto(sf, x, y), axes_or_new(ax)
    axes = {axis.name: axis for axis in sf.grid.axes}
    mean = sf.estimator.mean(np.arange(sf.grid.size)).reshape([len(axis) for axis in axes.values()])
    edges = lay_out(ax.xaxis, axes[x], sf.units.get(x)), lay_out(ax.yaxis, axes[y], sf.units.get(y))
    mesh = ax.pcolormesh(
        *edges, mean.T if next(iter(axes)) == x else mean, cmap=scale("viridis"), vmin=0, vmax=1
    )
    ax.figure.colorbar(mesh, ax=ax, label=f"{estimated(sf)}; grey has no value")
    ax.set_title(plain(sf.name))
    return ax
