"""Maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import patheffects

from catsieve.arrays import Floats, Ints
from catsieve.catalog.frames import to_icrs
from catsieve.cube.codes import OUTSIDE
from catsieve.drawing.style import Colours, axes_or_new, plain, scale, span_of_shares
from catsieve.drawing.view import View
from catsieve.errors import JobError, suggestion
from catsieve.selection.cellmap import CellMap

SCALES = {"mean": "viridis", "error": "magma", "n": "plasma"}
_ALL_SCALES = SCALES | {"k": "plasma"}


def labels(cells: CellMap) -> dict[str, str]:
    return {
        "mean": cells.estimator.quantity,
        "error": "uncertainty (standard deviation)",
        "n": "rows in the cell, n",
    }


def quantities(columns: Mapping[str, Any]) -> dict[str, Floats]:
    n = np.where(columns["n"] > 0, columns["n"], np.nan)
    return {"mean": columns["mean"], "error": np.sqrt(columns["variance"]), "n": n}


def _image(cells: CellMap, view: View, quantity: str, axes: Mapping[str, Any]) -> Floats:
    if quantity not in _ALL_SCALES:
        raise JobError(f'there is no quantity "{quantity}". {suggestion(quantity, _ALL_SCALES)}')
    if cells.grid.sky is None:
        raise JobError("this result has no `sky`.")
    pixels = pixels_in_view(cells, view)
    seen, pixel_of_dot = np.unique(pixels, return_inverse=True)
    keys = np.where(seen >= 0, seen * cells.grid.bins + cells.bin_of(axes), seen)
    described = cells.estimator.describe(keys, None)
    shown = quantities(described) | {"k": np.where(described["n"] > 0, described["k"], np.nan)}
    return shown[quantity][pixel_of_dot].reshape(pixels.shape)


def pixels_in_view(cells: CellMap, view: View) -> Ints:
    """Return the pixel under each dot of the picture, and none beyond the footprint."""
    assert cells.grid.sky
    pixels = view.pixels(cells.grid.sky)
    if cells.footprint:
        angles = [angle.ravel() for angle in view.angles]
        position = angles if view.frame == "icrs" else to_icrs(angles[0], angles[1], view.frame)
        pixels[cells.footprint.excludes(*position).reshape(pixels.shape)] = OUTSIDE
    return pixels


def _title(cells: CellMap, axes: Mapping[str, Any]) -> str:
    bins = cells.grid.split(np.array([cells.bin_of(axes)]))[1]
    return ", ".join(
        axis.describe(int(at[0])) for axis, at in zip(cells.grid.axes, bins, strict=True)
    )


def draw_map(ax: Any, view: View, image: Floats, label: str, **look: Any) -> None:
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
    cells: CellMap, quantity: str, ax: Any, view: View, axes: Mapping[str, Any], colours: Colours
) -> Any:
    cells = cells.only(*axes, sky=True)
    image = _image(cells, view, quantity, axes)
    top = np.nanmax(image, initial=0)
    spans = {"mean": span_of_shares(image), "n": (1, max(top, 10))}
    look = colours.look(
        _ALL_SCALES[quantity], spans.get(quantity, (0, top or 1)), log=quantity == "n"
    )
    ax = axes_or_new(ax, (5.6, 4.8) if view.reach else (8, 4))
    draw_map(ax, view, image, (labels(cells) | {"k": "rows chosen, k"})[quantity], **look)
    ax.set_title(plain(": ".join(filter(None, [cells.name, _title(cells, axes)]))))
    return ax


def plot_comparison(
    ours: CellMap,
    theirs: CellMap,
    names: tuple[str, str],
    axes: Mapping[str, Any],
    ax: Any,
) -> Any:
    """Draw both in the first one's frame, each at its own order and in its own bin."""
    view = View.of(ours.estimator.cube)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(1, 3, figsize=(16, 4.6 if view.reach else 3.2), layout="constrained")[
            1
        ]
    for key in axes.keys() - {axis.name for cells in (ours, theirs) for axis in cells.grid.axes}:
        raise JobError(f'neither has an axis "{key}".')
    images = []
    for whole, name, panel in zip((ours, theirs), names, ax, strict=False):
        chosen = {axis.name: axes[axis.name] for axis in whole.grid.axes if axis.name in axes}
        cells = whole.only(*chosen, sky=True)
        images.append(_image(cells, view, "mean", chosen))
        draw_map(
            panel, view, images[-1], cells.estimator.quantity, cmap=scale("viridis"), vmin=0, vmax=1
        )
        panel.set_title(plain(f"{name}\n{_title(cells, chosen)}".strip()), fontsize="medium")
    difference = images[0] - images[1]
    most = max(np.nanmax(np.abs(difference), initial=0), 0.01)
    draw_map(
        ax[2], view, difference, "difference", cmap=scale("RdBu_r", "0.6"), vmin=-most, vmax=most
    )
    ax[2].set_title(plain(f"{names[0]} − {names[1]}"), fontsize="medium")
    return ax
