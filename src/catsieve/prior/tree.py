"""A hidden Markov tree of shifts, after the pass up from its leaves."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import ABSENT, Floats, Ints, Singles
from catsieve.prior.steps import STATES, UNSHIFTED, Steps


@dataclass(frozen=True)
class Tree:
    """Nodes, listed parents first from the root, whose shift is 0. Arrays are nodes by states."""

    parents: Ints
    levels: Ints  # of the step that leads to each node
    steps: Steps
    inside: Singles  # the likelihood of each node's subtree
    messages: Singles  # the same, as a function of the parent's state

    @classmethod
    def of(cls, parents: Ints, levels: Ints, steps: Steps, likelihoods: Singles) -> Self:
        """Pass the leaves' likelihoods up. The other nodes have ones, and all are overwritten."""
        from catsieve.prior import tree_loops

        messages = np.ones_like(likelihoods)
        tree_loops.upward(parents, levels, steps.moves, likelihoods, messages)
        return cls(parents, levels, steps, likelihoods, messages)

    def branches(self, parents: Ints, levels: Ints, nodes: Ints) -> "Tree":
        """Return a smaller tree of some `nodes`. One that is `ABSENT` here has no data."""
        inside = self.inside[nodes]
        messages = self.messages[nodes]
        inside[nodes == ABSENT] = 1
        messages[nodes == ABSENT] = 1
        return Tree(parents, levels, self.steps, inside, messages)

    def beliefs(self) -> Singles:
        """Return each node's posterior."""
        from catsieve.prior import tree_loops

        beliefs = np.empty((len(self.parents), STATES), np.float32)
        beliefs[0] = UNSHIFTED
        moves = self.steps.moves
        tree_loops.downward(self.parents, self.levels, moves, self.inside, self.messages, beliefs)
        return beliefs

    def better_steps(self, beliefs: Singles) -> Steps:
        steps = self.steps
        for level in range(len(steps.laws)):
            nodes = np.flatnonzero(self.levels == level)
            outside = beliefs[self.parents[nodes]]
            outside /= self.messages[nodes]
            steps = steps.improved(level, outside, self.inside[nodes])
        return steps

    def draw(self, chances: Floats) -> NDArray[np.uint8]:
        """Return states from the joint posterior, given uniform numbers, nodes by draws."""
        from catsieve.prior import tree_loops

        states = np.full(chances.shape, UNSHIFTED.argmax(), np.uint8)
        tree_loops.draw(self.parents, self.levels, self.steps.moves, self.inside, chances, states)
        return states
