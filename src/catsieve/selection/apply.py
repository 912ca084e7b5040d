"""Giving the rows of another catalog their probabilities."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Annotations, Annotator, Application
from catsieve.arrays import Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import OUTSIDE
from catsieve.expression.tree import Expression, Rows, columns_of
from catsieve.expression.values import NULL, Values, to_arrow
from catsieve.selection.bind import bind_locator
from catsieve.selection.estimators import STATUSES, Estimator
from catsieve.selection.footprint import Footprint
from catsieve.selection.interpolation import interpolated, logit_shifts, weights_between
from catsieve.selection.locator import Locator
from catsieve.selection.spec import SelectionSection

_SUFFIXES = ("p", "low", "high", "n", "status", "weight")
_STATUSES = (*STATUSES, "cut")


@dataclass(frozen=True)
class ProbabilityAnnotator(Annotator):
    locator: Locator
    where: Expression | None
    unused_where: str | None  # the job's, if the catalog lacks its columns
    estimators: Mapping[str, Estimator]  # by subsample
    level: float
    interpolate: bool
    seed: int | None  # if rows are to be drawn

    @classmethod
    def of(
        cls,
        section: SelectionSection,
        where: str | None,
        estimators: Mapping[str, Estimator],
        footprint: Footprint | None,
        application: Application,
    ) -> Self:
        binder, sky = application.binder, section.sky
        has_positions = application.redefined & {"ra", "dec"}
        if sky and sky.source_id and (has_positions or not binder.knows(sky.source_id)):
            by_position = sky.model_copy(update={"source_id": None})
            section = section.model_copy(update={"sky": by_position})
        # An efficiency map's own `where` chose its calibration sample, and says nothing of others.
        where, unused = where if section.weight is None else None, None
        if where and not binder.knows(where):
            where, unused = None, where
        return cls(
            bind_locator(binder, section, footprint),
            application.where or binder.where(where, ("where",)),
            None if application.where else unused,
            estimators,
            application.level,
            application.interpolate,
            application.draw,
        )

    @property
    def names(self) -> list[str]:
        suffixes = _SUFFIXES + ("drawn",) * (self.seed is not None)
        return [f"{name}_{suffix}" for name in self.estimators for suffix in suffixes]

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.where, *self.locator.expressions]

    @property
    def any_unit(self) -> list[str]:
        return columns_of(self.locator.place.expressions) if self.locator.place else []

    def annotate(self, batches: Sequence[Rows]) -> Annotations:
        keys = np.concatenate([self.locator.keys(rows) for rows in batches])
        is_cut = np.zeros(len(keys), np.bool_)
        if self.where:
            is_cut = ~np.concatenate([rows.true(self.where) for rows in batches])
            keys[is_cut] = OUTSIDE
        cells, cell_of_row = np.unique(keys, return_inverse=True)
        on_axes = self._values(batches)
        columns, counts = {}, []
        for name, estimator in self.estimators.items():
            by_cell = estimator.describe(cells, self.level)
            by_row = {column: values[cell_of_row] for column, values in by_cell.items()}
            by_row["weight"] = weights_between(estimator, keys, on_axes)
            if self.interpolate:
                by_row = interpolated(by_row, logit_shifts(estimator, keys, on_axes))
            by_row["status"][is_cut] = _STATUSES.index("cut")
            for suffix in _SUFFIXES:
                values = by_row["mean" if suffix == "p" else suffix]
                array = to_arrow(Values(values, keys >= 0 if suffix == "n" else None), len(keys))
                if suffix == "status":
                    array = pa.DictionaryArray.from_arrays(array, list(_STATUSES))
                columns[f"{name}_{suffix}"] = array
            if self.seed is not None:
                chances = np.concatenate([_uniform(self.seed, name, rows) for rows in batches])
                columns[f"{name}_drawn"] = pa.array(chances < by_row["mean"])
            counts.append(np.bincount(by_row["status"], minlength=len(_STATUSES)))
        return Annotations(columns, np.array(counts))

    def _values(self, batches: Sequence[Rows]) -> list[Values]:
        """Return the rows' values on each axis that has bins."""
        return [
            Values(np.concatenate([rows.floats(expression) for rows in batches]))
            if isinstance(axis, Bins)
            else NULL
            for axis, expression in zip(self.locator.grid.axes, self.locator.axes, strict=True)
        ]

    def notes(self, counts: Ints) -> list[str]:
        notes = [f"Pixels from {self.locator.place.origin}"] if self.locator.place else []
        if self.unused_where:
            notes.append(
                f"All rows count as parent rows: the catalog lacks columns of the job's `where` "
                f"({self.unused_where}). --where gives another."
            )
        for name, by_status in zip(self.estimators, counts, strict=True):
            words = (f"{n:,} {status}" for n, status in zip(by_status, _STATUSES, strict=True) if n)
            notes.append(f"{name}: {', '.join(words)}")
        return notes


def _uniform(seed: int, subsample: str, rows: Rows) -> Floats:
    """Return a random number for each row, which depends only on its file and its place there."""
    names = (zlib.crc32(text.encode(errors="replace")) for text in (subsample, rows.file))
    bits = np.random.PCG64([seed, *names]).advance(rows.start)
    return np.random.Generator(bits).random(rows.length)
