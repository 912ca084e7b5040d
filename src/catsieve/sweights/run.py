"""Running the section: the fit, the pass that weighs, and the record of both."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from catsieve.analysis.base import Binding, Pending, Run, Work
from catsieve.binding.binder import Binder, number
from catsieve.catalog.files import File
from catsieve.engine.reduction import Totals
from catsieve.errors import JobError
from catsieve.expression.tree import Column, Expression, Supplied, is_made_of, supplied_in, walk
from catsieve.fit.spec import Tables
from catsieve.spec.base import Keys
from catsieve.storage.parts import ORIGIN
from catsieve.storage.staging import Staging
from catsieve.sweights.diagnostics import Diagnostics, chi_square_of_side, poor_fit
from catsieve.sweights.fitting import ROWS_TO_TABLE, Fitter, JobFits
from catsieve.sweights.histograms import BinnedVariable, Histograms
from catsieve.sweights.observable import Observable
from catsieve.sweights.passes import FOLDER, Weigh
from catsieve.sweights.record import HistogramRecord, SplitRecord, SWeightsRecord
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.split import Split
from catsieve.sweights.tables import BoundTables
from catsieve.text import plural

_PARTS_NAMED = 5  # in the warnings


@dataclass(frozen=True)
class Assumption:
    """A variable in whose bins sWeights are summed, and which must not depend on the observable."""

    binned: BinnedVariable
    in_map: bool


@dataclass(frozen=True)
class Condition:
    """What makes a row pass, in an efficiency map."""

    prepare: Callable[[Staging], Expression]
    is_fitted_apart: bool


def bind_observable(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> Observable:
    key = "observables" if section.observables else "observable"
    first, *others = (
        Observable(None, binder.expression(text, ("sweights", key, text), number), *span)
        for text, span in section.spans.items()
    )
    weight = binder.weight(section.weight, ("sweights", "weight"))
    grid = section.split_grid()
    variables = (binder.column(a.name, ("sweights", "split", a.name), a.check) for a in grid.axes)
    split = Split(grid, tuple(variables)) if grid.axes else None
    return replace(first, where=where, weight=weight, split=split, others=others)


def define_weights(binder: Binder, section: SWeightsSection) -> None:
    """Let the expressions that are bound from now on use the `sw_` columns."""
    for name in section.columns:
        binder.scope.define(name, Supplied(name))


class SWeightsWork(Work[SWeightsRecord]):
    may_scan_more = True
    scan_title = "Weighing"

    def __init__(self, section: SWeightsSection, binding: Binding) -> None:
        binder = binding.binder
        self.section = section
        self._document = binder.document
        self.observable = bind_observable(binder, section, binding.where)
        self.scans_before = 2 if section.split or section.model({}).free else 1
        self.uses_compiled_loops = binder.catalog.rows >= ROWS_TO_TABLE
        self._units = [binder.unit(each.value) for each in self.observable.each]
        self._tables = BoundTables.of(section, binding)
        self._keep = binder.kept(section.keep, ("sweights", "keep"), [*ORIGIN, *section.columns])
        define_weights(binder, section)
        for name, variable in zip(section.split or {}, self._split_variables, strict=True):
            self.refuse_dependent(variable, ("sweights", "split", name))
        self._histograms = []
        for name, given in section.histograms.items():
            keys = ("sweights", "histograms", name)
            axis = given.build(name)
            variable = binder.column(name, keys, axis.check)
            self.refuse_dependent(variable, keys)
            self._histograms.append(BinnedVariable(axis, variable))
        # Later sections add to these.
        self.assumptions = [Assumption(binned, in_map=False) for binned in self._histograms]
        self.conditions: dict[str, Condition] = {}

    @property
    def _split_variables(self) -> tuple[Expression, ...]:
        return self.observable.split.variables if self.observable.split else ()

    def is_in(self, weight: Expression | None) -> bool:
        """Say whether a weight is made from these sWeights."""
        return not supplied_in([weight]).isdisjoint(self.section.columns)

    def refuse_dependent(self, expression: Expression, keys: Keys) -> None:
        """Refuse to give sWeights to something that depends on their observable."""
        values = [each.value for each in self.observable.each]
        # If the observable is one column in other units, that column is the observable too.
        uses_column = any(
            len(v.columns) == 1 and v.columns <= expression.columns and is_made_of(v, Column)
            for v in values
        )
        contains = any(node.signature == v.signature for node in walk(expression) for v in values)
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
    def elsewhere(self) -> list[Expression | None]:
        templates = self._tables.templates.values()
        return [used for template in templates for used in template.reduction.expressions]

    @property
    def files(self) -> list[File]:
        return self._tables.files

    @property
    def tables(self) -> Mapping[str, object]:
        return {name: vars(curve) for name, curve in self._tables.curves.items()}

    def describe(self) -> list[str]:
        section = self.section
        lines = [
            f"sWeights for {', '.join(section.components)}",
            f"  Fitted: {', '.join(section.model({}).free) or 'nothing'}",
        ]
        return lines + describe_split(section)

    def start(self, run: Run) -> Pending[SWeightsRecord]:
        tables = self._tables.complete(run.engine)
        conditions = {
            name: condition.prepare(run.staging)
            for name, condition in self.conditions.items()
            if condition.is_fitted_apart
        }
        fitter = Fitter(run.engine, run.catalog.chunks, self.section, self.observable)
        fits = fitter.fit(tables, conditions)
        run.earlier.add(fits)
        run.engine.provide(fits.main.supplier)
        run.staging.make(FOLDER)
        histograms = Histograms.of(self._histograms, fits.main)
        weigh = Weigh(fits.main.supplier, self._keep, histograms, run.staging)

        def finish(totals: Totals) -> SWeightsRecord:
            diagnostics = Diagnostics(fits.main, totals[weigh].deviation)
            splots = map(histograms.record, totals[weigh].histograms)
            record = self._record(fits, diagnostics, tables, list(splots))
            run.warnings.extend(self._warnings(fits, diagnostics, record))
            return record

        return Pending([weigh], finish)

    def _record(
        self,
        fits: JobFits,
        diagnostics: Diagnostics,
        tables: Tables,
        splots: Sequence[HistogramRecord],
    ) -> SWeightsRecord:
        split = None
        if self.observable.split:
            whole, free, covariance = diagnostics.totals(self.section.shared or ())
            failures = dict(sorted(fits.main.fit.failures.items()))
            split = SplitRecord(
                rows=list(fits.rows_by_part), parts=diagnostics.parts, failures=failures
            )
        else:
            whole, free, covariance = diagnostics.whole()
        return SWeightsRecord(
            **dict(whole),
            rows=fits.counts,
            unit=self._units[0],
            further_units=self._units[1:],
            free=free,
            covariance=covariance.tolist(),
            histograms=dict(zip(self.section.histograms, splots, strict=True)),
            tables=dict(tables),
            supports=list(fits.model.mixture.supports),
            split=split,
        )

    def _warnings(
        self, fits: JobFits, diagnostics: Diagnostics, record: SWeightsRecord
    ) -> Iterator[str]:
        if record.split is None:
            yield from diagnostics.warnings(0)
        else:
            place = self.section.split_grid().describe
            yield from poor_fit(record.checks)
            yield from _first_few(
                f"the part {place(number)} was not fitted, and its rows have no weights: "
                f"{reason.removesuffix('.')}."
                for number, reason in record.split.failures.items()
            )
            yield from _first_few(
                f"in the part {place(number)}, {warning}"
                for at, number in enumerate(fits.main.fit.numbers)
                for warning in diagnostics.warnings(at)
            )
        for name, fitted in fits.by_side.items():
            for side, verb in enumerate(("fail", "pass")):
                for warning in poor_fit(chi_square_of_side(fitted, side)):
                    yield f'for the rows that {verb} "{name}", {warning}'


def _first_few(warnings: Iterable[str]) -> list[str]:
    listed = list(warnings)
    if (more := len(listed) - _PARTS_NAMED) > 1:
        return [*listed[:_PARTS_NAMED], f"there are {more:,} more like that. See `sw.parts`."]
    return listed


def describe_split(section: SWeightsSection) -> list[str]:
    if not section.split:
        return []
    grid = section.split_grid()
    shared = ", ".join(section.shared or ()) or "nothing"
    return [f"  Split into {plural(grid.size, 'part')} ({grid}), which share {shared}"]
