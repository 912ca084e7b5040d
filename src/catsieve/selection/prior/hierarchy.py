"""A learnt prior, and the posteriors that it gives."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from catsieve.arrays import Bools, Floats, Ints, Singles
from catsieve.selection.prior.counts import Counts, Segment
from catsieve.selection.prior.curves import CurveFit, Curves
from catsieve.selection.prior.ripples import Residuals, Ripples
from catsieve.selection.prior.shifts import Overview, SegmentTree, Settings
from catsieve.selection.prior.sky import Leaves, PixelTree, distinct, node_ids
from catsieve.selection.prior.smooth import Trials, at_shifts
from catsieve.selection.prior.tree import STATES, UNSHIFTED, Evidence, Steps

if TYPE_CHECKING:
    from catsieve.selection.prior.cells import Rates

_HELD_NODES = 600_000  # of recently used segments, at 452 bytes each


def spans_within(starts: Ints, shard: range) -> list[range]:
    """Return the segments of a shard, given the first pixel of every segment."""
    inside = np.unique(starts[(starts >= shard.start) & (starts < shard.stop)]).tolist()
    return [range(*ends) for ends in pairwise([*inside, shard.stop])]


@dataclass(frozen=True)
class CellPosteriors:
    """For each cell, or NaN if it is far from any data."""

    alpha: Floats
    beta: Floats
    weight: Floats  # E[1/p], which is one over the p that the cell would have without one success
    outlier: Floats  # the chance of being one


@dataclass(frozen=True)
class Hierarchy:
    counts: Counts
    settings: Settings
    starts: Ints  # the first pixel of each segment
    leaves: Leaves  # that stand for the segments
    bands: Ints  # by slot
    ripples: Ripples
    scatter: Floats  # by slot, of a cell about the curves and the ripples
    near: Bools  # by slot: whether any data are
    trials: Trials  # that the curves were fitted to
    _held: dict[int, tuple[PixelTree, Singles]] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__} | {"_held": {}}

    @cached_property
    def _rates(self) -> "Rates":
        return self.settings.rates()

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self.leaves, self.settings.steps, self.settings.order)

    def _gather(self, shard: int, span: range) -> tuple[PixelTree, Evidence]:
        cells = self.counts.read(shard).within(span)
        tree = SegmentTree.of(cells, self.settings, self._overview.around(span))
        return tree.pixels, tree.gather(self.settings.steps, self._rates)

    def _shifts(self, shard: int, span: range) -> tuple[PixelTree, Singles]:
        """Return a segment's tree, and the belief about each node's shift."""
        if (shifts := self._held.pop(span.start, None)) is None:
            pixels, evidence = self._gather(shard, span)
            shifts = pixels, evidence.spread(UNSHIFTED).beliefs
        while sum(len(pixels.ids) for pixels, _ in self._held.values()) > _HELD_NODES:
            del self._held[next(iter(self._held))]
        self._held[span.start] = shifts
        return shifts

    def posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> CellPosteriors:
        """Return the posteriors of sorted keys of one shard, given their counts."""
        wanted = self.counts.cells(self.counts.span(shard), np.maximum(keys, 0), n, k)
        columns = np.full((4, len(keys)), np.nan)
        usable = np.flatnonzero((keys >= 0) & self.near[wanted.slots])
        pixels = wanted.pixels[usable]
        for span in spans_within(self.starts, wanted.span):
            if len(chosen := usable[slice(*np.searchsorted(pixels, [span.start, span.stop]))]):
                columns[:, chosen] = self._in_segment(shard, span, wanted.only(chosen))
        return CellPosteriors(*columns)

    def _in_segment(self, shard: int, span: range, wanted: Segment) -> Floats:
        tree, beliefs = self._shifts(shard, span)
        first = np.diff(wanted.pixels, prepend=-1) != 0
        nodes = tree.nearest(node_ids(wanted.pixels[first], self.settings.order))
        nodes = nodes[np.cumsum(first) - 1]
        columns, in_leaf = np.full((4, len(nodes)), np.nan), tree.is_leaf[nodes]
        columns[:, in_leaf] = self._mixed(wanted.only(in_leaf), nodes[in_leaf], beliefs)
        # An empty pixel within the footprint has its nearest ancestor's shift, and the steps below.
        if (in_gap := ~in_leaf & (tree.tree.levels[nodes] >= self.settings.footprint)).any():
            above, rows = np.unique(nodes[in_gap], return_inverse=True)
            descended = self.settings.steps.descended(beliefs[above], tree.tree.levels[above] + 1)
            columns[:, in_gap] = self._mixed(wanted.only(in_gap), rows, descended)
        return columns

    def _mixed(self, wanted: Segment, nodes: Ints, beliefs: Singles) -> Floats:
        from catsieve.selection.prior import cells

        ripples = self.ripples.at(wanted.pixels, self.settings.order, self.bands[wanted.slots])
        counts = cells.CellCounts(nodes, wanted.slots, wanted.n, wanted.k)
        columns = np.empty((4, len(nodes)))
        cells.posteriors(counts, self._rates, beliefs, ripples, self.scatter, columns)
        columns[2] = np.maximum(columns[2], 1)  # the weight, which rounding can take below 1
        return columns

    @cached_property
    def _curve_fit(self) -> CurveFit:
        return CurveFit(self.counts.slots, self.trials)

    def _draw_states(
        self, pixels: Ints, draws: int, random: np.random.Generator
    ) -> NDArray[np.uint8]:
        """Return the states of sorted pixels, pixels by draws."""
        ids = node_ids(pixels, self.settings.order)
        wanted = PixelTree.above(distinct(ids))
        likelihoods = np.ones((len(wanted.ids), STATES), np.float32)
        for shard in range(len(self.counts.cube) if self.settings.order >= 0 else 0):
            for span in spans_within(self.starts, self.counts.span(shard)):
                if np.ptp(np.searchsorted(pixels, [span.start, span.stop])):
                    tree, evidence = self._gather(shard, span)
                    _, ours, theirs = np.intersect1d(wanted.ids, tree.ids, True, True)
                    likelihoods[ours] = evidence.likelihoods[theirs]
        likelihoods[0] = UNSHIFTED
        states = wanted.tree.draw(self.settings.steps, likelihoods, draws, random)
        return states[np.searchsorted(wanted.ids, ids)]

    def draw(
        self, cells: Segment, outliers: Floats, draws: int, random: np.random.Generator
    ) -> Floats:
        """Return draws of the whole function in some cells, cells by draws.

        `outliers` is each cell's chance of being one.
        """
        states, fit = self._draw_states(cells.pixels, draws, random), self._curve_fit
        errors = at_shifts(fit.smooth.deviations(draws, random), cells.slots, states)
        if fit.edges:
            errors += fit.edges.deviations(draws, random)[cells.slots]
        order, bands = self.settings.order, self.bands[cells.slots]
        errors += self.ripples.deviations(cells.pixels, order, bands, draws, random)
        ripple, ripple_variance = self.ripples.at(cells.pixels, order, bands)[:, :, None]
        logits = self.settings.curves.logits[cells.slots[:, None], states] + ripple
        variances = self._rates.variances[cells.slots[:, None], states] + ripple_variance
        # A symmetric error in the logit would raise the mean of a rare outcome.
        logits += errors + np.minimum(variances, 4) * (expit(logits) - 0.5)
        strength = 1 / self.scatter[cells.slots, None]
        is_outlier = random.random(logits.shape) < outliers[:, None]
        alpha = np.where(is_outlier, 1, strength * (1 + np.exp(logits)))
        beta = np.where(is_outlier, 1, strength * (1 + np.exp(-logits)))
        return random.beta(alpha + cells.k[:, None], beta + (cells.n - cells.k)[:, None])

    def to_bytes(self) -> bytes:
        settings, residuals = self.settings, self.ripples.residuals
        np.savez_compressed(
            file := io.BytesIO(),
            allow_pickle=False,
            footprint=settings.footprint,
            logits=settings.curves.logits,
            variances=settings.curves.variances,
            step_shares=settings.steps.shares,
            scatter_with_ripples=settings.scatter,
            outliers=settings.outliers,
            starts=self.starts,
            leaf_ids=self.leaves.ids,
            leaf_likelihoods=self.leaves.likelihoods,
            bands=self.bands,
            ripple_ids=residuals.ids,
            ripple_slopes=residuals.slopes,
            ripple_curvatures=residuals.curvatures,
            ripple_steps=self.ripples.steps,
            scatter=self.scatter,
            near=self.near,
            n=self.trials.n,
            k=self.trials.k,
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, counts: Counts, data: bytes) -> Self:
        with np.load(io.BytesIO(data)) as file:
            settings = Settings(
                counts.order,
                int(file["footprint"]),
                Curves(file["logits"], file["variances"]),
                Steps(file["step_shares"]),
                file["scatter_with_ripples"],
                float(file["outliers"]),
            )
            residuals = Residuals(
                file["ripple_ids"], file["ripple_slopes"], file["ripple_curvatures"]
            )
            return cls(
                counts,
                settings,
                file["starts"],
                Leaves(file["leaf_ids"], file["leaf_likelihoods"]),
                file["bands"],
                Ripples(residuals, file["ripple_steps"]),
                file["scatter"],
                file["near"],
                Trials(file["n"], file["k"]),
            )
