"""Giving the rows of any catalog the values of a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.analysis.base import Annotations, Annotator
from catsieve.arrays import Floats, Ints
from catsieve.cube.noise import Noise
from catsieve.expression.tree import Expression, Rows, columns_of
from catsieve.expression.values import Values, to_arrow
from catsieve.functions.average import AverageSums
from catsieve.functions.base import Function
from catsieve.functions.estimators import STATUSES
from catsieve.functions.points import Points
from catsieve.selection.locator import Locator
from catsieve.storage.record import Average

ROW_STATUSES = (*STATUSES, "cut")
_HAS_CELL = [STATUSES.index(status) for status in ("ok", "empty", "unphysical")]


@dataclass(frozen=True)
class Thinning:
    """A random number for each row, which no other file or row of the catalog can change."""

    seed: int
    file_names: Mapping[str, str]  # by the catalog's labels, which depend on the other files

    def chances(self, name: str, rows: Rows, points: Points) -> Floats:
        # A row's own values keep apart the files of one name that lie in different folders.
        first = rows.start * max(rows.candidates, 1)
        marks = np.arange(first, first + rows.length).astype(np.uint64)
        for numbers in points.as_floats():
            marks = marks * np.uint64(0x9E3779B97F4A7C15) + np.nan_to_num(numbers).view(np.uint64)
        noise = Noise.seeded(self.seed, 1).of(ascii([name, self.file_names[rows.file]]))
        return noise.uniform(marks.view(np.int64))[:, 0]


@dataclass(frozen=True)
class FunctionAnnotator(Annotator):
    functions: Mapping[str, Function]  # by the stem of their columns. They share a grid
    locator: Locator
    where: Sequence[Expression]  # all of which a row of the parent passes
    absent: Sequence[str]  # the columns for lack of which some terms of `where` are left out
    level: float
    interpolate: bool
    thinning: Thinning | None
    average_draws: int = 0  # for the error of each function's average, if that is wanted

    def _suffixes(self, function: Function) -> list[str]:
        suffixes = ["p", "low", "high", "syst", "n", "status", "weight", "drawn"]
        unwanted = {
            "syst": not function.variation_names,
            "n": not function.can_be_summed,
            "weight": not function.is_probability,
            "drawn": self.thinning is None,
        }
        return [suffix for suffix in suffixes if not unwanted.get(suffix)]

    @property
    def names(self) -> list[str]:
        functions = self.functions.items()
        return [f"{name}_{end}" for name, function in functions for end in self._suffixes(function)]

    @property
    def labels(self) -> dict[str, Sequence[str]]:
        return {f"{name}_status": ROW_STATUSES for name in self.functions}

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self.where, *self.locator.expressions]

    @property
    def any_unit(self) -> list[str]:
        return columns_of(self.locator.place.expressions) if self.locator.place else []

    def annotate(self, batches: Sequence[Rows]) -> Annotations:
        # A value meets the edges in its own precision, so only batches of one type are joined.
        def types(rows: Rows) -> list[Any]:
            return [getattr(rows[axis].data, "dtype", None) for axis in self.locator.axes.values()]

        parts = [self._annotate(list(alike)) for _, alike in groupby(batches, types)]
        columns = {name: pa.concat_arrays([p.columns[name] for p in parts]) for name in self.names}
        return Annotations(columns, np.sum([part.sums for part in parts], axis=0))

    def _annotate(self, batches: Sequence[Rows]) -> Annotations:
        by_batch = [self.locator.points(rows) for rows in batches]
        points = Points.joined(by_batch)
        is_kept = np.ones(points.length, np.bool_)
        for term in self.where:
            is_kept &= np.concatenate([rows.true(term) for rows in batches])
        if not is_kept.all():
            points = points.take(np.flatnonzero(is_kept))

        def of_all_rows(values: NDArray[Any], when_cut: Any) -> NDArray[Any]:
            if points.length == len(is_kept):
                return values
            whole = np.full(len(is_kept), when_cut, values.dtype)
            whole[is_kept] = values
            return whole

        columns: dict[str, pa.Array] = {}
        sums = []
        for name, function in self.functions.items():
            described = function.describe(points, self.level, self.interpolate)
            status = of_all_rows(described["status"], ROW_STATUSES.index("cut"))
            values = {
                "p": Values(of_all_rows(described["mean"], np.nan)),
                "low": Values(of_all_rows(described["low"], np.nan)),
                "high": Values(of_all_rows(described["high"], np.nan)),
                "n": Values(of_all_rows(described["n"], 0), np.isin(status, _HAS_CELL)),
            }
            if "syst" in described:
                values["syst"] = Values(of_all_rows(described["syst"], np.nan))
            if function.is_probability:
                weights = function.weights(points, counted=True)
                values["weight"] = Values(of_all_rows(weights, np.nan))
            if self.thinning:
                pairs = zip(batches, by_batch, strict=True)
                chances = np.concatenate([self.thinning.chances(name, *pair) for pair in pairs])
                values["drawn"] = Values(chances < values["p"].data)
            arrays = {suffix: to_arrow(column, len(status)) for suffix, column in values.items()}
            arrays["status"] = pa.DictionaryArray.from_arrays(status, list(ROW_STATUSES))
            columns |= {f"{name}_{end}": arrays[end] for end in self._suffixes(function)}
            sums.append(self._sums(function, points, status))
        return Annotations(columns, np.array(sums))

    def _sums(self, function: Function, points: Points, status: Ints) -> Floats:
        """Return the rows of each status, and then any sums for the average."""
        counts = np.bincount(status, minlength=len(ROW_STATUSES)).astype(np.float64)
        if not self.average_draws:
            return counts
        average = AverageSums.of(function, points, np.ones(points.length), self.average_draws)
        return np.append(counts, average.totals)

    def averages(self, sums: Floats) -> dict[str, Average]:
        pairs = zip(self.functions, sums, strict=True) if self.average_draws else ()
        found = {
            name: AverageSums(own[len(ROW_STATUSES) :], self.average_draws).average()
            for name, own in pairs
        }
        return {name: average for name, average in found.items() if average.rows}

    def notes(self, sums: Floats) -> list[str]:
        notes = [f"Pixels from {self.locator.place.origin}"] if self.locator.place else []
        if self.absent:
            effect = "Only the other terms cut" if self.where else "All rows count as parent rows"
            notes.append(
                f"{effect}: the catalog lacks columns of the job's `where` "
                f"({', '.join(self.absent)}). --where gives another."
            )
        for name, counts in zip(self.functions, sums, strict=True):
            by_status = zip(counts, ROW_STATUSES, strict=False)
            notes.append(
                f"{name}: {', '.join(f'{n:,.0f} {status}' for n, status in by_status if n)}"
            )
        return notes + [f"The average of {n}: {found}" for n, found in self.averages(sums).items()]
