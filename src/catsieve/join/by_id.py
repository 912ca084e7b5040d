"""A join by id. The table is sorted by id, and each batch looks its own up."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.analysis.base import Run
from catsieve.arrays import Bools, Ints, starts_run
from catsieve.binding.binder import Binder, refuse_padded
from catsieve.binding.ids import IdCheck, comparable
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.errors import JobError
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import from_arrow
from catsieve.join.columns import Match
from catsieve.join.record import TableAccount
from catsieve.join.spec import TableSection
from catsieve.join.table import Loaded, SecondTable
from catsieve.storage.staging import Staging


class ById(SecondTable):
    def __init__(self, name: str, section: TableSection, parent: Binder) -> None:
        super().__init__(name, section, parent)
        check = IdCheck()
        column = section.column or ""
        self._id = self.table.column(column, (*self.keys, "column"), check)
        if section.match:
            self.own_id = parent.expression(section.match[0], (*self.keys, "match"), check)
        else:
            self.own_id = parent.column(column, (*self.keys, "column"), check)
        with parent.document.at(*self.keys):
            refuse_padded([*self.table.sources(self._id), *parent.sources(self.own_id)])
        self._make_columns([self.own_id])

    @property
    def own_expressions(self) -> list[Expression]:
        return [self.match]

    def _ids(self, rows: Rows) -> tuple[NDArray[Any], Bools]:
        try:
            return comparable(rows[self._id], rows.length)
        except JobError as error:
            raise self._error(f"in {rows.file}, {error}") from error

    def prepare(self, run: Run, used: Set[Expression]) -> None:
        loaded = self._load(used, [self._id], self._ids)
        ids, present = loaded.keys
        order = np.flatnonzero(present)
        order = order[np.lexsort((loaded.costs[order], ids[order]))]
        is_first = starts_run(ids[order])
        if not self._best:
            self._refuse_differing(loaded, order, np.flatnonzero(~is_first))
        chosen = order[is_first]
        self._store(
            run.staging, ids[chosen], {n: c.take(chosen) for n, c in loaded.columns.items()}
        )
        self._counts = (
            loaded.read,
            len(loaded),
            np.diff(np.flatnonzero(is_first), append=len(order)),
        )

    def _refuse_differing(self, loaded: Loaded, order: Ints, repeats: Ints) -> None:
        for name, column in loaded.columns.items():
            if _differ(column.take(order[repeats]), column.take(order[repeats - 1])):
                raise self._error(
                    f'rows of one id differ in "{name}". Say which to take, as in `best: snr`.'
                )

    def account(self, staging: Staging, found: "MatchedIds") -> TableAccount:
        read, kept, rows_by_id = self._counts
        is_matched = np.zeros(len(rows_by_id), np.bool_)
        for name in found.files:
            is_matched[np.load(staging.root / name)] = True
        matched = int(rows_by_id[is_matched].sum())
        used = int(is_matched.sum())
        return TableAccount(
            paths=self.patterns,
            units=self.used_units,
            read=read,
            cut=read - kept,
            unmatched=kept - matched,
            missing=kept - int(rows_by_id.sum()),
            lost=matched - used,
            used=used,
        )


def _differ(first: pa.Array, second: pa.Array) -> bool:
    if pa.types.is_nested(first.type):
        return not first.equals(second)
    ours, theirs = map(from_arrow, (first, second))
    in_both = ours.present() & theirs.present()
    return bool(
        np.any((ours.present() != theirs.present()) | (in_both & (ours.data != theirs.data)))
    )


@dataclass(frozen=True)
class MatchedIds(Partial):
    files: list[str]  # of places in the prepared table


@dataclass(frozen=True)
class FindMatchedIds(Reduction[MatchedIds]):
    """The pass that notes which of the table's ids the catalog has. Only the summary needs it."""

    match: Match
    staging: Staging

    partial_type = MatchedIds

    @property
    def expressions(self) -> list[Expression]:
        return [self.match]

    def start(self, chunk: int) -> Tally[MatchedIds]:
        return _Finding(self, chunk)

    def merge(self, left: MatchedIds, right: MatchedIds) -> MatchedIds:
        return MatchedIds(left.files + right.files)

    def files(self, sums: MatchedIds) -> list[str]:
        return sums.files


class _Finding:
    def __init__(self, finding: FindMatchedIds, chunk: int) -> None:
        self._finding = finding
        self._path = finding.match.prepared.path(f"found{chunk}")
        self._places = [np.empty(0, np.uint32)]

    def add(self, rows: Rows) -> None:
        places = rows.value(self._finding.match)
        self._places.append(places.data[places.valid].astype(np.uint32))

    def finish(self) -> MatchedIds:
        self._finding.staging.save(self._path, np.concatenate(self._places))
        return MatchedIds([self._finding.staging.name_of(self._path)])
