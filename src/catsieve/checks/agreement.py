"""The `agreement` section: how far the job's rows are from a reference, variable by variable."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from catsieve.analysis.base import Analysis, Binding, Pending, Run, Stored, Work
from catsieve.analysis.page import Chapter, Page, Picture, Verdict
from catsieve.arrays import Floats, Ints
from catsieve.catalog.files import File
from catsieve.checks import distances
from catsieve.checks.bind import bind_variables
from catsieve.checks.distances import Comparison, KeyBins
from catsieve.checks.passes import Distribution, Distributions, SegmentLoadings, Side
from catsieve.checks.plots import plot_agreement
from catsieve.checks.record import Agreement, AgreementRecord
from catsieve.checks.spec import AgreementSection
from catsieve.errors import DataError, JobError
from catsieve.expression.tree import Expression
from catsieve.sweights.fitting import JobFit
from catsieve.sweights.run import SWeightsWork
from catsieve.sweights.weighting import Weighting
from catsieve.text import aligned


@dataclass(frozen=True)
class _Settled:
    """A variable whose distance is known."""

    comparison: Comparison
    sample: KeyBins
    reference: KeyBins


class AgreementWork(Work[AgreementRecord]):
    may_scan_more = True

    def __init__(self, section: AgreementSection, binding: Binding) -> None:
        binder = binding.binder
        sweights = binding.earlier.get(SWeightsWork)
        weight = binder.weight(section.weight, ("agreement", "weight"))
        variables = bind_variables(binder, section.variables, "agreement")
        self._has_sweights = bool(sweights and sweights.is_in(weight))
        if sweights and self._has_sweights:
            for at, variable in enumerate(variables.values()):
                sweights.refuse_dependent(variable, ("agreement", "variables", at))
            sweights.reliance.is_relied_on = True
        count = sweights.observable.count if sweights and self._has_sweights else None
        self._sample = Side(binding.where, weight, variables, count)

        given = section.reference
        keys = ("agreement", "reference")
        self._other_catalog = None
        if given.catalog:
            self._other_catalog = binder.find(given.catalog, given.read, (*keys, "catalog"))
        other = binder.on(self._other_catalog or binder.catalog, binding.columns)
        if sweights and not given.catalog:
            for name in sweights.section.columns:
                other.scope.spoil(name, JobError(f'the reference cannot use this job\'s "{name}".'))
        self._reference = Side(
            other.where(given.where, (*keys, "where")),
            other.weight(given.weight, (*keys, "weight")),
            bind_variables(other, section.variables, "agreement"),
        )
        with binder.document.at(*keys):
            for name, theirs in self._reference.variables.items():
                binder.refuse_other_units(variables[name], other, theirs)

    @property
    def expressions(self) -> list[Expression | None]:
        shared = [] if self._other_catalog else self._reference.expressions
        return self._sample.expressions + shared

    @property
    def elsewhere(self) -> list[Expression | None]:
        return self._reference.expressions

    @property
    def files(self) -> list[File]:
        return self._other_catalog.dependencies if self._other_catalog else []

    def describe(self) -> list[str]:
        return [f"Agreement of {', '.join(self._sample.variables)}"]

    def start(self, run: Run) -> Pending[AgreementRecord]:
        edges = dict.fromkeys(self._sample.variables, distances.first_edges())
        first = Distribution(self._sample, edges)
        return Pending([first], lambda totals: self._refine(run, edges, totals[first]))

    def _refine(self, run: Run, edges: dict[str, Ints], sample: Distributions) -> AgreementRecord:
        """Bin both sides ever more finely, until each variable's distance is known."""
        engine = run.engine
        settled = {}
        reference_chunks = (self._other_catalog or run.catalog).chunks
        while True:
            reference = engine.reduce(
                "Comparing", Distribution(self._reference, edges), reference_chunks
            )
            finer = {}
            for name, ours, theirs in zip(
                edges, sample.variables, reference.variables, strict=True
            ):
                _refuse_weightless(name, sample=ours, reference=theirs)
                comparison = Comparison.of(ours, theirs)
                if (split := comparison.finer_edges()) is None:
                    settled[name] = _Settled(comparison, ours, theirs)
                else:
                    finer[name] = split
            if not (edges := finer):
                return self._record(run, {name: settled[name] for name in self._sample.variables})
            engine.checkpoints.depend_on(list(edges), *edges.values())
            sample = engine.reduce(
                "Comparing", Distribution(self._sample, edges), run.catalog.chunks
            )

    def _record(self, run: Run, settled: dict[str, _Settled]) -> AgreementRecord:
        """Find what the fit adds to the errors of its own weights, and then the p-values."""
        from_fit: dict[str, Floats | float] = dict.fromkeys(settled, 0.0)
        if self._has_sweights and self._sample.weight and (fits := run.earlier.get(JobFit)):
            # Taken as known, a parameter at its limit would make the weights seem far too sure.
            released = replace(fits, fit=replace(fits.fit, result=fits.fit.result.released()))
            weighting = Weighting.of(self._sample.weight, released.weights)
            edges = {name: done.comparison.segment_edges() for name, done in settled.items()}
            run.engine.checkpoints.depend_on(*edges.values())
            summed = SegmentLoadings(self._sample, weighting, edges)
            by_variable = run.engine.reduce("Comparing", summed, run.catalog.chunks).variables
            for (name, done), loadings in zip(settled.items(), by_variable, strict=True):
                total = done.sample.plus.sum() - done.sample.minus.sum()
                matrix = weighting.influence.layout.matrix(loadings, len(edges[name]))
                from_fit[name] = matrix / total**2
        return AgreementRecord(
            {name: _agreement(done, from_fit[name]) for name, done in settled.items()}
        )


