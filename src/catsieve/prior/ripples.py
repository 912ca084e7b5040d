"""Ripples: small, smooth departures of each band from its pixel's shift.

Each band has a Gaussian tree over the HEALPix orders, in which a node is its parent plus a step.
The variance of each order's steps is learnt, and is 0 unless the data ask for more. The root is 0,
since the curves hold the sky's mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints, starts_run, sum_by
from catsieve.cube.noise import Noise
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.nodes import Numbering, PixelTree

_SCORING_ROUNDS = 4


@dataclass(frozen=True)
class BandSums:
    """The slope and the curvature of the log likelihood in an offset, pixels by bands."""

    ids: Ints  # of pixels of one order, rising
    slopes: Floats
    curvatures: Floats

    @classmethod
    def of(cls, ids: Ints, bands: Ints, count: int, slopes: Floats, curvatures: Floats) -> Self:
        """Add up cells, which are in the order of their `ids`."""
        is_first = starts_run(ids)
        places = (np.cumsum(is_first) - 1) * count + bands
        size = int(is_first.sum()) * count
        return cls(
            ids[is_first],
            sum_by(places, slopes, size).reshape(-1, count),
            sum_by(places, curvatures, size).reshape(-1, count),
        )

    @classmethod
    def total(cls, parts: Sequence["BandSums"]) -> Self:
        """Join parts that are in order, and that may share a pixel."""
        ids = np.concatenate([part.ids for part in parts])
        starts = np.flatnonzero(starts_run(ids))
        slopes = np.add.reduceat(np.concatenate([part.slopes for part in parts]), starts)
        curvatures = np.add.reduceat(np.concatenate([part.curvatures for part in parts]), starts)
        return cls(ids[starts], slopes, curvatures)

    def moved(self, offsets: Floats) -> Self:
        """Return the sums as they would be after a change in the offsets."""
        return replace(self, slopes=self.slopes - self.curvatures * offsets)


@dataclass(frozen=True)
class _Posterior:
    """Arrays of nodes by bands."""

    slopes: Floats  # these two are of the log likelihood of each node's subtree
    curvatures: Floats
    means: Floats
    variances: Floats


@dataclass(frozen=True)
class Ripples:
    numbering: Numbering
    sums: BandSums  # at a ripple of 0
    steps: Floats  # the variance of a node about its parent, orders by bands

    @classmethod
    def none(cls, numbering: Numbering, order: int) -> Self:
        nothing = np.empty((0, 1))
        sums = BandSums(np.empty(0, np.int64), nothing, nothing)
        return cls(numbering, sums, np.zeros((order + 1, 1)))

    @property
    def order(self) -> int:
        return len(self.steps) - 1

    def with_copy_of(self, band: int) -> Self:
        """Return the ripples with one more band, which starts as this one is."""
        bands = [*range(self.steps.shape[1]), band]
        sums = BandSums(self.sums.ids, self.sums.slopes[:, bands], self.sums.curvatures[:, bands])
        return replace(self, sums=sums, steps=self.steps[:, bands])

    @cached_property
    def _tree(self) -> PixelTree:
        return PixelTree.above(self.numbering, self.sums.ids)

    @cached_property
    def _posterior(self) -> _Posterior:
        return self._solved(self.steps)

    @cached_property
    def _levels(self) -> list[slice]:
        starts = np.searchsorted(self._tree.orders, np.arange(len(self.steps) + 1))
        return [slice(*ends) for ends in pairwise(starts)]

    def _solved(self, steps: Floats) -> _Posterior:
        slopes, curvatures, means, variances = np.zeros((4, len(self._tree), steps.shape[1]))
        slopes[self._levels[-1]] = self.sums.slopes
        curvatures[self._levels[-1]] = self.sums.curvatures
        for level, step in zip(self._levels[::-1], steps[::-1], strict=True):
            parents = self._tree.parents[level]
            starts = np.flatnonzero(starts_run(parents))
            kept = 1 / (1 + step * curvatures[level])
            slopes[parents[starts]] = np.add.reduceat(kept * slopes[level], starts)
            curvatures[parents[starts]] = np.add.reduceat(kept * curvatures[level], starts)
        for level, step in zip(self._levels, steps, strict=True):
            parents = self._tree.parents[level]
            kept = 1 / (1 + step * curvatures[level])
            means[level] = kept * (means[parents] + step * slopes[level])
            variances[level] = kept * (kept * variances[parents] + step)
        return _Posterior(slopes, curvatures, means, variances)

    def fitted(self, residuals: BandSums, rounding: float) -> Self:
        """Take a Newton step from the present ripples, and improve the variances by scoring.

        `rounding` is the least variance of a pixel about its shift.
        """
        means, _ = self.at(residuals.ids)
        ripples = replace(self, sums=residuals.moved(-means))
        steps = self.steps
        for _ in range(_SCORING_ROUNDS):
            steps = 0.3 * steps + 0.7 * ripples._better_steps(steps)  # damped, as orders compete
        finest = steps[-hyper.ROUNDED_ORDERS :]
        finest += np.maximum(rounding - finest.sum(axis=0), 0) / len(finest)
        return replace(ripples, steps=steps)

    def _better_steps(self, steps: Floats) -> Floats:
        """Return each order's variances.

        A smooth field's steps fall by four from one order to the next. The bands together leave
        that course, and then each band the others', only as far as their data are clear.
        """
        posterior = self._solved(steps)
        starts = [level.start for level in self._levels]
        # With r and P as below, ∂ ln L/∂step = Σ (r² − P)/2, and its variance is Σ P²/2.
        residuals = posterior.slopes - posterior.curvatures * posterior.means
        precisions = posterior.curvatures * (1 - posterior.curvatures * posterior.variances)
        terms = (residuals**2 - precisions) / 2
        information = np.add.reduceat(precisions**2, starts) / 2 + 1e-30
        best = steps + np.add.reduceat(terms, starts) / information
        # Rare outcomes scatter far more than a Gaussian does, so the terms have a say too.
        noise = np.maximum(information, np.add.reduceat(terms**2, starts))

        better = np.empty_like(steps)
        expected = 0.0
        for order, weights in enumerate(information):
            pooled = np.average(best[order], weights=weights)
            together = _toward(expected, pooled, np.sqrt(noise[order].sum()) / weights.sum())
            better[order] = _toward(together, best[order], 2 * np.sqrt(noise[order]) / weights)
            expected = float(np.mean(better[order])) / 4
        return better

    def at(self, ids: Ints) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the ripples, pixels of their order by bands."""
        nodes = self._tree.nearest(ids)
        # A pixel with no rows still takes the steps below its nearest ancestor.
        steps_from = np.cumulative_sum(self.steps[::-1], axis=0, include_initial=True)[::-1]
        unseen = steps_from[self._tree.orders[nodes] + 1]
        return self._posterior.means[nodes], self._posterior.variances[nodes] + unseen

    def errors(self, pixels: Ints, bands: Ints, noise: Noise) -> Floats:
        """Return draws of the error of the ripple in some cells, cells by draws."""
        count = self.steps.shape[1]
        errors = np.zeros((1, noise.draws))
        row_of_cell = np.zeros(len(pixels), np.int64)
        for order in np.flatnonzero(self.steps.any(axis=1)).tolist():
            ids = self.numbering.ids(pixels, order)
            blocks, first, block_of_cell = np.unique(ids * count + bands, True, True)
            nodes = self._tree.nearest(ids[first])
            is_seen = self._tree.orders[nodes] == order
            step = self.steps[order, bands[first]]
            kept = 1 / (1 + step * is_seen * self._posterior.curvatures[nodes, bands[first]])
            errors = kept[:, None] * errors[row_of_cell[first]]
            errors += np.sqrt(step * kept)[:, None] * noise.normal(blocks)
            row_of_cell = block_of_cell
        return errors[row_of_cell]


def _toward(expected: Any, estimate: Any, error: Any) -> Floats:
    """Move an estimated variance toward the expected one, by no more than `error`."""
    moved = np.clip(expected, estimate - error, estimate + error)
    return np.clip(moved, 0, hyper.MOST_RIPPLE_VARIANCE)
