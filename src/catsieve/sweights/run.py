"""Running the section: the fit, the pass that weighs, and the record of both."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from catsieve.analysis.base import Binding, FirstScan, Pending, Run, Work
from catsieve.binding.binder import Binder, number
from catsieve.catalog.files import File
from catsieve.engine.reduction import Totals
from catsieve.errors import JobError
from catsieve.expression.tree import Column, Expression, Supplied, is_made_of, supplied_in, walk
from catsieve.fit.goodness import ChiSquare
from catsieve.spec.base import Keys
from catsieve.storage.parts import CANDIDATE, ORIGIN
from catsieve.storage.record import CheckedFile
from catsieve.storage.staging import Staging
from catsieve.sweights import derived
from catsieve.sweights.diagnostics import Diagnostics, poor_fit
from catsieve.sweights.fitting import ROWS_TO_TABLE, Fitter, JobFit
from catsieve.sweights.histograms import BinnedVariable, Histograms
from catsieve.sweights.models import BoundModel
from catsieve.sweights.observable import Observable
from catsieve.sweights.passes import FOLDER, Weigh, Weighed
from catsieve.sweights.record import HistogramRecord, SplitRecord, SWeightsRecord
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.split import Parting, Split
from catsieve.text import plural

MAX_COVARIANCE_BINS = 1_000  # of an sPlot whose covariance is stored
_PARTS_NAMED = 5  # in the warnings


@dataclass
class Reliance:
    """What the later sections of a job take from the fit. They fill it in as they are bound."""

    # sWeights are summed in the bins of these, which so must not depend on the observable.
    variables: list[BinnedVariable]
    # Nor must what makes a row pass, in a map that gives both sides this fit.
    conditions: dict[str, Callable[[Staging], Expression]] = field(default_factory=dict)
    is_relied_on: bool = False
    has_other_fits: bool = False  # those of a map, which follow its axes


@dataclass(frozen=True)
class FollowedAxes:
    """Whether the shapes change along each axis, as a map's own fits show."""

    tests: Mapping[str, ChiSquare]
    rows: int


