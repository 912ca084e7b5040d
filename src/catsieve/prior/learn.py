"""Learning the prior: its settings from a bounded sample, and then the rest from every cell.

A round of learning is a step of expectation and maximisation. It finds the beliefs about the
shifts, and then improves each other part in turn.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from catsieve.prior import hyperparameters as hyper
from catsieve.prior.bands import band_directions, best_cuts
from catsieve.prior.counts import Cells, Census, Counts, Mapper
from catsieve.prior.crowding import Crowding
from catsieve.prior.model import Learnt, Model, segments_of
from catsieve.prior.regression import SETTLED, Regression, Trials
from catsieve.prior.residuals import Residuals
from catsieve.prior.ripples import BandSums, Ripples
from catsieve.prior.shifts import Cover, Overview, Review, Settings, Shifts
from catsieve.prior.slots import Slots
from catsieve.prior.steps import Steps, rounding_variance


def learn(counts: Counts, each: Mapper = map) -> Model | None:
    """Return the prior, or None if there is nothing to learn from: fewer than two cells."""
    census = counts.census(each)
    if census.cells < 2:
        return None
    # The matrices are too small to gain from threads, and their rounding must not depend on those.
    with threadpool_limits(1, user_api="blas"):
        return _Learner(counts, census, each).learn()


class _Learner:
    def __init__(self, counts: Counts, census: Census, each: Mapper) -> None:
        self._counts = counts
        self._census = census
        self._each = each
        self._slots = Slots.of(counts.grid, census.marginals)
        sample = counts.sample(census, self._slots, each, is_fair=False)
        self._occupied = sample.n > 0
        self._sample = _in_standard_order(
            Cells.of(counts.grid, self._slots, sample.cube.keys, *sample.cube.sums.values())
        )
        self._has_sky = counts.grid.sky is not None

        numbering = counts.numbering
        steps = Steps.first(numbering.order + 1)
        self._regression = Regression(self._slots, sample.n, sample.k)
        self._residuals = Residuals.first(census.least_rate)
        self._settings = Settings(
            numbering,
            census.footprint_order,
            np.zeros(len(self._slots), np.int64),
            self._regression.curves(with_errors=not self._has_sky),
            steps if self._has_sky else steps.frozen(),
            Ripples.none(numbering, census.ripple_order),
            Crowding.none(sample.pixel_rows.keys, sample.pixel_rows.sums["n"].astype(float)),
            self._residuals.common_scatter if self._has_sky else 0.0,
        )
        self._cover = Cover.joined([])

    def learn(self) -> Model:
        if self._has_sky:
            for number in range(hyper.ROUNDS):
                self._round(number)
        if self._has_sky and self._census.share_to_sample < 1:
            self._fit_all_cells()
        elif self._has_sky and len(self._census.segment_starts) > 1:
            self._sweep()  # so that each segment knows the others

        errors = self._regression.errors()
        if self._census.cells == np.count_nonzero(self._occupied):
            # Each slot is one cell, so its effect is that cell's residual, which is learnt below.
            curves, errors, scatter = self._regression.without_effects()
            self._change(curves=curves, scatter=scatter)
        held_out = self._sample_shifts().held_out(self._census.least_rate)
        residuals = self._residuals.with_scatter_of(held_out)
        residuals = residuals.with_shares_of(held_out).with_scatter_of(held_out)
        learnt = Learnt(
            self._slots,
            self._slots.near(self._occupied),
            self._settings,
            residuals,
            errors,
            np.array(self._census.segment_starts),
            self._cover,
        )
        return Model(self._counts, learnt)

    def _change(self, **parts: object) -> None:
        self._settings = replace(self._settings, **parts)  # type: ignore[arg-type]

    def _sample_shifts(self) -> Shifts:
        whole_sky = self._settings.numbering.pixels
        return Shifts.of(self._settings, self._sample, whole_sky, Cover.joined([]))

    def _round(self, number: int) -> None:
        rounds_left = hyper.ROUNDS - 1 - number
        shifts = self._sample_shifts()
        if number in hyper.STEP_ROUNDS:
            self._change(steps=shifts.tree.better_steps(shifts.beliefs))
        if number in hyper.SCATTER_ROUNDS:
            held_out = shifts.held_out(self._census.least_rate)
            self._residuals = self._residuals.with_scatter_of(held_out)
            self._change(scatter=self._residuals.common_scatter)

        if number == hyper.RAMP_ROUND:
            self._regression.add_ramps()
        trials = shifts.review(self._settings).trials
        if self._regression.step(trials, find_edge=rounds_left > 1) > SETTLED:
            self._regression.step(trials, find_edge=False)
        needs_errors = number + 1 in hyper.SCATTER_ROUNDS or rounds_left == 0
        self._change(curves=self._regression.curves(with_errors=needs_errors))

        review = shifts.review(self._settings)
        self._fit_offsets(_band_sums(self._settings, self._sample, review), review.trials)
        if number in hyper.BAND_ROUNDS:
            self._cut_bands(review)

    def _fit_offsets(self, residuals: BandSums, trials: Trials) -> None:
        before, _ = self._settings.crowding.at(residuals.ids)
        crowding = self._settings.crowding.fitted(residuals)
        after, _ = crowding.at(residuals.ids)
        rounding = rounding_variance(np.sum(trials.successes + trials.failures, axis=0))
        ripples = self._settings.ripples.fitted(residuals.moved(after - before), rounding)
        self._change(crowding=crowding, ripples=ripples)

    def _cut_bands(self, review: Review) -> None:
        room = hyper.MOST_BANDS - self._settings.band_count
        if not room:
            return
        bands = self._settings.bands
        order = self._settings.numbering.order
        directions = band_directions(self._slots, self._regression.heights)
        cuts = best_cuts(self._sample, review.slopes, review.curvatures, directions, bands, order)
        for cut in cuts[:room]:
            settings = self._settings
            self._regression.add_box(cut.moved, hyper.RAMP_SPREAD)
            self._change(
                bands=np.where(cut.moved, settings.band_count, settings.bands),
                steps=settings.steps.with_band_cut(cut.band),
                ripples=settings.ripples.with_copy_of(cut.band),
                crowding=settings.crowding.with_copy_of(cut.band),
            )

    def _fit_all_cells(self) -> None:
        """Fit the curves to every cell until the rates add up, and then the ripples."""
        swept = self._sweep()
        for _ in range(hyper.MOST_SWEEPS):
            self._regression.settle(swept.trials)
            self._change(curves=self._regression.curves(with_errors=True))
            swept = self._sweep()
            rarer = min(self._census.successes, self._census.rows - self._census.successes)
            if abs(swept.excess) <= hyper.SWEEP_TOLERANCE * rarer + 1:
                break
        self._fit_offsets(swept.sums, swept.trials)

    def _sweep(self) -> "_Swept":
        """Review every cell. Each segment sees the others as the sweep before left them."""
        overview = Overview(self._settings.numbering, self._settings.steps, self._cover)
        starts = np.array(self._census.segment_starts)
        shards = [
            _Shard(shard, [(span, overview.around(span)) for span in spans])
            for shard in self._counts.shards
            if (spans := segments_of(self._counts.span(shard), starts))
        ]
        sweep = partial(_sweep, self._counts, self._slots, self._settings)
        swept = _Swept.total(list(self._each(sweep, shards)))
        self._cover = swept.cover
        return swept


def _in_standard_order(cells: Cells) -> Cells:
    """Sort the cells of each pixel in a way that the order of the axes does not change."""
    return cells[np.lexsort([cells.k, cells.n, cells.slots, cells.pixels])]


def _band_sums(settings: Settings, cells: Cells, review: Review) -> BandSums:
    # A success where almost none is expected would send a Newton step much too far.
    limit = 2 * review.curvatures + 2
    slopes = np.clip(review.slopes, -limit, limit)
    ids = settings.numbering.ids(cells.pixels, settings.ripples.order)
    bands = settings.bands[cells.slots]
    return BandSums.of(ids, bands, settings.band_count, slopes, review.curvatures)


@dataclass(frozen=True)
class _Shard:
    index: int
    segments: list[tuple[range, Cover]]  # each with what covers the rest of the sky

    def __str__(self) -> str:
        return f"shard {self.index} of the counts"


@dataclass(frozen=True)
class _Swept:
    trials: Trials
    sums: BandSums
    cover: Cover
    excess: float  # of the successes over the predicted ones

    @classmethod
    def total(cls, parts: list["_Swept"]) -> "_Swept":
        return cls(
            sum((part.trials for part in parts[1:]), parts[0].trials),
            BandSums.total([part.sums for part in parts]),
            Cover.joined([part.cover for part in parts]),
            sum(part.excess for part in parts),
        )


def _sweep(counts: Counts, slots: Slots, settings: Settings, shard: _Shard) -> _Swept:
    in_shard = counts.cells(shard.index, slots)
    parts: list[_Swept] = []
    for span, rest in shard.segments:
        cells = in_shard[in_shard.part_in(span)]
        shifts = Shifts.of(settings, cells, span, rest)
        review = shifts.review()
        sums = _band_sums(settings, cells, review)
        swept = _Swept(review.trials, sums, shifts.cover(span), float(review.slopes.sum()))
        parts = [_Swept.total([*parts, swept])]
    return parts[0]
