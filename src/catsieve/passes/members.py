"""Subsamples that are lists of ids. A run sorts each list once, and workers map it from disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.errors import JobError
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Bools, Values
from catsieve.passes.scratch import Staging

MAX_IDS = 50_000_000


def check(values: Values) -> None:
    if values.kind == "f":
        raise JobError("the ids are floats, which lose digits. Export them again as integers.")
    values.require("iuU", "an id")


def _plain(values: Values) -> tuple[NDArray[Any], Bools]:
    """Return ids as bytes or int64, in which an unsigned id keeps its bits, and which there are."""
    data = np.strings.encode(values.data) if values.kind == "U" else values.data.astype(np.int64)
    return data, np.broadcast_to(values.present(), len(data))


def _save(staging: Staging, path: Path, array: NDArray[Any]) -> None:
    with staging.write(path) as draft, draft.open("wb") as file:
        np.save(file, array)


@dataclass(frozen=True)
class IdList:
    name: str
    key: Expression  # the parent's id

    def _path(self, staging: Staging, part: object = "sorted") -> Path:
        return staging.scratch / f"ids-{self.name}-{part}.npy"

    def prepare(self, batches: Iterable[Values], staging: Staging) -> dict[str, int]:
        """Store the distinct ids, and return how many were listed and how many there are."""
        parts, listed = [], 0
        for values in batches:
            if values.data is not None:
                data, present = _plain(values)
                parts.append(data[present])
                if (listed := listed + len(parts[-1])) > MAX_IDS:
                    raise JobError(
                        f'the list of "{self.name}" is past the limit of {MAX_IDS:,} ids.'
                    )
        if not listed:
            raise JobError(f'the list of "{self.name}" holds no id.')
        ids = np.concatenate(parts)
        parts.clear()
        ids.sort()
        ids = ids[np.concatenate([[True], ids[1:] != ids[:-1]])]
        _save(staging, self._path(staging), ids)
        return {"listed": listed, "distinct": len(ids)}

    def lacking(self, chunks: int, staging: Staging) -> NDArray[Any]:
        """Return the ids that no chunk matched."""
        ids = np.load(self._path(staging), mmap_mode="r")
        lacked = np.ones(len(ids), np.bool_)
        for chunk in range(chunks):
            lacked[np.load(self._path(staging, chunk))] = False
        return np.strings.decode(ids[lacked]) if ids.dtype.kind == "S" else np.array(ids[lacked])


class Matcher:
    """Looks one chunk's rows up in a list, and notes which ids it met."""

    def __init__(self, members: IdList, staging: Staging, index: int) -> None:
        self._key, self._staging, self._output = members.key, staging, members._path(staging, index)
        self._ids = np.load(members._path(staging), mmap_mode="r")
        self._met = [np.empty(0, np.uint32)]

    def __call__(self, rows: Rows) -> Bools:
        values = rows[self._key]
        if values.data is None:
            return np.zeros(rows.length, np.bool_)
        data, present = _plain(values)
        # In the list's own type, or NumPy would copy the list; the comparison sees the whole id.
        places = np.searchsorted(self._ids, data.astype(self._ids.dtype))
        places = np.minimum(places, len(self._ids) - 1)
        found = (self._ids[places] == data) & present
        self._met.append(places[found].astype(np.uint32))
        return found

    def finish(self) -> Path:
        _save(self._staging, self._output, np.concatenate(self._met))
        return self._output
