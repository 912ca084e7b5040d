"""The pass that finds each table row's nearest catalog row.

The table is sorted by HEALPix pixel, so a block of the catalog loads only the part that it can
reach. Only catalog rows in a small pixel beside one of those go into a k-d tree.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.binding.positions import Position
from catsieve.cube.sky import Sky
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.expression.sphere import SKY_DEGREES, chord, vectors
from catsieve.expression.tree import Expression, Rows
from catsieve.join.columns import Prepared
from catsieve.storage.staging import Staging

NEAR = np.dtype([("row", "i8"), ("key", "i8"), ("first", "f8"), ("second", "f8")])

_BLOCK_ROWS = 1 << 19
# The highest orders of the two kinds of pixel.
_COARSE = 9
_FINE = 17


def fine_order(radius: float) -> int:
    """Return an order at which all within the radius of a pixel is in it or in a neighbour."""
    return min(int(math.log2(math.sqrt(SKY_DEGREES / 12) / (3 * radius))), _FINE)


def _distinct(pixels: Ints) -> Ints:
    ordered = np.sort(pixels[np.diff(pixels, prepend=-9) != 0])
    return ordered[np.diff(ordered, prepend=-9) != 0]


def _with_neighbours(pixels: Ints, order: int) -> Ints:
    import healpy

    around = healpy.get_all_neighbours(2**order, pixels, nest=True)
    return _distinct(np.append(pixels, around[around >= 0]))


@dataclass(frozen=True)
class Neighbours(Partial):
    files: list[str]  # each an array of `NEAR`: a table row, and the chords to its two nearest
    crowding: float  # the catalog's rows in a square degree about each table row, summed


@dataclass(frozen=True)
class Nearest(Reduction[Neighbours]):
    position: Position  # the catalog's
    radius: float
    prepared: Prepared
    staging: Staging

    partial_type = Neighbours

    @property
    def expressions(self) -> list[Expression]:
        return self.position.expressions

    @property
    def coarse(self) -> int:
        return min(fine_order(self.radius), _COARSE)

    @property
    def coarse_area(self) -> float:
        return SKY_DEGREES / len(Sky(self.coarse))

    def start(self, chunk: int) -> Tally[Neighbours]:
        return _Search(self, chunk)

    def merge(self, left: Neighbours, right: Neighbours) -> Neighbours:
        return Neighbours(left.files + right.files, left.crowding + right.crowding)

    def files(self, sums: Neighbours) -> list[str]:
        return sums.files


class _Search:
    def __init__(self, nearest: Nearest, chunk: int) -> None:
        self._nearest = nearest
        self._chunk = chunk
        self._crowding = 0.0
        self._order = fine_order(nearest.radius)
        self._waiting: list[tuple[Floats, Floats, Ints]] = []
        self._found: list[Any] = [np.empty(0, NEAR)]

    def add(self, rows: Rows) -> None:
        keys = self._nearest.prepared.first_key(rows) + np.arange(rows.length)
        self._waiting.append((*self._nearest.position.icrs(rows), keys))
        if sum(len(keys) for _, _, keys in self._waiting) >= _BLOCK_ROWS:
            self._search()

    def _search(self) -> None:
        from scipy.spatial import KDTree

        nearest = self._nearest
        ra, dec, keys = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting = []
        pixels = Sky(self._order).from_icrs(ra, dec)
        table_pixels = nearest.prepared.array("pixels")
        shift = 2 * (self._order - nearest.coarse)
        counts = np.bincount(pixels[pixels >= 0] >> shift)
        occupied = np.flatnonzero(counts)
        reached = _with_neighbours(occupied, nearest.coarse)
        starts, stops = (np.searchsorted(table_pixels, (reached + end) << shift) for end in (0, 1))
        sizes = stops - starts
        if not len(
            candidates := np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        ):
            return
        inside = reached < len(counts)
        self._crowding += np.sum(sizes[inside] * counts[reached[inside]]) / nearest.coarse_area

        beside = _with_neighbours(_distinct(table_pixels[candidates]), self._order)
        near = beside[np.minimum(np.searchsorted(beside, pixels), len(beside) - 1)] == pixels
        tree = KDTree(vectors(ra[near], dec[near]).T, compact_nodes=False, balanced_tree=False)
        most = chord(nearest.radius) * (1 + 1e-12)
        chords, places = tree.query(nearest.prepared.array("vectors")[candidates], 2, 0, 2, most)
        has = np.isfinite(chords[:, 0])
        columns = [candidates[has], keys[near][places[has, 0]], *chords[has].T]
        self._found.append(np.rec.fromarrays(columns, NEAR))

    def finish(self) -> Neighbours:
        if self._waiting:
            self._search()
        staging = self._nearest.staging
        path = self._nearest.prepared.path(f"near{self._chunk}")
        staging.save(path, np.concatenate(self._found))
        return Neighbours([staging.name_of(path)], float(self._crowding))
