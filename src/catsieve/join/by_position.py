"""A join by position, in which each table row goes to its nearest catalog row."""

import math
from collections.abc import Callable, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Run
from catsieve.arrays import Bools, Floats, Ints, starts_run
from catsieve.binding.binder import Binder
from catsieve.binding.positions import Position, bind_position
from catsieve.catalog.source import BATCH_ROWS, field
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.sphere import SKY_DEGREES, arc, vectors
from catsieve.expression.tree import Expression, Literal, columns_of
from catsieve.join.motion import Moved, bind_motion, drift_of
from catsieve.join.nearest import Nearest, fine_order, spots
from catsieve.join.record import TableAccount
from catsieve.join.spec import TableSection
from catsieve.join.table import MAX_ROWS, Loaded, SecondTable
from catsieve.spec.base import degrees_in
from catsieve.storage.staging import Staging

_SEPARATION = field("separation", pa.float64(), "arcsec")
_SEPARATION_BINS = 40
_WIDEST = 10  # degrees
_CROWDED = 1.7  # candidates in the mean, at which most rows have several


def _best_of_each(groups: Any, *costs: Any) -> Ints:
    """Return the place of each group's least entry, by one cost after another, in group order."""
    order = np.argsort(groups, kind="stable")
    is_first = starts_run(groups[order])
    contested = np.flatnonzero(~(is_first & np.append(is_first[1:], True)[: len(order)]))
    rivals = order[contested]
    order[contested] = rivals[np.lexsort([key[rivals] for key in (*costs[::-1], groups)])]
    return order[is_first]


