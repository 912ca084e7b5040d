"""Counting trials and successes in each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import MISSING
from catsieve.cube.fields import Fields
from catsieve.cube.sparse import Accumulator, Cube
from catsieve.cube.within import BinMoments, Within, is_measured
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.expression.candidates import candidates_in, events_of, pairs_of
from catsieve.expression.tree import Expression, Rows
from catsieve.functions import pairs
from catsieve.functions.footprint import Footprint
from catsieve.functions.points import Positions
from catsieve.selection import shards
from catsieve.selection.columns import successes_name
from catsieve.selection.locator import Locator
from catsieve.selection.subsamples import Subsample
from catsieve.storage.record import RowCounts
from catsieve.storage.staging import Staging


@dataclass(frozen=True)
class CountSums(Partial):
    rows: RowCounts
    totals: dict[str, int | float]  # of each sum of the cube
    files: list[str]
    outlines: dict[str, list[shards.Outline]]  # of each chunk's cubes, by the folder they go to
    within: dict[str, dict[str, Within]]  # by subsample and axis
    in_overlaps: int = 0  # the used rows that lie in several fields


@dataclass(frozen=True)
class Count(Reduction[CountSums]):
    """Bins each chunk into its own sparse cube, and leaves that for `shards` to merge."""

    where: Expression | None
    locator: Locator
    footprint: Footprint | None
    subsamples: Sequence[Subsample]
    staging: Staging
    measured_every: int  # one row in so many gives its place within its bins

    partial_type = CountSums

    @property
    def expressions(self) -> list[Expression | None]:
        tested = [subsample.expression for subsample in self.subsamples]
        return [self.where, *self.locator.expressions, *tested]

    @property
    def cut(self) -> Expression | None:
        return self.where

    @property
    def sum_types(self) -> dict[str, type]:
        """Of the cube's sums, beside `n`."""
        return {successes_name(subsample.name): np.int64 for subsample in self.subsamples}

    def start(self, chunk: int) -> Tally[CountSums]:
        return Counting(self, chunk)

    def merge(self, left: CountSums, right: CountSums) -> CountSums:
        return CountSums(
            left.rows + right.rows,
            {name: total + right.totals[name] for name, total in left.totals.items()},
            left.files + right.files,
            {folder: own + right.outlines[folder] for folder, own in left.outlines.items()},
            {name: _added(left.within[name], right.within[name]) for name in left.within},
            left.in_overlaps + right.in_overlaps,
        )

    def files(self, sums: CountSums) -> list[str]:
        return sums.files


def _added(left: Mapping[str, Within], right: Mapping[str, Within]) -> dict[str, Within]:
    in_both = {axis: left[axis] + right[axis] for axis in left.keys() & right.keys()}
    return {**left, **right, **in_both}


