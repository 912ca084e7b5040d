"""A learnt prior, and the posteriors that it gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from catsieve.arrays import Bools, Ints
from catsieve.prior.counts import Cells, Counts
from catsieve.prior.curves import CurveErrors
from catsieve.prior.posteriors import Posteriors
from catsieve.prior.residuals import Residuals
from catsieve.prior.shifts import Cover, Overview, Settings, Shifts
from catsieve.prior.slots import NOWHERE, Slots

_HELD_NODES = 300_000  # of recently used segments, at a kilobyte each


def segments_of(shard: range, starts: Ints) -> list[range]:
    """Return the spans of a shard's segments, given the first pixel of every segment."""
    inside = np.unique(starts[(starts >= shard.start) & (starts < shard.stop)]).tolist()
    return [range(*ends) for ends in pairwise([*inside, shard.stop])]


@dataclass(frozen=True)
class Learnt:
    """All that was learnt, and that is stored."""

    slots: Slots
    is_near: Bools  # by slot: whether any data are
    settings: Settings
    residuals: Residuals
    curve_errors: CurveErrors
    segment_starts: Ints
    cover: Cover  # of all the segments


class Model:
    def __init__(self, counts: Counts, learnt: Learnt) -> None:
        self.counts = counts
        self.learnt = learnt
        self._overview = Overview(learnt.settings.numbering, learnt.settings.steps, learnt.cover)
        self._held: dict[tuple[int, int], Shifts] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.counts, self.learnt)

    def _segment(self, shard: int, span: range) -> Shifts:
        shifts = self._held.pop((shard, span.start), None)
        if shifts is None:
            cells = self.counts.cells(shard, self.learnt.slots)
            rest = self._overview.around(span)
            shifts = Shifts.of(self.learnt.settings, cells[cells.part_in(span)], span, rest)
        while sum(len(held.tree.parents) for held in self._held.values()) > _HELD_NODES:
            del self._held[next(iter(self._held))]
        self._held[shard, span.start] = shifts
        return shifts

    def branches(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Iterator[tuple[Ints, Shifts]]:
        """Yield the places of those keys that the model reaches, a segment at a time, with a tree.

        The keys are sorted, and of one shard.
        """
        cells = Cells.of(self.counts.grid, self.learnt.slots, np.maximum(keys, 0), n, k)
        usable = np.flatnonzero(
            (keys >= 0) & (cells.slots != NOWHERE) & self.learnt.is_near[cells.slots]
        )
        cells = cells[usable]
        for span in segments_of(self.counts.span(shard), self.learnt.segment_starts):
            part = cells.part_in(span)
            if part.start < part.stop:
                shifts, is_reached = self._segment(shard, span).reaching(cells[part])
                yield usable[part][is_reached], shifts

    def posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        """Return the posteriors of sorted keys of one shard, given their counts."""
        columns = np.full((4, len(keys)), np.nan)
        for places, shifts in self.branches(shard, keys, n, k):
            held_out = shifts.held_out(self.learnt.residuals.least_rate)
            columns[:, places] = self.learnt.residuals.posteriors(held_out)
        return Posteriors(*columns)
