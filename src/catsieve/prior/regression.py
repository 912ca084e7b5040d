"""Fitting the curves: a Bayesian logistic regression.

    amount(slot, ramp) = features(slot, ramp) · coefficients, and for the first ramp + effect(slot)

Each group of coefficients has a Gaussian prior, as have the slots' effects. Their variances climb
the marginal likelihood in Laplace's approximation. The effects are many, but each touches one slot,
so a Newton step eliminates them slot by slot.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.special import expit, logit

from catsieve.arrays import Bools, Floats, Ints, sum_by
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.curves import CurveErrors, Curves
from catsieve.prior.edges import Edge, Slack, best_edge
from catsieve.prior.features import RAMPS, blocks, height_group, plain_groups, ramped_groups
from catsieve.prior.slots import Slots
from catsieve.prior.steps import SHIFTS, UNSHIFTED, ZERO

_LATER_RAMPS = range(1, len(RAMPS))
_MOST_STEPS = 60  # of a fit to the end
_LONGEST_MOVE = 3.0  # of the logit, that a slot asks for in one step
SETTLED = 0.5  # a gain in the log likelihood that is not worth another step


@dataclass(frozen=True)
class Trials:
    """The successes and the failures that are expected in each slot at each shift."""

    successes: Floats
    failures: Floats

    def __add__(self, other: "Trials") -> "Trials":
        return Trials(self.successes + other.successes, self.failures + other.failures)

    @classmethod
    def unshifted(cls, n: Floats, k: Floats) -> Self:
        return cls(np.outer(k, UNSHIFTED), np.outer(n - k, UNSHIFTED))


class Regression:
    """The fit so far. It goes on from there as the shifts are learnt."""

    def __init__(self, slots: Slots, n: Floats, k: Floats) -> None:
        """Fit the curves to each slot's totals, as if the sky were even."""
        self._slots = slots
        self._occupied = np.flatnonzero(n)
        self.edges: list[Edge] = []
        self._boxes: list[Bools] = []

        # These have an entry, or a column, for each feature.
        self._features = np.empty((len(slots), 0))
        self._coefficients = np.empty(0)
        self._ramp: Ints = np.empty(0, np.int64)
        self._group: Ints = np.empty(0, np.int64)
        # These have one for each group. The first group is that of the slots' effects.
        self._first_variances = np.array([hyper.SLOT_SPREAD**2])
        self._variances = self._first_variances.copy()

        for group in plain_groups(slots):
            self._add(group.features, 0, self._new_group(group.spread))
        self._ramped_box_groups: list[int] = []
        self._effects = np.zeros(len(slots))
        self._coefficients[0] = logit((k.sum() + 0.5) / (n.sum() + 1))
        self.settle(Trials.unshifted(n, k))
        self.heights = self._amounts(self._coefficients, self._effects)[:, 0]

    def add_ramps(self) -> None:
        """Let the curves change their form with the shift."""
        for ramp in _LATER_RAMPS:
            groups = [height_group(self.heights)] if ramp == 1 else ramped_groups(self._slots)
            for group in groups:
                self._add(group.features, ramp, self._new_group(group.spread))
            self._ramped_box_groups.append(self._new_group(hyper.RAMP_SPREAD))
        for box in self._boxes:
            self._add_ramped_box(box)

    def _new_group(self, spread: float) -> int:
        self._first_variances = np.append(self._first_variances, spread**2)
        self._variances = np.append(self._variances, spread**2)
        return len(self._variances) - 1

    def _add(self, features: Floats | Bools, ramp: int, group: int) -> None:
        features = features[:, features[self._occupied].any(axis=0)]
        count = features.shape[1]
        self._features = np.hstack([self._features, features])
        self._coefficients = np.append(self._coefficients, np.zeros(count))
        self._ramp = np.append(self._ramp, np.full(count, ramp))
        self._group = np.append(self._group, np.full(count, group))

    def add_box(self, box: Bools, spread: float) -> None:
        """Let some slots move together, by an amount that may depend on the shift."""
        self._add(box[:, None], 0, self._new_group(spread))
        self._add_ramped_box(box)
        self._boxes.append(box)

    def _add_ramped_box(self, box: Bools) -> None:
        for ramp, group in enumerate(self._ramped_box_groups, start=1):
            self._add(box[:, None], ramp, group)

    def _amounts(self, coefficients: Floats, effects: Floats) -> Floats:
        by_ramp = coefficients[:, None] * (self._ramp[:, None] == np.arange(len(RAMPS)))
        amounts = self._features @ by_ramp
        amounts[:, 0] += effects
        return amounts

    def settle(self, trials: Trials) -> None:
        """Step until the fit is at its best, and no more edges are found."""
        # The splines go first, since a needless edge is too sure of where it lies.
        for find_edge in (False, True):
            for _ in range(_MOST_STEPS):
                if self.step(trials, find_edge=find_edge) < SETTLED:
                    break

    def step(self, trials: Trials, *, find_edge: bool) -> float:
        """Take a Newton step, and one in the variances. Return the gain that was expected."""
        likelihood = _Likelihood.of(trials, self._occupied)
        slopes, curvatures = likelihood.derivatives(
            self._amounts(self._coefficients, self._effects)
        )

        # Eliminate the effects. Arrays are occupied slots by ramps, or by ramps twice.
        effects = self._effects[self._occupied]
        effect_slopes = slopes[:, 0] - effects / self._variances[0]
        effect_curvatures = curvatures[:, 0, 0] + 1 / self._variances[0]
        taken_up = curvatures[:, 0] / effect_curvatures[:, None]
        slopes = slopes - taken_up * effect_slopes[:, None]
        curvatures = curvatures - taken_up[:, :, None] * curvatures[:, None, 0]

        # Solve for the coefficients.
        features = self._features[self._occupied]
        precisions = 1 / self._variances[self._group]
        score = np.einsum("sf,sf->f", features, slopes[:, self._ramp])
        score -= precisions * self._coefficients
        covariance = self._covariance(features, curvatures, precisions)
        change = covariance @ score
        moved = self._amounts(change, np.zeros(len(self._slots)))[self._occupied]
        effect_change = np.zeros(len(self._slots))
        effect_change[self._occupied] = effect_slopes / effect_curvatures
        effect_change[self._occupied] -= np.sum(taken_up * moved, axis=1)
        gain = float(score @ change + np.sum(effect_slopes**2 / effect_curvatures)) / 2
        self._climb(likelihood, change, effect_change, gain)
        self._laplace = _Laplace(covariance, taken_up, effect_curvatures, self._variances[0])
        gain += self._improve_variances(1 - np.diag(covariance) * precisions, taken_up[:, 0])

        if find_edge and len(self.edges) < hyper.MOST_EDGES:
            left_over = slopes[:, 0] - np.sum(curvatures[:, 0] * moved, axis=1)
            overlaps = features * curvatures[:, 0, self._ramp]
            slack = Slack(self._occupied, left_over, curvatures[:, 0, 0], overlaps, covariance)
            if edge := best_edge(self._slots, self.edges, slack):
                self.edges.append(edge)
                self.add_box(edge.raised, hyper.BROAD)
                gain += edge.gain
        return gain

    def _covariance(self, features: Floats, curvatures: Floats, precisions: Floats) -> Floats:
        """Invert the curvature of the log posterior in the coefficients."""
        hessian = np.diag(precisions)
        # A ramp that no row reaches keeps its prior.
        is_free = (np.einsum("srr->r", curvatures) > 1e-6)[self._ramp]
        for rows, columns in blocks(features, is_free):
            columns = columns[np.argsort(self._ramp[columns], kind="stable")]
            block = features[rows][:, columns]
            ramps = self._ramp[columns]
            sums = np.zeros((len(columns), len(columns)))
            for ramp in np.unique(ramps):
                start, stop = np.searchsorted(ramps, [ramp, ramp + 1])
                weighted = block[:, start:] * curvatures[rows, ramp][:, ramps[start:]]
                sums[start:stop, start:] = block[:, start:stop].T @ weighted
                sums[stop:, start:stop] = sums[start:stop, stop:].T
            hessian[np.ix_(columns, columns)] += sums
        covariance = np.diag(1 / precisions)
        if is_free.any():
            covariance[np.ix_(is_free, is_free)] = _inverse(hessian[np.ix_(is_free, is_free)])
        return covariance

    def _climb(
        self, likelihood: "_Likelihood", change: Floats, effect_change: Floats, gain: float
    ) -> None:
        """Take a step, or as much of it as raises the posterior."""

        def log_posterior(length: float) -> float:
            coefficients = self._coefficients + length * change
            effects = self._effects + length * effect_change
            penalty = np.sum(coefficients**2 / self._variances[self._group])
            penalty += np.sum(effects**2) / self._variances[0]
            return likelihood.log(self._amounts(coefficients, effects)) - penalty / 2

        before = log_posterior(0)
        length = 1.0
        reached = log_posterior(length)
        while length * gain > 1e-4 and reached < before:
            length /= 2
            reached = log_posterior(length)
        # Toward a rate of 0 or 1, a Newton step moves the logit by only 1.
        while gain > SETTLED and (further := log_posterior(2 * length)) > reached:
            length *= 2
            reached = further
        self._coefficients += length * change
        self._effects += length * effect_change

    def _improve_variances(self, determined: Floats, effects_determined: Floats) -> float:
        """Move each variance toward Σw² over the number of coefficients that the data determine.

        Return the gain that is expected of that.
        """
        groups = len(self._variances)
        counts = sum_by(self._group, np.maximum(determined, 0), groups)
        squares = sum_by(self._group, self._coefficients**2, groups)
        counts[0] = effects_determined.sum()
        squares[0] = np.sum(self._effects**2)
        squares /= self._variances

        astray = np.log(self._variances / self._first_variances)
        firmness = np.where(astray > 0, hyper.FIRMNESS_ABOVE, hyper.FIRMNESS_BELOW)
        slopes = (squares - counts) / 2 - firmness * astray
        curvatures = np.maximum(squares, counts) / 2 + firmness
        moves = np.clip(1.5 * slopes / curvatures, -2, 2)  # bold, as plain steps fall short
        self._variances = self._variances * np.exp(moves)
        return float(slopes @ moves) / 2

    def curves(self, *, with_errors: bool) -> Curves:
        """Return the curves. Their covariances take time, and are 0 unless asked for."""
        amounts = self._amounts(self._coefficients, self._effects)
        covariances = np.zeros((len(self._slots), len(RAMPS), len(RAMPS)))
        if with_errors:
            covariances = self.errors().covariances()
        return Curves(amounts, covariances)

    def without_effects(self) -> tuple[Curves, CurveErrors, float]:
        """Return the curves of the features alone, their errors, and the effects' variance."""
        errors = self.errors()
        errors = replace(errors, taken_up=0 * errors.taken_up, effect_spreads=0 * self._effects)
        amounts = self._amounts(self._coefficients, 0 * self._effects)
        return Curves(amounts, errors.covariances()), errors, float(self._variances[0])

    def errors(self) -> CurveErrors:
        laplace = self._laplace
        fitted = len(laplace.covariance)  # a box that came after the last step has no error yet
        taken_up = np.zeros((len(self._slots), len(RAMPS)))
        taken_up[self._occupied] = laplace.taken_up
        effect_variances = np.full(len(self._slots), laplace.effect_variance)
        effect_variances[self._occupied] = 1 / laplace.effect_curvatures
        return CurveErrors(
            self._features[:, :fitted].astype(np.float32),
            self._ramp[:fitted],
            _root(laplace.covariance).astype(np.float32),
            taken_up,
            np.sqrt(effect_variances),
        )


