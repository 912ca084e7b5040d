"""The `independence` section: whether variables depend on the observable."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from catsieve.analysis.base import Analysis, Binding, Findings, Pending, Run, Stored, Work
from catsieve.analysis.page import Page, Verdict
from catsieve.arrays import Floats
from catsieve.binding.binder import number
from catsieve.checks import windows
from catsieve.checks.bind import bind_variables
from catsieve.checks.dependence import DEPENDENT, Dependence, DrawnRows
from catsieve.checks.passes import Draw, Drawn
from catsieve.checks.slices import RatioTest
from catsieve.checks.spec import IndependenceSection
from catsieve.cube.codes import MISSING
from catsieve.engine.reduction import Totals
from catsieve.errors import DataError
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values
from catsieve.spec.base import Section, problem
from catsieve.storage.record import ByName, Record
from catsieve.sweights.analysis import SWeightsAnalysis
from catsieve.sweights.fitting import JobFit
from catsieve.sweights.histograms import BinnedVariable
from catsieve.sweights.observable import Observable
from catsieve.sweights.run import FollowedAxes, Reliance, SWeightsWork
from catsieve.sweights.spec import SWeightsSection
from catsieve.text import aligned

MOST_ROWS = 1_000_000


class Independence(Record):
    """The test of one variable."""

    cvm: float | None  # None if the test was not asked for
    rows: int
    sampled: bool
    test: Literal["likelihood ratio", "permutation", "map's fits"]
    statistic: float | None = None  # this and the next are of a likelihood ratio
    ndf: int | None = None
    p_value: float | None
    verdict: Literal["passed", "dependent", "untested"]


class IndependenceRecord(ByName[Independence]):
    pass


class _BinNumber(Expression):
    """A row's bin on an axis. Rows beyond the axis are a bin of their own."""

    def __init__(self, binned: BinnedVariable) -> None:
        self._binned = binned
        self.columns = binned.variable.columns

    def evaluate(self, rows: Rows) -> Values:
        bins = self._binned.bins(rows)
        return Values(np.where(bins == MISSING, np.nan, bins))


class IndependenceWork(Work[IndependenceRecord]):
    """Tests the variables that the job lists, and those in whose bins it sums sWeights."""

    def __init__(self, section: IndependenceSection, binding: Binding) -> None:
        binder = binding.binder
        sweights = binding.earlier.get(SWeightsWork)
        self.may_scan_more = bool(section.variables)
        self._variables = bind_variables(binder, section.variables, "independence")
        if section.observable is None:
            assert sweights  # the analysis' `check` saw to that
            value = sweights.observable.value
        else:
            value = binder.expression(section.observable, ("independence", "observable"), number)
        self._observable = Observable(binding.where, value, -math.inf, math.inf)
        self._has_model = bool(sweights and value.signature == sweights.observable.value.signature)
        reliance = sweights.reliance if sweights else Reliance([])
        self._conditions = reliance.conditions
        self._assumed: dict[str, BinnedVariable] = {}
        for binned in reliance.variables:
            if (name := binned.axis.name) not in self._variables or not self._has_model:
                self._assumed.setdefault(name, binned)

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self._observable.expressions, *self._variables.values()]

    def describe(self) -> list[str]:
        names = [*self._variables, *self._assumed, *self._conditions]
        return [f"Independence of {', '.join(names)}"] if names else []

    def start(self, run: Run) -> Pending[IndependenceRecord]:
        fits = run.earlier.get(JobFit)
        draws = {}
        if self._variables:
            draws["asked"] = self._draw(run, list(self._variables.values()), self._has_model)
        if self._assumed or self._conditions:
            bins = [_BinNumber(binned) for binned in self._assumed.values()]
            sides = [prepare(run.staging) for prepare in self._conditions.values()]
            draws["assumed"] = self._draw(run, [*bins, *sides], has_model=True)

        def finish(totals: Totals) -> IndependenceRecord:
            followed = run.earlier.get(FollowedAxes)
            tests = _followed(followed) if followed else {}
            if "assumed" in draws and fits:
                tests |= self._test_assumed(totals[draws["assumed"]], fits, run.warnings)
            if "asked" in draws:
                model = fits if self._has_model else None
                asked = self._test_asked(totals[draws["asked"]], model, run.warnings)
                tests = asked | {name: test for name, test in tests.items() if name not in asked}
            return IndependenceRecord(tests)

        return Pending(list(draws.values()), finish)

    def _draw(self, run: Run, variables: list[Expression], has_model: bool) -> Draw:
        observable = self._observable
        if has_model and (fits := run.earlier.get(JobFit)):
            observable = fits.supplier.observable
            rows = sum(fits.rows_by_part)
        elif run.catalog.counted and run.catalog.rows <= MOST_ROWS:
            rows = run.catalog.rows
        else:
            rows = run.engine.reduce("Counting", Draw(observable, [], 0), run.catalog.chunks).rows
        return Draw(observable, variables, MOST_ROWS / max(rows, 1))

    def _test_asked(
        self, drawn: Drawn, fits: JobFit | None, warnings: list[str]
    ) -> dict[str, Independence]:
        x, u, parts, variables = drawn.columns(len(self._variables))
        tests = {}
        for name, variable in zip(self._variables, variables, strict=True):
            known = ~np.isnan(variable)
            if known.sum() < windows.WINDOW:
                raise DataError(
                    f'testing "{name}" takes {windows.WINDOW} rows, and {known.sum()} have a value.'
                )
            ordered = windows.Windows(x[0, known], variable[known])
            advice = ""
            if fits:
                rows = DrawnRows(x, u, parts)
                dependence = Dependence.of(fits, rows, variable, by_score=False)
                test = _record(dependence.test(), drawn, variable, ordered.figure())
                if test.verdict == "dependent":
                    advice = " " + dependence.advice(name, variable, None)
            else:
                test = _record(ordered.p_value(), drawn, variable, ordered.figure())
            if test.verdict == "untested":
                warnings.append(
                    f'"{name}" could not be tested: no component is clear in two of its slices.'
                )
            elif test.verdict == "dependent":
                warnings.append(_depends(name, test) + advice)
            tests[name] = test
        return tests

    def _test_assumed(
        self, drawn: Drawn, fits: JobFit, warnings: list[str]
    ) -> dict[str, Independence]:
        x, u, parts, columns = drawn.columns(len(self._assumed) + len(self._conditions))
        sides = dict(
            zip(self._conditions, np.nan_to_num(columns[len(self._assumed) :]), strict=True)
        )
        rows = DrawnRows(x, u, parts)
        tests = {}
        for (name, binned), bins in zip(self._assumed.items(), columns, strict=False):
            dependence = Dependence.of(fits, rows, bins, by_score=True)
            if (ratio := dependence.test()).ndf:
                tests[name] = _record(ratio, drawn, bins)
                if tests[name].verdict == "dependent":
                    advice = dependence.advice(name, bins, binned.axis)
                    warnings.append(f"{_depends(name, tests[name])} {advice}")

        for name, passes in sides.items():
            ratio = Dependence.of(fits, rows, passes, by_score=True).test()
            if ratio.is_below(DEPENDENT):
                tests[name] = _record(ratio, drawn, passes)
                warnings.append(
                    f'the rows that pass and fail "{name}" differ in shape '
                    f"(p = {ratio.p_value:.1g}), which biases the efficiency. "
                    "Under `selection`, remove `shapes: shared`."
                )
        return tests


