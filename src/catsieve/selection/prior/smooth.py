"""The smooth part of the curves: a Bayesian logistic regression on splines at several scales.

    logit p = offset(slot) + shift + Σ ramp(shift) · features(slot) · coefficients

The first ramp is 1. The others let the curve change its form with the shift, as it does where a
magnitude limit moves, or in a patch that follows no curve at all. Each group of features has a
Gaussian prior, whose variance is learnt by the marginal likelihood. A step at a bin's edge is a
feature too, as is an odd category. Each is switched on only if it raises that likelihood clearly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from catsieve.arrays import Bools, Floats, Ints
from catsieve.fit.algebra import invert
from catsieve.selection.prior.slots import Slots
from catsieve.selection.prior.tree import SHIFTS, STATES, UNSHIFTED

_KNOTS = (0, 1.5, 4, 14)
_RAMPS = np.array(
    [
        np.ones(STATES),
        *(
            np.clip((side * SHIFTS - low) / (high - low), 0, 1)
            for side in (-1, 1)
            for low, high in pairwise(_KNOTS)
        ),
    ]
)
_MOST_CATEGORIES = 64  # on an axis; more are left to `edges`
_FEW_BINS = 20
_MOST_CROSSED = 400  # features, over all pairs of axes
_BROAD = 3.0  # the prior's standard deviation for the constant, and at first for a straight line
_MOST_STEPS = 128  # on an axis; more are left to `edges`
_STEP_OFF, _STEP_ON = 1e-8, 9.0  # the variance of a step's height
_STEP_COST = 5.0  # in the log likelihood
_FIRMNESS = 0.1  # one over the prior variance of the logarithm of a group's variance


@dataclass(frozen=True)
class Trials:
    """The rows and the successes that are expected in each slot at each shift."""

    n: Floats
    k: Floats

    def __add__(self, other: "Trials") -> "Trials":
        return Trials(self.n + other.n, self.k + other.k)

    @classmethod
    def unshifted(cls, n: Floats, k: Floats) -> Self:
        return cls(np.outer(n, UNSHIFTED), np.outer(k, UNSHIFTED))


@dataclass(frozen=True)
class _Group:
    features: Floats  # slots by features
    spread: float  # the first guess of its coefficients' standard deviation


def _splines(length: int, intervals: int) -> Floats:
    """Return quadratic B-splines, places by splines."""
    places = (np.arange(length) + 0.5) / length * intervals
    away = np.abs(places[:, None] - (np.arange(-1, intervals + 1) + 0.5))
    return np.where(away < 0.5, 0.75 - away**2, 0.5 * np.maximum(1.5 - away, 0) ** 2)


def _scales(slots: Slots, axis: int) -> list[_Group]:
    """Return one axis' groups of features, from the coarsest."""
    length, places = slots.shape[axis], slots.places[axis]
    if length == 1 or not (slots.ordered[axis] or length <= _MOST_CATEGORIES):
        return []
    if not slots.ordered[axis]:
        return [_Group(np.eye(length)[places], 0.5)]
    counts = [count for count in (2, 4, 8, 16, 32, 64) if count <= length / 1.4]
    line = _Group(np.linspace(-1, 1, length)[places, None], _BROAD)
    scales = [line, *(_Group(_splines(length, count)[places], 1 / count) for count in counts)]
    # A few wide bins need not lie on any spline.
    return scales + [_Group(np.eye(length)[places], 1 / length)] * (2 < length < _FEW_BINS)


def _crossed(scales: Sequence[list[_Group]]) -> Iterator[_Group]:
    """Yield the products of the features of two axes, scale by scale."""
    pairs = list(combinations(sorted(filter(None, scales), key=len, reverse=True), 2))
    left = _MOST_CROSSED
    for level in range(5):
        for longer, shorter in (pair for pair in pairs if level < len(pair[0])):
            first, second = (
                longer[level].features,
                shorter[min(level, len(shorter) - 1, 3)].features,
            )
            if (size := first.shape[1] * second.shape[1]) <= left:
                left -= size
                products = first[:, :, None] * second[:, None, :]
                yield _Group(products.reshape(len(first), size), 0.5 / 2**level)


