"""Giving each row of any catalog its probabilities and weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.errors import DataError
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Ints, Values, to_arrow
from catsieve.passes.base import Sums
from catsieve.passes.cells import GAIA_BITS, FromIndex, Locator
from catsieve.passes.observable import Observable
from catsieve.passes.scratch import Staging
from catsieve.passes.table import Kept, PartWriter, origin
from catsieve.passes.weigh import arrays
from catsieve.stats.weigher import Weigher

# Rows are looked up together, since each look-up may have to load shards of the cube.
_WAITING_ROWS = 1 << 20

SUFFIXES = {"p": "mean", "low": "low", "high": "high", "n": "n", "status": "status"}


@dataclass(frozen=True)
class Annotation:
    locator: Locator | None
    subsamples: Mapping[str, Callable[[Ints], Mapping[str, NDArray[Any]]]]
    statuses: Sequence[str]
    sweights: tuple[Observable, Weigher] | None
    keep: Mapping[str, Kept]

    @property
    def expressions(self) -> list[Expression | None]:
        return [
            *(self.locator.expressions if self.locator else ()),
            *(self.sweights[0].expressions if self.sweights else ()),
            *(kept.expression for kept in self.keep.values()),
        ]


def _refuse_row_numbers(place: FromIndex, rows: Rows) -> None:
    """Refuse a mock's own `source_id`, which would put every row in the first pixel."""
    ids = rows[place.index]
    if place.bits == GAIA_BITS and ids.data is not None and rows.length > 1:
        known = ids.data[np.broadcast_to(ids.present(), rows.length)]
        if len(known) and 0 <= known.min() <= known.max() < 2**32:
            raise DataError(
                "its ids are too small to be Gaia's, from which the job took its pixels. "
                "To take them from the positions, add --column ra=ra."
            )


class Annotate:
    def __init__(self, annotation: Annotation, staging: Staging, index: int) -> None:
        self._annotation = annotation
        self._part = PartWriter(staging, "", index, annotation.keep)
        self._waiting: list[Rows] = []
        self._rows = self._weighed = 0
        self._statuses = {
            name: np.zeros(len(annotation.statuses), int) for name in annotation.subsamples
        }

    def add(self, rows: Rows) -> None:
        if (locator := self._annotation.locator) and isinstance(locator.place, FromIndex):
            _refuse_row_numbers(locator.place, rows)
        self._waiting.append(rows)
        self._rows += rows.length
        if sum(batch.length for batch in self._waiting) >= _WAITING_ROWS:
            self._flush()

    def _flush(self) -> None:
        annotation, waiting, self._waiting = self._annotation, self._waiting, []
        columns = {}
        if annotation.locator and waiting:
            keys = np.concatenate([annotation.locator.keys(rows) for rows in waiting])
            cells, where = np.unique(keys, return_inverse=True)
            for name, describe in annotation.subsamples.items():
                found = describe(cells)
                for suffix, column in SUFFIXES.items():
                    placed = keys >= 0 if suffix == "n" else None
                    array = to_arrow(Values(found[column][where], placed), len(keys))
                    if suffix == "status":
                        array = pa.DictionaryArray.from_arrays(array, list(annotation.statuses))
                    columns[f"{name}_{suffix}"] = array
                self._statuses[name] += np.bincount(
                    found["status"][where], None, len(annotation.statuses)
                )
        first = 0
        for rows in waiting:
            own = {name: array.slice(first, rows.length) for name, array in columns.items()}
            if annotation.sweights:
                observable, weigher = annotation.sweights
                sample = observable.sample(rows)
                own |= arrays(weigher, sample.weighed(weigher)[0])
                self._weighed += len(sample.x)
            self._part.add(rows, own, origin(rows))
            first += rows.length

    def finish(self) -> Sums:
        self._flush()
        return {
            "files": self._part.finish(),
            "rows": self._rows,
            "weighed": self._weighed,
            "statuses": self._statuses,
        }
