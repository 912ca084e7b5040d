"""Fitting the parts of a split together. Each is fitted alone first, which is most of the work."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import FitError
from catsieve.fit import goodness
from catsieve.fit.binned_fit import Sample, fit_binned
from catsieve.fit.maximise import FitResult, settle
from catsieve.fit.maximum import Maximum
from catsieve.fit.model import Model
from catsieve.fit.moments import Binned
from catsieve.fit.signed import with_negative_yields

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

FEWEST_ROWS = 10
_FEW_PARTS = 40  # up to which each is tried from its own starts too, whatever the first try gives
_DOUBTFUL = 0.01  # a p-value of χ², below which a part is tried from its own starts


@dataclass(frozen=True)
class PartsFit:
    """The parts that could be fitted, by their numbers, and why the others could not."""

    numbers: Sequence[int]
    samples: Sequence[Sample]
    result: FitResult
    failures: Mapping[int, str]

    @property
    def maximum(self) -> Maximum:
        return Maximum(self.numbers, self.samples, list(self.result.free), self.result.curvature)


@dataclass(frozen=True)
class Attempt:
    """One part's fit, with the shared parameters held at their starts."""

    number: int
    sample: Sample
    start: Floats | None
    is_shared: Sequence[bool]
    is_thorough: bool

    def __str__(self) -> str:
        return f"part {self.number} of the fit"


def fit_whole(model: Model, binned: Binned) -> PartsFit:
    sample = Sample(model, binned, binned.histogram.unit)
    return PartsFit([0], [sample], fit_binned(sample, sample.starts()), {})


def fit_parts(
    model: Model,
    model_of: Callable[[int], Model],
    parts: Sequence[Binned],
    shared: Collection[str],
    each: Mapper,
) -> PartsFit:
    """Fit every part that has enough rows. One that fails does not stop the others.

    `model` is for all parts as one. A part's own may have other templates and fixed values.
    """
    totals = [part.histogram.weight.sum() for part in parts]
    failures = {
        number: f"it has only {part.rows} rows"
        if totals[number] >= 0
        else "its weights sum below 0"
        for number, part in enumerate(parts)
        if part.rows < FEWEST_ROWS or totals[number] <= 0
    }
    pooled = reduce(add, parts)
    start = None
    try:
        start = fit_whole(model, pooled).result.free[0]
    except FitError:
        if shared:  # which need a start that all parts agree on
            start = fit_whole(model, parts[int(np.argmax(totals))]).result.free[0]

    attempts = []
    for number in sorted(set(range(len(parts))) - failures.keys()):
        unit = (pooled if shared else parts[number]).histogram.unit
        sample = Sample(model_of(number), parts[number], unit)
        scaled = None if start is None else with_total(model, start, totals[number])
        is_shared = [name in shared for name in model.free]
        attempts.append(Attempt(number, sample, scaled, is_shared, len(parts) <= _FEW_PARTS))
    return _fit_together(attempts, failures, each)


def with_total(model: Model, free: Floats, total: float) -> Floats:
    """Return a start whose yields are positive, and add up to about `total`."""
    yields = np.abs(model.mixture.yields(model.values(free))).sum()
    scaled = np.maximum(free, 0.01 * yields) * total / yields
    return np.clip(np.where(model.is_yield, scaled, free), *model.bounds)


def _fit_together(
    attempts: Sequence[Attempt], failures: Mapping[int, str], each: Mapper
) -> PartsFit:
    failures = dict(failures)
    fitted = []
    for attempt, outcome in zip(attempts, each(_fit_alone, attempts), strict=True):
        if isinstance(outcome, str):
            failures[attempt.number] = outcome
        else:
            fitted.append((attempt, attempt.sample, outcome))
    if not fitted:
        raise FitError(f"no part of the split could be fitted. In one, {failures[max(failures)]}")
    numbers = [attempt.number for attempt, _, _ in fitted]
    is_shared = np.array(attempts[0].is_shared)
    if not is_shared.any():
        result = FitResult.joined([alone for _, _, alone in fitted])
        return PartsFit(numbers, [sample for _, sample, _ in fitted], result, failures)

    samples = []
    free = []
    for attempt, sample, alone in fitted:
        assert attempt.start is not None
        free.append(attempt.start.copy())
        free[-1][~is_shared] = alone.free[0]
        model = with_share_of_constraints(sample.model, attempt.is_shared, len(fitted))
        samples.append(replace(sample, model=replace(model, floors=alone.parts[0].model.floors)))
    with np.errstate(all="ignore"):
        result = settle([sample.likelihood() for sample in samples], np.array(free), is_shared)
        return PartsFit(numbers, samples, with_negative_yields(result, is_shared), failures)


def with_share_of_constraints(model: Model, is_shared: Sequence[bool], parts: int) -> Model:
    """Weaken the constraints on shared parameters, so that over all parts each counts once."""
    return model.changed(
        {
            name: replace(free, sigma=free.sigma * math.sqrt(parts))
            for (name, free), shared in zip(model.free.items(), is_shared, strict=True)
            if shared
        }
    )


def _fit_alone(attempt: Attempt) -> FitResult | str:
    """Return a part's fit, or why it failed."""
    try:
        return _from_starts(attempt)
    except FitError as error:
        return str(error)


def _from_starts(attempt: Attempt) -> FitResult:
    sample = attempt.sample
    if attempt.start is None:
        return fit_binned(sample, sample.starts())
    is_shared = np.array(attempt.is_shared, bool)
    held = zip(sample.model.free, attempt.start.tolist(), is_shared, strict=True)
    model = sample.model.changed({name: value for name, value, shared in held if shared})
    sample = replace(sample, model=model)
    start = attempt.start[~is_shared]
    if not attempt.is_thorough:
        with suppress(FitError):
            result = fit_binned(sample, [start])
            values = model.values(result.free[0])
            histogram = sample.binned.histogram
            chi = goodness.chi_square(model.mixture, values, histogram, len(start))
            if chi.p_value is None or chi.p_value > _DOUBTFUL:
                return result
    return fit_binned(sample, [start, *sample.starts()])
