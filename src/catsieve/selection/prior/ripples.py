"""Small, smooth departures from the curves, which one shift for each pixel cannot give.

They are Gaussian trees over the HEALPix orders: one for all of a pixel's bins, which fills the
gaps between the shifts, and then one for each band of bins. Each order's variance is learnt, and is
0 unless the data ask for more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints, Singles
from catsieve.selection.prior.sky import PixelTree, node_ids, orders_of

_ROUNDS = 10
_ROUNDED_ORDERS = 3  # over which the error of a rounded shift is spread
_MOST_VARIANCE = 1.0


@dataclass(frozen=True)
class Residuals:
    """The slope and the curvature of the log likelihood in the logit, nodes by bands."""

    ids: Ints  # of pixels of one order, rising
    slopes: Floats
    curvatures: Floats

    @classmethod
    def summed(cls, parts: Sequence["Residuals"]) -> Self:
        """Join parts that are in order, and that may share a pixel."""
        ids = np.concatenate([part.ids for part in parts])
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        slopes = np.add.reduceat(np.concatenate([part.slopes for part in parts]), starts)
        curvatures = np.add.reduceat(np.concatenate([part.curvatures for part in parts]), starts)
        return cls(ids[starts], slopes, curvatures)


@dataclass(frozen=True)
class _Field:
    """Independent Gaussian trees, one for each column."""

    pixels: PixelTree
    slopes: Floats  # of the leaves
    curvatures: Floats
    steps: Floats  # the variance of a node about its parent, orders by columns

    @cached_property
    def _levels(self) -> list[slice]:
        starts = np.searchsorted(self.pixels.tree.levels, np.arange(len(self.steps) + 1))
        return [slice(*ends) for ends in pairwise(starts)]

    @cached_property
    def _upward(self) -> tuple[Floats, Floats]:
        """The slope h and the curvature J of each subtree's log likelihood."""
        slopes, curvatures = np.zeros((2, len(self.pixels.ids), self.steps.shape[1]))
        slopes[self._levels[-1]], curvatures[self._levels[-1]] = self.slopes, self.curvatures
        for level, step in zip(self._levels[::-1], self.steps[::-1], strict=True):
            parents = self.pixels.tree.parents[level]
            starts = np.flatnonzero(np.diff(parents, prepend=-1))
            kept = 1 / (1 + step * curvatures[level])
            slopes[parents[starts]] = np.add.reduceat(kept * slopes[level], starts)
            curvatures[parents[starts]] = np.add.reduceat(kept * curvatures[level], starts)
        return slopes, curvatures

    def _descend(self) -> Iterator[tuple[slice, Ints, Floats, Floats]]:
        """Yield each order's nodes and parents. A node is kept · its parent + step · kept · h."""
        _, curvatures = self._upward
        for level, step in zip(self._levels, self.steps, strict=True):
            yield level, self.pixels.tree.parents[level], step, 1 / (1 + step * curvatures[level])

    @cached_property
    def posterior(self) -> tuple[Floats, Floats]:
        """Each node's mean and variance. The root's are 0, as the curves hold the sky's mean."""
        slopes, _ = self._upward
        means, variances = np.zeros((2, *slopes.shape))
        for level, parents, step, kept in self._descend():
            means[level] = kept * (means[parents] + step * slopes[level])
            variances[level] = kept * (kept * variances[parents] + step)
        return means, variances

    def deviations(self, draws: int, random: np.random.Generator) -> Singles:
        """Return draws of the error of the means, nodes by columns by draws."""
        errors = np.zeros((len(self.pixels.ids), self.steps.shape[1], draws), np.float32)
        for level, parents, step, kept in self._descend():
            errors[level] = kept[..., None] * errors[parents]
            if step.any():
                noise = random.standard_normal(errors[level].shape, np.float32)
                errors[level] += np.sqrt(step * kept)[..., None] * noise
        return errors

    def learnt(self) -> Self:
        """Return the field with the steps that Fisher scoring finds.

        A smooth field's steps fall by four from one order to the next. The columns together leave
        that course, and then each column the others', only as far as their data are clear.
        """
        field, starts = self, [level.start for level in self._levels]
        for _ in range(_ROUNDS):
            (slopes, curvatures), (means, variances) = field._upward, field.posterior
            # With r and P as below, ∂ ln L/∂step = Σ (r² − P)/2, and its variance is Σ P²/2.
            misses = slopes - curvatures * means
            precisions = curvatures * (1 - curvatures * variances)
            information = np.add.reduceat(precisions**2, starts) / 2 + 1e-30
            terms = (misses**2 - precisions) / 2
            best = field.steps + np.add.reduceat(terms, starts) / information
            # Rare outcomes scatter far more than a Gaussian does, so the terms have a say too.
            noise = np.maximum(information, np.add.reduceat(terms**2, starts))
            steps, expected = np.empty_like(best), 0.0
            for order, weights in enumerate(information):
                pooled = np.average(best[order], weights=weights)
                together = _toward(expected, pooled, np.sqrt(noise[order].sum()) / weights.sum())
                steps[order] = _toward(together, best[order], 2 * np.sqrt(noise[order]) / weights)
                expected = float(np.mean(steps[order])) / 4
            field = replace(field, steps=0.3 * field.steps + 0.7 * steps)
            if not steps.any():
                break
        return field


