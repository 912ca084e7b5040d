"""A fit's record: its parameters with their errors, its checks, and what should stand out."""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from itertools import compress
from operator import add

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import quoted
from catsieve.fit import goodness, meaning
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.correlation import correlations
from catsieve.fit.curvature import Covariance
from catsieve.fit.moments import Binned
from catsieve.fit.sides import Part
from catsieve.sweights.fitting import Fitted
from catsieve.sweights.record import FitChecks, PartRecord

_BINS = 1_000
_BINS_OF_A_PART = 100
_POOR = 1e-3  # a p-value
_ROWS_TO_JUDGE = 200  # among which a few pseudo-events do not show


@dataclass(frozen=True)
class Diagnostics:
    fitted: Fitted
    deviation: float  # the most by which a row's weights miss their sum

    @cached_property
    def _covariance(self) -> Covariance:
        fit = self.fitted.fit
        if all(sample.binned.is_even for sample in fit.samples):
            return fit.result.curvature.covariance()
        pairs = zip(fit.samples, fit.result.free, strict=True)
        noise = np.array([sample.noise().information(free) for sample, free in pairs])
        return fit.result.curvature.covariance(noise)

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
        jacobian = model.jacobian(free)
        errors = np.sqrt(np.diag(jacobian @ self._covariance.of_part(at) @ jacobian.T))
        undetermined = fit.result.curvature.undetermined[at] & ~model.is_yield
        errors[np.array(model.places, int)[fit.result.at_limit[at] | undetermined]] = np.nan

        at_limit = list(compress(model.free, fit.result.at_limit[at]))
        # A constraint adds a measurement along with its parameter, and costs no degree of freedom.
        loose = {name for name, given in model.free.items() if not given.is_constrained}
        loose -= set(at_limit)
        chi = goodness.chi_square(model.mixture, values, sample.binned.histogram, len(loose))
        count = len(model.mixture.components)
        yields_p_value = None
        if held := set(names[:count]) - loose:
            noise = sample.noise().outer(free)[:count, :count]
            ratios = self.fitted.exact.ratios[number, :count]
            yields_p_value = goodness.yields_p_value(ratios, noise, len(held))
        is_split = self.fitted.supplier.observable.split is not None
        histogram = _to_store(sample.binned, _BINS_OF_A_PART if is_split else _BINS)
        return PartRecord(
            parameters=dict(zip(names, values.tolist(), strict=True)),
            errors=_by_name(names, errors),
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
        )

    def whole(self) -> tuple[PartRecord, list[str], Floats]:
        """Return the record of a fit with no split, its free parameters, and their covariance."""
        return (
            self.parts[0],
            list(self.fitted.fit.samples[0].model.free),
            self._covariance.of_part(0),
        )

    def totals(self, shared: Collection[str]) -> tuple[PartRecord, list[str], Floats]:
        """Return the same for the total yields and the shared parameters of a split."""
        fit = self.fitted.fit
        parts = list(self.parts.values())
        mixture = fit.samples[0].model.mixture
        count = len(mixture.components)
        places = [*range(count), *(at for at, name in enumerate(mixture.names) if name in shared)]
        names = [mixture.names[at] for at in places]
        slopes = np.array([part.model.jacobian(free)[places] for part, free in fit.result.each()])
        values = np.array([[part.parameters[name] for name in names] for part in parts])
        slopes[1:, count:] = values[1:, count:] = 0  # a shared parameter is not summed
        covariance = self._covariance.of_sums(slopes)
        errors = np.sqrt(np.diag(covariance))
        errors[count:][[parts[0].errors[name] is None for name in names[count:]]] = np.nan

        # A shared parameter was charged to every part.
        first = fit.samples[0].model.free
        paid = sum(not first[name].is_constrained for name in shared) * (len(parts) - 1)
        chis = (goodness.ChiSquare.of(part.checks.chi2, part.checks.ndf) for part in parts)
        chi = reduce(add, chis, goodness.ChiSquare.of(0, paid))
        histograms = [_to_store(sample.binned, _BINS) for sample in fit.samples]
        record = PartRecord(
            parameters=dict(zip(names, values.sum(axis=0).tolist(), strict=True)),
            errors=_by_name(names, errors),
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

    def warnings(self, at: int) -> Iterator[str]:
        """Yield what should stand out in one part."""
        fit = self.fitted.fit
        model = fit.samples[at].model
        part = self.parts[fit.numbers[at]]
        checks = part.checks
        poor = _POOR / len(self.parts)
        yield from (f'"{name}" is at its limit, so it has no error.' for name in checks.at_limit)
        if checks.p_value is None and len(self.parts) == 1:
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
            yields = model.mixture.names[: len(part.V)]
            held = [n for n in yields if n not in model.free or model.free[n].is_constrained]
            yield (
                f"the data contradict the value given to {quoted(held or checks.at_limit)} "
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
        yield from meaning.warnings_of(model, values, errors, known_shapes)


def _to_store(binned: Binned, most: int) -> Floats:
    projections = binned.histogram.projections(len(binned.ranges))
    coarse = (along.coarser(min(most, len(along.weight))) for along in projections)
    return np.hstack([list(vars(along).values()) for along in coarse])


def poor_fit(checks: FitChecks | goodness.ChiSquare, poor: float = _POOR) -> Iterator[str]:
    if checks.p_value is not None and checks.p_value < poor:
        yield (
            f"the model fits poorly (χ²/ndf = {checks.chi2:.1f}/{checks.ndf}), "
            "so the weights may be biased."
        )


def chi_square_of_side(fitted: Fitted, side: int) -> goodness.ChiSquare:
    """Return the χ² of the failing (0) or the passing (1) rows, over the parts that have enough."""
    total = goodness.ChiSquare.of(0, 0)
    for number, sample, free in zip(
        fitted.fit.numbers, fitted.fit.samples, fitted.fit.result.free, strict=True
    ):
        if Part.numbered(number).side == side and sample.binned.rows >= _ROWS_TO_JUDGE:
            values = sample.model.values(free)
            seen = sample.binned.histogram
            total += goodness.chi_square(sample.model.mixture, values, seen, len(free))
    return total


def _by_name(names: Collection[str], errors: Floats) -> dict[str, float | None]:
    pairs = zip(names, errors.tolist(), strict=True)
    return {name: None if math.isnan(error) else error for name, error in pairs}
