"""A hidden Markov tree whose states are shifts of a logit.

A node keeps its parent's shift, takes a Gaussian step of one of three sizes, or jumps. Each level
of the tree has its own shares of these five kinds of step, in each of three zones of the
parent's shift. So the rim of a patch can be rough in a sky that is otherwise calm.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints, Singles

STEP = 0.25
SHIFTS = np.arange(-56, 57, dtype=np.float64) * STEP
STATES = len(SHIFTS)
UNSHIFTED = (SHIFTS == 0).astype(np.float32)  # as a distribution over the states

_DISTANCES = np.arange(1 - STATES, STATES) * STEP
_CURVES = np.array(
    [
        _DISTANCES == 0,
        *(np.exp(-0.5 * (_DISTANCES / sigma) ** 2) for sigma in (0.25, 0.7, 2)),
        1 / (1 + (_DISTANCES / 6) ** 2),
    ]
)
_KINDS = _CURVES / _CURVES.sum(axis=1, keepdims=True)
_STEP_TO = np.arange(STATES) - np.arange(STATES)[:, None] + STATES - 1  # places in `_DISTANCES`
_ZONES = np.digitize(SHIFTS, [-1.6, 1.6])
_FACTORS = np.array([1 / 8, 1 / 3, 1 / 1.5, 1, 1.5, 3, 8])


def rounding_variance(by_state: Floats) -> float:
    """Return the variance that rounding to a state gives a leaf, given how many have each.

    Shifts that fill neighbouring states are surely rounded. Those that keep to a few lone values
    are not, since the curves then fit each exactly.
    """
    filled = np.minimum(by_state[1:], by_state[:-1]).sum() / by_state.sum()
    return STEP**2 / 12 * float(np.clip(2 * filled - 0.1, 0, 1))


def better_shares(shares: Floats, ratios: Floats, pseudo_counts: Floats) -> Floats:
    """Return the shares of a mixture, each moved in turn by the factor that fits best.

    `ratios`, cases by kinds, are the likelihoods under each kind, up to a factor for each case.
    EM would take thousands of rounds to tell "no step" from a small one.
    """
    shares, mixed = shares.copy(), np.einsum("ck,k->c", ratios, shares)
    for kind in reversed(range(len(shares))):
        added = (_FACTORS - 1) * shares[kind]
        tried = np.maximum(mixed + added[:, None] * ratios[:, kind], 1e-300)
        fit = np.log(tried).sum(axis=1) + pseudo_counts[kind] * np.log(_FACTORS)
        best = np.argmax(fit - (len(ratios) + pseudo_counts.sum()) * np.log1p(added))
        shares[kind] += added[best]
        shares, mixed = shares / (1 + added[best]), tried[best] / (1 + added[best])
    return shares


@dataclass(frozen=True)
class Steps:
    shares: Floats  # levels by zones by kinds of step

    @classmethod
    def start(cls, levels: int, proportions: Floats) -> Self:
        """Take the proportions of the kinds of step, for all the zones or for each."""
        shares = proportions / proportions.sum(axis=-1, keepdims=True)
        return cls(np.broadcast_to(shares, (levels, _ZONES.max() + 1, len(_KINDS))))

    @cached_property
    def transitions(self) -> Singles:
        """The chance of each state given the parent's, as levels by parent's states by states."""
        by_distance = np.einsum("lzk,kd->lzd", self.shares, _KINDS)
        chances = by_distance[:, _ZONES[:, None], _STEP_TO]
        return np.ascontiguousarray(chances / chances.sum(axis=2, keepdims=True), np.float32)

    @cached_property
    def transposed(self) -> Singles:
        return np.ascontiguousarray(self.transitions.swapaxes(1, 2))

    def improved(self, levels: Ints, likelihoods: Floats, pseudo_counts: Floats) -> "Steps":
        """Return better shares, given some nodes' levels and their `step_likelihoods`."""
        improved = self.shares.copy()
        by_zone_counts = np.broadcast_to(pseudo_counts, improved.shape[1:])
        for level, shares in enumerate(improved):
            ours = likelihoods[levels == level]
            by_zone = np.einsum("nzk,zk->nz", ours, shares)
            total = by_zone.sum(axis=1, keepdims=True)
            for zone, within in enumerate(by_zone.T):
                # A node whose parent is surely in another zone says nothing of this one.
                told = within > 1e-3 * total[:, 0]
                ratios = ours[told, zone] + (total[told] - within[told, None])
                shares[zone] = better_shares(
                    shares[zone], ratios / total[told], by_zone_counts[zone]
                )
        return Steps(improved)

    def descended(self, beliefs: Singles, first_level: Ints) -> Singles:
        """Return the beliefs at the last level, given each before its `first_level`."""
        from catsieve.selection.prior import markov

        beliefs = beliefs.copy()
        for level in range(first_level.min(initial=len(self.shares)), len(self.shares)):
            stepping = beliefs[first_level <= level]
            markov.descend(stepping, self.transitions[level])
            beliefs[first_level <= level] = stepping
        return beliefs


