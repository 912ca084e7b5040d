"""The arrays that every layer passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.errors import InvariantError

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Singles = NDArray[np.float32]

ABSENT = -1  # the place of what was not found


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array as Arrow's buffers come, so that numba compiles a loop for one form only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def sum_by(groups: NDArray[Any], amounts: NDArray[Any], count: int = 0) -> Floats:
    """Return the sum of the amounts in each of at least `count` groups."""
    # With no amounts at all, `bincount` returns integers.
    return np.bincount(groups, amounts, count).astype(np.float64, copy=False)


def starts_run(ordered: NDArray[Any]) -> Bools:
    """Return which values differ from the one before them."""
    is_first = np.ones(len(ordered), np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first


def distinct(ordered: Ints) -> Ints:
    """Return sorted values without their repeats."""
    return ordered[starts_run(ordered)]


def joined_ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return the numbers of some ranges, end to end."""
    return np.repeat(starts + sizes - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def require_finite(what: str, *arrays: Any) -> None:
    """Raise if catsieve's own numbers have gone wrong, before anything is built on them."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise InvariantError(f"{what} has numbers that are not finite")


def look_up(ordered: Ints, sought: Ints) -> Ints:
    """Return where each value is among sorted ones, or `ABSENT`."""
    places = np.searchsorted(ordered, sought)
    is_found = len(ordered) > 0 and ordered.take(places, mode="clip") == sought
    return np.where(is_found, places, ABSENT)
