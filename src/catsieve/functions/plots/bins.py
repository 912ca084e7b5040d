"""The probability along one axis, and in the plane of two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Axis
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
from catsieve.functions.product import Product
from catsieve.prior.beta import ONE_SIGMA
from catsieve.text import measured

_MOST_POINTS = 60  # along an axis, beyond which a band is drawn
_MOST_NUMBERED = 12  # bins along each side of a plane
_MARKERS = "os^Dv"


@dataclass(frozen=True)
class _Line:
    """A function's cells along one axis."""

    function: Function
    axis: Axis
    keys: Ints
    place: str  # on the other axes, in words

    @classmethod
    def of(cls, function: Function, name: str, others: Mapping[str, Any]) -> Self:
        function = function.only(name, *others)
        axes = function.grid.axes
        along = function.grid.place_of(name)
        rest = Grid(None, axes[:along] + axes[along + 1 :])
        chosen = locate_bin(rest, others, function.units)
        _, bins = rest.split(np.array([chosen]))
        places = (*bins[:along], np.arange(len(axes[along])), *bins[along:])
        keys = np.ravel_multi_index(places, [len(axis) for axis in axes])
        return cls(function, axes[along], keys, rest.describe(chosen))

    @property
    def has_points(self) -> bool:
        return self.function.quantity != "probability" and len(self.axis) <= _MOST_POINTS


def _draw(line: _Line, ax: Any, level: float, label: str, ink: str | None = None) -> None:
    function = line.function
    described = function.in_cells(line.keys, level)
    mean, low, high = (described[key] for key in ("mean", "low", "high"))
    edges = lay_out(ax.xaxis, line.axis, function.units.get(line.axis.name))
    curves = len(ax.get_legend_handles_labels()[0])
    ink = ink or colour(curves)
    if line.has_points:
        half_widths = np.diff(edges) / 2
        bars = np.maximum([mean - low, high - mean], 0)
        look = {"fmt": _MARKERS[curves % len(_MARKERS)], "markersize": 4.5, "linewidth": 1}
        ax.errorbar(
            edges[:-1] + half_widths, mean, bars, half_widths, color=ink, label=label, **look
        )
        if "syst" in described:
            total = np.hypot(bars, described["syst"])
            ax.bar(
                edges[:-1],
                total.sum(axis=0),
                np.diff(edges),
                mean - total[0],
                align="edge",
                color=ink,
                alpha=0.15,
            )
            ax.use_sticky_edges = False
    else:
        if "syst" in described:
            low = mean - np.hypot(mean - low, described["syst"])
            high = mean + np.hypot(high - mean, described["syst"])
        x = np.repeat(edges, 2)[1:-1]
        ax.fill_between(
            x, np.repeat(low, 2), np.repeat(high, 2), color=ink, alpha=0.25, linewidth=0
        )
        ax.plot(x, np.repeat(mean, 2), color=ink, label=label)
        # The scale follows every curve on these axes, with the usual width of the band.
        drawn = np.concatenate([curve.get_ydata() for curve in ax.lines]).astype(float)
        if len(drawn := np.clip(drawn[np.isfinite(drawn)], -0.5, 1.5)):
            margin = 0.03 * np.ptp(drawn) + np.nanmedian(np.append(high - low, 1e-6))
            ax.set_ylim(drawn.min() - margin, drawn.max() + margin)
    errors = "bars" if line.has_points else "band"
    if "syst" in described:
        errors += "; shaded with syst" if line.has_points else " and syst"
    ax.set(ylabel=f"{function.quantity}, with its {level:.0%} {errors}", xlim=edges[[0, -1]])
    ax.grid(alpha=0.3)


def plot_axis(
    function: Function,
    name: str,
    ax: Any,
    level: float,
    label: str | None,
    others: Mapping[str, Any],
) -> Any:
    line = _Line.of(function, name, others)
    ax = axes_or_new(ax)
    _draw(line, ax, level, plain(label or ", ".join(filter(None, [function.name, line.place]))))
    ax.legend(frameon=False)
    return ax


def plot_ratio(
    function: Function,
    name: str,
    ax: Any,
    level: float,
    labels: Sequence[str],
    others: Mapping[str, Any],
) -> Any:
    """Draw the two functions of a ratio, and the ratio below them."""
    if not (isinstance(function, Product) and function.is_ratio):
        raise JobError("this is no ratio. Make one with data.ratio(simulation).")
    line = _Line.of(function, name, others)
    ax = axes_or_new(ax, (6.4, 5.4))
    for factor, label in zip(function.factors, labels, strict=True):
        _draw(_Line.of(factor.function, name, others), ax, level, plain(label))
    ax.legend(frameon=False)
    ax.set(title=plain(", ".join(filter(None, [function.name, line.place]))), xlabel="")
    ax.tick_params(labelbottom=False)
    below = ax.inset_axes((0, -0.45, 1, 0.4), sharex=ax)
    below.axhline(1, color="0.5", linewidth=0.8)
    _draw(line, below, level, "ratio", "black")
    below.set_ylabel(plain(" / ".join(labels)), fontsize="small")
    return ax


def plot_plane(function: Function, x: str, y: str, ax: Any, colours: Colours) -> Any:
    if x == y:
        raise JobError("a plane needs two different axes.")
    function = function.only(x, y)
    ax = axes_or_new(ax)
    axes = {axis.name: axis for axis in function.grid.axes}
    cells = np.arange(function.grid.size).reshape([len(axis) for axis in axes.values()])
    cells = cells.T if next(iter(axes)) == x else cells
    has_numbers = max(cells.shape) <= _MOST_NUMBERED
    described = function.in_cells(cells.ravel(), ONE_SIGMA if has_numbers else None)
    mean = described["mean"].reshape(cells.shape)
    # With a number in each, the cells are drawn at one size, so that every number fits.
    edges = [
        lay_out(side, axes[name], function.units.get(name), evenly=has_numbers)
        for side, name in ((ax.xaxis, x), (ax.yaxis, y))
    ]
    mesh = ax.pcolormesh(*edges, mean, **colours.look("viridis", span_of_shares(mean)))
    if has_numbers:
        errors = np.hypot((described["high"] - described["low"]) / 2, described.get("syst", 0))
        _write_numbers(ax, mesh, edges, mean, errors)
    ax.figure.colorbar(mesh, ax=ax, label=f"{function.quantity}; grey has no value")
    ax.set_title(
        plain(function.name) + ("; the errors include syst" if "syst" in described else "")
    )
    return ax


def _write_numbers(
    ax: Any, mesh: Any, edges: Sequence[Floats], mean: Floats, errors: Floats
) -> None:
    across, up = ((along[:-1] + along[1:]) / 2 for along in edges)
    size = min(9, 62 / len(across), 80 / len(up))
    for (row, column), error in zip(np.ndindex(mean.shape), errors, strict=True):
        if np.isnan(value := mean[row, column]):
            continue
        text = "\n".join(measured(float(value), error)) if error > 0 else f"{value:.3g}"
        is_light = np.dot(mesh.to_rgba(value)[:3], [0.3, 0.59, 0.11]) > 0.5
        ink = "black" if is_light else "white"
        ax.text(across[column], up[row], text, color=ink, ha="center", va="center", fontsize=size)
