"""The shifts of a segment's pixels, given the curves and what the rest of the sky says."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit, log_expit

from catsieve.arrays import Floats, Ints
from catsieve.selection.prior.counts import Segment
from catsieve.selection.prior.curves import Curves
from catsieve.selection.prior.ripples import Residuals
from catsieve.selection.prior.sky import Leaves, PixelTree, leaf_ids, node_ids
from catsieve.selection.prior.smooth import Trials
from catsieve.selection.prior.tree import STATES, Evidence, Posterior, Steps

if TYPE_CHECKING:
    from catsieve.selection.prior.cells import CellCounts, Rates


@dataclass(frozen=True)
class Settings:
    """All that the likelihood of the shifts depends on."""

    order: int
    footprint: int  # the order at which a pixel with no row is outside the catalog
    curves: Curves
    steps: Steps
    scatter: Floats  # by slot, with the ripples counted in
    outliers: float

    def rates(self) -> "Rates":
        from catsieve.selection.prior.cells import Rates

        logits = self.curves.logits
        return Rates(
            expit(logits),
            expit(-logits),
            log_expit(logits),
            log_expit(-logits),
            self.curves.variances,
            self.scatter,
            float(self.outliers),
        )


@dataclass(frozen=True)
class SegmentTree:
    """A segment's pixels, in one tree with the few large pixels that stand for the rest."""

    segment: Segment
    pixels: PixelTree
    leaves: Ints  # the id of each cell's leaf
    context: Leaves

    @classmethod
    def of(cls, segment: Segment, settings: Settings, context: Leaves) -> Self:
        first = np.diff(segment.pixels, prepend=-1) != 0
        pixel_of_cell = np.cumsum(first) - 1
        rows = np.bincount(pixel_of_cell, segment.n).astype(np.float64)
        leaves = leaf_ids(
            segment.pixels[first], rows, settings.order, segment.span, settings.footprint
        )
        pixels = PixelTree.above(np.append(leaves, context.ids))
        return cls(segment, pixels, leaves[pixel_of_cell], context)

    def cells(self, nodes: Ints | None = None) -> "CellCounts":
        from catsieve.selection.prior.cells import CellCounts

        nodes = np.searchsorted(self.pixels.ids, self.leaves) if nodes is None else nodes
        return CellCounts(nodes, self.segment.slots, self.segment.n, self.segment.k)

    def gather(self, steps: Steps, rates: "Rates") -> Evidence:
        from catsieve.selection.prior import cells

        first = np.diff(self.leaves, prepend=-1) != 0
        ours = Leaves(self.leaves[first], np.ones((first.sum(), STATES), np.float32))
        if len(self.pixels.ids) > 1:  # the root alone has no shift to find
            cells.likelihoods(self.cells(np.cumsum(first) - 1), rates, ours.likelihoods)
        return self.pixels.gather(steps, Leaves.joined([ours, self.context]))


@dataclass(frozen=True)
class Review:
    """What a segment's cells say, given the shifts."""

    trials: Trials
    outliers: Floats  # by cell: the chance of being one
    slopes: Floats  # by cell: of the log likelihood in the logit
    curvatures: Floats

    @classmethod
    def of(cls, tree: SegmentTree, rates: "Rates", posterior: Posterior) -> Self:
        from catsieve.selection.prior import cells

        n, k = np.zeros((2, *rates.p.shape))
        by_cell = np.empty((3, len(tree.leaves)))
        cells.review(tree.cells(), rates, posterior.beliefs, n, k, by_cell)
        return cls(Trials(n, k), *by_cell)

    def residuals(self, segment: Segment, order: int, new_order: int, bands: Ints) -> Residuals:
        """Sum the slopes and curvatures by band, in the pixels of a coarser order."""
        ids = node_ids(segment.pixels >> 2 * (order - new_order), new_order)
        first, count = np.diff(ids, prepend=-1) != 0, int(bands.max()) + 1
        places = (np.cumsum(first) - 1) * count + bands[segment.slots]
        slopes, curvatures = (
            np.bincount(places, by_cell, first.sum() * count).reshape(-1, count).astype(np.float64)
            for by_cell in (self.slopes, self.curvatures)
        )
        return Residuals(ids[first], slopes, curvatures)


@dataclass(frozen=True)
class Overview:
    """The whole sky, as the few large pixels that stand for each segment."""

    leaves: Leaves
    steps: Steps
    order: int

    @cached_property
    def _gathered(self) -> tuple[PixelTree, Evidence]:
        pixels = PixelTree.above(self.leaves.ids)
        return pixels, pixels.gather(self.steps, self.leaves)

    def around(self, span: range) -> Leaves:
        """Return what stands for all the pixels outside a span."""
        pixels, evidence = self._gathered
        sides = range(span.start), range(span.stop, 12 * 4 ** max(self.order, 0))
        return Leaves.joined([pixels.cover(evidence, side, self.order) for side in sides])
