"""Learning the prior: its settings from a bounded sample, and then the rest from every cell."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.selection.prior.counts import Counts, Mapper, Survey
from catsieve.selection.prior.curves import CurveFit
from catsieve.selection.prior.hierarchy import Hierarchy, spans_within
from catsieve.selection.prior.ripples import Residuals, Ripples
from catsieve.selection.prior.scatter import learn_scatter
from catsieve.selection.prior.shifts import Overview, Review, SegmentTree, Settings
from catsieve.selection.prior.sky import Leaves
from catsieve.selection.prior.smooth import Trials
from catsieve.selection.prior.tree import (
    STEP,
    UNSHIFTED,
    Posterior,
    Steps,
    better_shares,
    rounding_variance,
)

_ROUNDS = 10
_ROUNDS_WITH_EDGES = (3, 8)
_ROUNDS_WITH_SCATTER = (0, 2, 5, 8)
_MOST_FULL_ROUNDS = 8  # over the whole cube, which go on until the rates add up to the count
_TOLERANCE = 0.005  # of the rarer outcome
# A Dirichlet prior on the kinds of step, by zone. Far from the usual shift, the sky is rarely calm.
_CALM, _ROUGH = [1, 0.5, 0.2, 0.03, 0.01], [0.5, 0.2, 0.2, 0.4, 0.3]
_STEP_COUNTS = np.array([_ROUGH, _CALM, _ROUGH])
_OUTLIER_COUNTS = np.array([1, -0.7])  # which leans to none, as sparse cells cannot tell
_LEAST_OUTLIERS = 1e-7
_LEAST_SCATTER = STEP**2 / 12  # since a shift is rounded to its step
_SCATTER_CELLS = 12_000


def learn(counts: Counts, each: Mapper = map) -> Hierarchy | None:
    """Return the prior, or None if there is nothing to learn from: fewer than two cells."""
    survey = counts.survey(each)
    if survey.cells < 2:
        return None
    return _Learner(counts, survey, each).learn()


class _Learner:
    def __init__(self, counts: Counts, survey: Survey, each: Mapper) -> None:
        self._counts, self._survey, self._each = counts, survey, each
        self._bands = counts.slots.bands(survey.k * (survey.n - survey.k) / np.maximum(survey.n, 1))
        self._trials = Trials.unshifted(survey.n, survey.k)
        self._fit = CurveFit(counts.slots, self._trials)
        self._settings = Settings(
            counts.order,
            survey.footprint,
            self._fit.curves(self._trials),
            Steps.start(counts.order + 1, _STEP_COUNTS),
            np.full(len(counts.slots), _LEAST_SCATTER),
            1e-4,
        )
        nowhere = Leaves.joined([])
        sample = counts.of(counts.whole_sky, counts.sample(survey, each))
        self._sample = SegmentTree.of(sample, self._settings, nowhere)
        self._overview = Overview(nowhere, self._settings.steps, counts.order)

    def learn(self) -> Hierarchy:
        has_sky, is_whole = self._counts.order >= 0, self._survey.share_to_sample == 1
        for number in range(_ROUNDS):
            trials = self._improve_settings(with_scatter=number in _ROUNDS_WITH_SCATTER)
            if has_sky:
                self._improve_curves(trials, with_edges=is_whole and number in _ROUNDS_WITH_EDGES)
        ripples = Ripples.none(int(self._bands.max()) + 1)
        if has_sky:
            if is_whole and len(self._survey.starts) > 1:
                self._sweep()  # so that each segment knows the others, as if they were one
            trials, residuals = self._sweep()
            for number in range(_MOST_FULL_ROUNDS):
                is_new = number == 0 and not is_whole
                if self._adds_up(trials) and not is_new:
                    break
                self._improve_curves(trials, with_edges=is_new)
                trials, residuals = self._sweep()
            ripples = Ripples.learn(residuals, rounding_variance(trials.n.sum(axis=0)))
        return Hierarchy(
            self._counts,
            self._settings,
            np.array(self._survey.starts),
            self._overview.leaves,
            self._bands,
            ripples,
            self._scatter(self._shifts(), ripples),
            self._counts.slots.near(self._survey.n > 0),
            self._trials,
        )

    def _adds_up(self, trials: Trials) -> bool:
        n, k = trials.n.sum(), trials.k.sum()
        predicted = np.sum(trials.n * self._settings.rates().p)
        return bool(abs(predicted - k) <= _TOLERANCE * min(k, n - k) + 1)

    def _shifts(self, pseudo_counts: Floats | None = None) -> Posterior:
        evidence = self._sample.gather(self._settings.steps, self._settings.rates())
        return evidence.spread(UNSHIFTED, pseudo_counts)

    def _improve_settings(self, *, with_scatter: bool) -> Trials:
        """Take a step in the settings, and return the sample's trials at each shift."""
        settings, posterior = self._settings, self._shifts(_STEP_COUNTS)
        review = Review.of(self._sample, settings.rates(), posterior)
        shares = np.array([1 - settings.outliers, settings.outliers])
        ratios = np.column_stack([np.maximum(1 - review.outliers, 0), review.outliers]) / shares
        outliers = np.clip(better_shares(shares, ratios, _OUTLIER_COUNTS)[1], _LEAST_OUTLIERS, 0.5)
        scatter = settings.scatter
        if with_scatter:
            no_ripples = Ripples.none(int(self._bands.max()) + 1)
            scatter = np.maximum(self._scatter(posterior, no_ripples), _LEAST_SCATTER)
        self._settings = replace(
            settings, steps=posterior.steps, scatter=scatter, outliers=float(outliers)
        )
        return review.trials

    def _improve_curves(self, trials: Trials, *, with_edges: bool) -> None:
        self._trials = trials
        (self._fit.refit if with_edges else self._fit.improve)(trials)
        self._settings = replace(self._settings, curves=self._fit.curves(trials))

    def _scatter(self, posterior: Posterior, ripples: Ripples) -> Floats:
        """Return the scatter of each slot's cells about the curves and these ripples."""
        from catsieve.selection.prior import cells

        sample = self._sample.segment
        telling = np.flatnonzero(sample.n > 1)
        telling = telling[:: len(telling) // _SCATTER_CELLS + 1]
        chosen = cells.CellCounts._make(column[telling] for column in self._sample.cells())
        bands, predicted = self._bands[chosen.slots], np.empty((2, len(telling)))
        rippled = ripples.at(sample.pixels[telling], self._counts.order, bands)
        cells.held_out(chosen, self._settings.rates(), posterior.beliefs, rippled, predicted)
        odds, doubt = predicted
        count = int(self._bands.max()) + 1
        return learn_scatter(chosen.n, chosen.k, odds, doubt, bands, count)[self._bands]

    def _sweep(self) -> tuple[Trials, Residuals]:
        """Review every cell. Each segment sees the others as the sweep before left them."""
        counts, starts = self._counts, np.array(self._survey.starts)
        shards = [
            _Shard(index, [(span, self._overview.around(span)) for span in spans])
            for index in range(len(counts.cube))
            if (spans := spans_within(starts, counts.span(index)))
        ]
        sweep = partial(_sweep, counts, self._settings, self._bands, self._survey.ripple_order)
        trials, covers, residuals = Trials(np.zeros(()), np.zeros(())), [], []
        for swept in self._each(sweep, shards):
            trials += swept.trials
            covers.append(swept.cover)
            residuals.append(swept.residuals)
        self._overview = Overview(Leaves.joined(covers), self._settings.steps, counts.order)
        return trials, Residuals.summed(residuals)


@dataclass(frozen=True)
class _Shard:
    index: int
    segments: list[tuple[range, Leaves]]  # each with what stands for the rest of the sky

    def __str__(self) -> str:
        return f"shard {self.index} of the counts"


@dataclass(frozen=True)
class _Swept:
    trials: Trials
    cover: Leaves
    residuals: Residuals


def _sweep(
    counts: Counts, settings: Settings, bands: Ints, ripple_order: int, shard: _Shard
) -> _Swept:
    cells, rates = counts.read(shard.index), settings.rates()
    trials, covers, residuals = Trials(np.zeros(()), np.zeros(())), [], []
    for span, context in shard.segments:
        tree = SegmentTree.of(cells.within(span), settings, context)
        evidence = tree.gather(settings.steps, rates)
        covers.append(tree.pixels.cover(evidence, span, settings.order))
        review = Review.of(tree, rates, evidence.spread(UNSHIFTED))
        trials += review.trials
        residuals.append(review.residuals(tree.segment, settings.order, ripple_order, bands))
    return _Swept(trials, Leaves.joined(covers), Residuals.summed(residuals))
