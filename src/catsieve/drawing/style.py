"""What all the figures share."""

from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.axes import Axis, Bins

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


def scale(name: str, empty: str = EMPTY) -> Any:
    from matplotlib import colormaps

    return colormaps[name].with_extremes(bad=empty)
