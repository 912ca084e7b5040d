"""The data behind the page's maps: a byte for each quantity, in each pixel and bin."""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from numpy.typing import NDArray

from catsieve.arrays import Ints
from catsieve.cube.sparse import Cube
from catsieve.drawing.style import EMPTY, span_of_shares
from catsieve.functions.base import Function
from catsieve.functions.plots.sky import SCALES, labels, pixels_in_view, quantities, view_of
from catsieve.functions.regrid import lower_order

_PIXELS = 50_000  # more than the page's maps could show
_FILLED_CELLS = 2_000_000  # at three bytes each, before compression and base 64
_CELLS = 15_000_000
_BLOCK = 1 << 20


def _packed(array: NDArray[Any]) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 6)).decode()


def _by_bin(cube: Cube, bins: int) -> Cube:
    """Return the cells, the rows and the successes in each bin. With no counts, a cell is a row."""
    ones = np.ones(len(cube))
    sums = {"cells": ones, "n": cube.sums.get("n", ones), "k": cube.sums.get("k", ones / 2)}
    return Cube.total([Cube(cube.keys % bins, sums)])


def _shown_bins(
    function: Function, pixels: int, copies: int
) -> tuple[Ints, NDArray[Any], list[int]]:
    """Return the bins that fit in the page, how informative each is, and each axis' stride."""
    grid = function.grid
    sums = Cube.total([_by_bin(cube, grid.bins) for cube in function.occupied()])
    bins = sums.keys
    filled, n, k = sums.sums.values()
    interest = (k + 0.01) * (n - k + 0.01) / n  # many rows, of which some are chosen and some not
    filled = np.full(len(bins), pixels) if function.fills_empty_cells else filled
    strides = [1] * len(grid.axes)
    indices = np.array(grid.split(bins)[1]).reshape(-1, len(bins))
    offsets = indices - indices[:, [np.argmax(interest)]]  # so that the best bin always stays
    while True:
        kept = np.all(offsets % np.c_[strides] == 0, axis=0) if strides else np.ones(1, np.bool_)
        if kept.sum() == 1 or (
            copies * filled[kept].sum() <= _FILLED_CELLS and copies * kept.sum() * pixels <= _CELLS
        ):
            return bins[kept], interest[kept], strides
        longest = int(np.argmax([len(np.unique(on_axis[kept])) for on_axis in indices]))
        strides[longest] = math.ceil(strides[longest] * 1.2)


def _layers(
    function: Function, pixels: Ints, bins: Ints, most: float, span: tuple[float, float]
) -> NDArray[np.uint8]:
    """Return bins by quantities by pixels, as 1 to 255 along each scale, and 0 for empty."""
    layers = np.zeros((len(bins), 3, len(pixels)), np.uint8)
    step = max(_BLOCK // len(bins), 1)
    for first in range(0, len(pixels), step):
        keys = pixels[first : first + step, None] * function.grid.bins + bins
        mean, error, n = quantities(function.in_cells(keys.ravel(), None)).values()
        shares = np.clip(
            [
                (mean - span[0]) / (span[1] - span[0]),
                np.sqrt(error / 0.5),
                np.log(n) / math.log(most),
            ],
            0,
            1,
        )
        levels = np.nan_to_num(1 + np.round(254 * shares)).reshape(3, *keys.shape)
        layers[:, :, first : first + step] = levels.transpose(2, 0, 1)
    return layers


def explorer(maps: Mapping[str, Function]) -> str:
    """Return the HTML of the maps and their controls."""
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    template = templates.get_template("explorer.html")
    return template.render(maps=_contents(maps), subsamples=list(maps))


def _contents(maps: Mapping[str, Function]) -> dict[str, Any]:
    """Return what the template and its script draw."""
    first = next(iter(maps.values()))
    view = view_of(first)
    notes = []
    sky = first.grid.sky
    assert sky
    dots = pixels_in_view(first, view)
    drop = 0
    while first.can_be_summed and drop < sky.order and len(np.unique(dots >> 2 * drop)) > _PIXELS:
        drop += 1
    if drop:
        maps = {
            name: function.onto(*lower_order(function.grid, sky.order - drop))
            for name, function in maps.items()
        }
        first = next(iter(maps.values()))
        dots = dots >> 2 * drop
        notes.append(
            f"The maps are drawn at order {sky.order - drop}; the result has order {sky.order}."
        )
    if first.fills_empty_cells:
        notes.append("An empty cell near data has its neighbours' estimate; the map of n shows it.")
    pixels = np.unique(dots[dots >= 0])
    bins, interest, strides = _shown_bins(first, len(pixels), len(maps))
    axes = []
    for axis, on_axis, stride in zip(
        first.grid.axes, first.grid.split(bins)[1], strides, strict=True
    ):
        stops = np.unique(on_axis)
        axes.append(
            {
                "name": axis.name,
                "labels": [axis.describe(int(at)) for at in stops],
                "places": np.searchsorted(stops, on_axis).tolist(),
            }
        )
        if stride > 1:
            notes.append(f"To keep the page small, it has one in {stride} bins of {axis.name}.")
    fullest = max(np.max(cube.sums.get("n", 1), initial=1) for cube in first.occupied())
    decades = max(math.ceil(math.log10(fullest)), 1)
    # The slider's maps share one scale, which a sample of their occupied cells sets.
    sampled = (
        function.in_cells(cube.keys[:: len(cube) // 5_000 + 1], None)["mean"]
        for function in maps.values()
        for cube in function.occupied()
    )
    low, high = span = span_of_shares(np.concatenate(list(sampled)))
    ticks = {
        "mean": [(at / 4, f"{low + (high - low) * at / 4:.4g}") for at in range(5)],
        "error": [
            (math.sqrt(value / 0.5), f"{value:g}") for value in (0, 0.01, 0.05, 0.1, 0.2, 0.5)
        ],
        "n": [(at / decades, f"{10**at:,}") for at in range(decades + 1)],
    }
    return {
        "view": view,
        "notes": notes,
        "scales": [
            {
                "label": labels(first)[key],
                "ticks": ticks[key],
                "colours": [EMPTY, *map(colors.to_hex, colormaps[name](np.linspace(0, 1, 255)))],
            }
            for key, name in SCALES.items()
        ],
        "data": {
            "shape": dots.shape,
            "dots": _packed(np.where(dots >= 0, np.searchsorted(pixels, dots), -1).astype("<i4")),
            "axes": axes,
            "start": int(np.argmax(interest)),
            "decades": decades,
            "maps": [
                [_packed(layer) for layer in _layers(function, pixels, bins, 10**decades, span)]
                for function in maps.values()
            ],
        },
    }
