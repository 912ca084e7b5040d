"""The pass that finds each table row's nearest catalog rows, or with `reuse` the reverse.

The table is sorted by small HEALPix pixels. Of it and of a block of the catalog, only rows in
neighbouring pixels go into a k-d tree. They are found from whichever side has fewer rows there, so
the cost of a block grows neither with the table, nor with the sky that the block spans.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints, distinct, joined_ranges, look_up
from catsieve.binding.positions import Position
from catsieve.cube.sky import Sky
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.expression.sphere import SKY_DEGREES, chord, vectors
from catsieve.expression.tree import Expression, Rows
from catsieve.join.columns import Prepared
from catsieve.join.motion import Motion, paired
from catsieve.storage.staging import Staging

# A table row and a catalog row, their chord, the `spots` of the latter, and whether the table row
# has a catalog row at another spot within the radius.
NEAR = np.dtype(
    [("row", "i8"), ("key", "i8"), ("chord", "f8"), ("spot", "u8"), ("is_crowded", "?")]
)

_ODD = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_ROWS = 1 << 19
_SAMPLED_PAIRS = 20_000
# The highest orders of the two kinds of pixel.
_COARSE = 9
_FINE = 17


def fine_order(radius: float) -> int:
    """Return an order at which all within the radius of a pixel is in it or in a neighbour."""
    return min(int(math.log2(math.sqrt(SKY_DEGREES / 12) / (3 * radius))), _FINE)


def spots(ra: Floats, dec: Floats) -> NDArray[np.uint64]:
    """Return a hash of each position."""
    first, second = ((angles + 0.0).view(np.uint64) for angles in (ra % 360, dec))
    first = first * _ODD
    return (first ^ first >> np.uint64(32)) * _ODD + second


def _distinct(pixels: Ints) -> Ints:
    # Dropping neighbouring repeats first leaves less to sort.
    return distinct(np.sort(distinct(pixels)))


def _with_neighbours(pixels: Ints, order: int) -> Ints:
    import healpy

    around = healpy.get_all_neighbours(2**order, pixels, nest=True)
    return _distinct(np.append(pixels, around[around >= 0]))


def _rows_in(ordered: Ints, pixels: Ints, shift: int = 0) -> tuple[Ints, Ints]:
    """Return where the rows of each of some pixels start, and how many they are.

    The `pixels` are coarser than the `ordered` ones by `shift` bits.
    """
    starts = np.searchsorted(ordered, pixels << shift)
    sizes = np.zeros(len(pixels), np.int64)
    has_rows = ordered.take(starts, mode="clip") >> shift == pixels
    sizes[has_rows] = np.searchsorted(ordered, pixels[has_rows] + 1 << shift) - starts[has_rows]
    return starts, sizes


def _thinned(samples: Sequence[Floats]) -> Floats:
    joined = np.hstack(samples)
    return joined[:, :: joined.shape[1] // _SAMPLED_PAIRS + 1]


@dataclass(frozen=True)
class Neighbours(Partial):
    files: list[str]  # each an array of `NEAR`
    pairs: int
    missing: int  # catalog rows with no position
    crowding: float  # the catalog's rows in a square degree about each table row, summed
    sample: Floats  # of the pairs, as `drift_of` takes them
    fastest: float  # the greatest proper motion, in radians a year
    unmoved: int  # catalog rows with none


@dataclass(frozen=True)
class Nearest(Reduction[Neighbours]):
    position: Position  # the catalog's
    motion: Motion | None  # to sample, for the epoch that the matches show
    radius: float
    reuse: bool
    prepared: Prepared
    staging: Staging

    partial_type = Neighbours

    @property
    def expressions(self) -> list[Expression]:
        return [*self.position.expressions, *(self.motion.expressions if self.motion else ())]

    @property
    def coarse(self) -> int:
        return min(fine_order(self.radius), _COARSE)

    @property
    def coarse_area(self) -> float:
        return SKY_DEGREES / len(Sky(self.coarse))

    def start(self, chunk: int) -> Tally[Neighbours]:
        return _Search(self, chunk)

    def merge(self, left: Neighbours, right: Neighbours) -> Neighbours:
        return Neighbours(
            left.files + right.files,
            left.pairs + right.pairs,
            left.missing + right.missing,
            left.crowding + right.crowding,
            _thinned([left.sample, right.sample]),
            max(left.fastest, right.fastest),
            left.unmoved + right.unmoved,
        )

    def files(self, sums: Neighbours) -> list[str]:
        return sums.files


class _Search:
    def __init__(self, nearest: Nearest, chunk: int) -> None:
        self._nearest = nearest
        self._chunk = chunk
        self._crowding = 0.0
        self._missing = 0
        self._order = fine_order(nearest.radius)
        self._waiting: list[tuple[Floats, Floats, Ints]] = []
        self._motions: list[Floats] = []  # the rates and the epochs of the waiting rows
        self._sample = np.empty((5, 0))
        self._fastest = 0.0
        self._unmoved = 0
        self._found: list[Any] = [np.empty(0, NEAR)]

    def add(self, rows: Rows) -> None:
        keys = self._nearest.prepared.first_key(rows) + np.arange(rows.length)
        self._waiting.append((*self._nearest.position.icrs(rows), keys))
        if motion := self._nearest.motion:
            self._motions.append(np.vstack([motion.rates(rows), motion.epochs(rows)]))
            speeds = np.hypot(*self._motions[-1][:2])
            self._fastest = max(self._fastest, speeds.max(initial=0))
            self._unmoved += int(np.count_nonzero(speeds == 0))
        if sum(len(keys) for _, _, keys in self._waiting) >= _BLOCK_ROWS:
            self._search()

    def _search(self) -> None:
        nearest = self._nearest
        ra, dec, keys = map(np.concatenate, zip(*self._waiting, strict=True))
        motions = self._motions
        self._waiting = []
        self._motions = []
        pixels = Sky(self._order).from_icrs(ra, dec)
        self._missing += int(np.count_nonzero(pixels < 0))
        near, candidates = self._neighbours(pixels)
        if not len(candidates):
            return
        search = self._nearest_in_table if nearest.reuse else self._nearest_in_catalog
        found = np.rec.fromarrays(search(candidates, ra[near], dec[near], keys[near]), NEAR)
        self._found.append(found)
        if motions:
            sampled = _thinned([np.vstack([found["row"], found["key"]])])
            ours = np.searchsorted(keys, sampled[1])
            theirs = nearest.prepared.array("vectors")[sampled[0]]
            pairs = paired(ra[ours], dec[ours], theirs, np.hstack(motions)[:, ours])
            self._sample = _thinned([self._sample, pairs])

    def _neighbours(self, pixels: Ints) -> tuple[Ints, Ints]:
        """Return the block's rows and the table's that may be within the radius of each other."""
        nearest = self._nearest
        table_pixels = nearest.prepared.array("pixels")
        by_pixel = np.flatnonzero(pixels >= 0)
        if not (len(by_pixel) and len(table_pixels)):
            return by_pixel[:0], by_pixel[:0]
        by_pixel = by_pixel[np.argsort(pixels[by_pixel])]
        ordered = pixels[by_pixel]
        shift = 2 * (self._order - nearest.coarse)
        occupied = distinct(ordered >> shift)
        _, sizes = _rows_in(table_pixels, occupied, shift)
        _, counts = _rows_in(ordered, occupied, shift)
        self._crowding += float(sizes @ counts) / nearest.coarse_area

        if len(occupied) + sizes.sum() < len(ordered) / 2:
            reached = _with_neighbours(occupied, nearest.coarse)
            candidates = joined_ranges(*_rows_in(table_pixels, reached, shift))
        else:
            reached = _with_neighbours(distinct(ordered), self._order)
            candidates = joined_ranges(*_rows_in(table_pixels, reached))
        if not len(candidates):
            return candidates, candidates
        beside = _with_neighbours(distinct(table_pixels[candidates]), self._order)
        return by_pixel[look_up(beside, ordered) >= 0], candidates

    def _query(self, among: Floats, points: Floats) -> tuple[Floats, Ints]:
        """Return the chords to each point's two nearest within the radius, and which those are."""
        from scipy.spatial import KDTree

        tree = KDTree(among, compact_nodes=False, balanced_tree=False)
        return tree.query(points, 2, distance_upper_bound=chord(self._nearest.radius) * (1 + 1e-12))

    def _nearest_in_catalog(
        self, candidates: Ints, ra: Floats, dec: Floats, keys: Ints
    ) -> list[Any]:
        # Rows at one position are one candidate, and all get its match.
        marks = spots(ra, dec)
        by_spot = np.argsort(marks)
        _, starts, sizes = np.unique(marks[by_spot], return_index=True, return_counts=True)
        directions = vectors(ra[by_spot[starts]], dec[by_spot[starts]]).T
        chords, places = self._query(
            directions, self._nearest.prepared.array("vectors")[candidates]
        )
        matched = np.flatnonzero(np.isfinite(chords[:, 0]))
        spot = places[matched, 0]
        theirs = np.repeat(matched, sizes[spot])
        ours = by_spot[joined_ranges(starts[spot], sizes[spot])]
        return [
            candidates[theirs],
            keys[ours],
            chords[theirs, 0],
            marks[ours],
            np.isfinite(chords[theirs, 1]),
        ]

    def _nearest_in_table(self, candidates: Ints, ra: Floats, dec: Floats, keys: Ints) -> list[Any]:
        chords, places = self._query(
            self._nearest.prepared.array("vectors")[candidates], vectors(ra, dec).T
        )
        ours = np.flatnonzero(np.isfinite(chords[:, 0]))
        unused = np.zeros(len(ours), np.bool_)
        return [candidates[places[ours, 0]], keys[ours], chords[ours, 0], unused, unused]

    def finish(self) -> Neighbours:
        if self._waiting:
            self._search()
        staging = self._nearest.staging
        path = self._nearest.prepared.path(f"near{self._chunk}")
        found = np.concatenate(self._found)
        staging.save(path, found)
        return Neighbours(
            [staging.name_of(path)],
            len(found),
            self._missing,
            float(self._crowding),
            self._sample,
            float(self._fastest),
            self._unmoved,
        )
