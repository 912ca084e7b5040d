"""The rate in each slot at each shift: a smooth regression, on top of any edges."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from catsieve.arrays import Floats, Singles
from catsieve.selection.prior.edges import Edges
from catsieve.selection.prior.slots import Slots
from catsieve.selection.prior.smooth import Regression, Trials
from catsieve.selection.prior.tree import UNSHIFTED


@dataclass(frozen=True)
class Curves:
    logits: Singles  # slots by shifts
    variances: Singles  # of those


class CurveFit:
    """The fit so far, which goes on as the shifts are learnt."""

    def __init__(self, slots: Slots, trials: Trials) -> None:
        self._slots, self._occupied = slots, trials.n.sum(axis=1) > 0
        # The regression that the edges are judged against knows nothing of them.
        self._plain = Regression(slots, self._occupied)
        self.smooth = Regression(slots, self._occupied)
        self.edges: Edges | None = None
        self.refit(trials, rounds=12)

    def refit(self, trials: Trials, rounds: int = 5) -> None:
        """Look for edges anew, and improve the regression on top of them."""
        if self._occupied.sum() > 1:
            self._plain.improve(trials, np.zeros(len(self._slots)), rounds)
            self.edges = self._find_edges(trials)
        self.improve(trials, rounds)

    def improve(self, trials: Trials, rounds: int = 2) -> None:
        self.smooth.improve(trials, self._offsets, rounds)

    @property
    def _offsets(self) -> Floats:
        return self.edges.shifts if self.edges else np.zeros(len(self._slots))

    def _find_edges(self, trials: Trials) -> Edges:
        logits, variances = self._plain.logits(), self._plain.variances()
        rates = expit(np.clip(logits, -20, 20))
        # Each slot's rows, at all their shifts, become the one binomial that has the same slope and
        # curvature of its likelihood.
        information = trials.n * rates * (1 - rates) + 1e-30 * UNSHIFTED
        total = information.sum(axis=1)
        rate = np.sum(information * rates, axis=1) / total
        variance = np.sum(information * variances, axis=1) / total
        miss = np.sum(trials.k - trials.n * rates, axis=1)
        n = np.where(self._occupied, total / (rate * (1 - rate)), 0)
        k = np.clip(n * rate + miss, 0, n)
        # The curve as it would be without the slot's own rows, at the shift that most rows have.
        curve = logits[:, np.argmax(information.sum(axis=0))]
        leverage = np.minimum(variance * total, 0.95)
        held_out = curve - leverage / (1 - leverage) * miss / total
        return Edges.of(self._slots, n, k, logit(rate) - curve, curve, held_out)

    def curves(self, trials: Trials) -> Curves:
        logits, variances = self.smooth.logits() + self._offsets[:, None], self.smooth.variances()
        if self.edges:
            # An edge's shift is rounded to its step. A slot of many rows knows better than that.
            rates = expit(logits)
            miss = np.sum(trials.k - trials.n * rates, axis=1)
            information = np.sum(trials.n * rates * (1 - rates), axis=1) + 1e-30
            rounding = self.edges.rounding
            logits += (miss * rounding / (1 + rounding * information))[:, None]
            # Nor can the two parts together leave more doubt than the slot's own rows do.
            smooth = np.sum(trials.n * rates * (1 - rates) * variances, axis=1) / information
            room = np.maximum(1 / information - smooth, 0)
            variances += np.minimum(self.edges.variances + rounding, room)[:, None]
        return Curves(np.clip(logits, -25, 25).astype(np.float32), variances.astype(np.float32))
