"""How a node's shift follows from its parent's.

A shift is one of a fixed set of states, which lie closest near 0. A node keeps its parent's, takes
a Gaussian step of one of three sizes, or jumps to a state that is drawn from a learnt law. Each
level of the tree has its own law, and its own shares of these kinds of step in each of four zones
of the parent's shift. The levels are the orders of the sky, and then the bands.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from catsieve.arrays import Floats, Singles
from catsieve.prior import hyperparameters as hyper

STATES = hyper.SHIFT_STATES
_STRETCHED = np.sinh(hyper.SHIFT_STRETCH * (2 * np.arange(STATES) / STATES - 1))
SHIFTS = hyper.MOST_SHIFT * _STRETCHED / np.sinh(hyper.SHIFT_STRETCH)
GAPS = np.gradient(SHIFTS)
UNSHIFTED = (SHIFTS == 0).astype(np.float32)  # as a distribution over the states

ZERO = 0  # the lowest state stands for a rate of exactly 0, whatever the curves say

_ZONES = np.digitize(SHIFTS, [SHIFTS[ZERO + 1], -hyper.CALM_ZONE, hyper.CALM_ZONE])
_IN_ZONE = np.eye(4, dtype=np.float32)[_ZONES]  # states by zones
_STAY = 0
_JUMP = -1
_LAW_ROUNDS = 5


def _normalised(amounts: Floats) -> Floats:
    return amounts / amounts.sum(axis=-1, keepdims=True)


def _gaussian_step(size: float) -> Floats:
    chances = GAPS * np.exp(-0.5 * ((SHIFTS[:, None] - SHIFTS) / size) ** 2)
    chances[ZERO, ZERO + 1 :] = chances[ZERO + 1 :, ZERO] = 0  # only a jump leads there or back
    return _normalised(np.where(chances > 1e-12, chances, 0))  # denormal numbers are slow


# The kinds of step other than a jump, each as parent's states by states.
_LOCAL_STEPS = np.array([np.eye(STATES), *map(_gaussian_step, hyper.STEP_SIZES)], np.float32)
_BROAD_LAW = (1 - hyper.ZERO_JUMPS) * _normalised(GAPS / (1 + (SHIFTS / hyper.JUMP_SCALE) ** 2))
_BROAD_LAW[ZERO] += hyper.ZERO_JUMPS


class Moves(NamedTuple):
    """The steps as the compiled loops take them. Each array is by level."""

    transitions: Singles  # the chance of each state, as parent's states by states
    transposed: Singles
    jump_chances: Singles  # by the parent's state
    laws: Singles
    sky_levels: int  # the later levels only stay or jump, which needs no matrix


@dataclass(frozen=True)
class Steps:
    shares: Floats  # levels by zones by kinds of step
    laws: Floats  # levels by states
    sky_levels: int

    @classmethod
    def first(cls, sky_levels: int) -> Self:
        """Return what is expected of a sky with one band, before any data."""
        levels = range(sky_levels + 1)
        shares = np.array([_normalised(_pseudo_counts(level < sky_levels)) for level in levels])
        return cls(shares, np.tile(_BROAD_LAW, (len(levels), 1)), sky_levels)

    def frozen(self) -> Self:
        """Return steps that always stay."""
        shares = np.zeros_like(self.shares)
        shares[..., _STAY] = 1
        return replace(self, shares=shares)

    def with_band_cut(self, band: int) -> Self:
        """Return the steps with one more band. Both parts start afresh, and ready to jump."""
        levels = [*range(len(self.laws)), self.sky_levels + band]
        shares = self.shares[levels]
        laws = self.laws[levels]
        for level in (self.sky_levels + band, -1):
            shares[level, :, _STAY] = 1 - hyper.FIRST_BAND_JUMPS
            shares[level, :, _JUMP] = hyper.FIRST_BAND_JUMPS
            laws[level] = _BROAD_LAW
        return replace(self, shares=shares, laws=laws)

    @cached_property
    def moves(self) -> Moves:
        by_parent_state = self.shares[:, _ZONES]
        jump_chances = by_parent_state[..., _JUMP]
        transitions = np.einsum("lpk,kps->lps", by_parent_state[..., :_JUMP], _LOCAL_STEPS)
        transitions += jump_chances[:, :, None] * self.laws[:, None, :]
        arrays = transitions, transitions.swapaxes(1, 2), jump_chances, self.laws
        forward, transposed, chances, laws = (np.ascontiguousarray(a, np.float32) for a in arrays)
        return Moves(forward, transposed, chances, laws, self.sky_levels)

    def improved(self, level: int, outside: Singles, inside: Singles) -> Self:
        """Return the steps with one level's fitted better, given its nodes by states.

        `outside` is what the rest of the tree says of each node's parent, and `inside` is the
        likelihood of the node's subtree.
        """
        pseudo_counts = _pseudo_counts(level < self.sky_levels)
        kinds = np.flatnonzero(pseudo_counts[0])
        shares = self.shares.copy()
        laws = self.laws.copy()

        # Each node's likelihood, by its parent's zone and by the kind of step.
        likelihoods = np.zeros((len(inside), *pseudo_counts.shape))
        for kind in kinds[:_JUMP]:
            stepped = inside if kind == _STAY else inside @ _LOCAL_STEPS[kind].T
            likelihoods[..., kind] = (outside * stepped) @ _IN_ZONE

        outside_by_zone = outside @ _IN_ZONE
        without_jump = np.einsum("nzk,zk->n", likelihoods, shares[level])
        jumping = outside_by_zone @ shares[level, :, _JUMP]
        laws[level] = _better_law(laws[level], inside, jumping, without_jump)
        after_jump = inside @ laws[level].astype(np.float32)
        likelihoods[..., _JUMP] = outside_by_zone * after_jump[:, None]

        before = shares[level][:, kinds]
        best = _better_shares(likelihoods[..., kinds], before, pseudo_counts[:, kinds])
        # Each level was fitted as if the others stood still, so it goes only part of the way.
        shares[level][:, kinds] = before + hyper.STEP_PACE * (best - before)
        return replace(self, shares=shares, laws=laws)


def rounding_variance(by_state: Floats) -> float:
    """Return the variance that rounding to a state gives a shift, from how many rows have each.

    Shifts that fill neighbouring states are surely rounded. Those that keep to a few lone values
    are not, since the curves then fit each exactly.
    """
    shares = by_state[ZERO + 1 :] / (by_state[ZERO + 1 :].sum() + 1e-30)
    filled = np.minimum(shares[1:], shares[:-1]).sum()
    return shares @ GAPS[ZERO + 1 :] ** 2 / 12 * min(2 * filled, 1) * hyper.ROUNDING_MARGIN


def _pseudo_counts(is_sky: bool) -> Floats:
    """Return a level's Dirichlet prior, zones by kinds of step."""
    if is_sky:
        return np.array([hyper.CALM_STEPS, hyper.ROUGH_STEPS, hyper.CALM_STEPS, hyper.ROUGH_STEPS])
    return np.array([hyper.BAND_STEPS] * 4)


