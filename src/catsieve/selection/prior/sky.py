"""HEALPix pixels of all orders as the nodes of a tree.

A node's id is 4 · 4^order + pixel, as in a MOC's NUNIQ, so ids in rising order list parents first.
The root, above order 0, is the whole sky.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints, Singles
from catsieve.selection.prior.tree import STATES, Evidence, Steps, Tree

ROOT = 1
_FIRST_IDS = 4 << 2 * np.arange(30)
_FEW_ROWS = 2  # a node with no more than this is a leaf, since its children could not differ


def node_ids(pixels: Ints, order: int) -> Ints:
    """Return the ids of pixels. A cube with no sky has order −1, and only the root."""
    return pixels + (4 << 2 * order) if order >= 0 else np.full(len(pixels), ROOT)


def orders_of(ids: Ints) -> Ints:
    return np.searchsorted(_FIRST_IDS, ids, side="right") - 1


def parent_ids(ids: Ints) -> Ints:
    return np.where(ids < _FIRST_IDS[1], ROOT, ids >> 2)


def distinct(ordered: Ints) -> Ints:
    return ordered[np.diff(ordered, prepend=-1) != 0]


def leaf_ids(pixels: Ints, rows: Floats, order: int, span: range, coarsest: int) -> Ints:
    """Return the leaf of each pixel: itself, or its largest ancestor that has only a few rows.

    `pixels` are distinct and in order. No leaf reaches beyond `span`, or above order `coarsest`.
    """
    leaves = node_ids(pixels, order)
    for up in range(1, order - coarsest + 1):
        above = pixels >> 2 * up
        family = np.cumsum(np.diff(above, prepend=above[:1]) != 0)
        is_within = (above << 2 * up >= span.start) & (above + 1 << 2 * up <= span.stop)
        is_leaf = (np.bincount(family, rows)[family] <= _FEW_ROWS) & is_within
        if not is_leaf.any():
            break
        leaves = np.where(is_leaf, node_ids(above, order - up), leaves)
    return leaves


@dataclass(frozen=True)
class Leaves:
    """Pixels of any orders that do not overlap, each with its likelihood over the shifts."""

    ids: Ints
    likelihoods: Singles

    @classmethod
    def joined(cls, parts: Sequence["Leaves"]) -> Self:
        ids = [np.empty(0, np.int64), *(part.ids for part in parts)]
        rows = [np.empty((0, STATES), np.float32), *(part.likelihoods for part in parts)]
        return cls(np.concatenate(ids), np.concatenate(rows))


@dataclass(frozen=True)
class PixelTree:
    """Some nodes and all their ancestors."""

    ids: Ints

    @classmethod
    def above(cls, leaves: Ints) -> Self:
        orders = orders_of(leaves)
        levels, lifted = list[Ints](), np.empty(0, np.int64)
        for order in range(orders.max(initial=-1), -1, -1):
            levels.insert(0, distinct(np.sort(np.append(lifted, leaves[orders == order]))))
            lifted = distinct(parent_ids(levels[0]))
        return cls(np.concatenate([[ROOT], *levels]))

    @cached_property
    def tree(self) -> Tree:
        parents = np.searchsorted(self.ids, parent_ids(self.ids))
        parents[0] = -1
        return Tree(parents, orders_of(self.ids))

    @cached_property
    def is_leaf(self) -> Bools:
        return np.bincount(self.tree.parents[1:], minlength=len(self.ids)) == 0

    def nearest(self, ids: Ints) -> Ints:
        """Return the place of each node, or else of its nearest ancestor that is in the tree."""
        places, left = np.zeros(len(ids), np.int64), np.arange(len(ids))
        while len(left):
            places[left] = np.searchsorted(self.ids, ids, side="right") - 1
            absent = self.ids[places[left]] != ids
            left, ids = left[absent], parent_ids(ids[absent])
        return places

    def gather(self, steps: Steps, leaves: Leaves) -> Evidence:
        return self.tree.gather(steps, np.searchsorted(self.ids, leaves.ids), leaves.likelihoods)

    def cover(self, evidence: Evidence, span: range, order: int) -> Leaves:
        """Return the largest nodes that lie within a span of pixels. They stand for all of it."""
        ids, orders = self.ids[1:], self.tree.levels[1:]
        pixels, bits = ids - _FIRST_IDS[orders], 2 * (order - orders)
        is_within = (pixels << bits >= span.start) & (pixels + 1 << bits <= span.stop)
        is_within = np.append(False, is_within)
        largest = is_within & ~is_within[self.tree.parents]
        return Leaves(self.ids[largest], evidence.likelihoods[largest])