@dataclass(frozen=True)
class Tree:
    """Nodes, listed parents first from the root."""

    parents: Ints
    levels: Ints  # of the step that leads to each

    def gather(self, steps: Steps, nodes: Ints, likelihoods: Singles) -> "Evidence":
        """Pass the likelihoods of some nodes up to the root."""
        from catsieve.selection.prior import markov

        beliefs = np.ones((len(self.parents), STATES), np.float32)
        informed = np.zeros(len(self.parents), np.bool_)
        beliefs[nodes], informed[nodes] = likelihoods, True
        messages = np.empty_like(beliefs)
        markov.upward(self.parents, self.levels, steps.transposed, informed, beliefs, messages)
        return Evidence(self, steps, informed, beliefs, messages)

    def draw(
        self, steps: Steps, likelihoods: Singles, draws: int, random: np.random.Generator
    ) -> NDArray[np.uint8]:
        """Return states, nodes by draws, given each subtree's likelihood and the root's belief."""
        from catsieve.selection.prior import markov

        chances = random.random((len(self.parents), draws), np.float32)
        states = np.zeros(chances.shape, np.uint8)
        markov.draw(self.parents, self.levels, steps.transitions, likelihoods, chances, states)
        return states


@dataclass(frozen=True)
class Posterior:
    beliefs: Singles  # nodes by states
    priors: Singles  # what all the data outside its subtree say of each node
    steps: Steps  # improved, if they were being learnt


@dataclass(frozen=True)
class Evidence:
    """A tree after the pass up."""

    tree: Tree
    steps: Steps
    informed: Bools
    likelihoods: Singles  # of each node's subtree
    messages: Singles

    def spread(self, root: Singles, pseudo_counts: Floats | None = None) -> Posterior:
        """Pass down from the root's prior, which uses the evidence up.

        With `pseudo_counts`, a Dirichlet prior on each level's shares, the steps are improved too.
        """
        from catsieve.selection.prior import markov

        tree, steps = self.tree, self.steps
        nodes = np.flatnonzero(self.informed[1:] & (pseudo_counts is not None)) + 1
        inside, sent = self.likelihoods[nodes], self.messages[nodes]
        self.messages[0] = root
        markov.downward(
            tree.parents, tree.levels, steps.transitions, self.likelihoods, self.messages
        )
        if pseudo_counts is not None:
            outside = self.likelihoods[tree.parents[nodes]] / sent
            by_kind = np.empty((len(nodes), *steps.shares.shape[1:]))
            markov.step_likelihoods(outside, inside, _ZONES, _KINDS.astype(np.float32), by_kind)
            steps = steps.improved(tree.levels[nodes], by_kind, pseudo_counts)
        return Posterior(self.likelihoods, self.messages, steps)
