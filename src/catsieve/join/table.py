"""One second table: binding it, and the steps that match its rows to the catalog's."""

import math
import shutil
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Run
from catsieve.arrays import Floats, Ints
from catsieve.binding.binder import Binder, refuse_padded
from catsieve.binding.ids import IdCheck, comparable
from catsieve.binding.positions import Position, bind_position
from catsieve.catalog import memory
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.catalog.source import BATCH_ROWS
from catsieve.cube.sky import Sky
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.errors import CatsieveError, JobError
from catsieve.expression.sphere import arc, vectors
from catsieve.expression.tree import Expression, Rows, columns_of
from catsieve.expression.values import from_arrow
from catsieve.join.columns import Found, Joined, Match, Prepared
from catsieve.join.nearest import SKY_DEGREES, Nearest, fine_order
from catsieve.join.record import TableAccount
from catsieve.join.spec import TableSection
from catsieve.spec.base import degrees_in
from catsieve.storage.staging import Staging

MAX_ROWS = 50_000_000
_SEPARATION = pa.field("separation", pa.float64())
_SEPARATION_BINS = 40
_WIDEST = 10  # degrees
_CROWDED = 1.7  # candidates in the mean, at which most rows have several


@dataclass(frozen=True)
class _Loaded:
    """The table's rows that pass its `where`."""

    read: int
    keys: list[Any]  # the ids and which are present, or the two coordinates
    best: Floats
    columns: dict[str, pa.Array]  # those that the job uses

    def __len__(self) -> int:
        return len(self.best)


class SecondTable:
    """What a join by id and one by position have in common."""

    own_id: Expression | None = None

    def __init__(self, name: str, section: TableSection, binder: Binder) -> None:
        self.name, self.section, self.keys = name, section, ("join", name)
        self.prepared, self._document = Prepared(), binder.document
        if isinstance(section.catalog, tuple):
            catalog = binder.find(section.catalog, section.read, (*self.keys, "catalog"))
            self.files = catalog.files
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
        self._joined: dict[str, Joined] = {}

    def _refuse_large(self, rows: int) -> None:
        if rows > MAX_ROWS:
            raise self._error(f"the table is past the limit of {MAX_ROWS:,} rows.")

    def _error(self, message: str) -> JobError:
        return JobError(f"{self._document.place(*self.keys, named=True)}: {message}")

    def define(self, binder: Binder, *extra: pa.Field) -> None:
        """Let the job's expressions use `<name>.<column>`."""
        self.match = Match(self.name, self.prepared, self.own_id)
        for column in self.table.catalog.columns:
            try:
                (kept,) = self.table.kept([column], self.keys, ()).values()
                self._joined[column] = Joined(self.match, kept.field)
            except CatsieveError as error:
                binder.scope.spoil(f"{self.name}.{column}", JobError(str(error)))
        for column in extra:
            self._joined[column.name] = Joined(self.match, column)
        for column, joined in self._joined.items():
            binder.scope.define(f"{self.name}.{column}", joined)
        binder.scope.define(f"{self.name}.found", Found(self.match))

    def _load(
        self, needs: Sequence[Expression], keys_of: Callable[[Rows], Sequence[Any]]
    ) -> _Loaded:
        fields = [
            j.field for j in self._joined.values() if j.is_used and j.field is not _SEPARATION
        ]
        names = {*columns_of([*needs, self._where, self._best]), *(used.name for used in fields)}
        read, keys, best, batches = 0, [], [], []
        for chunk in self.table.catalog.chunks:
            for rows in chunk.batches(sorted(names)):
                self._refuse_large(read := read + rows.length)
                passes = rows.true(self._where) if self._where else np.ones(rows.length, np.bool_)
                keys.append([column[passes] for column in keys_of(rows)])
                best.append(
                    rows.floats(self._best)[passes] if self._best else np.zeros(passes.sum())
                )
                arrays: Any = rows.arrays
                batches.append([arrays[f.name].filter(passes).cast(f.type) for f in fields])
        if not sum(map(len, best)):
            raise self._error(f"of its {read:,} rows, none passes its `where`.")
        by_column = map(pa.concat_arrays, zip(*batches, strict=True))
        return _Loaded(
            read,
            [np.concatenate(column) for column in zip(*keys, strict=True)],
            np.nan_to_num(np.concatenate(best), nan=-np.inf),
            dict(zip((used.name for used in fields), by_column, strict=True)),
        )

    def _store(self, staging: Staging, keys: Any, columns: dict[str, pa.Array]) -> None:
        staging.save(self.prepared.path("keys"), keys)
        batch = pa.record_batch(columns)
        with (
            staging.write(self.prepared.path("table")) as draft,
            pa.ipc.new_file(str(draft), batch.schema) as file,
        ):
            file.write_batch(batch)


