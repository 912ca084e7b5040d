"""One second table that is joined to one catalog: its columns, and reading its rows."""

import shutil
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Run
from catsieve.binding.binder import Binder
from catsieve.binding.columns import ColumnSource
from catsieve.catalog import memory
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File, absolute
from catsieve.errors import CatsieveError, JobError
from catsieve.expression.tree import Expression, Rows, columns_of
from catsieve.join.columns import Found, Joined, Match, Prepared
from catsieve.join.spec import TableSection
from catsieve.storage.staging import Staging

MAX_ROWS = 50_000_000


@dataclass(frozen=True)
class Loaded:
    """The table's rows that pass its `where`."""

    read: int
    keys: list[Any]  # the ids and which are present, or the two coordinates
    costs: Any  # the less, the better by `best`
    columns: dict[str, pa.Array]  # those that the job uses

    def __len__(self) -> int:
        return len(self.costs)


class SecondTable(ABC):
    """What a join by id and one by position have in common."""

    own_id: Expression | None = None

    def __init__(self, name: str, section: TableSection, binder: Binder) -> None:
        self.name = name
        self.section = section
        self.keys = ("join", name)
        self.catalog = binder.catalog  # that it is joined to
        self.prepared = Prepared()
        self.patterns: list[str] = []  # absolute, for `apply` to find it again
        self._document = binder.document
        if isinstance(section.catalog, tuple):
            catalog = binder.find(section.catalog, section.read, (*self.keys, "catalog"))
            self.files = catalog.dependencies
            self.patterns = [absolute(path, binder.document.folder) for path in section.catalog]
        else:
            path = Path(mkdtemp(prefix="catsieve-"), f"{name}.parquet")
            weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
            memory.write(section.catalog, memory.outline(section.catalog).schema.names, path)
            catalog = Catalog.open([File.at(str(path))])
            self.files = [File(memory.NAME, 0, "")]  # with no time, it is never up to date
        self.table = Binder(binder.document, catalog, {})
        self._refuse_large(catalog.rows if catalog.counted else 0)
        self._where = self.table.where(section.where, (*self.keys, "where"))
        self._best = self.table.weight(section.best, (*self.keys, "best"))
        blanks = catalog.blanks(self._best.columns) if self._best else ()
        types = {getattr(rows[self._best].data, "dtype", None) for rows in blanks if self._best}
        self._best_is_whole = types in ({np.dtype(np.int64)}, {np.dtype(np.uint64)})
        # Its expressions, each with where it is stored. The job's names for them are `_meanings`.
        self.columns: dict[Expression, ColumnSource | None] = {}
        self._meanings: dict[str, Expression | JobError] = {}

    @property
    @abstractmethod
    def own_expressions(self) -> list[Expression]:
        """The catalog's id or its position."""

    @abstractmethod
    def prepare(self, run: Run, used: Set[Expression]) -> None:
        """Leave the `used` columns where `Match` and `Joined` look for them."""

    def _refuse_large(self, rows: int) -> None:
        if rows > MAX_ROWS:
            raise self._error(f"the table is past the limit of {MAX_ROWS:,} rows.")

    def _error(self, message: str) -> JobError:
        return JobError(f"{self._document.place(*self.keys, named=True)}: {message}")

    def units(self, used: Set[Expression]) -> dict[str, str]:
        """Return those of the used columns, by the job's names for them."""
        sources = (source for column, source in self.columns.items() if source and column in used)
        return {
            f"{self.name}.{source.name}".casefold(): source.unit
            for source in sources
            if source.unit
        }

    def _make_columns(self, keys: Sequence[Expression], *computed: pa.Field) -> None:
        """Take what the table is matched with: the catalog's id, or its position."""
        settings = self.section.model_dump(exclude={"catalog"})
        signature = repr([self.name, self.patterns, settings, [key.signature for key in keys]])
        self.match = Match(signature, self.prepared, self.own_id)
        for name in self.table.catalog.columns:
            try:
                (kept,) = self.table.kept([name], self.keys, ()).values()
            except CatsieveError as error:
                self._meanings[name] = JobError(str(error))
            else:
                source = ColumnSource(self.table.catalog, name)
                self._add(name, Joined(self.match, kept.field), source)
        for column in computed:
            self._add(column.name, Joined(self.match, column), ColumnSource.computed(column))
        self._add("found", Found(self.match), None)

    def _add(self, name: str, expression: Expression, source: ColumnSource | None) -> None:
        self._meanings[name] = expression
        self.columns[expression] = source

    def define(self, binder: Binder) -> None:
        """Let the binder's expressions use `<name>.<column>`."""
        for name, meaning in self._meanings.items():
            if isinstance(meaning, JobError):
                binder.scope.spoil(f"{self.name}.{name}", meaning)
            else:
                binder.scope.define(f"{self.name}.{name}", meaning)
        binder.joined |= {column: source for column, source in self.columns.items() if source}

    def _load(
        self,
        used: Set[Expression],
        needs: Sequence[Expression],
        keys_of: Callable[[Rows], Sequence[Any]],
    ) -> Loaded:
        self.used_units = self.units(used)
        fields = [
            column.field
            for column, source in self.columns.items()
            if isinstance(column, Joined) and column in used
            if source and source.catalog is self.table.catalog
        ]
        names = {*columns_of([*needs, self._where, self._best]), *(kept.name for kept in fields)}
        read = 0
        keys = []
        costs = []
        batches = []
        for chunk in self.table.catalog.chunks:
            for rows in chunk.batches(sorted(names)):
                self._refuse_large(read := read + rows.length)
                passes = rows.true(self._where) if self._where else np.ones(rows.length, np.bool_)
                keys.append([column[passes] for column in keys_of(rows)])
                costs.append(self._costs(rows)[passes])
                arrays: Any = rows.arrays
                batches.append([arrays[f.name].filter(passes).cast(f.type) for f in fields])
        if not read:
            raise self._error("the table has no rows.")
        if not sum(map(len, costs)):
            raise self._error(f"of its {read:,} rows, none passes its `where`.")
        by_column = map(pa.concat_arrays, zip(*batches, strict=True))
        return Loaded(
            read,
            [np.concatenate(column) for column in zip(*keys, strict=True)],
            np.concatenate(costs),
            dict(zip((kept.name for kept in fields), by_column, strict=True)),
        )

    def _costs(self, rows: Rows) -> Any:
        """Return the reverse of `best`, in which integers stay exact and a missing one is worst."""
        if self._best is None:
            return np.zeros(rows.length, np.int8)
        best = rows[self._best]
        if self._best_is_whole:
            return np.where(best.present(), ~best.data, np.iinfo(best.data.dtype).max)
        return np.where(best.present(), -rows.floats(self._best), np.inf)

    def _store(self, staging: Staging, keys: Any, columns: dict[str, pa.Array]) -> None:
        staging.save(self.prepared.path("keys"), keys)
        batch = pa.record_batch(columns)
        with (
            staging.write(self.prepared.path("table")) as draft,
            pa.ipc.new_file(str(draft), batch.schema) as file,
        ):
            file.write_batch(batch)
