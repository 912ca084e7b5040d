"""The data behind the page's maps: a byte for each quantity, in each pixel and bin."""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from numpy.typing import NDArray

from catsieve.expression.values import Ints
from catsieve.plots.sky import SCALES, labels, quantities
from catsieve.plots.style import EMPTY
from catsieve.plots.view import View
from catsieve.results.estimators import LearntPrior, Tabulated
from catsieve.results.selection import SelectionFunction

_PIXELS = 50_000  # more than the page's maps could show
_FILLED_CELLS = 2_000_000  # at three bytes each, before compression and base 64
_CELLS = 15_000_000
_BLOCK = 1 << 20


def _packed(array: NDArray[Any]) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 6)).decode()


def _shown_bins(
    sf: SelectionFunction, pixels: int, copies: int
) -> tuple[Ints, NDArray[Any], list[int]]:
    """Return the bins that fit in the page, how telling each is, and each axis' stride."""
    grid = sf.grid
    bins = np.unique(np.concatenate([np.unique(c.keys % grid.bins) for c in sf.estimator.cube]))
    filled, n, k = np.zeros((3, len(bins)))
    for cube in sf.estimator.cube:
        places = np.searchsorted(bins, cube.keys % grid.bins)
        filled += np.bincount(places, minlength=len(bins))
        for sums, name in ((n, "n"), (k, "k")):
            sums += np.bincount(places, cube.sums.get(sf.estimator.names.get(name, "")), len(bins))
    interest = (k + 0.01) * (n - k + 0.01) / n  # many rows, of which some are chosen and some not
    filled = np.full(len(bins), pixels) if isinstance(sf.estimator, LearntPrior) else filled
    strides, indices = [1] * len(grid.axes), np.array(grid.split(bins)[1]).reshape(-1, len(bins))
    offsets = (
        indices - indices[:, [np.argmax(interest)]]
    )  # so that the most telling bin always stays
    while True:
        kept = np.all(offsets % np.c_[strides] == 0, axis=0) if strides else np.ones(1, np.bool_)
        if kept.sum() == 1 or (
            copies * filled[kept].sum() <= _FILLED_CELLS and copies * kept.sum() * pixels <= _CELLS
        ):
            return bins[kept], interest[kept], strides
        longest = int(np.argmax([len(np.unique(own[kept])) for own in indices]))
        strides[longest] = math.ceil(strides[longest] * 1.2)


def _layers(sf: SelectionFunction, pixels: Ints, bins: Ints, most: float) -> NDArray[np.uint8]:
    """Return bins by quantities by pixels, as 1 to 255 along each scale, and 0 for empty."""
    layers = np.zeros((len(bins), 3, len(pixels)), np.uint8)
    step = max(_BLOCK // len(bins), 1)
    for first in range(0, len(pixels), step):
        keys = pixels[first : first + step, None] * sf.grid.bins + bins
        mean, error, n = quantities(sf.estimator.describe(keys.ravel(), None)).values()
        shares = np.clip([mean, np.sqrt(error / 0.5), np.log(n) / math.log(most)], 0, 1)
        levels = np.nan_to_num(1 + np.round(254 * shares)).reshape(3, *keys.shape)
        layers[:, :, first : first + step] = levels.transpose(2, 0, 1)
    return layers


def explorer(functions: Mapping[str, SelectionFunction]) -> dict[str, Any]:
    first = next(iter(functions.values()))
    view, notes, sky = View.of(first.estimator.cube), [], first.grid.sky
    assert sky
    dots, drop = view.pixels(sky), 0
    while not isinstance(first.estimator, Tabulated) and len(np.unique(dots >> 2 * drop)) > _PIXELS:
        drop += 1
    if drop:
        functions = {name: sf.with_order(sky.order - drop) for name, sf in functions.items()}
        first, dots = next(iter(functions.values())), dots >> 2 * drop
        notes.append(
            f"The maps are drawn at order {sky.order - drop}; the result has order {sky.order}."
        )
    if isinstance(first.estimator, LearntPrior):
        notes.append("An empty cell near data has its neighbours' estimate; the map of n shows it.")
    pixels = np.unique(dots[dots >= 0])
    bins, interest, strides = _shown_bins(first, len(pixels), len(functions))
    axes = []
    for axis, own, stride in zip(first.grid.axes, first.grid.split(bins)[1], strides, strict=True):
        stops = np.unique(own)
        axes.append(
            {
                "name": axis.name,
                "labels": [axis.describe(int(at)) for at in stops],
                "places": np.searchsorted(stops, own).tolist(),
            }
        )
        if stride > 1:
            notes.append(f"To keep the page small, it has one in {stride} bins of {axis.name}.")
    count = first.estimator.names.get("n")
    fullest = max(cube.sums[count].max(initial=1) for cube in first.estimator.cube) if count else 1
    decades = max(math.ceil(math.log10(fullest)), 1)
    ticks = {
        "mean": [(at / 4, f"{at / 4:g}") for at in range(5)],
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
                [_packed(layer) for layer in _layers(sf, pixels, bins, 10**decades)]
                for sf in functions.values()
            ],
        },
    }
