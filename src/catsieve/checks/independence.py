"""The `independence` section: whether variables depend on the observable."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from catsieve.analysis.base import Analysis, Binding, Pending, Run, Stored, Work
from catsieve.analysis.page import Page, Verdict
from catsieve.arrays import Floats
from catsieve.binding.binder import number
from catsieve.checks import slices, windows
from catsieve.checks.bind import bind_variables
from catsieve.checks.passes import Draw, Drawn
from catsieve.checks.spec import IndependenceSection
from catsieve.errors import DataError, quoted
from catsieve.expression.tree import Expression
from catsieve.spec.base import Section, problem
from catsieve.storage.record import ByName, Record
from catsieve.sweights.analysis import SWeightsAnalysis
from catsieve.sweights.fitting import Fitted
from catsieve.sweights.observable import Observable
from catsieve.sweights.run import SWeightsWork
from catsieve.sweights.spec import SWeightsSection
from catsieve.text import aligned

MOST_ROWS = 1_000_000
_DEPENDENT = 0.01  # a p-value


class Independence(Record):
    """The test of one variable."""

    cvm: float
    rows: int
    sampled: bool
    test: Literal["likelihood ratio", "permutation"]
    statistic: float | None = None  # this and the next are of a likelihood ratio
    ndf: int | None = None
    p_value: float | None
    verdict: Literal["passed", "dependent", "untested"]


class IndependenceRecord(ByName[Independence]):
    pass


class IndependenceWork(Work[IndependenceRecord]):
    may_scan_more = True

    def __init__(self, section: IndependenceSection, binding: Binding) -> None:
        binder, sweights = binding.binder, binding.earlier.get(SWeightsWork)
        self._variables = bind_variables(binder, section.variables, "independence")
        if section.observable is None:
            assert sweights  # the analysis' `check` saw to that
            value = sweights.observable.value
        else:
            value = binder.expression(section.observable, ("independence", "observable"), number)
        self._observable = Observable(binding.where, value, -math.inf, math.inf)
        self._has_model = False
        if sweights and value.signature == sweights.observable.value.signature:
            self._observable, self._has_model = sweights.observable, True

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self._observable.expressions, *self._variables.values()]

    def describe(self) -> list[str]:
        return [f"Independence of {', '.join(self._variables)}"]

    def start(self, run: Run) -> Pending[IndependenceRecord]:
        fitted = run.earlier.get(Fitted) if self._has_model else None
        if fitted:
            rows = fitted.counts.used
        elif run.catalog.counted and run.catalog.rows <= MOST_ROWS:
            rows = run.catalog.rows
        else:
            counting = Draw(self._observable, [], share=0)
            rows = run.engine.reduce("Counting", counting, run.catalog.chunks).rows
        draw = Draw(self._observable, list(self._variables.values()), MOST_ROWS / max(rows, 1))
        return Pending([draw], lambda totals: self._test(totals[draw], fitted, run.warnings))

    def _test(self, drawn: Drawn, fitted: Fitted | None, warnings: list[str]) -> IndependenceRecord:
        x, u, *variables = np.hstack(drawn.tables)
        tests = {}
        for name, variable in zip(self._variables, variables, strict=True):
            known = ~np.isnan(variable)
            if known.sum() < windows.WINDOW:
                raise DataError(
                    f'testing "{name}" takes {windows.WINDOW} rows, and {known.sum()} have a value.'
                )
            ordered = windows.Windows(x[known], variable[known])
            ratio, advice = None, ""
            if fitted:
                weights = None if fitted.binned.is_even else u[known]
                ratio, advice = _compare_slices(fitted, x[known], weights, variable[known])
            p_value = ratio.p_value if ratio else ordered.p_value()
            verdict: Literal["passed", "dependent", "untested"] = "passed"
            if p_value is None:
                verdict = "untested"
                warnings.append(
                    f'"{name}" could not be tested: no component is clear in two of its slices.'
                )
            elif p_value < _DEPENDENT:
                verdict = "dependent"
                warnings.append(f'"{name}" depends on the observable (p = {p_value:.1g}).{advice}')
            tests[name] = Independence(
                cvm=ordered.figure(),
                rows=int(known.sum()),
                sampled=len(x) < drawn.rows,
                test="likelihood ratio" if ratio else "permutation",
                statistic=ratio.statistic if ratio else None,
                ndf=ratio.ndf if ratio else None,
                p_value=p_value,
                verdict=verdict,
            )
        return IndependenceRecord(tests)


def _compare_slices(
    fitted: Fitted, x: Floats, u: Floats | None, variable: Floats
) -> tuple[slices.RatioTest, str]:
    """Return the test of every component that has no `cows`, and what to do if it fails."""
    cows = fitted.weigher.basis.cows
    tested = [name for name in fitted.model.mixture.components if name not in cows]
    sliced = slices.Slices.of(fitted.model, fitted.values, x, u, variable)
    ratio = sliced.test(tested)
    if not ratio.is_below(_DEPENDENT):
        return ratio, ""
    varying = [name for name in tested if sliced.test([name]).is_below(_DEPENDENT)]
    culprit = f" The shape of {quoted(varying)} changes with it." if varying else ""
    alternative = "" if cows else "; or, if only a background changes, use `cows`"
    return ratio, f"{culprit} Fit ranges of it apart{alternative}."


_Stored = Stored[IndependenceSection, IndependenceRecord]


class IndependenceAnalysis(Analysis[IndependenceSection, IndependenceRecord]):
    name = "independence"
    section_type = IndependenceSection
    record_type = IndependenceRecord

    def check(self, section: IndependenceSection, others: Mapping[str, Section]) -> None:
        if section.observable is None and SWeightsAnalysis.name not in others:
            raise problem("needs `observable`, since there is no `sweights`.", self.name)

    def resolved(
        self, section: IndependenceSection, others: Mapping[str, Section]
    ) -> IndependenceSection:
        model = others.get(SWeightsAnalysis.name)
        if section.observable is None and isinstance(model, SWeightsSection):
            return section.model_copy(update={"observable": model.observable})
        return section

    def bind(self, section: IndependenceSection, binding: Binding) -> IndependenceWork:
        return IndependenceWork(section, binding)

    def summary(self, stored: _Stored) -> list[str]:
        table = [["variable", "CvM", "p", "test", "verdict", "rows"]]
        for name, test in stored.record.root.items():
            p_value = "-" if test.p_value is None else f"{test.p_value:.2g}"
            rows = f"{test.rows:,}{' (a seeded sample)' if test.sampled else ''}"
            table.append([name, f"{test.cvm:.5f}", p_value, test.test, test.verdict, rows])
        return ["Independence from the observable", *aligned(table)]

    def page(self, stored: _Stored, subsample: str | None) -> Page:
        return Page(
            [
                Verdict("good", f"{name} passed the test of independence (p = {test.p_value:.2g}).")
                for name, test in stored.record.root.items()
                if test.verdict == "passed"
            ]
        )
