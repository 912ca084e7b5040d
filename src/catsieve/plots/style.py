"""What all the figures share."""

from typing import Any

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


def scale(name: str, empty: str = EMPTY) -> Any:
    from matplotlib import colormaps

    return colormaps[name].with_extremes(bad=empty)
