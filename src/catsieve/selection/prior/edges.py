"""What a smooth curve cannot follow: cuts, drops, odd bins and odd categories.

It is a hidden Markov tree of shifts over the slots, which joins neighbours along one axis at each
level. Such a tree sees an edge best where it has a border itself, so trees with their borders in
several places are averaged (cycle spinning, Coifman & Donoho 1995).
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import logit

from catsieve.arrays import Floats, Ints, Singles
from catsieve.selection.prior.slots import Slots
from catsieve.selection.prior.tree import SHIFTS, STATES, STEP, UNSHIFTED, Steps, Tree

_SPINS = 8
_TRIAL_SPINS = 3  # which only learn the steps


@dataclass(frozen=True)
class _Expectation:
    """What is expected of the shifts, before any data."""

    root: Singles
    pseudo_counts: Floats  # of each kind of step


# Beside a smooth curve, most slots need no shift. With none, the tree must make the whole curve.
_BESIDE_A_CURVE = _Expectation(UNSHIFTED, np.array([1, 0.05, 0.05, 0.03, 0.02]))
_ALONE = _Expectation(
    np.exp(-0.5 * (SHIFTS / 4) ** 2).astype(np.float32), np.array([1, 0.5, 0.3, 0.1, 0.03])
)


@lru_cache(maxsize=_SPINS + _TRIAL_SPINS)
def _spun_tree(slots: Slots, spin: int) -> Tree:
    """Return a tree whose last nodes are the slots. Categories part first, and all at once."""
    halvings = np.ceil(np.log2(slots.shape))
    phases = spin * np.resize([0.618034, 0.754878, 0.569840], len(halvings)) % 1
    moved = (phases * 2**halvings).astype(np.int64) * slots.ordered
    places = slots.places + moved[:, None]
    left = np.where(slots.ordered, halvings + 1, 0.5) * (halvings > 0)
    links: list[Ints] = []  # from the top, each node's parent's place in the level above
    while left.max() > 0:
        axis = int(np.argmax(left))
        places[axis] = places[axis] // 2 if slots.ordered[axis] else 0
        left[axis] -= 1
        keys = np.ravel_multi_index(tuple(places), places.max(axis=1) + 1)
        _, first, parents = np.unique(keys, return_index=True, return_inverse=True)
        links.insert(0, parents)
        places = places[:, first]
    starts = np.cumsum([0, 1, *map(len, links)])
    parents = np.concatenate([[-1], *(link + starts[at] for at, link in enumerate(links))])
    return Tree(parents, np.repeat(np.arange(-1, len(links)), np.diff(starts)))


@dataclass(frozen=True)
class _Fit:
    shifts: Floats  # of each slot
    variances: Floats
    log_score: float  # of each slot's counts, as the others predict them
    tree: Tree  # this and the rest are of the last spin, to draw from
    steps: Steps
    likelihoods: Singles

    @classmethod
    def of(
        cls,
        slots: Slots,
        n: Floats,
        k: Floats,
        offsets: Floats,
        held_out: Floats,
        expected: _Expectation,
    ) -> Self:
        """Fit shifts from `offsets`. The score takes the `held_out` ones instead."""
        from catsieve.selection.prior import cells

        occupied = np.flatnonzero(n > 0)
        rates = np.empty((len(slots), STATES))
        likelihoods, to_score = np.empty((2, len(occupied), STATES), np.float32)
        peaks = cells.binomial(held_out, SHIFTS, n, k, rates, to_score)
        cells.binomial(offsets, SHIFTS, n, k, rates, likelihoods)
        first, second = np.zeros((2, len(slots)))  # E p and E p²
        predicted, steps = np.zeros(len(occupied)), None
        for spin in range(-_TRIAL_SPINS, _SPINS):
            tree = _spun_tree(slots, spin)
            steps = steps or Steps.start(tree.levels.max() + 1, expected.pseudo_counts)
            first_slot = len(tree.parents) - len(slots)
            evidence = tree.gather(steps, first_slot + occupied, likelihoods)
            subtrees = evidence.likelihoods.copy() if spin == _SPINS - 1 else likelihoods
            posterior = evidence.spread(expected.root, expected.pseudo_counts if spin < 2 else None)
            steps = posterior.steps
            if spin >= 0:
                weighted = posterior.beliefs[first_slot:] * rates
                first += weighted.sum(axis=1) / _SPINS
                second += np.einsum("ns,ns->n", weighted, rates) / _SPINS
                priors = posterior.priors[first_slot + occupied]
                predicted += np.einsum("ns,ns->n", priors, to_score) / priors.sum(axis=1)
        assert steps
        subtrees[0] *= expected.root
        first = np.clip(first, 1e-9, 1 - 1e-6)
        variances = np.clip((second - first**2) / (first * (1 - first)) ** 2, 0, 10)
        log_score = float(np.sum(np.log(predicted) + peaks))
        return cls(logit(first) - offsets, variances, log_score, tree, steps, subtrees)

    def deviations(self, draws: int, random: np.random.Generator) -> Floats:
        """Return draws of the error of the shifts, slots by draws."""
        states = self.tree.draw(self.steps, self.likelihoods, max(draws, 200), random)
        shifts = SHIFTS[states[-len(self.shifts) :]]
        return (shifts - shifts.mean(axis=1, keepdims=True))[:, :draws]


@dataclass(frozen=True)
class Edges:
    """Two trees, weighed by how well each predicts: one beside the smooth curve, and one alone."""

    beside: _Fit
    alone: _Fit

    @classmethod
    def of(
        cls, slots: Slots, n: Floats, k: Floats, base: Floats, curve: Floats, held_out: Floats
    ) -> Self:
        """Fit counts whose logits are `base` plus a shift.

        `curve` is the smooth guess of that shift, and `held_out` the guess from the other slots.
        """
        fitted, guessed = np.clip([base + curve, base + held_out], -12, 12)
        return cls(
            _Fit.of(slots, n, k, fitted, guessed, _BESIDE_A_CURVE),
            _Fit.of(slots, n, k, base, base, _ALONE),
        )

    @property
    def _share(self) -> float:
        """That of the tree beside the curve."""
        return (1 + math.tanh((self.beside.log_score - self.alone.log_score) / 4)) / 2

    @property
    def shifts(self) -> Floats:
        return self._share * self.beside.shifts + (1 - self._share) * self.alone.shifts

    @property
    def variances(self) -> Floats:
        return self._share * self.beside.variances + (1 - self._share) * self.alone.variances

    @property
    def rounding(self) -> Floats:
        """The variance that rounding to a state gives the shifts. One of 0 is not rounded."""
        moved = np.minimum(np.abs(self.beside.shifts) / STEP, 1)
        return STEP**2 / 12 * (self._share * moved + 1 - self._share)

    def deviations(self, draws: int, random: np.random.Generator) -> Floats:
        beside, alone = (fit.deviations(draws, random) for fit in (self.beside, self.alone))
        return np.where(random.random(draws) < self._share, beside, alone)