def _better_shares(likelihoods: Floats, shares: Floats, pseudo_counts: Floats) -> Floats:
    """Fit the shares of each zone in turn, given nodes by zones by kinds."""
    from catsieve.prior.mixture import best_shares

    shares = shares.copy()
    for zone in range(len(shares)):
        by_zone = np.einsum("nzk,zk->nz", likelihoods, shares)
        total = by_zone.sum(axis=1, keepdims=True)
        elsewhere = total - by_zone[:, zone, None]
        # A node whose parent is surely in another zone says nothing of this one.
        informative = by_zone[:, zone] > 1e-3 * total[:, 0]
        cases = (likelihoods[informative, zone] + elsewhere[informative]) / total[informative]
        shares[zone] = best_shares(cases, pseudo_counts[zone], shares[zone])
    return shares


def _better_law(law: Floats, inside: Singles, jumping: Floats, without_jump: Floats) -> Floats:
    """Take some EM steps in where jumps land."""
    pseudo_count = None
    for _ in range(_LAW_ROUNDS):
        pulls = jumping / (without_jump + jumping * (inside @ law.astype(np.float32)))
        landings = law * (pulls.astype(np.float32) @ inside)
        if pseudo_count is None:
            pseudo_count = _best_pseudo_count(law, inside, pulls, landings, jumping, without_jump)
        law = _normalised(landings + pseudo_count * _BROAD_LAW)
    return law


def _best_pseudo_count(
    law: Floats,
    inside: Singles,
    pulls: Floats,
    landings: Floats,
    jumping: Floats,
    without_jump: Floats,
) -> float:
    """Return the weight of the broad law with which each node is best predicted by the others.

    Tiles of one depth want a sharp law. But the few pixels of a field's core would be drawn to a
    chance peak among the many of its rim.
    """
    singles = law.astype(np.float32)
    from_all = inside @ landings.astype(np.float32)
    from_others = np.maximum(from_all - pulls * (inside**2 @ singles), 0)
    other_jumps = np.maximum(landings.sum() - pulls * (inside @ singles), 0)
    from_broad = inside @ _BROAD_LAW.astype(np.float32)

    def score(count: float) -> float:
        after_jump = (from_others + count * from_broad) / (other_jumps + count)
        return float(np.sum(np.log(without_jump + jumping * after_jump)))

    sharp, broad = hyper.JUMP_PSEUDO_COUNTS
    return sharp if score(sharp) > score(broad) + hyper.SHARP_LAW_COST else broad