class Counting:
    def __init__(self, count: Count, chunk: int) -> None:
        self._count = count
        self._chunk = chunk
        self._read = 0
        self._in_overlaps = 0
        self._matchers = {own.name: own.matcher(count.staging, chunk) for own in count.subsamples}
        axes = count.locator.grid.axes
        self._axes = [axis for axis in axes if isinstance(axis, Bins) and is_measured(axis)]
        self._sampled: list[list[NDArray[Any]]] = []  # by batch: keys, values, and successes
        self.cells = Accumulator(count.sum_types)
        self._pairs = None
        if candidates_in(count.expressions):
            names = (name for own in count.subsamples for name in pairs.pair_names(own.name))
            self._pairs = Accumulator(dict.fromkeys(names, np.float64))

    def add(self, rows: Rows) -> None:
        locator = self._count.locator
        self._read += rows.length
        rows = rows.where(self._count.where)
        points = locator.points(rows)
        keys = points.keys(locator.grid, self._count.footprint)
        if isinstance(locator.grid.sky, Fields) and isinstance(points.place, Positions):
            _, is_shared = points.place.in_fields(locator.grid.sky)
            self._in_overlaps += int(np.count_nonzero(is_shared & (keys >= 0)))
        self.count(rows, keys, {name: matcher(rows) for name, matcher in self._matchers.items()})

    def count(self, rows: Rows, keys: Ints, successes: Mapping[str, Bools]) -> None:
        """Add rows to the cube, given their cells and which are in each subsample."""
        self._measure(rows, keys, successes)
        # The codes for rows with no cell are counted like cells, which spares a branch.
        self.cells.add(keys, {successes_name(name): own for name, own in successes.items()})
        self.count_pairs(rows, keys, successes, {})

    def count_pairs(
        self, rows: Rows, keys: Ints, successes: Mapping[str, Bools], weights: Mapping[str, Floats]
    ) -> None:
        """Add the pairs of candidates of one event. A subsample with no `weights` has 1."""
        if self._pairs is None or (events := events_of(rows)) is None:
            return
        bins = self._count.locator.grid.bins
        first, second = pairs_of(events)
        is_kept = (keys[first] >= 0) & (keys[first] // bins == keys[second] // bins)
        first = first[is_kept]
        second = second[is_kept]
        amounts: dict[str, Floats] = {}
        for name, passes in successes.items():
            product = weights[name][first] * weights[name][second] if weights else 1.0
            one = passes[first]
            other = passes[second]
            kinds = (one & other, ~one & ~other, one & ~other)
            amounts |= {
                own: product * kind for own, kind in zip(pairs.pair_names(name), kinds, strict=True)
            }
        self._pairs.add(keys[first] * bins + keys[second] % bins, amounts)

    def _measure(self, rows: Rows, keys: Ints, successes: Mapping[str, Bools]) -> None:
        """Keep some of the rows, to sum where they lie within their bins."""
        picked = np.arange(0, len(keys), self._count.measured_every)
        picked = picked[keys[picked] >= 0]
        if not len(picked):
            return
        self._sampled.append(
            [
                keys[picked],
                *(rows[self._count.locator.axes[a.name]].take(picked).floats() for a in self._axes),
                *(is_success[picked] for is_success in successes.values()),
            ]
        )

    def _within(self) -> dict[str, dict[str, Within]]:
        within: dict[str, dict[str, Within]] = {name: {} for name in self._matchers}
        if not self._sampled:
            return within
        grid = self._count.locator.grid
        keys, *columns = map(np.concatenate, zip(*self._sampled, strict=True))
        _, bins_by_axis = grid.split(keys)
        for axis, values in zip(self._axes, columns, strict=False):
            bins = bins_by_axis[grid.place_of(axis.name)]
            parent = BinMoments.of(axis, bins, values)
            for name, is_chosen in zip(within, columns[len(self._axes) :], strict=True):
                chosen = BinMoments.of(axis, bins[is_chosen], values[is_chosen])
                within[name][axis.name] = Within(parent, chosen)
        return within

    def further_cubes(self) -> dict[str, Cube]:
        """Return any that are to be stored beside the counts, by folder."""
        return {pairs.FOLDER: self._pairs.cube()} if self._pairs else {}

    def finish(self) -> CountSums:
        staging = self._count.staging
        files = [path for matcher in self._matchers.values() for path in matcher.finish()]
        everything = self.cells.cube()
        cube = everything.between(0, self._count.locator.grid.size)
        outlines = {}
        for folder, spilt in {shards.FOLDER: cube, **self.further_cubes()}.items():
            outlines[folder] = [shards.spill(spilt, staging, folder, self._chunk)]
            files.append(shards.spilt(staging, folder, self._chunk))
        rows = RowCounts.of(
            read=self._read,
            kept=everything.sums["n"].sum(),
            missing=everything.between(MISSING, MISSING + 1).sums["n"].sum(),
            used=cube.sums["n"].sum(),
        )
        totals = {name: sums.sum().item() for name, sums in cube.sums.items()}
        names = list(map(staging.name_of, files))
        return CountSums(rows, totals, names, outlines, self._within(), self._in_overlaps)
