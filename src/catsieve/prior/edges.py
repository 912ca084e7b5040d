"""The edge finder: what a spline cannot follow, such as a cut, a drop or an odd category.

An edge cuts a box of slots in two along one axis, and gives one side a feature. The first box is
all the slots, and both sides of each edge are boxes too. So rules with AND and OR are built a cut
at a time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from catsieve.arrays import Bools, Floats, Ints
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.slots import Slots


@dataclass(frozen=True)
class Edge:
    """The slots on each side. The first side has the feature."""

    raised: Bools
    other: Bools
    gain: float  # in the log marginal likelihood, when it was found


@dataclass(frozen=True)
class Slack:
    """What the fit so far says of a change in the logit of each occupied slot."""

    slots: Ints
    slopes: Floats  # of the log likelihood, once the present features have moved
    curvatures: Floats
    overlaps: Floats  # the curvature between that change and each feature, slots by features
    covariance: Floats  # of the features' coefficients


def best_edge(slots: Slots, edges: Sequence[Edge], slack: Slack) -> Edge | None:
    """Return the edge that raises the marginal likelihood most, if that is beyond chance."""
    boxes = [np.ones(len(slots), np.bool_)]
    for edge in edges:
        boxes += [edge.raised, edge.other]
    found = [edge for box in boxes for edge in _best_along_each_axis(slots, box, slack)]
    best = max(found, key=lambda edge: edge.gain, default=None)
    candidates = max(len(boxes) * sum(slots.shape), 1)
    return best if best and best.gain > hyper.EDGE_COST + math.log(candidates) else None


def _best_along_each_axis(slots: Slots, box: Bools, slack: Slack) -> Iterator[Edge]:
    rows = np.flatnonzero(box[slack.slots])
    for axis, places in zip(slots.axes, slots.places, strict=True):
        present, place_of_row = np.unique(places[slack.slots[rows]], return_inverse=True)
        if len(present) < 2:
            continue
        shape = len(present), len(slack.slots)
        by_place = csr_array((np.ones(len(rows)), (place_of_row, rows)), shape)
        sums = [by_place @ amounts for amounts in (slack.slopes, slack.curvatures, slack.overlaps)]
        if axis.is_ordered:
            # Either side would do. That with less data leaves the rest of the curve as it is.
            curvature_below = np.cumsum(sums[1])
            is_below = curvature_below[:-1] < curvature_below[-1] / 2
            sums = [_one_side(amounts, is_below) for amounts in sums]
        slopes, curvatures, overlaps = sums

        # The present features can mimic part of an edge, and that part gains nothing.
        mimicked = np.einsum("cf,cf->c", overlaps @ slack.covariance, overlaps)
        widening = 1 + hyper.BROAD**2 * np.maximum(curvatures - mimicked, 0)
        gains = (hyper.BROAD**2 * slopes**2 / widening - np.log(widening)) / 2
        best = int(np.argmax(gains))
        if axis.is_ordered:
            raised = (places <= present[best]) == is_below[best]
        else:
            raised = places == present[best]
        yield Edge(box & raised, box & ~raised, float(gains[best]))


def _one_side(by_place: Floats, is_below: Bools) -> Floats:
    """Return the sum on one side of each border between places."""
    below = np.cumsum(by_place, axis=0)
    sides = below[-1] - below[:-1]
    sides[is_below] = below[:-1][is_below]
    return sides
