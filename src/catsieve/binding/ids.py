"""Ids that one table's rows have in another."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Ints
from catsieve.errors import JobError
from catsieve.expression.values import Values

_HASH_BITS = 18
_LONGEST = 100  # characters of an id that is kept whole
_LOOKED_AT = 64  # ids of each batch, for signs of rounding
_UNLIKELY_ZEROS = 12  # in all, which chance would not give


@dataclass
class IdCheck:
    """Refuses text beside numbers, over all the columns that it is tried on."""

    kinds: set[str] = field(default_factory=set)

    def __call__(self, values: Values) -> None:
        self.kinds.add(values.require("iufU", "an id").kind)
        if "U" in self.kinds and self.kinds & {"i", "u", "f"}:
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
    present = np.broadcast_to(values.present(), len(values.data))
    if values.kind == "U":
        return _as_bytes(values.data), present
    whole = _whole(np.where(present, values.data, 0)) if values.kind == "f" else values.data
    _refuse_rounded(whole[:_LOOKED_AT][present[:_LOOKED_AT]].tolist())
    return whole.astype(np.int64, copy=False), present


def _as_bytes(texts: NDArray[Any]) -> NDArray[Any]:
    """Return texts in one width. A long one ends in its digest, lest it make all as wide."""
    long_ones = np.flatnonzero(np.strings.str_len(texts) > _LONGEST)
    if len(long_ones):
        texts = texts.copy()
        for at in long_ones:
            digest = hashlib.blake2b(texts[at].encode(), digest_size=16).hexdigest()
            texts[at] = f"{texts[at][: _LONGEST // 2]}...{digest}"
    return np.strings.encode(texts)


def _whole(floats: NDArray[Any]) -> NDArray[Any]:
    exact_below = 2 ** (np.finfo(floats.dtype).nmant + 1)
    if np.any(np.abs(floats) >= exact_below) or np.any(floats != np.floor(floats)):
        raise JobError(
            f"the ids are floats, and not all whole numbers below {exact_below:,}, so they may "
            "have lost digits. Export them again as integers."
        )
    return floats.astype(np.int64)


def _refuse_rounded(ids: list[int]) -> None:
    """Refuse long ids most of which end in the zeros that a spreadsheet leaves."""
    texts = [str(abs(number)) for number in ids if abs(number) >= 10**11]
    # It holds 15 digits. From 12 on it shows 6, and may save only those.
    for kept in (15, 6):
        long_ones = [text for text in texts if len(text) > kept]
        rounded = {text for text in long_ones if len(text.rstrip("0")) <= kept}
        zeros = sum(len(text) - kept for text in rounded)
        if zeros >= _UNLIKELY_ZEROS and 2 * len(rounded) > len(set(long_ones)):
            raise JobError(
                f"ids such as {max(rounded)} seem to have been rounded to {kept} digits, as by a "
                "spreadsheet. Export them again from their source. If they are exact, list them "
                "under `read: {text: [...]}` for both tables."
            )
