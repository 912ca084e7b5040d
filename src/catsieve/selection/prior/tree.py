"""Passing evidence up and down the HEALPix tree, in every bin at once."""

from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.sparse import Cube
from catsieve.selection.prior.across_bins import LEAST_SHAPE, shapes, spread_below

Levels = list[Cube]  # the effective counts n and k of the occupied pixels, from order 0 down


def parents(keys: Ints, bins: int, order: int) -> Ints:
    """Return the keys one order up; above order 0, the whole sky is one pixel."""
    pixels, found = np.divmod(keys, bins)
    return (pixels >> 2) * bins + found if order else found


def _message(n: Floats, k: Floats, scatter: Floats) -> tuple[Floats, Floats]:
    """Return what a pixel's counts are worth as evidence on its parent's rate."""
    worth = 1 / (1 + np.maximum(n - 1, 0) * scatter)
    return n * worth, k * worth


def lift(level: Cube, scatter: Floats, order: int) -> Cube:
    """Return the effective counts one order up."""
    bins = scatter.shape[1]
    n, k = _message(level.sums["n"], level.sums["k"], scatter[order, level.keys % bins])
    return Cube.total([Cube(parents(level.keys, bins, order), {"n": n, "k": k})])


@dataclass(frozen=True)
class Belief:
    """Some cells of one order: their effective counts, and their rates as the others tell them.

    The error of `mean` has the variance `spread` · mean (1 − mean).
    """

    keys: Ints
    n: Floats
    k: Floats
    mean: Floats
    spread: Floats

    def shapes(self) -> tuple[Floats, Floats]:
        return shapes(self.mean, self.spread)


def descend(root: Belief, levels: Levels, scatter: Floats, common: float, keys: Ints) -> Belief:
    """Return the belief for these sorted keys, and for the occupied cells around them."""
    bins, wanted = scatter.shape[1], [keys]
    for order in range(len(levels) - 1, 0, -1):
        wanted.insert(0, _distinct(parents(wanted[0], bins, order)))
    belief = root
    for order, level in enumerate(levels):
        family = _in_blocks(level.keys, wanted[order], bins * (4 if order else 12))
        here = _distinct(np.concatenate([family, wanted[order]]))
        counts = level.at(here, ["n", "k"])
        belief = _children(belief, here, counts["n"], counts["k"], scatter, common, order)
    return belief


def _distinct(keys: Ints) -> Ints:
    keys = np.sort(keys, kind="stable")
    return keys[np.diff(keys, prepend=-1) != 0]


def _in_blocks(keys: Ints, others: Ints, block: int) -> Ints:
    """Return the sorted `keys` that share a block with any of the `others`."""
    starts = _distinct(others // block) * block
    first, stop = np.searchsorted(keys, starts), np.searchsorted(keys, starts + block)
    sizes = stop - first
    return keys[np.arange(sizes.sum()) + np.repeat(stop - np.cumsum(sizes), sizes)]


def _moved(mean: Floats, move: Floats) -> Floats:
    """Return mean + move for a small move, and never a value past 0 or 1."""
    room = np.maximum(np.where(move < 0, mean, 1 - mean), 1e-300)
    return mean + room * np.tanh(move / room)


def _children(
    above: Belief, keys: Ints, n: Floats, k: Floats, scatter: Floats, common: float, order: int
) -> Belief:
    bins = scatter.shape[1]
    up = np.searchsorted(above.keys, parents(keys, bins, order))
    link, move = scatter[order, keys % bins], np.zeros(len(keys))
    inherited, known = 1 / above.spread[up] - 1, above.mean[up]

    def with_siblings(link: Floats, move: Floats) -> tuple[Floats, Floats]:
        """Return the parent's rate and its weight, from everything but each child itself."""
        messages = _message(n, k - n * move, link)
        sibling_n, sibling_k = (np.bincount(up, own)[up] - own for own in messages)
        sibling_n = np.maximum(sibling_n, 0)
        weight = inherited + sibling_n
        return (inherited * known + np.clip(sibling_k, 0, sibling_n)) / weight, weight

    if common:
        # A share of a pixel's step from its parent is common to its bins, so the others show it.
        parent = (inherited * known + above.k[up] + LEAST_SHAPE) / (
            inherited + above.n[up] + 2 * LEAST_SHAPE
        )
        q = parent * (1 - parent)
        load = np.sqrt(common * link * q)
        gain = load / (
            q * (1 - link + n * (link * (1 - common) + 1 / (inherited + above.n[up] + 1)))
        )
        pixel = np.cumsum(np.diff(keys // bins, prepend=keys[:1] // bins) != 0)
        information, pull = (
            np.bincount(pixel, own)[pixel] - own
            for own in (gain * n * load, gain * (k - n * parent))
        )
        doubt = 1 / (1 + np.maximum(information, 0))
        move, link = _moved(parent, load * doubt * pull) - parent, link * (1 - common * (1 - doubt))
    mean, weight = with_siblings(link, move)
    return Belief(keys, n, k, _moved(mean, move), spread_below(weight, link))
