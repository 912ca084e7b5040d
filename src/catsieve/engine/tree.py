"""A merge tree whose shape depends on the number of chunks alone."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")

_TASKS_AT_MOST = 12  # for a worker, if all were as narrow as the last ones
_WIDEST = 64  # chunks in a task. Dask gives up on one that four workers have died under


def reduce_tree(
    partials: Iterable[tuple[range, _T]], count: int, merge: Callable[[_T, _T], _T]
) -> _T:
    """Merge the sums of subtrees of `count` chunks pairwise, as they arrive.

    Float addition is not associative. Here the pairs are the same in any order of arrival, so the
    sums are the same to the bit, and only partials that still lack their partner are held.
    """
    waiting: dict[tuple[int, int], _T] = {}
    for chunks, value in partials:
        first = chunks.start
        width = len(chunks)
        while width < count:
            partner = first ^ width
            if partner < count:
                if (partner, width) not in waiting:
                    break
                other = waiting.pop((partner, width))
                value = merge(value, other) if first < partner else merge(other, value)
            first = min(first, partner)
            width = 2 * width
        waiting[first, width] = value
    (total,) = waiting.values()
    return total


def subtrees(count: int, workers: int) -> Iterator[range]:
    """Cut the chunks into whole subtrees, for a worker to merge by itself.

    They shrink toward the end, so that few tasks still keep every worker busy to the last.
    """
    first = 0
    narrowest = count // (_TASKS_AT_MOST * workers) or 1
    while first < count:
        left = count - first
        share = min(max(2 * left // (3 * workers), narrowest), left, _WIDEST)
        width = min(1 << share.bit_length() - 1, first & -first or _WIDEST)
        yield range(first, first + width)
        first += width
