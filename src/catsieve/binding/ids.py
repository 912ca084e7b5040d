"""Ids that one table's rows have in another."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Ints
from catsieve.errors import JobError
from catsieve.expression.values import Values

_HASH_BITS = 18


@dataclass
class IdCheck:
    """Refuses floats, and text beside numbers, over all the columns that it is tried on."""

    kinds: set[str] = field(default_factory=set)

    def __call__(self, values: Values) -> None:
        if values.kind == "f":
            raise JobError("the ids are floats, which lose digits. Export them again as integers.")
        self.kinds.add(values.require("iuU", "an id").kind)
        if "U" in self.kinds and self.kinds & {"i", "u"}:
            raise JobError("the ids are text in one file, and numbers in another.")


def look_up(listed: NDArray[Any], values: Values, length: int) -> tuple[Ints, Bools]:
    """Return where each id is in a sorted list, and whether it is there at all."""
    if values.data is None:
        return np.zeros(length, np.int64), np.zeros(length, np.bool_)
    ids, present = comparable(values, length)
    places = np.zeros(len(ids), np.int64)
    is_listed = np.zeros(len(ids), np.bool_)
    rows = _candidates(listed, ids)
    # In the list's own type, or NumPy would copy the list; the comparison sees the whole id.
    found = np.minimum(np.searchsorted(listed, ids[rows].astype(listed.dtype)), len(listed) - 1)
    places[rows] = found
    is_listed[rows] = listed[found] == ids[rows]
    return places, is_listed & present


def _candidates(listed: NDArray[Any], ids: NDArray[Any]) -> Ints | slice:
    """Rule most rows out by a hash, if few listed ids lie among them, as in a sorted catalog."""
    if ids.dtype.kind != "i" or not len(ids):
        return slice(None)
    near = listed[np.searchsorted(listed, ids.min()) : np.searchsorted(listed, ids.max(), "right")]
    if len(near) > len(ids) / 4:
        return slice(None)
    marked = np.zeros(1 << _HASH_BITS, np.bool_)
    marked[_hashed(near)] = True
    return np.flatnonzero(marked[_hashed(ids)])


def _hashed(ids: Ints) -> Ints:
    mixed = ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed >>= np.uint64(64 - _HASH_BITS)
    return mixed.view(np.int64)


def comparable(values: Values, length: int) -> tuple[NDArray[Any], Bools]:
    """Return ids as bytes or int64, in which an unsigned id keeps its bits, and which there are."""
    if values.data is None:  # NumPy joins booleans with other files' ids of either kind
        return np.zeros(length, np.bool_), np.zeros(length, np.bool_)
    is_text = values.kind == "U"
    ids = np.strings.encode(values.data) if is_text else values.data.astype(np.int64, copy=False)
    return ids, np.broadcast_to(values.present(), len(ids))