def _firsts(ordered: Any) -> Any:
    """Return which of some sorted values differ from the one before."""
    return np.append(np.ones(min(len(ordered), 1), np.bool_), ordered[1:] != ordered[:-1])


def _best_of_each(groups: Ints, *costs: Any) -> Ints:
    """Return the place of each group's least entry, by one cost after another, in group order."""
    order = np.argsort(groups, kind="stable")
    is_first = _firsts(groups[order])
    contested = np.flatnonzero(~(is_first & np.append(is_first[1:], True)[: len(order)]))
    rivals = order[contested]
    order[contested] = rivals[np.lexsort([key[rivals] for key in (*costs[::-1], groups)])]
    return order[is_first]


class ById(SecondTable):
    def __init__(self, name: str, section: TableSection, binder: Binder, parent: Binder) -> None:
        super().__init__(name, section, binder)
        check, column = IdCheck(), section.column or ""
        self._id = self.table.column(column, (*self.keys, "column"), check)
        if section.match:
            self.own_id = parent.expression(section.match[0], (*self.keys, "match"), check)
        else:
            self.own_id = parent.column(column, (*self.keys, "column"), check)
        with binder.document.at(*self.keys):
            refuse_padded(self.table.catalog, self._id)
            refuse_padded(binder.catalog, self.own_id)
        self.define(binder)

    def prepare(self, staging: Staging) -> "Meeting":
        """Leave the table sorted by id, and return the pass that notes which ids are met."""
        loaded = self._load([self._id], lambda rows: comparable(rows[self._id], rows.length))
        ids, present = loaded.keys
        order = np.flatnonzero(present)
        order = order[np.lexsort((-loaded.best[order], ids[order]))]
        is_first = _firsts(ids[order])
        if not self._best:
            self._refuse_differing(loaded, order, np.flatnonzero(~is_first))
        chosen = order[is_first]
        self._store(staging, ids[chosen], {n: c.take(chosen) for n, c in loaded.columns.items()})
        self._counts = (
            loaded.read,
            len(loaded),
            np.diff(np.flatnonzero(is_first), append=len(order)),
        )
        return Meeting(self.match, staging)

    def _refuse_differing(self, loaded: _Loaded, order: Ints, repeats: Ints) -> None:
        for name, column in loaded.columns.items():
            later, earlier = (from_arrow(column.take(order[at])) for at in (repeats, repeats - 1))
            both = later.present() & earlier.present()
            if np.any(
                (later.present() != earlier.present()) | (both & (later.data != earlier.data))
            ):
                raise self._error(
                    f'rows of one id differ in "{name}". Say which to take, as in `best: snr`.'
                )

    def account(self, staging: Staging, met: "Met") -> TableAccount:
        read, kept, rows_by_id = self._counts
        is_met = np.zeros(len(rows_by_id), np.bool_)
        for name in met.files:
            is_met[np.load(staging.root / name)] = True
        matched, used = int(rows_by_id[is_met].sum()), int(is_met.sum())
        return TableAccount(
            read=read, cut=read - kept, unmatched=kept - matched, lost=matched - used, used=used
        )


@dataclass(frozen=True)
class Met(Partial):
    files: list[str]  # of places in the prepared table


@dataclass(frozen=True)
class Meeting(Reduction[Met]):
    match: Match
    staging: Staging

    partial_type = Met

    @property
    def expressions(self) -> list[Expression]:
        return [self.match]

    def start(self, chunk: int) -> Tally[Met]:
        return _Noting(self, chunk)

    def merge(self, left: Met, right: Met) -> Met:
        return Met(left.files + right.files)

    def files(self, sums: Met) -> list[str]:
        return sums.files