def _steps(slots: Slots, occupied: Bools) -> Iterator[_Group]:
    """Yield a group for each edge that has data on both sides, and for each category."""
    for places, length, is_ordered in zip(slots.places, slots.shape, slots.ordered, strict=True):
        if 2 < length <= _MOST_STEPS:
            seen = np.unique(places[occupied])
            for place in seen[:-1] if is_ordered else seen:
                outer_side = places <= place if place < np.median(seen) else places > place
                raised = outer_side if is_ordered else places == place
                yield _Group(raised[:, None].astype(np.float64), _STEP_OFF**0.5)


def _groups(slots: Slots) -> tuple[list[_Group], list[_Group]]:
    """Return the groups of the first ramp, and those of each other ramp."""
    scales = [_scales(slots, axis) for axis in range(len(slots.shape))]
    constant = np.ones((len(slots), 1))
    whole = [_Group(constant, _BROAD), *(group for axis in scales for group in axis)]
    ramped = [_Group(constant, 0.1)]
    for rank, axis in enumerate(sorted(scales, key=len, reverse=True)):
        coarse = [group for group in axis if group.features.shape[1] <= _FEW_BINS]
        coarse = coarse[: 3 if rank else 5]
        chosen = coarse[:-1:2] + coarse[-1:]
        ramped += [_Group(group.features, min(group.spread / 3, 1)) for group in chosen]
    return [*whole, *_crossed(scales)], ramped


