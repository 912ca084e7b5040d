"""Maps."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colors, patheffects

from catsieve.errors import JobError, suggestion
from catsieve.plots.bins import estimated, onto
from catsieve.plots.style import axes_or_new, plain, scale
from catsieve.plots.view import View
from catsieve.stats.arrays import Floats

if TYPE_CHECKING:
    from catsieve.results.selection import SelectionFunction

SCALES = {"mean": "viridis", "error": "magma", "n": "plasma"}


def labels(sf: "SelectionFunction") -> dict[str, str]:
    return {
        "mean": estimated(sf),
        "error": "uncertainty (standard deviation)",
        "n": "rows in the cell, n",
    }


def quantities(columns: Mapping[str, Any]) -> dict[str, Floats]:
    n = np.where(columns["n"] > 0, columns["n"], np.nan)
    return {"mean": columns["mean"], "error": np.sqrt(columns["variance"]), "n": n}


def _image(sf: "SelectionFunction", view: View, quantity: str, axes: Mapping[str, Any]) -> Floats:
    if quantity not in SCALES:
        raise JobError(f'there is no quantity "{quantity}". {suggestion(quantity, SCALES)}')
    if sf.grid.sky is None:
        raise JobError("this result has no `sky`.")
    pixels = view.pixels(sf.grid.sky)
    seen, where = np.unique(pixels, return_inverse=True)
    keys = np.where(seen >= 0, seen * sf.grid.bins + sf.bin_of(**axes), seen)
    return quantities(sf.estimator.describe(keys, None))[quantity][where].reshape(pixels.shape)


def _title(sf: "SelectionFunction", axes: Mapping[str, Any]) -> str:
    bins = sf.grid.split(np.array([sf.bin_of(**axes)]))[1]
    return ", ".join(axis.describe(int(at[0])) for axis, at in zip(sf.grid.axes, bins, strict=True))


def _draw(ax: Any, view: View, image: Floats, label: str, **look: Any) -> None:
    width = view.half_width
    shown = ax.imshow(image, extent=(-width, width, -1, 1), interpolation="nearest", **look)
    if not view.reach:
        from matplotlib.patches import Ellipse

        shown.set_clip_path(
            ax.add_patch(Ellipse((0, 0), 4, 2, fill=False, linewidth=0.8, clip_on=False))
        )
        ax.set_frame_on(False)
    ax.set(xticks=[], yticks=[])
    outline = [patheffects.withStroke(linewidth=2, foreground="white")]
    for line in view.graticule():
        ax.plot(line.x, line.y, color="black", alpha=0.3, linewidth=0.5, scalex=False, scaley=False)
        below = line.is_meridian
        ax.annotate(
            line.label,
            line.at,
            (0, -3) if below else (-4, 0 if view.reach else 4 * line.at[1]),
            textcoords="offset points",
            ha="center" if below else "right",
            va="top" if below else "center",
            fontsize="x-small",
            path_effects=outline,
            annotation_clip=False,
        )
    ax.set_xlabel(
        f"{view.caption}; grey has no value", fontsize="small", labelpad=16 if view.reach else 4
    )
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.03, 0.05, 0.05 / width, 0.9)), label=label)


def plot_sky(
    sf: "SelectionFunction", quantity: str, ax: Any, zoom: bool | None, axes: Mapping[str, Any]
) -> Any:
    view, sf = View.of(sf.estimator.cube, zoom), onto(sf, *axes, sky=True)
    image = _image(sf, view, quantity, axes)
    top = np.nanmax(image, initial=0)
    norms = {
        "mean": colors.Normalize(0, 1),
        "error": colors.Normalize(0, top or 1),
        "n": colors.LogNorm(1, max(top, 10)),
    }
    ax = axes_or_new(ax, (5.6, 4.8) if view.reach else (8, 4))
    _draw(ax, view, image, labels(sf)[quantity], cmap=scale(SCALES[quantity]), norm=norms[quantity])
    ax.set_title(plain(": ".join(filter(None, [sf.name, _title(sf, axes)]))))
    return ax


def plot_comparison(
    ours: "SelectionFunction",
    theirs: "SelectionFunction",
    names: tuple[str, str],
    ax: Any,
    axes: Mapping[str, Any],
) -> Any:
    """Draw both in the first one's frame, each at its own order and in its own bin."""
    view = View.of(ours.estimator.cube)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(1, 3, figsize=(16, 4.6 if view.reach else 3.2), layout="constrained")[
            1
        ]
    for key in axes.keys() - {axis.name for sf in (ours, theirs) for axis in sf.grid.axes}:
        raise JobError(f'neither has an axis "{key}".')
    images = []
    for whole, name, panel in zip((ours, theirs), names, ax, strict=False):
        own = {axis.name: axes[axis.name] for axis in whole.grid.axes if axis.name in axes}
        sf = onto(whole, *own, sky=True)
        images.append(_image(sf, view, "mean", own))
        _draw(panel, view, images[-1], estimated(sf), cmap=scale("viridis"), vmin=0, vmax=1)
        panel.set_title(plain(f"{name}\n{_title(sf, own)}".strip()), fontsize="medium")
    difference = images[0] - images[1]
    most = max(np.nanmax(np.abs(difference), initial=0), 0.01)
    _draw(ax[2], view, difference, "difference", cmap=scale("RdBu_r", "0.6"), vmin=-most, vmax=most)
    ax[2].set_title(plain(f"{names[0]} − {names[1]}"), fontsize="medium")
    return ax
