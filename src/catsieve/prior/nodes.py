"""HEALPix pixels of all orders as the nodes of a tree.

Nodes are numbered order by order, so ids in rising order list parents first. The root, above
order 0, is the whole sky.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints, distinct, starts_run, sum_by
from catsieve.cube.grid import Grid
from catsieve.prior import hyperparameters as hyper

ROOT = 0


@dataclass(frozen=True)
class Numbering:
    """The ids of a grid's pixels and of their ancestors. A grid with no sky has one pixel."""

    top_pixels: int  # how many there are at order 0
    order: int  # of the grid's own

    @classmethod
    def of(cls, grid: Grid) -> Self:
        order = grid.sky.order if grid.sky else 0
        return cls(grid.pixels // 4**order, order)

    @property
    def pixels(self) -> range:
        return range(self.top_pixels * 4**self.order)

    @cached_property
    def _first_ids(self) -> Ints:
        orders = range(self.order + 1)
        return np.array([1 + self.top_pixels * (4**order - 1) // 3 for order in orders])

    def ids(self, pixels: Ints, order: int | None = None) -> Ints:
        """Return the ids of the grid's pixels, or of their ancestors at an order."""
        order = self.order if order is None else order
        return self._first_ids[order] + (pixels >> 2 * (self.order - order))

    def orders(self, ids: Ints) -> Ints:
        """Return each node's order. The root's is −1."""
        return np.searchsorted(self._first_ids, ids, side="right") - 1

    def parents(self, ids: Ints) -> Ints:
        orders = self.orders(ids)
        parent_pixels = (ids - self._first_ids[orders]) >> 2
        first_parents = self._first_ids[np.maximum(orders - 1, 0)]
        return np.where(orders > 0, first_parents + parent_pixels, ROOT)

    def lie_within(self, ids: Ints, span: range) -> Bools:
        """Return which nodes have all their pixels in a span. The root never counts."""
        orders = self.orders(ids)
        size = 4 ** (self.order - np.maximum(orders, 0))
        start = np.where(orders >= 0, ids - self._first_ids[orders], -1) * size
        return (start >= span.start) & (start + size <= span.stop)

    def leaves(self, pixels: Ints, rows: Floats, span: range, coarsest: int) -> Ints:
        """Return the leaf of each pixel: itself, or its largest ancestor that has only a few rows.

        `pixels` are distinct and in order. No leaf reaches beyond `span`, or above `coarsest`.
        """
        leaves = self.ids(pixels)
        for order in range(self.order - 1, coarsest - 1, -1):
            ancestors = self.ids(pixels, order)
            family = np.cumsum(starts_run(ancestors)) - 1
            is_leaf = sum_by(family, rows)[family] <= hyper.FEW_ROWS
            is_leaf &= self.lie_within(ancestors, span)
            if not is_leaf.any():
                break
            leaves = np.where(is_leaf, ancestors, leaves)
        return leaves


@dataclass(frozen=True)
class PixelTree:
    """Some nodes and all their ancestors. A node's place is its index in `ids`."""

    numbering: Numbering
    ids: Ints

    @classmethod
    def above(cls, numbering: Numbering, leaves: Ints) -> Self:
        orders = numbering.orders(leaves)
        levels: list[Ints] = []
        from_below = np.empty(0, np.int64)
        for order in range(orders.max(initial=-1), -1, -1):
            level = distinct(np.sort(np.append(from_below, leaves[orders == order])))
            levels.insert(0, level)
            from_below = distinct(numbering.parents(level))
        return cls(numbering, np.concatenate([[ROOT], *levels]))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def orders(self) -> Ints:
        return self.numbering.orders(self.ids)

    @cached_property
    def parents(self) -> Ints:
        """The place of each node's parent. The root is its own."""
        return self.places(self.numbering.parents(self.ids))

    @cached_property
    def is_leaf(self) -> Bools:
        return np.bincount(self.parents[1:], minlength=len(self)) == 0

    def places(self, ids: Ints) -> Ints:
        """Return the places of nodes that are in the tree."""
        return np.searchsorted(self.ids, ids)

    def nearest(self, ids: Ints) -> Ints:
        """Return the place of each node, or else of its nearest ancestor that is in the tree."""
        places = np.zeros(len(ids), np.int64)
        sought = np.arange(len(ids))
        while len(sought):
            places[sought] = np.searchsorted(self.ids, ids, side="right") - 1
            is_absent = self.ids[places[sought]] != ids
            sought = sought[is_absent]
            ids = self.numbering.parents(ids[is_absent])
        return places

    def largest_within(self, span: range) -> Bools:
        """Return the largest nodes that lie within a span of pixels. They stand for all of it."""
        is_within = self.numbering.lie_within(self.ids, span)
        return is_within & ~is_within[self.parents]