class Regression:
    """The fit so far. `improve` goes on from it, as the shifts are learnt."""

    def __init__(self, slots: Slots, occupied: Bools) -> None:
        self._occupied = occupied
        whole, ramped = (
            [replace(g, features=g.features[:, g.features[occupied].any(axis=0)]) for g in groups]
            for groups in _groups(slots)
        )
        steps = list(_steps(slots, occupied))
        self._steps = len(whole) + np.arange(len(steps))  # among the groups
        by_ramp = [whole + steps, *[ramped] * (len(_RAMPS) - 1)]
        self._features = [np.hstack([group.features for group in groups]) for groups in by_ramp]
        self._seen = [features[occupied] for features in self._features]
        groups = [group for groups in by_ramp for group in groups]
        self._group = np.repeat(np.arange(len(groups)), [g.features.shape[1] for g in groups])
        self._ramp = np.repeat(np.arange(len(_RAMPS)), [f.shape[1] for f in self._features])
        self._first_variances = np.array([group.spread**2 for group in groups])
        self._variances = self._first_variances.copy()
        self._coefficients = np.zeros(len(self._group))
        self._covariance = np.diag(self._variances[self._group])

    def _by_ramp(self, features: Sequence[Floats], coefficients: Floats) -> Floats:
        """Return each ramp's amount in each slot, with the ramps last."""
        amounts = [x @ coefficients[self._ramp == ramp] for ramp, x in enumerate(features)]
        return np.stack(amounts, axis=-1)

    def logits(self) -> Floats:
        """Return the fitted logits without the offset, slots by shifts."""
        return SHIFTS + self._by_ramp(self._features, self._coefficients) @ _RAMPS

    def variances(self) -> Floats:
        """Return the variance of the `logits`."""
        ramps = range(len(_RAMPS))
        variances = np.zeros((len(self._occupied), STATES))
        for first in ramps:
            reached = self._features[first] @ self._covariance[self._ramp == first]
            for second in ramps:
                shared = np.sum(reached[:, self._ramp == second] * self._features[second], axis=1)
                variances += np.outer(shared, _RAMPS[first] * _RAMPS[second])
        return np.maximum(variances, 0)

    def deviations(self, draws: int, random: np.random.Generator) -> Floats:
        """Return draws of the `logits`' error, as slots by draws by ramps. See `at_shifts`."""
        values, vectors = np.linalg.eigh(self._covariance)
        noise = random.standard_normal((len(values), draws))
        return self._by_ramp(self._features, vectors * np.sqrt(np.maximum(values, 0)) @ noise)

    def improve(self, trials: Trials, offsets: Floats, rounds: int) -> None:
        """Take Newton steps in the coefficients, each followed by one in the groups' variances."""
        states = np.flatnonzero(trials.n.sum(axis=0) > 1e-3)
        n, k = (counts[np.ix_(self._occupied, states)] for counts in (trials.n, trials.k))
        ramps, fixed = _RAMPS[:, states], offsets[self._occupied, None] + SHIFTS[states]
        active = np.union1d([0], np.flatnonzero(ramps @ n.sum(axis=0) > 0.1))
        free = np.isin(self._ramp, active)
        design = np.hstack([self._seen[ramp] for ramp in active])
        ramp_of_column = np.searchsorted(active, self._ramp[free])

        def logits_of(coefficients: Floats) -> Floats:
            return fixed + self._by_ramp(self._seen, coefficients) @ ramps

        def fit_of(coefficients: Floats) -> float:
            logits = logits_of(coefficients)
            prior = np.sum(coefficients**2 / self._variances[self._group]) / 2
            return float(np.sum(k * logits - n * np.logaddexp(0, logits)) - prior)

        for _ in range(rounds):
            precision = 1 / self._variances[self._group]
            rates = expit(logits_of(self._coefficients))
            misses = ((k - n * rates) @ ramps[active].T)[:, ramp_of_column]
            score = np.sum(design * misses, axis=0) - (precision * self._coefficients)[free]
            information = n * rates * (1 - rates)
            hessian = np.diag(precision[free]) + np.vstack(
                [
                    self._seen[ramp].T
                    @ (design * (information @ (ramps[ramp] * ramps[active]).T)[:, ramp_of_column])
                    for ramp in active
                ]
            )
            self._covariance = np.diag(1 / precision)
            self._covariance[np.ix_(free, free)] = inverse = invert(hessian)
            step = np.zeros(len(free))
            step[free] = inverse @ score
            before, gain = fit_of(self._coefficients), step[free] @ score / 2
            while gain > 1e-4 and fit_of(self._coefficients + step) < before:
                step, gain = step / 2, gain / 2
            self._coefficients += step
            self._improve_variances(precision)

    def _improve_variances(self, precision: Floats) -> None:
        """Move each variance toward Σw² over the number of coefficients that the data determine."""
        determined = np.bincount(self._group, 1 - np.diag(self._covariance) * precision)
        squares = np.bincount(self._group, self._coefficients**2 * precision)
        astray = np.log(self._variances / self._first_variances)
        slope = (squares - determined) / 2 - _FIRMNESS * astray
        curvature = np.maximum(squares, determined) / 2 + _FIRMNESS
        move = np.clip(1.5 * slope / curvature, -2, 2)
        move[0] = move[self._steps] = 0
        self._variances *= np.exp(move)
        if len(self._steps):
            self._switch_a_step()

    def _switch_a_step(self) -> None:
        """Switch the one step on or off for which that raises the marginal likelihood most."""
        columns = np.searchsorted(self._group, self._steps)
        spreads, variances = np.diag(self._covariance)[columns], self._variances[self._steps]
        # What the data alone say of each height: the slope and curvature of their log likelihood.
        slope, curvature = self._coefficients[columns] / spreads, 1 / spreads - 1 / variances
        widened = 1 + _STEP_ON * np.maximum(curvature, 0)
        gain = (slope**2 * _STEP_ON / widened - np.log(widened)) / 2 - _STEP_COST
        is_on = variances == _STEP_ON
        best = np.argmax(np.where(is_on, -gain - _STEP_COST / 2, gain))
        if (gain[best] < -_STEP_COST / 2) if is_on[best] else (gain[best] > 0):
            self._variances[self._steps[best]] = _STEP_OFF if is_on[best] else _STEP_ON


def at_shifts(deviations: Floats, slots: Ints, states: NDArray[np.uint8]) -> Floats:
    """Return the `Regression.deviations` of some slots at their states, both cells by draws."""
    errors = np.zeros(states.shape)
    for at, ramp in enumerate(_RAMPS):
        errors += deviations[slots, :, at] * ramp[states]
    return errors
