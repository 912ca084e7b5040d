"""The compiled passes over a hidden Markov tree of logit shifts. Import this module late.

Nodes are listed parents first, from the root. `parents` gives each one's parent, and `levels`
says which matrix of transitions, parent's state by child's, leads to it. A row of numbers over the
states is a distribution or a likelihood, up to a factor.
"""

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints, Singles
from catsieve.cube.compiler import compiled, vectorised

_TINY = np.float32(1e-14)  # of a row's sum: below that, products would be slow denormals
_ZERO = np.float32(0)


@vectorised
def _normalise(row: Singles) -> None:
    total = _ZERO
    for state in range(len(row)):
        total += row[state]
    factor = np.float32(1) / total
    for state in range(len(row)):
        row[state] = max(row[state] * factor, _TINY)


@vectorised
def _times(row: Singles, matrix: Singles, product: Singles) -> None:
    """Set `product` to `row @ matrix`."""
    product[:] = 0
    for source in range(len(row)):
        amount = row[source]
        if amount > 2 * _TINY:
            for state in range(len(product)):
                product[state] += amount * matrix[source, state]


@compiled
def upward(
    parents: Ints,
    levels: Ints,
    transposed: Singles,
    informed: Bools,
    beliefs: Singles,
    messages: Singles,
) -> None:
    """Turn `beliefs` from the leaves' likelihoods into those of each subtree.

    A node's message is its subtree's likelihood as a function of its parent's state. A node that
    is not `informed` has no data below it.
    """
    for node in range(len(parents) - 1, -1, -1):
        belief, message = beliefs[node], messages[node]
        if not informed[node]:
            message[:] = 1
            continue
        _normalise(belief)
        if node:
            above = beliefs[parents[node]]
            _times(belief, transposed[levels[node]], message)
            for state in range(len(message)):
                above[state] *= message[state]
            _normalise(above)
            informed[parents[node]] = True


@compiled
def downward(
    parents: Ints, levels: Ints, transitions: Singles, beliefs: Singles, messages: Singles
) -> None:
    """Turn `beliefs` into posteriors, and `messages` into what all other nodes say of each.

    The root's row of `messages` must already hold that.
    """
    outside = np.empty(beliefs.shape[1], np.float32)
    for node in range(len(parents)):
        belief, message = beliefs[node], messages[node]
        if node:
            above = beliefs[parents[node]]
            for state in range(len(outside)):
                outside[state] = above[state] / message[state]
            _normalise(outside)
            _times(outside, transitions[levels[node]], message)
        for state in range(len(belief)):
            belief[state] *= message[state]
        _normalise(belief)


@vectorised
def step_likelihoods(
    outside: Singles, inside: Singles, zones: Ints, kinds: Singles, out: Floats
) -> None:
    """Add up each node's likelihood by its parent's zone and by the kind of step.

    `outside` is what the rest of the tree says of each node's parent, and `inside` the likelihood
    of its subtree. `kinds` has the chance of each step, from the longest down to the longest up.
    """
    count = outside.shape[1]
    by_step = np.empty((out.shape[1], 2 * count - 1), np.float32)
    for node in range(len(outside)):
        by_step[:] = 0
        _normalise(outside[node])
        for source in range(count):
            amount = outside[node, source]
            if amount > 1e-9:
                zone, first = zones[source], np.uint64(count - 1 - source)
                for state in range(np.uint64(count)):
                    by_step[zone, first + state] += amount * inside[node, state]
        for zone in range(len(by_step)):
            for kind in range(len(kinds)):
                total = _ZERO
                for step in range(2 * count - 1):
                    total += by_step[zone, step] * kinds[kind, step]
                out[node, zone, kind] = total


@compiled
def descend(beliefs: Singles, transition: Singles) -> None:
    """Turn each row into the belief about a child that has no data."""
    for belief in beliefs:
        _times(belief.copy(), transition, belief)
        _normalise(belief)


@compiled
def draw(
    parents: Ints,
    levels: Ints,
    transitions: Singles,
    likelihoods: Singles,
    chances: Singles,
    states: NDArray[np.uint8],
) -> None:
    """Draw each node's states given its parent's, from uniform `chances`, nodes by draws.

    `likelihoods` are those of the subtrees. The root's must include its prior.
    """
    count = likelihoods.shape[1]
    below, known = np.empty((count, count), np.float32), np.empty(count, np.bool_)
    for node in range(len(parents)):
        known[:] = False
        for at in range(states.shape[1]):
            above = states[parents[node], at] if node else 0
            if not known[above]:
                known[above], total = True, _ZERO
                for state in range(count):
                    step = transitions[levels[node], above, state] if node else 1
                    total += step * likelihoods[node, state]
                    below[above, state] = total
            drawn = np.searchsorted(below[above], chances[node, at] * below[above, -1])
            states[node, at] = min(drawn, count - 1)