class ByPosition(SecondTable):
    def __init__(self, name: str, section: TableSection, binder: Binder, own: Position) -> None:
        super().__init__(name, section, binder)
        self.own = own
        self._motion = bind_motion(binder, section, self.keys)
        if self._motion and self._motion.pmra.columns & set(columns_of(own.expressions)):
            if section.epoch:
                raise self._error("`match` moves the rows already. Remove that, or `epoch`.")
            self._motion = None
        if self._motion and section.epoch:
            self.own = Moved(**vars(own), motion=self._motion, epoch=section.epoch)
            # The matches can still show that this epoch is wrong.
            self._motion = replace(self._motion, epoch=Literal(section.epoch))
        self._radius = degrees_in(section.within or "")
        self._position = bind_position(
            self.table, section.coordinates(), self.keys, section.unit, f"join.{name}"
        )
        candidates = binder.catalog.rows * math.pi * self._radius**2 / SKY_DEGREES
        if self._radius > _WIDEST:
            raise self._error(
                f"beyond {_WIDEST} deg, most rows would have several candidates. Narrow `within`."
            )
        if candidates > _CROWDED and not section.reuse:
            raise self._too_wide()
        self._make_columns(self.own.expressions, _SEPARATION)

    @property
    def own_expressions(self) -> list[Expression]:
        return [*self.own.expressions, *(self._motion.expressions if self._motion else ())]

    def _too_wide(self) -> JobError:
        return self._error(
            f"within {self.section.within}, most rows would have several candidates, so a match "
            "would mean little. Narrow `within`; or, for one "
            "table row to serve several, set `reuse: true`."
        )

    def _store_by_pixel(self, staging: Staging, loaded: Loaded) -> Ints:
        """Leave the table's positions in order of pixel, and return that order."""
        ra, dec = loaded.keys
        pixels = Sky(fine_order(self._radius)).from_icrs(ra, dec)
        self._missing = int(np.count_nonzero(pixels < 0))
        by_pixel = np.argsort(pixels, kind="stable")[self._missing :]
        if self.section.reuse:
            # Of the rows at one position, only the best can be taken.
            best = _best_of_each(
                spots(ra[by_pixel], dec[by_pixel]), loaded.costs[by_pixel], by_pixel
            )
            by_pixel = by_pixel[np.sort(best)]
        staging.save(self.prepared.path("pixels"), pixels[by_pixel])
        directions = np.empty((len(by_pixel), 3))
        for start in range(0, len(by_pixel), BATCH_ROWS):  # which keeps the temporaries small
            rows = by_pixel[start : start + BATCH_ROWS]
            directions[start : start + BATCH_ROWS] = vectors(ra[rows], dec[rows]).T
        staging.save(self.prepared.path("vectors"), directions)
        return by_pixel

    def prepare(self, run: Run, used: Set[Expression]) -> None:
        """Match the table in a pass of its own, and leave it sorted by the catalog's rows."""
        staging = run.staging
        loaded = self._load(used, self._position.expressions, self._position.icrs)
        files = self.catalog.files
        self.prepared.file_numbers = {self.catalog.label(file): at for at, file in enumerate(files)}
        by_pixel = self._store_by_pixel(staging, loaded)
        loaded.keys.clear()
        pa.default_memory_pool().release_unused()  # or the workers' memory comes on top of it
        reuse = bool(self.section.reuse)
        nearest = Nearest(self.own, self._motion, self._radius, reuse, self.prepared, staging)
        found = run.engine.reduce(f"Matching {self.name}", nearest, self.catalog.chunks)
        if found.pairs > 2 * MAX_ROWS:
            raise self._error(f"there are more matches than the limit of {2 * MAX_ROWS:,}.")

        def found_as(field: str) -> Any:
            """Return one field, which takes far less memory than all of them at once."""
            return np.concatenate([np.load(staging.root / f)[field].copy() for f in found.files])

        # Each pair is a row of the table, and the key of a catalog row: its file and its number.
        rows = by_pixel[found_as("row")]
        chords = found_as("chord")
        keys = found_as("key")
        if not self.section.reuse:
            is_nearest = self._are_nearest(len(loaded), rows, chords, keys, found_as)
            rows = rows[is_nearest]
            chords = chords[is_nearest]
            keys = keys[is_nearest]
        # Each catalog row keeps one of the table rows that claim it.
        taken = _best_of_each(keys, loaded.costs[rows], chords, rows)
        separations = 3600 * arc(chords[taken])
        columns = {name: column.take(rows[taken]) for name, column in loaded.columns.items()}
        self._store(staging, keys[taken], columns | {"separation": pa.array(separations)})

        matched, rows_used = (
            int(np.count_nonzero(np.bincount(some))) for some in (rows, rows[taken])
        )
        # The rows about a table row include its own counterparts, which are no strangers.
        strangers = max(found.crowding - len(rows) / nearest.coarse_area, 0)
        radius = 3600 * self._radius
        counts, _ = np.histogram(np.minimum(separations, radius), _SEPARATION_BINS, (0, radius))
        self.account = TableAccount(
            paths=self.patterns,
            units=self.used_units,
            read=loaded.read,
            cut=loaded.read - len(loaded),
            unmatched=len(loaded) - matched,
            lost=matched - rows_used,
            used=rows_used,
            missing=self._missing,
            catalog_missing=found.missing,
            chance=strangers * math.pi * self._radius**2,
            radius=radius,
            separations=counts.tolist(),
            epoch=self.section.epoch,
            unmoved=found.unmoved if self.section.epoch else 0,
            drift=drift_of(found.sample, self._radius, found.fastest),
        )

    def _are_nearest(
        self,
        table_rows: int,
        rows: Ints,
        chords: Floats,
        keys: Ints,
        found_as: Callable[[str], Any],
    ) -> Bools:
        """Return which pairs are at a table row's nearest spot. Each block gave its own."""
        marks = found_as("spot")
        winners = _best_of_each(rows, chords, keys)
        nearest_spots = np.zeros(table_rows, marks.dtype)
        nearest_spots[rows[winners]] = marks[winners]
        is_nearest = marks == nearest_spots[rows]
        crowded = np.count_nonzero(np.bincount(rows[found_as("is_crowded") | ~is_nearest]))
        if crowded > max(table_rows / 2, 10):
            raise self._too_wide()
        return is_nearest