def _followed(axes: FollowedAxes) -> dict[str, Independence]:
    return {
        name: Independence(
            cvm=None,
            rows=axes.rows,
            sampled=False,
            test="map's fits",
            statistic=test.chi2,
            ndf=test.ndf,
            p_value=test.p_value,
            verdict=_verdict(test.p_value),
        )
        for name, test in axes.tests.items()
    }


def _record(
    outcome: RatioTest | float,
    drawn: Drawn,
    variable: Floats,
    cvm: float | None = None,
) -> Independence:
    """Return the record of a likelihood ratio or of a permutation."""
    ratio, p_value = (
        (outcome, outcome.p_value) if isinstance(outcome, RatioTest) else (None, outcome)
    )
    return Independence(
        cvm=cvm,
        rows=int(np.sum(~np.isnan(variable))),
        sampled=len(variable) < drawn.rows,
        test="likelihood ratio" if ratio else "permutation",
        statistic=ratio.statistic if ratio and ratio.ndf else None,
        ndf=ratio.ndf if ratio else None,
        p_value=p_value,
        verdict=_verdict(p_value),
    )


def _verdict(p_value: float | None) -> Literal["untested", "dependent", "passed"]:
    if p_value is None:
        return "untested"
    return "dependent" if p_value < DEPENDENT else "passed"


def _depends(name: str, test: Independence) -> str:
    return f'"{name}" depends on the observable (p = {test.p_value:.1g}).'


_Stored = Stored[IndependenceSection, IndependenceRecord]


def _assumed_or_asked(stored: _Stored) -> dict[str, Independence]:
    """Leave out the axes that a map's fits follow, whose dependence does no harm."""
    return {name: own for name, own in stored.record.root.items() if own.test != "map's fits"}


class IndependenceAnalysis(Analysis[IndependenceSection, IndependenceRecord]):
    name = "independence"
    section_type = IndependenceSection
    record_type = IndependenceRecord
    unasked = IndependenceSection.model_construct(variables=())

    def is_called_for(self, earlier: Findings) -> bool:
        sweights = earlier.get(SWeightsWork)
        reliance = sweights.reliance if sweights else Reliance([])
        return bool(reliance.variables or reliance.conditions or reliance.has_other_fits)

    def check(self, section: IndependenceSection, others: Mapping[str, Section]) -> None:
        if section.observable is None and SWeightsAnalysis.name not in others:
            raise problem("needs `observable`, since there is no `sweights`.", self.name)

    def resolved(
        self, section: IndependenceSection, others: Mapping[str, Section]
    ) -> IndependenceSection:
        model = others.get(SWeightsAnalysis.name)
        if section.observable is None and isinstance(model, SWeightsSection):
            return section.model_copy(update={"observable": next(iter(model.spans))})
        return section

    def bind(self, section: IndependenceSection, binding: Binding) -> IndependenceWork:
        return IndependenceWork(section, binding)

    def summary(self, stored: _Stored) -> list[str]:
        table = [["variable", "CvM", "p", "test", "verdict", "rows"]]
        for name, test in _assumed_or_asked(stored).items():
            p_value = "-" if test.p_value is None else f"{test.p_value:.2g}"
            rows = f"{test.rows:,}{' (a seeded sample)' if test.sampled else ''}"
            cvm = "-" if test.cvm is None else f"{test.cvm:.5f}"
            table.append([name, cvm, p_value, test.test, test.verdict, rows])
        return ["Independence from the observable", *aligned(table)] if table[1:] else []

    def page(self, stored: _Stored, subsample: str | None) -> Page:
        return Page(
            [
                Verdict("good", f"{name} passed the test of independence (p = {test.p_value:.2g}).")
                for name, test in _assumed_or_asked(stored).items()
                if test.verdict == "passed"
            ]
        )
