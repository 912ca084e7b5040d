"""A merge tree whose shape depends on the number of chunks alone."""

from collections.abc import Callable, Iterable
from typing import TypeVar

_T = TypeVar("_T")


def reduce_tree(
    partials: Iterable[tuple[int, _T]], count: int, merge: Callable[[_T, _T], _T]
) -> _T:
    """Merge `count` numbered partials pairwise as they arrive.

    Float addition is not associative. Here the pairs are the same in any order of arrival, so the
    sums are the same to the bit, and only partials that still lack their partner are held.
    """
    waiting: dict[tuple[int, int], _T] = {}
    for first, value in partials:
        width = 1
        while width < count:
            partner = first ^ width
            if partner < count:
                if (partner, width) not in waiting:
                    break
                other = waiting.pop((partner, width))
                value = merge(value, other) if first < partner else merge(other, value)
            first, width = min(first, partner), 2 * width
        waiting[first, width] = value
    (total,) = waiting.values()
    return total
