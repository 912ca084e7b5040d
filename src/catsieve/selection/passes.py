"""Counting trials and successes in each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.sparse import Accumulator
from catsieve.cube.within import BinMoments, Within, is_measured
from catsieve.engine.reduction import Partial, Reduction, Tally
from catsieve.expression.tree import Expression, Rows
from catsieve.selection import doubt, shards
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.selection.locator import Locator
from catsieve.selection.subsamples import Subsample
from catsieve.storage.record import RowCounts
from catsieve.storage.staging import Staging
from catsieve.sweights.weighting import Weighting


@dataclass(frozen=True)
class Counted(Partial):
    rows: RowCounts
    totals: dict[str, int | float]  # of each sum of the cube
    files: list[str]
    outlines: list[shards.Outline]  # of each chunk's cube
    loading_outlines: list[shards.Outline]  # and of its loadings, if it has any
    within: dict[str, dict[str, Within]]  # by subsample and axis


@dataclass(frozen=True)
class Count(Reduction[Counted]):
    """Bins each chunk into its own sparse cube, and leaves that for `shards` to merge."""

    where: Expression | None
    locator: Locator
    subsamples: Sequence[Subsample]
    weight: Expression | None
    weightings: Mapping[str, Weighting]  # by subsample, if the weight is made from sWeights
    staging: Staging
    measured_every: int  # one row in so many gives its place within its bins

    partial_type = Counted

    @property
    def expressions(self) -> list[Expression | None]:
        tested = [subsample.expression for subsample in self.subsamples]
        weighed = [used for weighting in self.weightings.values() for used in weighting.expressions]
        return [self.where, self.weight, *self.locator.expressions, *tested, *weighed]

    @property
    def cut(self) -> Expression | None:
        return self.where

    def start(self, chunk: int) -> Tally[Counted]:
        return _Counting(self, chunk)

    def merge(self, left: Counted, right: Counted) -> Counted:
        return Counted(
            left.rows + right.rows,
            {name: total + right.totals[name] for name, total in left.totals.items()},
            left.files + right.files,
            left.outlines + right.outlines,
            left.loading_outlines + right.loading_outlines,
            {name: _added(left.within[name], right.within[name]) for name in left.within},
        )

    def files(self, sums: Counted) -> list[str]:
        return sums.files


def _added(left: Mapping[str, Within], right: Mapping[str, Within]) -> dict[str, Within]:
    return {**left, **right} | {
        axis: left[axis] + right[axis] for axis in left.keys() & right.keys()
    }


class _Counting:
    def __init__(self, count: Count, chunk: int) -> None:
        self._count, self._chunk, self._read = count, chunk, 0
        weighted = count.weight is not None
        self._matchers = [subsample.matcher(count.staging, chunk) for subsample in count.subsamples]
        self._names = [stored_names(s.name, weighted=weighted) for s in count.subsamples]
        dtypes: dict[str, type] = {names["k"]: np.int64 for names in self._names}
        if weighted:
            dtypes |= {names[kind]: np.float64 for names in self._names for kind in WEIGHT_SUMS}
        self._cells = Accumulator(dtypes, count.locator.grid.size)
        self._within: dict[str, dict[str, Within]] = {s.name: {} for s in count.subsamples}
        self._loadings = {
            name: [weighting.influence.layout.nothing()] * len(doubt.SIDES)
            for name, weighting in count.weightings.items()
        }

    def add(self, rows: Rows) -> None:
        count = self._count
        self._read += rows.length
        rows = rows.where(count.where)
        amounts: dict[str, NDArray[Any]] = {
            names["k"]: matcher(rows)
            for names, matcher in zip(self._names, self._matchers, strict=True)
        }
        keys = count.locator.keys(rows)
        if count.weight:
            keys = self._weigh(rows, keys, amounts)
        else:
            self._measure(rows, keys, amounts)
        # The codes for rows with no cell are counted like cells, which spares a branch.
        self._cells.add(keys, amounts)

    def _measure(self, rows: Rows, keys: Ints, amounts: Mapping[str, NDArray[Any]]) -> None:
        """Sum where some of the rows lie within their bins."""
        count, grid = self._count, self._count.locator.grid
        picked = np.arange(0, len(keys), count.measured_every)
        picked = picked[keys[picked] >= 0]
        _, bins_by_axis = grid.split(keys[picked])
        for axis, expression, bins in zip(grid.axes, count.locator.axes, bins_by_axis, strict=True):
            if not (isinstance(axis, Bins) and len(picked) and is_measured(axis)):
                continue
            values = rows[expression].take(picked).floats()
            parent = BinMoments.of(axis, bins, values)
            for subsample, names in zip(count.subsamples, self._names, strict=True):
                is_chosen = amounts[names["k"]][picked]
                chosen = BinMoments.of(axis, bins[is_chosen], values[is_chosen])
                more = {axis.name: Within(parent, chosen)}
                self._within[subsample.name] = _added(self._within[subsample.name], more)

    def _weigh(self, rows: Rows, keys: Ints, amounts: dict[str, NDArray[Any]]) -> Ints:
        """Add the weights to `amounts`. Return the keys, with no cell for a weightless row."""
        count = self._count
        weightings = [count.weightings.get(subsample.name) for subsample in count.subsamples]
        weights = [by.weights(rows) if by else rows.weights(count.weight) for by in weightings]
        weightless, reason = np.isnan(weights).any(axis=0), np.full(len(keys), MISSING)
        if first := weightings[0]:
            reason[rows.supplied_by(first.supplier).is_beyond] = OUTSIDE
        keys = np.where(weightless, np.minimum(keys, reason), keys)
        for subsample, names, weighting, weight in zip(
            count.subsamples, self._names, weightings, np.where(weightless, 0, weights), strict=True
        ):
            passes = amounts[names["k"]]
            passed, failed = weight * passes, weight * ~passes
            sums = passed, failed, passed**2, failed**2
            amounts |= {names[kind]: s for kind, s in zip(WEIGHT_SUMS, sums, strict=True)}
            if weighting:
                sides = [np.where(side, keys, OUTSIDE) for side in (passes, ~passes)]
                pairs = zip(
                    self._loadings[subsample.name], weighting.loadings(rows, sides), strict=True
                )
                self._loadings[subsample.name] = [so_far + more for so_far, more in pairs]
        return keys

    def finish(self) -> Counted:
        staging = self._count.staging
        files = [path for matcher in self._matchers for path in matcher.finish()]
        files.append(shards.spilt(staging, shards.FOLDER, self._chunk))
        loading_outlines = []
        if self._loadings:
            loadings = doubt.as_cube(self._loadings)
            loading_outlines.append(shards.spill(loadings, staging, doubt.FOLDER, self._chunk))
            files.append(shards.spilt(staging, doubt.FOLDER, self._chunk))
        everything = self._cells.cube()
        cube = everything.between(0, self._count.locator.grid.size)
        rows = RowCounts.of(
            read=self._read,
            kept=everything.sums["n"].sum(),
            missing=everything.between(MISSING, MISSING + 1).sums["n"].sum(),
            used=cube.sums["n"].sum(),
        )
        return Counted(
            rows,
            {name: sums.sum().item() for name, sums in cube.sums.items()},
            [staging.name_of(path) for path in files],
            [shards.spill(cube, staging, shards.FOLDER, self._chunk)],
            loading_outlines,
            self._within,
        )