def _refuse_weightless(name: str, **sides: KeyBins) -> None:
    for side, bins in sides.items():
        if bins.plus.sum() <= bins.minus.sum():
            raise DataError(f'the {side} has no rows with "{name}", or no positive sum of weights.')


def _agreement(settled: _Settled, from_fit: Floats | float) -> Agreement:
    comparison = settled.comparison
    sample = settled.sample
    reference = settled.reference
    widest = np.argmax(np.abs(np.subtract(*comparison.cdfs)))
    shown = np.union1d(comparison.segments(), widest)
    x = distances.from_keys(comparison.greatest[shown])
    finite = np.isfinite(x)
    return Agreement(
        ks=comparison.distance,
        p_value=comparison.p_value(from_fit),
        rows=int(sample.rows.sum()),
        reference_rows=int(reference.rows.sum()),
        x=x[finite].tolist(),
        cdfs=comparison.cdfs[:, shown[finite]].tolist(),
        squares=np.cumsum(comparison.squares, axis=1)[:, shown[finite]].tolist(),
    )


_Stored = Stored[AgreementSection, AgreementRecord]


class AgreementAnalysis(Analysis[AgreementSection, AgreementRecord]):
    name = "agreement"
    section_type = AgreementSection
    record_type = AgreementRecord

    def bind(self, section: AgreementSection, binding: Binding) -> AgreementWork:
        return AgreementWork(section, binding)

    def summary(self, stored: _Stored) -> list[str]:
        table = [["variable", "KS", "p", "rows", "reference rows"]]
        for name, agreement in stored.record.root.items():
            figures = f"{agreement.ks:.4f}", f"{agreement.p_value:.2g}"
            table.append([name, *figures, f"{agreement.rows:,}", f"{agreement.reference_rows:,}"])
        return ["Agreement with the reference", *aligned(table)]

    def page(self, stored: _Stored, subsample: str | None) -> Page:
        verdicts = []
        pictures = []
        for name, agreement in stored.record.root.items():
            distance = f"{agreement.ks:.4f} from the reference by KS (p = {agreement.p_value:.2g})"
            verdicts.append(Verdict("note", f"{name} is {distance}."))
            draw = partial(plot_agreement, name, agreement)
            caption = f"{name} in both samples. The errors are those of the rows' weights alone."
            pictures.append(Picture(draw, caption, (6.6, 5.2)))
        return Page(verdicts, chapters=[Chapter("Agreement", pictures)])