def bind_observable(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> Observable:
    key = "observables" if section.observables else "observable"
    first, *others = (
        Observable(None, binder.expression(text, ("sweights", key, text), number), *span)
        for text, span in section.spans.items()
    )
    weight = binder.weight(section.weight, ("sweights", "weight"))
    count = binder.weight(section.count, ("sweights", "count"))
    grid = section.split_grid()
    variables = (binder.column(a.name, ("sweights", "split", a.name), a.check) for a in grid.axes)
    split = Split(grid, tuple(variables)) if grid.axes else None
    return replace(first, where=where, weight=weight, split=split, others=others, count=count)


def define_weights(binder: Binder, section: SWeightsSection, variation: str = "") -> None:
    """Let the expressions that are bound from now on use the `sw_` columns."""
    for name in section.columns:
        binder.scope.define(name, Supplied(name, variation))


class SWeightsWork(Work[SWeightsRecord]):
    scans_before = 1
    may_scan_more = True
    scan_title = "Weighing"

    def __init__(self, section: SWeightsSection, binding: Binding) -> None:
        binder = binding.binder
        self.section = section
        self._document = binder.document
        self.observable = bind_observable(binder, section, binding.where)
        self.uses_compiled_loops = binder.catalog.rows >= ROWS_TO_TABLE
        self._units = [binder.unit(each.value) for each in self.observable.each]
        self._model = BoundModel.of(section, binding, Parting(section.split_grid()))
        self._variation = binding.variation
        taken = [*ORIGIN, CANDIDATE, *section.columns]
        self._keep = binder.kept(
            () if self._variation else section.keep, ("sweights", "keep"), taken
        )
        define_weights(binder, section, binding.variation)
        for name, variable in zip(section.split or {}, self._split_variables, strict=True):
            self.refuse_dependent(variable, ("sweights", "split", name))
        self._histograms = []
        for name, given in section.histograms.items():
            keys = ("sweights", "histograms", name)
            axis = given.build(name)
            variable = binder.column(name, keys, axis.check)
            self.refuse_dependent(variable, keys)
            self._histograms.append(BinnedVariable(axis, variable))
        is_wanted = bool(section.histograms or section.keep)
        self.reliance = Reliance(list(self._histograms), is_relied_on=is_wanted)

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
        return self._model.expressions

    @property
    def files(self) -> list[File]:
        return self._model.files

    @property
    def tables(self) -> Mapping[str, object]:
        return self._model.numbers

    def describe(self) -> list[str]:
        section = self.section
        lines = [
            f"sWeights for {', '.join(section.components)}",
            f"  Fitted: {', '.join(section.model({}).free) or 'nothing'}",
        ]
        return lines + describe_split(section)

    def fitter(self, run: Run) -> Fitter:
        return Fitter(
            run.engine, run.catalog.chunks, self.section, self.observable, run.trusts_bins
        )

    def first_scans(self, run: Run) -> list[FirstScan]:
        own = [FirstScan(run.catalog, each) for each in self.fitter(run).first_passes()]
        return [*self._model.scans, *own]

    def start(self, run: Run) -> Pending[SWeightsRecord]:
        fits = self.fitter(run).fit(self._model)
        run.earlier.add(fits)
        run.engine.provide(fits.supplier, self._variation)
        histograms = Histograms.of(self._histograms, fits.weights)
        weigh = Weigh(
            fits.supplier, self._keep, histograms, None if self._variation else run.staging
        )
        if weigh.staging:
            run.staging.make(FOLDER)
        reductions = [weigh] if weigh.staging or self._histograms else []

        def finish(totals: Totals) -> SWeightsRecord:
            if not reductions:
                weighed = Weighed([], fits.deviation_in_bins(), [], np.empty(0))
            else:
                weighed = totals[weigh]
                if fits.is_from_bins:
                    fits.confirm(weighed.products)
            diagnostics = Diagnostics(fits, weighed.deviation, self.section.shared_names())
            covariances = {
                str(at): histograms.covariances(sums)
                for at, sums in enumerate(weighed.histograms)
                if sums.squares.shape[1] <= MAX_COVARIANCE_BINS
            }
            data = derived.packed(fits.weights.maximum, diagnostics.covariance, covariances)
            splots = [histograms.record(sums) for sums in weighed.histograms]
            record = self._record(fits, diagnostics, splots, run.staging.store(derived.FILE, data))
            warnings = list(self._warnings(fits, diagnostics, record))
            if self.reliance.has_other_fits and not self.reliance.is_relied_on:
                return record.model_copy(update={"remarks": warnings})
            whose = "for the stored weights, " if self.reliance.has_other_fits else ""
            run.warnings.extend(whose + warning for warning in warnings)
            return record

        return Pending(reductions, finish)

    def _record(
        self,
        fits: JobFit,
        diagnostics: Diagnostics,
        splots: Sequence[HistogramRecord],
        likelihood: CheckedFile,
    ) -> SWeightsRecord:
        split = None
        if self.observable.split:
            whole, free, covariance = diagnostics.totals()
            failures = dict(sorted(fits.fit.failures.items()))
            split = SplitRecord(
                rows=list(fits.rows_by_part), parts=diagnostics.parts, failures=failures
            )
        else:
            whole, free, covariance = diagnostics.whole()
        return SWeightsRecord(
            **dict(whole.model_copy(update={"tables": dict(fits.models.tables)})),
            rows=fits.counts,
            unit=self._units[0],
            further_units=self._units[1:],
            free=free,
            covariance=covariance.tolist(),
            histograms=dict(zip(self.section.histograms, splots, strict=True)),
            supports=list(fits.models.pooled.mixture.supports),
            split=split,
            likelihood=likelihood,
            crowding=fits.crowding,
            has_other_fits=self.reliance.has_other_fits,
            is_relied_on=self.reliance.is_relied_on,
            following=self._model.following if split else {},
        )

    def _warnings(
        self, fits: JobFit, diagnostics: Diagnostics, record: SWeightsRecord
    ) -> Iterator[str]:
        if record.split is None:
            yield from diagnostics.warnings(0)
        else:
            place = self.section.split_grid().describe
            yield from poor_fit(record.checks)
            yield from first_few(
                f"the part {place(number)} was not fitted, and its rows have no weights: "
                f"{reason.removesuffix('.')}."
                for number, reason in record.split.failures.items()
            )
            yield from first_few(
                f"in the part {place(number)}, {warning}"
                for at, number in enumerate(fits.fit.numbers)
                for warning in diagnostics.warnings(at)
            )


def first_few(warnings: Iterable[str], table: str = "sw.parts") -> list[str]:
    listed = list(warnings)
    if (more := len(listed) - _PARTS_NAMED) > 1:
        return [*listed[:_PARTS_NAMED], f"there are {more:,} more like that. See `{table}`."]
    return listed


def describe_split(section: SWeightsSection) -> list[str]:
    if not section.split:
        return []
    grid = section.split_grid()
    shared = ", ".join(section.shared or ()) or "nothing"
    return [f"  Split into {plural(grid.size, 'part')} ({grid}), which share {shared}"]
