"""What all the figures share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.axes import Axis, Bins

_MOST_LABELS = 24  # of categories, along one side
EMPTY = "#d9d9d9"  # a cell with no estimate, unlike any colour of a scale
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def axes_or_new(ax: Any, size: tuple[float, float] = (6.4, 4.2)) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def plain(text: object, unit: str | None = None) -> str:
    """Return a user's text as a label that matplotlib shows as it is."""
    label = f"{text} [{unit}]" if unit else str(text)
    # It reads $...$ as mathematics, and leaves a leading underscore out of a legend.
    return (" " if label.startswith("_") else "") + label.replace("$", r"\$")


def finite_edges(edges: Floats) -> Floats:
    """Return edges in which a bin that reaches to infinity has a modest width."""
    finite = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.zeros(1)
    margin = np.ptp(finite) / 5 or 1
    return np.clip(edges, finite[0] - margin, finite[-1] + margin)


def lay_out(side: Any, axis: Axis, unit: str | None = None, *, evenly: bool = False) -> Floats:
    """Label one side of a plot, and return the edges to draw. An open bin gets a finite width."""
    side.set_label_text(plain(axis.name, unit))
    if not isinstance(axis, Bins):
        labelled = range(0, len(axis), -(-len(axis) // _MOST_LABELS))
        side.set_ticks(labelled, [plain(axis.values[at]) for at in labelled])
        return np.arange(len(axis) + 1, dtype=np.float64) - 0.5
    edges = np.array(axis.edges, np.float64)
    if evenly and not axis.is_even:
        side.set_ticks(range(len(edges)), [f"{edge:g}".replace("inf", "∞") for edge in edges])
        return np.arange(len(edges), dtype=np.float64)
    drawn = finite_edges(edges)
    if np.isinf(edges).any():
        side.set_ticks(drawn, [f"{edge:g}".replace("inf", "∞") for edge in edges])
    return drawn


def scale(name: Any, empty: str = EMPTY) -> Any:
    from matplotlib import colormaps

    return colormaps.get_cmap(name).with_extremes(bad=empty)


def span_of_shares(shares: Any) -> tuple[float, float]:
    """Return round ends for a scale of probabilities: 0 and 1, unless they fill little of that."""
    from matplotlib.ticker import MaxNLocator

    known = shares[np.isfinite(shares)]
    if len(known) and np.quantile(known, 0.75) > 1:  # scale factors
        return float(np.quantile(known, 0.002)), float(np.quantile(known, 0.998))
    known = np.clip(known, 0, 1)
    if not len(known) or np.ptp(ends := np.quantile(known, [0.002, 0.998])) > 0.5:
        return 0, 1
    # A nearly even map should look even, and not be stretched until its noise fills the scale.
    margin = max(0.2 * min(ends.mean(), 1 - ends.mean()) - np.ptp(ends) / 2, 1e-9)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(ends[0] - margin, ends[1] + margin)
    return max(ticks[0], 0), min(ticks[-1], 1)


@dataclass(frozen=True)
class Colours:
    """What a user asked of a colour scale."""

    vmin: float | None = None
    vmax: float | None = None
    cmap: Any = None

    def look(self, name: str, span: tuple[float, float], *, log: bool = False) -> dict[str, Any]:
        """Return matplotlib's arguments, given the defaults."""
        from matplotlib import colors

        low = span[0] if self.vmin is None else self.vmin
        high = span[1] if self.vmax is None else self.vmax
        norm = (colors.LogNorm if log else colors.Normalize)(low, high)
        return {"cmap": scale(self.cmap or name), "norm": norm}