class _Noting:
    def __init__(self, meeting: Meeting, chunk: int) -> None:
        self._meeting, self._path = meeting, meeting.match.prepared.path(f"met{chunk}")
        self._places = [np.empty(0, np.uint32)]

    def add(self, rows: Rows) -> None:
        places = rows.value(self._meeting.match)
        self._places.append(places.data[places.valid].astype(np.uint32))

    def finish(self) -> Met:
        self._meeting.staging.save(self._path, np.concatenate(self._places))
        return Met([self._meeting.staging.name_of(self._path)])


class ByPosition(SecondTable):
    def __init__(self, name: str, section: TableSection, binder: Binder, own: Position) -> None:
        super().__init__(name, section, binder)
        self.own, self._radius = own, degrees_in(section.within or "")
        texts = {"ra": section.ra or "ra", "dec": section.dec or "dec"}
        self._position = bind_position(self.table, texts, self.keys)
        candidates = binder.catalog.rows * math.pi * self._radius**2 / SKY_DEGREES
        if candidates > _CROWDED or self._radius > _WIDEST:
            raise self._too_wide()
        self.define(binder, _SEPARATION)

    def _too_wide(self) -> JobError:
        return self._error(
            f"within {self.section.within}, most rows would have several candidates, so a match "
            "would mean little. Narrow `within`."
        )

    def _store_by_pixel(self, staging: Staging, ra: Floats, dec: Floats) -> Ints:
        """Leave the table's positions in order of pixel, and return that order."""
        pixels = Sky(fine_order(self._radius)).from_icrs(ra, dec)
        by_pixel = np.argsort(pixels, kind="stable")[np.count_nonzero(pixels < 0) :]
        staging.save(self.prepared.path("pixels"), pixels[by_pixel])
        directions = np.empty((len(by_pixel), 3))
        for start in range(0, len(by_pixel), BATCH_ROWS):  # which keeps the temporaries small
            rows = by_pixel[start : start + BATCH_ROWS]
            directions[start : start + BATCH_ROWS] = vectors(ra[rows], dec[rows]).T
        staging.save(self.prepared.path("vectors"), directions)
        return by_pixel

    def prepare(self, run: Run) -> TableAccount:
        """Match the table in a pass of its own, and leave it sorted by the catalog's rows."""
        loaded, staging = self._load(self._position.expressions, self._position.icrs), run.staging
        by_pixel = self._store_by_pixel(staging, *loaded.keys)
        loaded.keys.clear()
        pa.default_memory_pool().release_unused()  # or the workers' memory comes on top of it
        nearest = Nearest(self.own, self._radius, self.prepared, staging)
        found = run.engine.reduce(f"Matching {self.name}", nearest, run.catalog.chunks)

        def found_as(field: str) -> Any:
            """Return one field, which takes far less memory than all of them at once."""
            return np.concatenate([np.load(staging.root / f)[field].copy() for f in found.files])

        # A table row near the border of two blocks has a nearest row in each.
        places = found_as("row")
        crowded = np.count_nonzero(np.bincount(places, 1 + np.isfinite(found_as("second"))) > 1)
        if crowded > max(len(loaded) / 2, 10):
            raise self._too_wide()
        chords, keys = found_as("first"), found_as("key")
        order = _best_of_each(places, chords, keys)
        matched, rows, chords, keys = (
            len(order),
            by_pixel[places[order]],
            chords[order],
            keys[order],
        )
        del places, by_pixel
        order = _best_of_each(keys, -loaded.best[rows], chords, rows)
        separations, radius = 3600 * arc(chords[order]), 3600 * self._radius
        columns = {name: column.take(rows[order]) for name, column in loaded.columns.items()}
        self._store(staging, keys[order], columns | {"separation": pa.array(separations)})
        # The rows about a table row include its own counterpart, which is no stranger.
        strangers = max(found.crowding - matched / nearest.coarse_area, 0)
        counts, _ = np.histogram(np.minimum(separations, radius), _SEPARATION_BINS, (0, radius))
        return TableAccount(
            read=loaded.read,
            cut=loaded.read - len(loaded),
            unmatched=len(loaded) - matched,
            lost=matched - len(order),
            used=len(order),
            chance=strangers * math.pi * self._radius**2,
            radius=radius,
            separations=counts.tolist(),
        )
