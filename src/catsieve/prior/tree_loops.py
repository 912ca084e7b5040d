"""The compiled passes over a hidden Markov tree of shifts. Import this module late.

Nodes are listed parents first, from the root. `parents` gives each one's parent, and `levels` says
which steps lead to it. A row of numbers over the states is a distribution or a likelihood, up to a
factor. Every loop is bounded by the shape of an array, and none by a value in it.
"""

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints, Singles
from catsieve.cube.compiler import compiled, vectorised
from catsieve.prior.steps import Moves

_TINY = np.float32(1e-14)  # of a row's sum: below that, products would be slow denormals
_ZERO = np.float32(0)
_ONE = np.float32(1)


@vectorised
def _normalise(row: Singles) -> None:
    total = _ZERO
    for state in range(len(row)):
        total += row[state]
    factor = _ONE / total
    for state in range(len(row)):
        row[state] = max(row[state] * factor, _TINY)


@vectorised
def _dot(first: Singles, second: Singles) -> np.float32:
    total = _ZERO
    for state in range(len(first)):
        total += first[state] * second[state]
    return total


@vectorised
def _times(row: Singles, matrix: Singles, product: Singles) -> None:
    """Set `product` to `row @ matrix`."""
    product[:] = _TINY
    for source in range(len(row)):
        amount = row[source]
        if amount > 2 * _TINY:
            for state in range(len(product)):
                product[state] += amount * matrix[source, state]


@compiled
def upward(parents: Ints, levels: Ints, moves: Moves, inside: Singles, messages: Singles) -> None:
    """Turn `inside` from the leaves' likelihoods into those of each subtree.

    A node's message is its subtree's likelihood as a function of its parent's state.
    """
    for node in range(len(parents) - 1, 0, -1):
        level = levels[node]
        likelihood = inside[node]
        message = messages[node]
        _normalise(likelihood)
        if level < moves.sky_levels:
            _times(likelihood, moves.transposed[level], message)
        else:
            after_jump = _dot(likelihood, moves.laws[level])
            for state in range(len(message)):
                chance = moves.jump_chances[level, state]
                message[state] = (_ONE - chance) * likelihood[state] + chance * after_jump
        above = inside[parents[node]]
        for state in range(len(message)):
            above[state] *= message[state]
        _normalise(above)


@compiled
def downward(
    parents: Ints, levels: Ints, moves: Moves, inside: Singles, messages: Singles, beliefs: Singles
) -> None:
    """Fill in each node's posterior, given the root's in the first row of `beliefs`."""
    outside = np.empty(beliefs.shape[1], np.float32)
    for node in range(1, len(parents)):
        level = levels[node]
        belief = beliefs[node]
        above = beliefs[parents[node]]
        for state in range(len(outside)):
            outside[state] = above[state] / messages[node, state]
        _normalise(outside)
        if level < moves.sky_levels:
            _times(outside, moves.transitions[level], belief)
        else:
            jumping = _dot(outside, moves.jump_chances[level])
            for state in range(len(belief)):
                staying = (_ONE - moves.jump_chances[level, state]) * outside[state]
                belief[state] = staying + jumping * moves.laws[level, state]
        for state in range(len(belief)):
            belief[state] *= inside[node, state]
        _normalise(belief)


@compiled
def draw(
    parents: Ints,
    levels: Ints,
    moves: Moves,
    inside: Singles,
    chances: Floats,
    states: NDArray[np.uint8],
) -> None:
    """Draw each node's states given its parent's, from uniform `chances`, nodes by draws.

    The first row of `states` holds the root's.
    """
    count = inside.shape[1]
    cumulative = np.empty((count, count))  # by the parent's state, once that has come up
    is_summed = np.empty(count, np.bool_)
    for node in range(1, len(parents)):
        is_summed[:] = False
        for at in range(states.shape[1]):
            above = states[parents[node], at]
            if not is_summed[above]:
                is_summed[above] = True
                total = 0.0
                for state in range(count):
                    total += moves.transitions[levels[node], above, state] * inside[node, state]
                    cumulative[above, state] = total
            drawn = np.searchsorted(cumulative[above], chances[node, at] * cumulative[above, -1])
            states[node, at] = min(drawn, count - 1)
