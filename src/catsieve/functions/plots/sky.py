"""Maps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import patheffects

from catsieve.arrays import Floats, Ints
from catsieve.catalog.frames import to_icrs
from catsieve.cube.codes import OUTSIDE
from catsieve.cube.grid import Grid
from catsieve.cube.sparse import Cube
from catsieve.drawing.style import Colours, axes_or_new, plain, scale, span_of_shares
from catsieve.drawing.view import View
from catsieve.errors import JobError, suggestion
from catsieve.functions.base import Function
from catsieve.functions.estimators import Columns
from catsieve.functions.points import locate_bin
from catsieve.functions.saved import factors_of

SCALES = {"mean": "viridis", "error": "magma", "n": "plasma"}
_OUTLINE_ORDER = 8
_ALL_SCALES = SCALES | {"k": "plasma"}


def view_of(function: Function, zoom: bool | None = None, frame: str | None = None) -> View:
    if function.grid.sky or not function.looked_up:
        return View.of(function.grid, function.occupied(), zoom, frame)
    # With no sky of its own, it is drawn where its first map has values.
    lookups = (lookup for own in factors_of(function) for lookup in own.function.lookups.values())
    map = next(iter(next(lookups).maps.values()))
    sky = replace(map.record.form.sky, order=min(map.record.form.sky.order, _OUTLINE_ORDER))
    return View.of(Grid(sky, ()), [Cube(map.reach().pixels(sky.order), {})], zoom, frame)


def labels(function: Function) -> dict[str, str]:
    return {
        "mean": function.quantity,
        "error": "uncertainty (standard deviation)",
        "n": "rows in the cell, n",
    }


def quantities(columns: Mapping[str, Any]) -> dict[str, Floats]:
    n = np.where(columns["n"] > 0, columns["n"], np.nan)
    return {"mean": columns["mean"], "error": np.sqrt(columns["variance"]), "n": n}


def _image(function: Function, view: View, quantity: str, axes: Mapping[str, Any]) -> Floats:
    if quantity not in _ALL_SCALES:
        raise JobError(f'there is no quantity "{quantity}". {suggestion(quantity, _ALL_SCALES)}')
    pixel_of_dot: Any
    if function.looked_up.keys() - axes.keys():
        described = _at_dots(function, view, axes)
        pixel_of_dot = slice(None)
    elif function.grid.sky is None:
        raise JobError("this result has no `sky`.")
    else:
        seen, pixel_of_dot = np.unique(pixels_in_view(function, view), return_inverse=True)
        keys = np.where(seen >= 0, seen * function.grid.bins + function.bin_of(axes), seen)
        described = function.in_cells(keys, None)
    shown = quantities(described) | {"k": np.where(described["n"] > 0, described["k"], np.nan)}
    return shown[quantity][pixel_of_dot].reshape(view.angles[0].shape)


def _at_dots(function: Function, view: View, axes: Mapping[str, Any]) -> Columns:
    """Describe the function at each dot of the picture, where its maps are looked up."""
    from astropy.coordinates import SkyCoord

    dots = SkyCoord(*view.angles, unit="deg", frame=view.frame)
    return function.describe(function.signature.arguments(dots, axes).points, None)


def _drawn(function: Function, axes: Mapping[str, Any]) -> Function:
    """Sum over each axis that has no value given, and is not looked up."""
    return function.only(*{*axes, *function.looked_up}, sky=True)


def pixels_in_view(function: Function, view: View) -> Ints:
    """Return the pixel under each dot of the picture, and none beyond the footprint."""
    assert function.grid.sky
    pixels = view.pixels(function.grid.sky)
    if function.footprint:
        angles = [angle.ravel() for angle in view.angles]
        position = angles if view.frame == "icrs" else to_icrs(angles[0], angles[1], view.frame)
        pixels[function.footprint.excludes(*position).reshape(pixels.shape)] = OUTSIDE
    return pixels


def _title(function: Function, axes: Mapping[str, Any]) -> str:
    given = Grid(None, tuple(axis for axis in function.grid.axes if axis.name in axes))
    return given.describe(locate_bin(given, axes, function.units))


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
        lift = 0 if view.reach else 4 * line.at[1]
        ax.annotate(
            line.label,
            line.at,
            (0, -3) if below else (-4, lift),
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
    function: Function,
    quantity: str,
    ax: Any,
    view: View,
    axes: Mapping[str, Any],
    colours: Colours,
) -> Any:
    function = _drawn(function, axes)
    image = _image(function, view, quantity, axes)
    top = np.nanmax(image, initial=0)
    spans = {"mean": span_of_shares(image), "n": (1, max(top, 10))}
    look = colours.look(
        _ALL_SCALES[quantity], spans.get(quantity, (0, top or 1)), log=quantity == "n"
    )
    ax = axes_or_new(ax, (5.6, 4.8) if view.reach else (8, 4))
    draw_map(ax, view, image, (labels(function) | {"k": "rows chosen, k"})[quantity], **look)
    ax.set_title(plain(": ".join(filter(None, [function.name, _title(function, axes)]))))
    return ax


def plot_comparison(
    ours: Function,
    theirs: Function,
    names: tuple[str, str],
    axes: Mapping[str, Any],
    ax: Any,
) -> Any:
    """Draw both in the first one's frame, each at its own order and in its own bin."""
    view = view_of(ours)
    if ax is None:
        from matplotlib import pyplot

        size = 16, 4.6 if view.reach else 3.2
        _, ax = pyplot.subplots(1, 3, figsize=size, layout="constrained")
    if unknown := axes.keys() - {axis.name for axis in (*ours.grid.axes, *theirs.grid.axes)}:
        raise JobError(f'neither has an axis "{min(unknown)}".')
    images = []
    for whole, name, panel in zip((ours, theirs), names, ax, strict=False):
        chosen = {axis.name: axes[axis.name] for axis in whole.grid.axes if axis.name in axes}
        function = _drawn(whole, chosen)
        images.append(_image(function, view, "mean", chosen))
        draw_map(panel, view, images[-1], function.quantity, cmap=scale("viridis"), vmin=0, vmax=1)
        panel.set_title(plain(f"{name}\n{_title(function, chosen)}".strip()), fontsize="medium")
    difference = images[0] - images[1]
    most = max(np.nanmax(np.abs(difference), initial=0), 0.01)
    draw_map(
        ax[2], view, difference, "difference", cmap=scale("RdBu_r", "0.6"), vmin=-most, vmax=most
    )
    ax[2].set_title(plain(f"{names[0]} − {names[1]}"), fontsize="medium")
    return ax