def _toward(expected: Any, estimate: Any, error: Any) -> Floats:
    """Move an estimated variance toward the expected one, by no more than `error`."""
    return np.clip(np.clip(expected, estimate - error, estimate + error), 0, _MOST_VARIANCE)


@dataclass(frozen=True)
class Ripples:
    residuals: Residuals
    steps: Floats  # orders by columns: that of all the bins, and then the bands

    @classmethod
    def none(cls, bands: int) -> Self:
        nothing = np.empty((0, bands))
        return cls(Residuals(np.empty(0, np.int64), nothing, nothing), np.zeros((0, 1 + bands)))

    @classmethod
    def learn(cls, residuals: Residuals, rounding: float) -> Self:
        """Learn the steps. `rounding` is the least variance of a pixel about its shift."""
        bands, orders = residuals.slopes.shape[1], int(orders_of(residuals.ids[:1])[0]) + 1
        steps = np.zeros((orders, 1 + bands))
        if orders:
            steps[:, :1] = cls(residuals, steps)._common.learnt().steps
            finest = steps[-_ROUNDED_ORDERS:, 0]
            finest += max(rounding - finest.sum(), 0) / len(finest)
            steps[:, 1:] = cls(residuals, steps)._banded.learnt().steps * (bands > 1)
        return cls(residuals, steps) if steps.any() else cls.none(bands)

    @cached_property
    def _common(self) -> _Field:
        slopes = self.residuals.slopes.sum(axis=1, keepdims=True)
        curvatures = self.residuals.curvatures.sum(axis=1, keepdims=True)
        return _Field(PixelTree.above(self.residuals.ids), slopes, curvatures, self.steps[:, :1])

    @cached_property
    def _banded(self) -> _Field:
        common = self._common.posterior[0][-len(self.residuals.ids) :]
        slopes = self.residuals.slopes - self.residuals.curvatures * common
        return _Field(self._common.pixels, slopes, self.residuals.curvatures, self.steps[:, 1:])

    def _nodes(self, pixels: Ints, order: int) -> Ints:
        own_order = len(self.steps) - 1
        return self._common.pixels.nearest(node_ids(pixels >> 2 * (order - own_order), own_order))

    def at(self, pixels: Ints, order: int, bands: Ints) -> Floats:
        """Return the mean and the variance of the ripples in some cells, as two rows."""
        if not len(self.steps):
            return np.zeros((2, len(pixels)))
        nodes = self._nodes(pixels, order)
        common, banded = self._common.posterior, self._banded.posterior
        means, variances = (
            a[nodes, 0] + b[nodes, bands] for a, b in zip(common, banded, strict=True)
        )
        # A pixel with no rows still takes the steps below its nearest ancestor.
        steps = self.steps[:, :1] + self.steps[:, 1:]
        below = np.cumulative_sum(steps[::-1], axis=0, include_initial=True)[::-1]
        return np.array(
            [means, variances + below[self._common.pixels.tree.levels[nodes] + 1, bands]]
        )

    def deviations(
        self, pixels: Ints, order: int, bands: Ints, draws: int, random: np.random.Generator
    ) -> Floats:
        """Return draws of the error of the ripples in some cells, cells by draws."""
        drawn = np.zeros((len(pixels), draws))
        if len(self.steps):
            nodes = self._nodes(pixels, order)
            drawn += self._common.deviations(draws, random)[nodes, 0]
            drawn += self._banded.deviations(draws, random)[nodes, bands]
        return drawn
