"""What makes a row a success: a condition, or its id being in a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.arrays import Bools
from catsieve.binding.binder import Binder, condition, read_columns, refuse_padded, side_columns
from catsieve.binding.columns import ColumnSource
from catsieve.binding.ids import IdCheck, comparable, look_up
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.errors import JobError
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values
from catsieve.selection.record import IdListRecord
from catsieve.selection.spec import IdsSection
from catsieve.spec.base import Keys
from catsieve.storage.staging import Staging

MAX_IDS = 50_000_000
_EXAMPLES = 5


class Matcher:
    """Tells which of one chunk's rows are in a subsample."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    def __call__(self, rows: Rows) -> Bools:
        return rows.true(self.expression)

    def finish(self) -> list[Path]:
        """Return the files that it wrote."""
        return []


@dataclass(frozen=True)
class Subsample:
    """The rows for which `expression` is true. Other kinds of subsample extend this one."""

    name: str
    expression: Expression  # what it evaluates on the parent's rows

    @property
    def files(self) -> Sequence[File]:
        return ()

    def prepared(self, staging: Staging) -> "Subsample":
        """Do any work that comes before the scan, and return what is sent to the workers."""
        return self

    def condition(self, staging: Staging) -> Expression:
        """Return what is true for its rows, once it is `prepared`."""
        return self.expression

    def matcher(self, staging: Staging, chunk: int) -> Matcher:
        return Matcher(self.expression)

    def record(self, staging: Staging, chunks: int) -> IdListRecord | None:
        """Return what the scan showed of the subsample, beyond its counts."""
        return None


def bind_subsample(binder: Binder, name: str, given: str | IdsSection) -> Subsample:
    keys = ("selection", "subsamples", name)
    if isinstance(given, IdsSection):
        return IdList.bind(binder, name, given, keys)
    return Subsample(name, binder.expression(given, keys, condition))


@dataclass(frozen=True)
class IdList(Subsample):
    """The rows whose id, `expression`, is in a column of another catalog."""

    catalog: Catalog
    column: Expression
    unsigned: bool

    @classmethod
    def bind(cls, binder: Binder, name: str, section: IdsSection, keys: Keys) -> Self:
        check = IdCheck()
        catalog = binder.find(section.ids, section.read, keys)
        with binder.document.at(*keys):
            if catalog.counted and catalog.rows > MAX_IDS:
                raise JobError(f"the list is past the limit of {MAX_IDS:,} ids.")
            (column,) = side_columns(catalog, [section.column], check)
        unsigned = "u" in check.kinds
        if section.match is None:
            parent_id = binder.column(section.column, (*keys, "column"), check)
        else:
            parent_id = binder.expression(section.match, (*keys, "match"), check)
        with binder.document.at(*keys):
            listed = [ColumnSource(catalog, name) for name in column.columns]
            refuse_padded([*listed, *binder.sources(parent_id)])
        return cls(name, parent_id, catalog, column, unsigned)

    @property
    def files(self) -> Sequence[File]:
        return self.catalog.dependencies

    def prepared(self, staging: Staging) -> "SortedIds":
        """Sort the list once, and leave it where the workers can map it from disk."""
        parts = []
        listed = 0
        for (values,) in read_columns(self.catalog, [self.column]):
            if values.data is not None:
                ids, present = comparable(values, len(values.data))
                parts.append(ids[present])
                if (listed := listed + len(parts[-1])) > MAX_IDS:
                    raise JobError(
                        f'the list of "{self.name}" is past the limit of {MAX_IDS:,} ids.'
                    )
        if not listed:
            raise JobError(f'the list of "{self.name}" holds no id.')
        ids = np.concatenate(parts)
        parts.clear()
        ids.sort()
        prepared = SortedIds(self.name, self.expression, listed, self.unsigned)
        staging.save(prepared.path(staging), ids[np.concatenate([[True], ids[1:] != ids[:-1]])])
        return prepared


@dataclass(frozen=True)
class SortedIds(Subsample):
    listed: int  # with repeats
    unsigned: bool

    def path(self, staging: Staging, chunk: int | None = None) -> Path:
        """Return the file of the distinct ids, or of the places in it that a chunk met."""
        return staging.scratch / f"ids-{self.name}-{'sorted' if chunk is None else chunk}.npy"

    def condition(self, staging: Staging) -> Expression:
        return _IsListed(self.expression, self.path(staging))

    def matcher(self, staging: Staging, chunk: int) -> Matcher:
        return _IdMatcher(self, staging, chunk)

    def record(self, staging: Staging, chunks: int) -> IdListRecord:
        """Store the ids that no chunk met."""
        ids = np.load(self.path(staging), mmap_mode="r")
        unmet = np.ones(len(ids), np.bool_)
        for chunk in range(chunks):
            unmet[np.load(self.path(staging, chunk))] = False
        lacking = np.strings.decode(ids[unmet]) if ids.dtype.kind == "S" else np.array(ids[unmet])
        lacking = lacking.view("uint64") if self.unsigned else lacking
        staging.make("lacking")
        with staging.write(staging.result / "lacking" / f"{self.name}.parquet") as draft:
            pq.write_table(pa.table({"id": lacking}), draft, write_page_checksum=True)
        return IdListRecord(
            listed=self.listed,
            distinct=len(ids),
            lacking=len(lacking),
            examples=lacking[:_EXAMPLES].tolist(),
        )


class _IdMatcher(Matcher):
    def __init__(self, subsample: SortedIds, staging: Staging, chunk: int) -> None:
        super().__init__(subsample.expression)
        self._staging = staging
        self._output = subsample.path(staging, chunk)
        self._ids = np.load(subsample.path(staging), mmap_mode="r")
        self._met = [np.empty(0, np.uint32)]

    def __call__(self, rows: Rows) -> Bools:
        places, is_listed = look_up(self._ids, rows[self.expression], rows.length)
        self._met.append(places[is_listed].astype(np.uint32))
        return is_listed

    def finish(self) -> list[Path]:
        self._staging.save(self._output, np.concatenate(self._met))
        return [self._output]


class _IsListed(Expression):
    def __init__(self, parent_id: Expression, sorted_ids: Path) -> None:
        self._parent_id = parent_id
        self._path = sorted_ids
        self.columns = parent_id.columns
        self.signature = f"{parent_id.signature} in {sorted_ids}"

    def evaluate(self, rows: Rows) -> Values:
        listed = np.load(self._path, mmap_mode="r")
        return Values(look_up(listed, rows[self._parent_id], rows.length)[1])
