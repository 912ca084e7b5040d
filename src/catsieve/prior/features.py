"""The features of the curves' regression: splines at several scales, and their products.

Every axis gets its features by the same rule.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.slots import SlotAxis, Slots
from catsieve.prior.steps import SHIFTS, ZERO

_BLOCK_SLOTS = 512


def _ramps() -> Iterator[Floats]:
    yield np.ones(len(SHIFTS))
    yield SHIFTS
    for side in (-1, 1):
        for low, high in pairwise(hyper.RAMP_KNOTS):
            yield np.clip((side * SHIFTS - low) / (high - low), 0, 1)


# Functions of the shift, ramps by states. The first is 1, and the second the shift itself. Each
# other rises from 0 to 1 between two knots.
RAMPS = np.array(list(_ramps()))
RAMPS[:, ZERO] = 0


@dataclass(frozen=True)
class Group:
    """Features whose coefficients share a variance."""

    features: Floats  # slots by features
    spread: float  # the first guess of the coefficients' standard deviation

    @property
    def size(self) -> int:
        return self.features.shape[1]


def plain_groups(slots: Slots) -> list[Group]:
    """Return the groups that do not depend on the shift. The first is the constant."""
    scales = _scales_by_axis(slots)
    constant = Group(np.ones((len(slots), 1)), hyper.BROAD)
    return [constant, *(group for groups in scales for group in groups), *_crossed(scales)]


def ramped_groups(slots: Slots) -> list[Group]:
    """Return the groups that each later ramp multiplies: every other one of the coarse scales."""
    groups = [Group(np.ones((len(slots), 1)), hyper.RAMP_SPREAD)]
    for scales in _scales_by_axis(slots):
        coarse = [group for group in scales if group.size <= hyper.FEW_PLACES]
        groups += coarse[:-1:2] + coarse[-1:]
    return [Group(group.features, hyper.RAMP_SPREAD * group.spread) for group in groups]


def height_group(heights: Floats) -> Group:
    """Return splines of each slot's mean logit, which the shift multiplies.

    With these, slots at a floor or a plateau can ignore the shift, whatever region they make up.
    """
    lowest, highest = hyper.HEIGHT_RANGE
    positions = np.clip((heights - lowest) / (highest - lowest), 0, 1)
    return Group(_splines(positions, hyper.HEIGHT_INTERVALS), hyper.HEIGHT_SPREAD)


def blocks(features: NDArray[Any], wanted: Bools) -> Iterator[tuple[slice, Ints]]:
    """Yield runs of slots, each with those of the wanted features that are not 0 in it.

    Splines and categories are local, so a product of features takes far less time in such blocks.
    """
    for start in range(0, len(features), _BLOCK_SLOTS):
        rows = slice(start, start + _BLOCK_SLOTS)
        yield rows, np.flatnonzero(features[rows].any(axis=0) & wanted)


def _scales_by_axis(slots: Slots) -> list[list[Group]]:
    by_axis = [
        [Group(group.features[places], group.spread) for group in _scales(axis)]
        for axis, places in zip(slots.axes, slots.places, strict=True)
    ]
    return [groups for groups in by_axis if groups]


def _scales(axis: SlotAxis) -> Iterator[Group]:
    """Yield one axis' groups from the coarsest, with a row for each of its places."""
    length = len(axis)
    if length == 1:
        return
    if not axis.is_ordered:
        if length <= hyper.MOST_CATEGORIES:
            yield Group(np.eye(length), 1 / 2)
        return
    yield Group(2 * axis.positions[:, None] - 1, hyper.BROAD)
    for intervals in hyper.SPLINE_INTERVALS:
        if intervals + 2 < length:
            yield Group(_splines(axis.positions, intervals), 1 / intervals)
    if 2 < length <= hyper.FEW_PLACES:
        yield Group(np.eye(length), 1 / length)


def _splines(positions: Floats, intervals: int) -> Floats:
    """Return quadratic B-splines on even intervals of [0, 1], positions by splines."""
    centres = np.arange(-1, intervals + 1) + 0.5
    away = np.abs(positions[:, None] * intervals - centres)
    return np.where(away < 0.5, 0.75 - away**2, 0.5 * np.maximum(1.5 - away, 0) ** 2)


def _crossed(scales: Sequence[list[Group]]) -> Iterator[Group]:
    """Yield the products of each two axes' features, scale by scale, while all pairs fit."""
    room = hyper.MOST_CROSSED
    for level in range(max(map(len, scales), default=0)):
        # An axis with fewer scales goes on with its finest.
        pairs = [
            (first[: level + 1][-1], second[: level + 1][-1])
            for first, second in combinations(scales, 2)
            if level < max(len(first), len(second))
        ]
        pairs = [(a, b) for a, b in pairs if a.size * b.size <= hyper.MOST_CROSSED]
        room -= sum(a.size * b.size for a, b in pairs)
        if room < 0:
            return
        for first, second in pairs:
            products = first.features[:, :, None] * second.features[:, None, :]
            yield Group(products.reshape(len(products), -1), 1 / 2 ** (level + 1))
