"""The shifts of a segment's pixels and bands, given the rest of the model.

A segment is a span of pixels whose tree fits in memory. The rest of the sky enters that tree as the
few large pixels that cover it, each with the likelihood of all its cells. That is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from catsieve.arrays import (
    ABSENT,
    Bools,
    Floats,
    Ints,
    Singles,
    look_up,
    require_finite,
    starts_run,
    sum_by,
)
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.counts import Cells
from catsieve.prior.crowding import Crowding
from catsieve.prior.curves import Curves
from catsieve.prior.nodes import Numbering, PixelTree
from catsieve.prior.regression import Trials
from catsieve.prior.residuals import HeldOut
from catsieve.prior.ripples import Ripples
from catsieve.prior.steps import GAPS, STATES, Steps
from catsieve.prior.tree import Tree

if TYPE_CHECKING:
    from catsieve.prior.cell_loops import CellTable, CurveTable


@dataclass(frozen=True)
class Settings:
    """All that the likelihood of the shifts depends on."""

    numbering: Numbering
    footprint_order: int  # at which a pixel with no row is outside the catalog
    bands: Ints  # by slot
    curves: Curves
    steps: Steps
    ripples: Ripples
    crowding: Crowding
    scatter: float  # the variance of a cell's logit about all that

    def __post_init__(self) -> None:
        curves = self.curves
        steps = self.steps
        sums = self.ripples.sums
        arrays = [curves.amounts, curves.covariances, steps.shares, steps.laws, self.scatter]
        require_finite("the prior", *arrays, self.ripples.steps, sums.slopes, sums.curvatures)
        require_finite("the prior", self.crowding.coefficients, self.crowding.covariances)

    @property
    def band_count(self) -> int:
        return int(self.bands.max()) + 1

    @cached_property
    def curve_table(self) -> "CurveTable":
        from catsieve.prior.cell_loops import CurveTable

        return CurveTable(
            self.curves.logits,
            np.exp(self.curves.logits),
            self.curves.variances,
            float(self.scatter),
            float(GAPS.min() ** 2 / 12),
            float(hyper.OUTLIER_COST),
        )

    def cell_table(self, cells: Cells, blocks: Ints) -> "CellTable":
        from catsieve.prior.cell_loops import CellTable

        is_first = starts_run(cells.pixels)
        ids = self.numbering.ids(cells.pixels[is_first], self.ripples.order)
        offsets, variances = np.add(self.ripples.at(ids), self.crowding.at(ids))
        offsets = np.clip(offsets, -hyper.MOST_OFFSET, hyper.MOST_OFFSET)
        places = (np.cumsum(is_first) - 1) * self.band_count + self.bands[cells.slots]
        offsets = offsets.take(places)
        variances = variances.take(places)
        return CellTable(blocks, cells.slots, cells.n, cells.k, offsets, variances)


@dataclass(frozen=True)
class Cover:
    """Pixels of any orders that do not overlap, each with its likelihood over the shifts."""

    ids: Ints
    likelihoods: Singles

    @classmethod
    def joined(cls, parts: Sequence["Cover"]) -> Self:
        ids = [np.empty(0, np.int64), *(part.ids for part in parts)]
        rows = [np.empty((0, STATES), np.float32), *(part.likelihoods for part in parts)]
        return cls(np.concatenate(ids), np.concatenate(rows))


@dataclass(frozen=True)
class Layout:
    """The nodes of a tree: pixels, and below the leaves among them a block for each band."""

    pixels: PixelTree
    block_keys: Ints  # rising: the leaf's place times the number of bands, plus the band
    band_count: int

    @classmethod
    def of(
        cls, settings: Settings, leaves: Ints, slots: Ints, further_ids: Ints
    ) -> tuple[Self, Ints]:
        """Return the nodes that some cells need, and each cell's node."""
        is_first = starts_run(leaves)
        pixels = PixelTree.above(settings.numbering, np.append(leaves[is_first], further_ids))
        places = pixels.places(leaves[is_first])[np.cumsum(is_first) - 1]
        keys = places * settings.band_count + settings.bands[slots]
        is_used = np.bincount(keys) > 0
        nodes = len(pixels) + (np.cumsum(is_used) - 1)[keys]
        return cls(pixels, np.flatnonzero(is_used), settings.band_count), nodes

    @property
    def parents(self) -> Ints:
        return np.append(self.pixels.parents, self.block_keys // self.band_count)

    @property
    def levels(self) -> Ints:
        sky_levels = self.pixels.numbering.order + 1
        return np.append(self.pixels.orders, sky_levels + self.block_keys % self.band_count)

    @property
    def names(self) -> Ints:
        """A number for each node, which is the same in every layout that has it."""
        leaves, bands = np.divmod(self.block_keys, self.band_count)
        return np.append(self.pixels.ids, -(self.pixels.ids[leaves] * self.band_count + bands))

    def places_of(self, other: "Layout") -> Ints:
        """Return where each node of another layout is in this one, or `ABSENT`."""
        pixels = look_up(self.pixels.ids, other.pixels.ids)
        leaves, bands = np.divmod(other.block_keys, self.band_count)
        blocks = look_up(self.block_keys, pixels[leaves] * self.band_count + bands)
        return np.append(pixels, np.where(blocks == ABSENT, ABSENT, len(self.pixels) + blocks))


@dataclass(frozen=True)
class Review:
    """What some cells say of the curves and the ripples, given the shifts."""

    trials: Trials
    slopes: Floats  # by cell: of the log likelihood in the logit
    curvatures: Floats


@dataclass(frozen=True)
class Shifts:
    """A tree that has heard from all the cells of the sky, and some cells that hang from it."""

    settings: Settings
    layout: Layout
    tree: Tree
    cells: Cells
    nodes: Ints  # by cell

    @classmethod
    def of(cls, settings: Settings, cells: Cells, span: range, rest: Cover) -> Self:
        """Take all the cells of a span of pixels, and what covers the rest of the sky."""
        from catsieve.prior import cell_loops

        is_first = starts_run(cells.pixels)
        pixel_of_cell = np.cumsum(is_first) - 1
        rows = sum_by(pixel_of_cell, cells.n)
        coarsest = settings.footprint_order
        leaves = settings.numbering.leaves(cells.pixels[is_first], rows, span, coarsest)
        layout, nodes = Layout.of(settings, leaves[pixel_of_cell], cells.slots, rest.ids)

        likelihoods = np.ones((len(layout.parents), STATES), np.float32)
        likelihoods[layout.pixels.places(rest.ids)] = rest.likelihoods
        table = settings.cell_table(cells, nodes)
        by_block = np.argsort(nodes, kind="stable")
        cell_loops.block_likelihoods(table, settings.curve_table, by_block, likelihoods)
        tree = Tree.of(layout.parents, layout.levels, settings.steps, likelihoods)
        return cls(settings, layout, tree, cells, nodes)

    def cover(self, span: range) -> Cover:
        largest = np.flatnonzero(self.layout.pixels.largest_within(span))
        return Cover(self.layout.pixels.ids[largest], self.tree.inside[largest])

    def reaching(self, cells: Cells) -> tuple["Shifts", Bools]:
        """Return the branches that lead to other cells of the span, and which cells they reach.

        They reach no pixel beyond the catalog's footprint.
        """
        pixels = self.layout.pixels
        is_first = starts_run(cells.pixels)
        pixel_of_cell = np.cumsum(is_first) - 1
        ids = self.settings.numbering.ids(cells.pixels[is_first])
        nearest = pixels.nearest(ids)
        leaves = np.where(pixels.is_leaf[nearest], pixels.ids[nearest], ids)[pixel_of_cell]
        is_reached = (pixels.orders[nearest] >= self.settings.footprint_order)[pixel_of_cell]

        cells = cells[is_reached]
        layout, nodes = Layout.of(self.settings, leaves[is_reached], cells.slots, ids[:0])
        tree = self.tree.branches(layout.parents, layout.levels, self.layout.places_of(layout))
        return Shifts(self.settings, layout, tree, cells, nodes), is_reached

    @cached_property
    def beliefs(self) -> Singles:
        return self.tree.beliefs()

    def review(self, settings: Settings | None = None) -> Review:
        """Go over the cells, perhaps with curves that have been improved since."""
        from catsieve.prior import cell_loops

        settings = settings or self.settings
        table = settings.cell_table(self.cells, self.nodes)
        successes, failures = np.zeros((2, len(settings.bands), STATES))
        slopes, curvatures = np.empty((2, len(self.cells)))
        cell_loops.review(
            table, settings.curve_table, self.beliefs, successes, failures, slopes, curvatures
        )
        return Review(Trials(successes, failures), slopes, curvatures)

    def held_out(self, least_rate: float) -> HeldOut:
        from catsieve.prior import cell_loops

        table = self.settings.cell_table(self.cells, self.nodes)
        pieces = np.empty((len(self.cells), 3, 3))
        limits = least_rate, hyper.MOST_LEVERAGE, hyper.VARIANCE_MARGIN
        cell_loops.held_out(table, self.settings.curve_table, self.beliefs, *limits, pieces)
        require_finite("the prior", pieces)
        return HeldOut(self.cells.n, self.cells.k, pieces)


@dataclass(frozen=True)
class Overview:
    """The whole sky, as the few large pixels that cover each segment."""

    numbering: Numbering
    steps: Steps
    cover: Cover

    @cached_property
    def _gathered(self) -> tuple[PixelTree, Tree]:
        pixels = PixelTree.above(self.numbering, self.cover.ids)
        likelihoods = np.ones((len(pixels), STATES), np.float32)
        likelihoods[pixels.places(self.cover.ids)] = self.cover.likelihoods
        return pixels, Tree.of(pixels.parents, pixels.orders, self.steps, likelihoods)

    def around(self, span: range) -> Cover:
        """Return what covers all the pixels outside a span."""
        pixels, tree = self._gathered
        before = pixels.largest_within(range(span.start))
        after = pixels.largest_within(range(span.stop, self.numbering.pixels.stop))
        return Cover(pixels.ids[before | after], tree.inside[before | after])
