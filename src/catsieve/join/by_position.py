"""A join by position, in which each table row goes to its nearest catalog row."""

import math
from collections.abc import Set
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.analysis.base import Run
from catsieve.arrays import Floats, Ints
from catsieve.binding.binder import Binder
from catsieve.binding.positions import Position, bind_position
from catsieve.catalog.source import BATCH_ROWS, field
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.sphere import SKY_DEGREES, arc, vectors
from catsieve.expression.tree import Expression
from catsieve.join.nearest import Nearest, fine_order
from catsieve.join.record import TableAccount
from catsieve.join.spec import TableSection
from catsieve.join.table import SecondTable, firsts
from catsieve.spec.base import degrees_in
from catsieve.storage.staging import Staging

_SEPARATION = field("separation", pa.float64(), "arcsec")
_SEPARATION_BINS = 40
_WIDEST = 10  # degrees
_CROWDED = 1.7  # candidates in the mean, at which most rows have several


def _best_of_each(groups: Ints, *costs: Any) -> Ints:
    """Return the place of each group's least entry, by one cost after another, in group order."""
    order = np.argsort(groups, kind="stable")
    is_first = firsts(groups[order])
    contested = np.flatnonzero(~(is_first & np.append(is_first[1:], True)[: len(order)]))
    rivals = order[contested]
    order[contested] = rivals[np.lexsort([key[rivals] for key in (*costs[::-1], groups)])]
    return order[is_first]


class ByPosition(SecondTable):
    def __init__(self, name: str, section: TableSection, binder: Binder, own: Position) -> None:
        super().__init__(name, section, binder)
        self.own = own
        self._radius = degrees_in(section.within or "")
        texts = {"ra": section.ra or "ra", "dec": section.dec or "dec"}
        self._position = bind_position(self.table, texts, self.keys)
        candidates = binder.catalog.rows * math.pi * self._radius**2 / SKY_DEGREES
        if candidates > _CROWDED or self._radius > _WIDEST:
            raise self._too_wide()
        self._make_columns(_SEPARATION)

    @property
    def own_expressions(self) -> list[Expression]:
        return self.own.expressions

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

    def prepare(self, run: Run, used: Set[Expression]) -> None:
        """Match the table in a pass of its own, and leave it sorted by the catalog's rows."""
        staging = run.staging
        loaded = self._load(used, self._position.expressions, self._position.icrs)
        files = self.catalog.files
        self.prepared.file_numbers = {self.catalog.label(file): at for at, file in enumerate(files)}
        by_pixel = self._store_by_pixel(staging, *loaded.keys)
        loaded.keys.clear()
        pa.default_memory_pool().release_unused()  # or the workers' memory comes on top of it
        nearest = Nearest(self.own, self._radius, self.prepared, staging)
        found = run.engine.reduce(f"Matching {self.name}", nearest, self.catalog.chunks)

        def found_as(field: str) -> Any:
            """Return one field, which takes far less memory than all of them at once."""
            return np.concatenate([np.load(staging.root / f)[field].copy() for f in found.files])

        # A table row near the border of two blocks has a nearest row in each.
        places = found_as("row")
        crowded = np.count_nonzero(np.bincount(places, 1 + np.isfinite(found_as("second"))) > 1)
        if crowded > max(len(loaded) / 2, 10):
            raise self._too_wide()
        chords = found_as("first")
        keys = found_as("key")
        order = _best_of_each(places, chords, keys)
        matched = len(order)
        rows = by_pixel[places[order]]
        chords = chords[order]
        keys = keys[order]
        del places, by_pixel
        order = _best_of_each(keys, -loaded.best[rows], chords, rows)
        separations = 3600 * arc(chords[order])
        radius = 3600 * self._radius
        columns = {name: column.take(rows[order]) for name, column in loaded.columns.items()}
        self._store(staging, keys[order], columns | {"separation": pa.array(separations)})
        # The rows about a table row include its own counterpart, which is no stranger.
        strangers = max(found.crowding - matched / nearest.coarse_area, 0)
        counts, _ = np.histogram(np.minimum(separations, radius), _SEPARATION_BINS, (0, radius))
        self.account = TableAccount(
            paths=self.patterns,
            read=loaded.read,
            cut=loaded.read - len(loaded),
            unmatched=len(loaded) - matched,
            lost=matched - len(order),
            used=len(order),
            chance=strangers * math.pi * self._radius**2,
            radius=radius,
            separations=counts.tolist(),
        )
