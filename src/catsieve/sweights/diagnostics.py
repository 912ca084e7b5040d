"""A fit's record: its parameters with their errors, its checks, and what should stand out."""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import quoted
from catsieve.fit import goodness, meaning
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.binned_fit import merge_for
from catsieve.fit.correlation import correlations
from catsieve.fit.curvature import Covariance
from catsieve.fit.model import Model
from catsieve.fit.moments import Binned
from catsieve.fit.profile import Profiler
from catsieve.fit.signed import expected_errors
from catsieve.sweights.fitting import JobFit
from catsieve.sweights.record import FitChecks, PartRecord

_BINS = 1_000
BINS_OF_A_PART = 100
POOR = 1e-3  # a p-value
_ROWS_TO_JUDGE = 100  # which should fill more bins than a fit has parameters


@dataclass(frozen=True)
class Diagnostics:
    fitted: JobFit
    deviation: float  # the most by which a row's weights miss their sum
    shared: Collection[str]  # the parameters that the parts of a split have in common

    @cached_property
    def covariance(self) -> Covariance:
        """That of the free parameters, in which a yield at its limit has its expected error."""
        fit = self.fitted.fit
        covariance = self.fitted.weights.maximum.covariance
        own = covariance.own.copy()
        for at, sample in enumerate(fit.samples):
            for place in np.flatnonzero(fit.result.at_limit[at] & sample.model.is_yield):
                name = list(sample.model.free)[place]
                own[at, place, place] = (self.parts[fit.numbers[at]].errors[name] or 0) ** 2
        return replace(covariance, own=own)

    def _loose(self, at: int) -> set[str]:
        """Return the parameters that each cost a part a degree of freedom."""
        fit = self.fitted.fit
        # A constraint adds a measurement along with its parameter, and costs none.
        free = compress(fit.samples[at].model.free.items(), ~fit.result.at_limit[at])
        return {name for name, given in free if not given.is_constrained}

    @cached_property
    def parts(self) -> dict[int, PartRecord]:
        return {number: self._part(at) for at, number in enumerate(self.fitted.fit.numbers)}

    def _part(self, at: int) -> PartRecord:
        fit = self.fitted.fit
        number = fit.numbers[at]
        sample = fit.samples[at]
        free = fit.result.free[at]
        model = sample.model
        weigher = self.fitted.supplier.weighers.parts[number]
        names = model.mixture.names
        values = weigher.basis.values
        count = len(model.mixture.components)

        errors = self.fitted.weights.maximum.errors(at)
        undetermined = fit.result.curvature.undetermined[at] & ~model.is_yield
        errors[np.array(model.places, int)[fit.result.at_limit[at] | undetermined]] = np.nan

        at_limit = list(compress(model.free, fit.result.at_limit[at]))
        if np.isnan(errors[:count]).any():
            expected = expected_errors(model.mixture, values, sample.unit)
            errors[:count] = np.where(np.isnan(errors[:count]), expected, errors[:count])

        chi = self.fitted.weights.maximum.residuals[at].chi_square(len(self._loose(at)))
        yields_p_value = None
        if held := _given_yields(model):
            noise = sample.noise().outer(free)[:count, :count]
            ratios = self.fitted.exact.ratios[number, :count]
            yields_p_value = goodness.yields_p_value(ratios, noise, len(held))
        is_split = self.fitted.supplier.observable.split is not None
        histogram = histogram_to_store(sample.binned, BINS_OF_A_PART if is_split else _BINS)
        return PartRecord(
            parameters=dict(zip(names, values.tolist(), strict=True)),
            errors=errors_by_name(names, errors),
            V=yield_covariance(self.fitted.exact.information[number], names[:count]).tolist(),
            matrix=weigher.matrix.tolist(),
            checks=FitChecks(
                **asdict(chi),
                at_limit=at_limit,
                undetermined=list(compress(model.free, undetermined)),
                yields_p_value=yields_p_value,
                weight_sum_deviation=self.deviation,
            ),
            observable=histogram.tolist(),
            tables=dict(self.fitted.models.templates_of(number)),
        )

    def whole(self) -> tuple[PartRecord, list[str], Floats]:
        """Return the record of a fit with no split, its free parameters, and their covariance."""
        return (
            self.parts[0],
            list(self.fitted.fit.samples[0].model.free),
            self.covariance.of_part(0),
        )

    def totals(self) -> tuple[PartRecord, list[str], Floats]:
        """Return the same for the total yields and the shared parameters of a split."""
        fit = self.fitted.fit
        shared = self.shared
        parts = list(self.parts.values())
        mixture = fit.samples[0].model.mixture
        count = len(mixture.components)
        places = [*range(count), *(at for at, name in enumerate(mixture.names) if name in shared)]
        names = [mixture.names[at] for at in places]
        slopes = np.array([part.model.jacobian(free)[places] for part, free in fit.result.each()])
        values = np.array([[part.parameters[name] for name in names] for part in parts])
        slopes[1:, count:] = values[1:, count:] = 0  # a shared parameter is not summed
        covariance = self.covariance.of_sums(slopes) * self.fitted.crowding
        errors = np.sqrt(np.diag(covariance))
        errors[count:][[parts[0].errors[name] is None for name in names[count:]]] = np.nan

        spent = [len(self._loose(at) - {*shared}) for at in range(len(parts))]
        chi = goodness.chi_square_of_parts(self.fitted.weights.maximum.residuals, spent)
        chi = goodness.ChiSquare.of(chi.chi2, chi.ndf - len(self._loose(0) & {*shared}))
        histograms = [histogram_to_store(sample.binned, _BINS) for sample in fit.samples]
        record = PartRecord(
            parameters=dict(zip(names, values.sum(axis=0).tolist(), strict=True)),
            errors=errors_by_name(names, errors),
            V=np.sum([part.V for part in parts], axis=0).tolist(),
            matrix=np.sum([part.matrix for part in parts], axis=0).tolist(),
            checks=FitChecks(
                **asdict(chi),
                at_limit=[name for name in parts[0].checks.at_limit if name in shared],
                undetermined=[name for name in parts[0].checks.undetermined if name in shared],
                yields_p_value=None,
                weight_sum_deviation=self.deviation,
            ),
            observable=np.sum(histograms, axis=0).tolist(),
        )
        return record, names, covariance

    def _significance(self, at: int, component: str) -> float:
        fit = self.fitted.fit
        sample = fit.samples[at]
        free = fit.result.free[at]
        name = f"{component}.yield"
        if name not in sample.model.free:
            return math.inf
        place = list(sample.model.free).index(name)
        alone = fit.result.curvature.errors[at, place]
        inflation = self.covariance.of_part(at)[place, place] / alone**2 if alone else 1.0
        likelihood = sample.likelihood(merge_for(sample.model, free))
        return Profiler(likelihood, free, name, inflation).significance

    def warnings(self, at: int) -> Iterator[str]:
        """Yield what should stand out in one part."""
        fit = self.fitted.fit
        model = fit.samples[at].model
        part = self.parts[fit.numbers[at]]
        checks = part.checks
        poor = POOR / len(self.parts)
        for name in checks.at_limit:
            if part.errors[name] is None:
                yield f'"{name}" is at its limit, so it has no error.'
            elif part.parameters[name] in (model.free[name].min or None, model.free[name].max):
                yield f'"{name}" is at the limit that the job gives it.'
        is_large = fit.samples[at].binned.rows >= _ROWS_TO_JUDGE
        if checks.p_value is None and len(self.parts) == 1 and is_large:
            yield (
                f"the fit has no degrees of freedom (ndf = {checks.ndf}), so nothing shows whether "
                "the model holds. Check the units of `range`, or fix some parameters."
            )
        yield from poor_fit(checks, poor)
        tests = list(correlations(fit.samples[at], fit.result.free[at]))
        # One component's correlation shows faintly in the others too, so only the worst is named.
        for name, pair, p_value in sorted(tests, key=lambda test: test[2])[:1]:
            if p_value < 10 * poor / len(tests):
                observables = list(model.mixture.components[name].shapes)
                both = quoted([observables[place] for place in pair])
                yield (
                    f'{both} are not independent within "{name}" (p = {p_value:.1g}), so its '
                    "shapes do not multiply and the weights may be biased."
                )
        if checks.yields_p_value is not None and checks.yields_p_value < poor:
            yield (
                f"the data contradict the value given to {quoted(_given_yields(model))} "
                f"(p = {checks.yields_p_value:.1g})."
            )
        values, errors = (
            np.array(list(by.values()), float) for by in (part.parameters, part.errors)
        )
        for name in model.mixture.cut_off(values):
            yield (
                f'the shape of "{name}" would be negative in part of the range, and is 0 there. '
                "Use a lower degree, or `bernstein`."
            )
        known_shapes = np.sqrt(np.diag(part.V) * fit.samples[at].unit)
        yield from meaning.warnings_of(
            model, values, errors, known_shapes, self.shared, partial(self._significance, at)
        )


def histogram_to_store(binned: Binned, most: int) -> Floats:
    projections = binned.histogram.projections(len(binned.ranges))
    coarse = (along.coarser(min(most, len(along.weight))) for along in projections)
    return np.hstack([list(vars(along).values()) for along in coarse])


def poor_fit(checks: FitChecks | goodness.ChiSquare, poor: float = POOR) -> Iterator[str]:
    if checks.p_value is not None and checks.p_value < poor:
        yield (
            f"the model fits poorly (χ²/ndf = {checks.chi2:.1f}/{checks.ndf}), "
            "so the weights may be biased."
        )


def _given_yields(model: Model) -> list[str]:
    """Return those that the job fixes, ties or constrains."""
    yields = model.mixture.names[: len(model.mixture.components)]
    return [name for name in yields if name not in model.free or model.free[name].is_constrained]


def errors_by_name(names: Collection[str], errors: Floats) -> dict[str, float | None]:
    pairs = zip(names, errors.tolist(), strict=True)
    return {name: None if math.isnan(error) else error for name, error in pairs}
