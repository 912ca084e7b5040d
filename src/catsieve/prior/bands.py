"""Finding the bands: sets of slots that move over the sky apart from the others.

A band is cut in two if, pixel by pixel, the residuals on the two sides differ more than chance
allows. That is a score test for a random difference between the sides.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Bools, Floats, Ints, starts_run, sum_by
from catsieve.cube.sparse import Cube
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.counts import Cells
from catsieve.prior.slots import Slots


@dataclass(frozen=True)
class Cut:
    band: int
    moved: Bools  # the slots that leave it for a new band
    gain: float


@dataclass(frozen=True)
class Direction:
    """One along which a band may be cut."""

    places: Ints  # of each slot
    is_ordered: bool

    def __len__(self) -> int:
        return int(self.places.max()) + 1


def band_directions(slots: Slots, heights: Floats) -> list[Direction]:
    """Return the axes, and the slots' mean logits, which part a selected region of any outline."""
    by_axis = zip(slots.axes, slots.places, strict=True)
    directions = [Direction(places, axis.is_ordered) for axis, places in by_axis if len(axis) > 1]
    if len(directions) > 1:
        directions.append(Direction(np.digitize(heights, hyper.CLASS_LOGITS), is_ordered=True))
    return directions


def best_cuts(
    cells: Cells,
    slopes: Floats,
    curvatures: Floats,
    directions: list[Direction],
    bands: Ints,
    order: int,
) -> list[Cut]:
    """Return the best cut of each band that needs one, the most needed first.

    `slopes` and `curvatures` are those of each cell's log likelihood in its logit.
    """
    count = int(bands.max()) + 1
    groupings = list(_regions(cells, order))
    best: dict[int, Cut] = {}
    for axis in directions:
        places = axis.places
        keys_in_region = count * len(axis)
        within_region = (bands * len(axis) + places)[cells.slots]
        for regions in groupings:
            keys = regions * keys_in_region + within_region
            runs = _summed(keys, {"slope": slopes, "curvature": curvatures})
            for band, place, gain in _significant(runs, axis, count):
                if band not in best or gain > best[band].gain:
                    side = places > place if axis.is_ordered else places == place
                    best[band] = Cut(band, side & (bands == band), gain)
    return sorted(best.values(), key=lambda cut: -cut.gain)


def _regions(cells: Cells, order: int) -> Iterator[Ints]:
    """Yield each cell's region, in each of the ways in which the sky is parted for the test."""
    for coarser in hyper.BAND_ORDERS:
        if coarser <= order:
            yield np.cumsum(starts_run(cells.pixels >> 2 * coarser))
    pixels = np.cumsum(starts_run(cells.pixels)) - 1
    rows = sum_by(pixels, cells.n)
    yield np.digitize(rows, np.quantile(rows, hyper.CROWDING_QUANTILES))[pixels]


def _summed(keys: Ints, amounts: dict[str, Floats]) -> Cube:
    if keys.max() > 10 * len(keys):
        return Cube.total([Cube(keys, amounts)])
    present = np.flatnonzero(np.bincount(keys))  # which is much quicker than sorting
    return Cube(present, {name: sum_by(keys, values)[present] for name, values in amounts.items()})


def _significant(runs: Cube, axis: Direction, bands: int) -> Iterator[tuple[int, int, float]]:
    """Yield the best place to cut each band and its gain, given sums by region, band and place."""
    blocks, places = np.divmod(runs.keys, len(axis))
    slope, other_slope = _sides(runs.sums["slope"], blocks, axis)
    curvature, other_curvature = _sides(runs.sums["curvature"], blocks, axis)
    total = curvature + other_curvature + 1e-30
    contrast = (slope * other_curvature - other_slope * curvature) / total
    variance = np.maximum(curvature * other_curvature / total, 0)

    # The 1 below aims the test at differences of about 1 in the logit.
    gains = (contrast**2 - variance) / (variance + 1)
    noise = (2 * variance**2 + variance) / (variance + 1) ** 2  # that of a Poisson count's square
    cuts = blocks % bands * len(axis) + places
    gains, noise = (_by_cut(terms, cuts, blocks, axis, bands) for terms in (gains, noise))
    for band, place in enumerate(gains.argmax(axis=1)):
        if gains[band, place] > hyper.BAND_SIGMAS * np.sqrt(noise[band, place] + 1):
            yield band, place, gains[band, place]


def _sides(amounts: Floats, blocks: Ints, axis: Direction) -> tuple[Floats, Floats]:
    """Return the sums on both sides of a cut at each run, within the run's block."""
    is_first = starts_run(blocks)
    block = np.cumsum(is_first) - 1
    side = amounts
    if axis.is_ordered:
        running = np.cumsum(amounts)
        side = running - (running - amounts)[is_first][block]
    return side, sum_by(block, amounts)[block] - side


def _by_cut(terms: Floats, cuts: Ints, blocks: Ints, axis: Direction, bands: int) -> Floats:
    """Add up the runs' terms, as bands by places."""
    if not axis.is_ordered:
        return sum_by(cuts, terms, bands * len(axis)).reshape(bands, -1)
    # A term holds for every cut from its own place up to the next one that its block has.
    before = np.where(starts_run(blocks), 0, np.roll(terms, 1))
    changes = sum_by(cuts, terms - before, bands * len(axis)).reshape(bands, -1)
    return np.cumsum(changes, axis=1)
