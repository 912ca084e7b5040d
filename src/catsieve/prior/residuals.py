"""How cells stray from what all the other cells predict of them.

Cells are classed by their held-out prediction and its variance. In each class, a cell's rate is
either the predicted one with some scatter, or else on a rung of a fixed ladder of Betas that runs
from 0 to 1. The scatter and the shares of the rungs are learnt from the class's counts.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit, softmax

from catsieve.arrays import Floats, Ints, sum_by
from catsieve.prior import hyperparameters as hyper

if TYPE_CHECKING:
    from catsieve.prior.beta_loops import Ladder

_CLASSES = (len(hyper.CLASS_LOGITS) + 1) * (len(hyper.CLASS_VARIANCES) + 1)


@dataclass(frozen=True)
class HeldOut:
    """Some cells' counts, and the three Betas that the other cells predict for each."""

    n: Floats
    k: Floats
    pieces: Floats  # cells by Betas by share, odds and 1/α + 1/β

    def __getitem__(self, kept: Ints) -> "HeldOut":
        return HeldOut(self.n[kept], self.k[kept], self.pieces[kept])

    @cached_property
    def _summary(self) -> Floats:
        from catsieve.prior import beta_loops

        summary = np.empty((2, len(self.n)))
        beta_loops.summarise(self.pieces, summary)
        return summary

    @cached_property
    def classes(self) -> Ints:
        rates, variances = self._summary
        by_rate = np.digitize(rates, expit(hyper.CLASS_LOGITS))
        by_variance = np.digitize(variances, hyper.CLASS_VARIANCES)
        return by_rate * (len(hyper.CLASS_VARIANCES) + 1) + by_variance

    def most_informative(self) -> "HeldOut":
        """Return the cells that say most about scatter. A lone row says nothing."""
        rates, _ = self._summary
        pairs = (self.n - 1) * rates * (1 - rates)
        ranked = np.argsort(-pairs, kind="stable")[: np.count_nonzero(pairs > 0)]
        # Every other cell of a longer list keeps more classes in it.
        ranked = ranked[: 3 * hyper.SCATTER_CELLS]
        return self[ranked[:: len(ranked) // hyper.SCATTER_CELLS + 1]]

    def log_evidence(self, scatter: Floats) -> Floats:
        """Return that for each cell's prediction, given the variance of its scatter."""
        from catsieve.prior import beta_loops

        evidence = np.empty(len(self.n))
        beta_loops.predicted_evidence(
            self.pieces, scatter, hyper.LEAST_SHAPE, self.n, self.k, evidence
        )
        return evidence


@dataclass(frozen=True)
class Residuals:
    least_rate: float  # below which a rate counts as 0
    common_scatter: float  # the variance of a cell's logit about its prediction
    scatter: Floats  # the same, by class
    shares: Floats  # by class: that of the prediction, and then that of each rung

    @classmethod
    def first(cls, least_rate: float) -> Self:
        shares = np.zeros((_CLASSES, len(hyper.LADDER_LOGITS) + 3))
        shares[:, 0] = 1 - hyper.FIRST_OUTLIERS
        shares[:, -1] = hyper.FIRST_OUTLIERS
        scatter = hyper.FIRST_SCATTER**2
        return cls(least_rate, scatter, np.full(_CLASSES, scatter), shares)

    @cached_property
    def ladder(self) -> "Ladder":
        """The first rung stands for a rate of exactly 0, and the last is the uniform Beta."""
        from catsieve.prior.beta_loops import Ladder

        odds = np.exp(hyper.LADDER_LOGITS)
        spread = hyper.LADDER_SPREAD**2
        alpha = np.array([hyper.LEAST_SHAPE, *(1 + odds) / spread, 1])
        beta = np.array([100 * hyper.LEAST_SHAPE / self.least_rate, *(1 + 1 / odds) / spread, 1])
        return Ladder(alpha, beta)

    def _ladder_evidence(self, cells: HeldOut) -> Floats:
        from catsieve.prior import beta_loops

        # Many cells have the same counts.
        counts, counts_of_cell = np.unique(cells.n + 1j * cells.k, return_inverse=True)
        evidence = np.empty((len(counts), len(self.ladder.alpha)))
        beta_loops.ladder_evidence(self.ladder, counts.real.copy(), counts.imag.copy(), evidence)
        return evidence[counts_of_cell]

    def _likelihoods(self, cells: HeldOut) -> Floats:
        """Return each cell's under its prediction and under each rung, up to a factor."""
        predicted = cells.log_evidence(self.scatter[cells.classes])
        evidence = np.column_stack([predicted, self._ladder_evidence(cells)])
        return np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -200))

    def chances(self, cells: HeldOut) -> Floats:
        """Return each cell's posterior chance of following its prediction, and each rung."""
        joint = self._likelihoods(cells) * self.shares[cells.classes]
        return joint / joint.sum(axis=1, keepdims=True)

    def with_scatter_of(self, cells: HeldOut) -> Self:
        """Learn the scatter of all the cells together, and then that of each class about it."""
        cells = cells.most_informative()
        shares = self.shares[cells.classes]
        on_ladder = self._ladder_evidence(cells)
        best_rung = on_ladder.max(axis=1, keepdims=True)
        relative = np.exp(np.maximum(on_ladder - best_rung, -200))
        elsewhere = best_rung[:, 0] + np.log(np.sum(shares[:, 1:] * relative, axis=1))

        sizes = np.geomspace(*hyper.SCATTER_RANGE, hyper.SCATTER_SIZES)
        fits = np.empty((_CLASSES, len(sizes)))
        for column, size in enumerate(sizes):
            predicted = cells.log_evidence(np.full(len(cells.n), size**2)) + np.log(shares[:, 0])
            fits[:, column] = sum_by(cells.classes, np.logaddexp(predicted, elsewhere), _CLASSES)

        # Each is the posterior mean of the logarithm, which moves smoothly with the data.
        log_sizes = np.log(sizes)
        common = softmax(fits.sum(axis=0) - hyper.SCATTER_PREFERENCE * sizes) @ log_sizes
        agreement = -(((log_sizes - common) / hyper.SCATTER_AGREEMENT) ** 2) / 2
        by_class = softmax(fits + agreement, axis=1) @ log_sizes
        return replace(self, common_scatter=math.exp(2 * common), scatter=np.exp(2 * by_class))

    def with_shares_of(self, cells: HeldOut) -> Self:
        """Learn each class's shares of the rungs."""
        from catsieve.prior.mixture import best_shares

        likelihoods = self._likelihoods(cells)
        kinds = likelihoods.shape[1]
        # The law of all the classes has only the prediction and the uniform Beta.
        ends = [0, -1]
        common = np.zeros(kinds)
        common[ends] = best_shares(likelihoods[:, ends], np.array([1, 0]), np.array([0.9, 0.1]))

        shares = np.zeros_like(self.shares)
        for own_class in range(_CLASSES):
            is_member = cells.classes == own_class
            members = likelihoods[is_member]
            pseudo_counts = common * np.clip(len(members), *hyper.COMMON_LAW_CELLS)
            # Lone rows cannot tell a rung from a chance excess, which grows as their number's root.
            pseudo_counts[0] += hyper.LADDER_SIGMAS * math.sqrt(np.sum(1 / cells.n[is_member]))
            start = np.append(0.9, np.full(kinds - 1, 0.1 / (kinds - 1)))
            best = best_shares(members, pseudo_counts, start)
            is_needed = best * (len(members) + 1) > 0.1  # a tenth of a cell
            shares[own_class] = np.where(is_needed, best, 0)
        shares[:, [0, -1]] += hyper.UNSEEN_OUTLIERS / (len(cells.n) + 1)
        return replace(self, shares=shares / shares.sum(axis=1, keepdims=True))

    def posteriors(self, cells: HeldOut) -> Floats:
        """Return four rows: α, β, and the weights of a counted row and of a new one."""
        from catsieve.prior import beta_loops

        columns = np.empty((4, len(cells.n)))
        beta_loops.posteriors(
            cells.pieces,
            cells.classes,
            self.scatter,
            self.shares,
            self.ladder,
            hyper.LEAST_SHAPE,
            self.least_rate,
            cells.n,
            cells.k,
            columns,
        )
        return columns
