"""Running the section: the fit, the pass that weighs, and the record of both."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from catsieve.analysis.base import Binding, Pending, Run, Work
from catsieve.binding.binder import Binder, number
from catsieve.catalog.files import File
from catsieve.errors import JobError, quoted
from catsieve.expression.tree import Expression, Supplied, supplied_in, walk
from catsieve.fit import goodness
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.binned_fit import errors_of, sandwich
from catsieve.fit.likelihood import Likelihood
from catsieve.fit.spec import Tables
from catsieve.spec.base import Keys
from catsieve.storage.parts import ORIGIN
from catsieve.sweights.fitting import Fitted, fit_catalog
from catsieve.sweights.influence import BinSums, Influence
from catsieve.sweights.observable import Observable
from catsieve.sweights.passes import FOLDER, HistogramAxis, Weigh, Weighed
from catsieve.sweights.record import FitChecks, HistogramRecord, SWeightsRecord
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.supplier import WeightSupplier
from catsieve.sweights.tables import BoundTables

_STORED_BINS = 1000
_POOR = 1e-3  # a p-value


def bind_observable(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> Observable:
    value = binder.expression(section.observable, ("sweights", "observable"), number)
    weight = binder.weight(section.weight, ("sweights", "weight"))
    return Observable(where, value, *section.range, weight)


def define_weights(binder: Binder, section: SWeightsSection) -> None:
    """Let the expressions that are bound from now on use the `sw_` columns."""
    for name in section.columns:
        binder.scope.define(name, Supplied(name))


class SWeightsWork(Work[SWeightsRecord]):
    scans_before = 2
    may_scan_more = True
    scan_title = "Weighing"

    def __init__(self, section: SWeightsSection, binding: Binding) -> None:
        binder = binding.binder
        self.section, self._document = section, binder.document
        self.observable = bind_observable(binder, section, binding.where)
        self._unit = binder.unit(self.observable.value)
        self._tables = BoundTables.of(section, binding)
        self._keep = binder.kept(section.keep, ("sweights", "keep"), [*ORIGIN, *section.columns])
        define_weights(binder, section)
        self._histograms = []
        for name, given in section.histograms.items():
            keys, axis = ("sweights", "histograms", name), given.build(name)
            variable = binder.column(name, keys, axis.check)
            self.refuse_dependent(variable, keys)
            self._histograms.append(HistogramAxis(axis, variable))

    def is_in(self, weight: Expression | None) -> bool:
        """Say whether a weight is made from these sWeights."""
        return not supplied_in([weight]).isdisjoint(self.section.columns)

    def refuse_dependent(self, expression: Expression, keys: Keys) -> None:
        """Refuse to give sWeights to something that depends on their observable."""
        observable = self.observable.value
        # If the observable is one column in other units, that column is the observable too.
        uses_column = len(observable.columns) == 1 and observable.columns <= expression.columns
        contains = any(node.signature == observable.signature for node in walk(expression))
        if uses_column or contains or self.is_in(expression):
            raise JobError(
                f"{self._document.place(*keys, named=True)}: this depends on the observable, and "
                "sWeights hold only for what is independent of it. Use another variable."
            )

    @property
    def expressions(self) -> list[Expression | None]:
        return [
            *self.observable.expressions,
            *(kept.expression for kept in self._keep.values()),
            *(histogram.variable for histogram in self._histograms),
        ]

    @property
    def files(self) -> list[File]:
        return self._tables.files

    @property
    def tables(self) -> Mapping[str, object]:
        return {name: vars(curve) for name, curve in self._tables.curves.items()}

    def describe(self) -> list[str]:
        return [
            f"sWeights for {', '.join(self.section.components)}",
            f"  Fitted: {', '.join(self.section.model({}).free) or 'nothing'}",
        ]

    def start(self, run: Run) -> Pending[SWeightsRecord]:
        tables = self._tables.complete(run.engine)
        model = self.section.model(tables)
        fitted = fit_catalog(
            run.engine, run.catalog.chunks, self.observable, model, self.section.cows
        )
        supplier = WeightSupplier(self.observable, fitted.weigher)
        run.earlier.add(fitted)
        run.engine.provide(supplier)
        run.staging.make(FOLDER)
        weigh = Weigh(supplier, self._keep, self._histograms, run.staging)
        return Pending(
            [weigh], lambda totals: self._record(fitted, tables, totals[weigh], run.warnings)
        )

    def _record(
        self, fitted: Fitted, tables: Tables, weighed: Weighed, warnings: list[str]
    ) -> SWeightsRecord:
        model, names = fitted.model, fitted.model.mixture.names
        covariance = sandwich(fitted.fit, model, fitted.binned)
        errors = zip(names, errors_of(fitted.fit, model, covariance).tolist(), strict=True)
        histogram = fitted.binned.histogram.coarser(_STORED_BINS)
        return SWeightsRecord(
            rows=fitted.counts,
            unit=self._unit,
            parameters=dict(zip(names, fitted.values.tolist(), strict=True)),
            errors={name: None if math.isnan(error) else error for name, error in errors},
            free=list(model.free),
            covariance=covariance.tolist(),
            V=yield_covariance(fitted.exact.information, list(self.section.components)).tolist(),
            matrix=fitted.weigher.matrix.tolist(),
            checks=_checks(fitted, weighed.deviation, warnings),
            histograms=dict(
                zip(self.section.histograms, _histograms(fitted, weighed.histograms), strict=True)
            ),
            observable=[sums.tolist() for sums in vars(histogram).values()],
            tables=dict(tables),
        )


def _histograms(fitted: Fitted, histograms: Sequence[BinSums]) -> Iterator[HistogramRecord]:
    if not histograms:
        return
    influence = Influence.of(fitted.weigher, fitted.fit, fitted.model, fitted.binned)
    for sums in histograms:
        variances = [influence.variance(sums, at) for at in range(len(sums.contents))]
        yield HistogramRecord(contents=sums.contents.tolist(), errors=np.sqrt(variances).tolist())


def _checks(fitted: Fitted, deviation: float, warnings: list[str]) -> FitChecks:
    """Test the fit, and add what should stand out to `warnings`."""
    model, fit = fitted.model, fitted.fit
    at_limit = [name for name, is_held in zip(model.free, fit.at_limit, strict=True) if is_held]
    warnings += [f'"{name}" is at its limit, so it has no error.' for name in at_limit]

    # A constraint adds a measurement along with its parameter, and so costs no degree of freedom.
    loose = {name for name, free in model.free.items() if not free.is_constrained} - set(at_limit)
    chi = goodness.chi_square(model.mixture, fitted.values, fitted.binned.histogram, len(loose))
    if chi.p_value is not None and chi.p_value < _POOR:
        warnings.append(
            f"the model fits poorly (χ²/ndf = {chi.chi2:.1f}/{chi.ndf}), "
            "so the weights may be biased."
        )

    count, yields_p_value = len(model.mixture.components), None
    if held := [name for name in model.mixture.names[:count] if name not in loose]:
        noise = Likelihood(model, fitted.binned.squares()).outer(fit.free)[:count, :count]
        yields_p_value = goodness.yields_p_value(fitted.exact.ratios[:count], noise, len(held))
        if yields_p_value < _POOR:
            warnings.append(
                f"the data contradict the value given to {quoted(held)} (p = {yields_p_value:.1g})."
            )
    return FitChecks(
        **asdict(chi),
        at_limit=at_limit,
        yields_p_value=yields_p_value,
        weight_sum_deviation=deviation,
    )