@dataclass(frozen=True)
class _Laplace:
    """The Gaussian that the last step took for the posterior."""

    covariance: Floats
    taken_up: Floats  # this and the next are by occupied slot
    effect_curvatures: Floats
    effect_variance: float


@dataclass(frozen=True)
class _Likelihood:
    """The binomial likelihood of the amounts, over the slots and the states that have rows."""

    slots: Ints
    states: Ints
    successes: Floats
    failures: Floats

    @classmethod
    def of(cls, trials: Trials, slots: Ints) -> Self:
        rows = np.sum(trials.successes + trials.failures, axis=0)
        rows[ZERO] = 0
        states = np.flatnonzero(rows > 1e-3)
        kept = np.ix_(slots, states)
        return cls(slots, states, trials.successes[kept], trials.failures[kept])

    def _logits(self, amounts: Floats) -> Floats:
        return SHIFTS[self.states] + amounts[self.slots] @ RAMPS[:, self.states]

    def log(self, amounts: Floats) -> float:
        logits = self._logits(amounts)
        sizes = np.abs(logits)
        unlikely = np.where(logits < 0, self.successes, self.failures)
        rows = self.successes + self.failures
        return -float(np.sum(unlikely * sizes + rows * np.log1p(np.exp(-sizes))))

    def derivatives(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Return the slopes, slots by ramps, and the curvatures, slots by ramps by ramps."""
        logits = self._logits(amounts)
        p = expit(logits)
        q = expit(-logits)
        ramps = RAMPS[:, self.states]
        slopes = (self.successes * q - self.failures * p) @ ramps.T
        information = (self.successes + self.failures) * p * q
        curvatures = information @ (ramps[:, None] * ramps).reshape(len(RAMPS) ** 2, -1).T
        # Far on the wrong side of a slot's rate the likelihood is straight, and Newton would leap.
        least = (np.abs(slopes[:, 0]) - _LONGEST_MOVE) / _LONGEST_MOVE
        curvatures[:, 0] = np.maximum(curvatures[:, 0], least)
        return slopes, curvatures.reshape(-1, len(RAMPS), len(RAMPS))


def _scaled_root(matrix: Floats) -> tuple[Floats, Floats]:
    """Return Cholesky's upper factor of a matrix that is scaled to a unit diagonal, and the scale.

    A little is added to the diagonal, against rounding.
    """
    sizes = np.sqrt(np.diag(matrix))
    scaled = matrix / sizes / sizes[:, None]
    scaled[np.diag_indices_from(scaled)] += 1e-11
    return cholesky(scaled, check_finite=False), sizes


def _inverse(matrix: Floats) -> Floats:
    root, sizes = _scaled_root(matrix)
    upper, _ = lapack.dpotri(root)
    return (upper + np.triu(upper, 1).T) / sizes / sizes[:, None]


def _root(covariance: Floats) -> Floats:
    root, sizes = _scaled_root(covariance)
    return root.T * sizes[:, None]
