"""Giving the rows of another catalog their probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Annotations, Annotator, Application
from catsieve.arrays import Ints
from catsieve.errors import DataError
from catsieve.expression.tree import Expression, Rows, columns_of
from catsieve.expression.values import Values, to_arrow
from catsieve.selection.bind import bind_locator
from catsieve.selection.estimators import STATUSES, Estimator
from catsieve.selection.locator import GAIA_BITS, FromIndex, Locator
from catsieve.selection.spec import SelectionSection

# The column of `Estimator.describe` that each suffix stands for.
_SUFFIXES = {"p": "mean", "low": "low", "high": "high", "n": "n", "status": "status"}


@dataclass(frozen=True)
class ProbabilityAnnotator(Annotator):
    locator: Locator
    estimators: Mapping[str, Estimator]  # by subsample
    level: float

    @classmethod
    def of(
        cls,
        section: SelectionSection,
        estimators: Mapping[str, Estimator],
        application: Application,
    ) -> Self:
        binder, sky = application.binder, section.sky
        has_positions = application.redefined & {"ra", "dec"}
        if sky and sky.source_id and (has_positions or not binder.knows(sky.source_id)):
            by_position = sky.model_copy(update={"source_id": None})
            section = section.model_copy(update={"sky": by_position})
        return cls(bind_locator(binder, section), estimators, application.level)

    @property
    def names(self) -> list[str]:
        return [f"{name}_{suffix}" for name in self.estimators for suffix in _SUFFIXES]

    @property
    def expressions(self) -> list[Expression]:
        return self.locator.expressions

    @property
    def any_unit(self) -> list[str]:
        return columns_of(self.locator.place.expressions) if self.locator.place else []

    def annotate(self, batches: Sequence[Rows]) -> Annotations:
        if isinstance(place := self.locator.place, FromIndex):
            for rows in batches:
                _refuse_row_numbers(place, rows)
        keys = np.concatenate([self.locator.keys(rows) for rows in batches])
        cells, cell_of_row = np.unique(keys, return_inverse=True)
        columns, counts = {}, []
        for name, estimator in self.estimators.items():
            described = estimator.describe(cells, self.level)
            for suffix, column in _SUFFIXES.items():
                has_cell = keys >= 0 if suffix == "n" else None
                array = to_arrow(Values(described[column][cell_of_row], has_cell), len(keys))
                if suffix == "status":
                    array = pa.DictionaryArray.from_arrays(array, list(STATUSES))
                columns[f"{name}_{suffix}"] = array
            counts.append(np.bincount(described["status"][cell_of_row], minlength=len(STATUSES)))
        return Annotations(columns, np.array(counts))

    def notes(self, counts: Ints) -> list[str]:
        notes = [f"Pixels from {self.locator.place.origin}"] if self.locator.place else []
        for name, by_status in zip(self.estimators, counts, strict=True):
            words = (f"{n:,} {status}" for n, status in zip(by_status, STATUSES, strict=True) if n)
            notes.append(f"{name}: {', '.join(words)}")
        return notes


def _refuse_row_numbers(place: FromIndex, rows: Rows) -> None:
    """Refuse a mock's own `source_id`, which would put every row in the first pixel."""
    ids = rows[place.index]
    if place.bits == GAIA_BITS and ids.data is not None and rows.length > 1:
        known = ids.data[np.broadcast_to(ids.present(), rows.length)]
        if len(known) and 0 <= known.min() <= known.max() < 2**32:
            raise DataError(
                f"{rows.file}: its ids are too small to be Gaia's, from which the job took its "
                "pixels. To take them from the positions, add --column ra=ra."
            )
