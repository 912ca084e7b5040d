"""The scans that fit a mixture and find its V. Every fit of a job shares them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.catalog.chunks import Chunk
from catsieve.engine.engine import Engine
from catsieve.errors import FitError, quoted
from catsieve.expression.tree import Expression
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.maximise import FitResult, not_converged
from catsieve.fit.model import Model
from catsieve.fit.parts import PartsFit, fit_parts, fit_whole
from catsieve.fit.rounding import find_lattice
from catsieve.fit.sides import fit_sides
from catsieve.fit.spec import Tables
from catsieve.fit.support import Support
from catsieve.storage.record import RowCounts
from catsieve.sweights.fit_passes import BinnedRows, ExactSums, InverseCovariance, Moments
from catsieve.sweights.observable import Observable
from catsieve.sweights.reach import Reach
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.supplier import WeightSupplier
from catsieve.sweights.weigher import Basis, Weigher, Weighers

_EXACT_PASSES = 8
_PARTS_IN_A_TASK = 20
ROWS_TO_TABLE = 4_000_000  # the fewest
_PARTS_TO_TABLE = 8  # the most


@dataclass(frozen=True)
class Fitted:
    """A mixture at the maximum of the likelihood of every row."""

    fit: PartsFit
    exact: ExactSums
    supplier: WeightSupplier


@dataclass(frozen=True)
class JobFits:
    """The job's own fit, and those in which a condition's passing and failing rows are apart."""

    model: Model
    counts: RowCounts
    rows_by_part: Sequence[int]
    main: Fitted
    by_side: Mapping[str, Fitted]


@dataclass(frozen=True)
class Fitter:
    engine: Engine
    chunks: Sequence[Chunk]
    section: SWeightsSection
    observable: Observable

    def fit(self, tables: Tables, conditions: Mapping[str, Expression]) -> JobFits:
        sided = [self.observable.by_side(condition) for condition in conditions.values()]
        supports, (moments, *side_moments), known = self._moments(sided, tables)
        model = self.section.model(tables, supports)
        shared = self.section.shared or ()
        with self.engine.timed("Fitting"):
            if self.observable.split:
                main = fit_parts(model, moments.binned.parts(), shared, self._each)
            else:
                main = fit_whole(model, moments.binned)
            sides = (by_side.binned.parts() for by_side in side_moments)
            fits = [main, *(fit_sides(main, parts, shared, self._each) for parts in sides)]

        unfitted = list(main.failures)
        rows = moments.binned.rows_by_part
        observables = [observable.without(unfitted) for observable in (self.observable, *sided)]
        exact, *by_side = [Fitted(main, *known)] if known else self._exact(fits, observables)
        lost = int(rows[unfitted].sum())
        counts = moments.counts + RowCounts(missing=lost, used=-lost)
        return JobFits(
            model, counts, rows.tolist(), exact, dict(zip(conditions, by_side, strict=True))
        )

    def _moments(
        self, sided: Sequence[Observable], tables: Tables
    ) -> tuple[list[Support], list[BinnedRows], tuple[ExactSums, WeightSupplier] | None]:
        """Return what the rows can reach, and the moments for the job's fit and each other one.

        With nothing to fit, the same pass sums V⁻¹, and the weights are returned too.
        """
        observable = self.observable
        reach, *further = (Reach.of(observable.where, each.value) for each in observable.each)
        support = reach.support(observable.low, observable.high)
        others = [r.support(*span) for r, span in zip(further, observable.ranges[1:], strict=True)]
        passes = [Moments(each, support) for each in (observable, *sided)]
        # Rounding shows only in the finest bins, which the parts of a split may not have.
        pooled = [Moments(observable, support, is_pooled=True)] if observable.split else []
        model = self.section.model(tables, [support, *others])
        fixed = []
        if not (model.free or sided or observable.split):
            is_tabled = self._tables_pay(sum(chunk.rows for chunk in self.chunks), parts=1)
            fixed = [InverseCovariance(observable, {0: self._basis(model, np.empty(0), is_tabled)})]
        title = "Summing V⁻¹" if fixed else "Binning"
        totals = self.engine.scan(title, [*passes, *pooled, *fixed], self.chunks)
        whole = totals[(pooled or passes)[0]]
        if whole.binned.histogram.weight.sum() <= 0:
            raise FitError(
                f"no rows are left to fit {quoted(self.section.components)} to ({whole.counts}), "
                "or their weights sum to zero or less. Check `where`, and the units of `range`."
            )
        has_rows_beyond = whole.counts.outside > 0
        if not others and (
            lattice := find_lattice(whole.binned, reach.allows, has_rows_beyond=has_rows_beyond)
        ):
            support = replace(support, lattice=lattice)
            fixed = []
            passes = [replace(moments, support=support) for moments in passes]
            self.engine.checkpoints.depend_on(lattice.points)
            totals = self.engine.scan("Binning rounded values", passes, self.chunks)
        known = [(totals[summed], self._supplier(summed, totals[summed])) for summed in fixed]
        return [support, *others], [totals[moments] for moments in passes], next(iter(known), None)

    def _each(self, function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        """Call a function on each part: on the workers, unless the parts are few."""
        if len(parts) <= _PARTS_IN_A_TASK:
            return list(map(function, parts))
        starts = range(0, len(parts), _PARTS_IN_A_TASK)
        tasks = [_Task(function, parts[start : start + _PARTS_IN_A_TASK]) for start in starts]
        return [
            outcome for done in self.engine.each("Fitting", _Task.run, tasks) for outcome in done
        ]

    def _exact(self, fits: Sequence[PartsFit], observables: Sequence[Observable]) -> list[Fitted]:
        """Sum V⁻¹ and the exact score, which shows whether binning has moved a fit."""
        waiting = dict(enumerate(fits))
        done = {}
        # What is left of the binned score is the maximiser's doing, and no reason to scan again.
        leftovers = [fit.result.scores for fit in fits]
        for _ in range(_EXACT_PASSES):
            passes = {
                at: InverseCovariance(observables[at], self._bases(fit))
                for at, fit in waiting.items()
            }
            self.engine.checkpoints.depend_on(*(fit.result.free for fit in waiting.values()))
            totals = self.engine.scan("Summing V⁻¹", list(passes.values()), self.chunks)
            for at, summed in passes.items():
                fit = waiting.pop(at)
                exact = totals[summed]
                stepped = _stepped(fit, summed.bases, exact, leftovers[at])
                # A row's weights miss a sum of 1 by at most the largest relative error of a yield.
                if fit.result.agrees(stepped, 0.01):
                    done[at] = Fitted(fit, exact, self._supplier(summed, exact))
                else:
                    waiting[at] = replace(fit, result=stepped)
            if not waiting:
                return [done[at] for at in range(len(fits))]
        raise not_converged(
            fits[0].result.parts[0], "its steps on the unbinned rows did not settle"
        )

    def _bases(self, fit: PartsFit) -> dict[int, Basis]:
        rows = sum(sample.binned.rows for sample in fit.samples)
        is_tabled = self._tables_pay(rows, len(fit.numbers))
        return {
            number: self._basis(part.model, free, is_tabled)
            for number, (part, free) in zip(fit.numbers, fit.result.each(), strict=True)
        }

    def _tables_pay(self, rows: int, parts: int) -> bool:
        return rows >= ROWS_TO_TABLE and parts <= _PARTS_TO_TABLE and not self.observable.others

    def _basis(self, model: Model, free: Floats, is_tabled: bool) -> Basis:
        model.mixture.refuse_invalid(values := model.values(free))
        return Basis(model.mixture, values, self.section.cows, is_tabled)

    def _supplier(self, summed: InverseCovariance, exact: ExactSums) -> WeightSupplier:
        weighers = {
            number: Weigher(basis, yield_covariance(exact.basis[number], basis.owners))
            for number, basis in summed.bases.items()
        }
        self.engine.checkpoints.depend_on(*(weigher.matrix for weigher in weighers.values()))
        return WeightSupplier(summed.observable, Weighers(weighers))


@dataclass(frozen=True)
class _Task:
    function: Callable[[Any], Any]
    parts: Sequence[Any]

    def run(self) -> list[Any]:
        return list(map(self.function, self.parts))

    def __str__(self) -> str:
        return f"{self.parts[0]} and those after it"


def _stepped(
    fit: PartsFit, bases: Mapping[int, Basis], exact: ExactSums, leftover: Floats
) -> FitResult:
    """Add any pseudo-events to the exact sums, and return the fit after a step along the score."""
    scores = []
    for number, sample, (part, free) in zip(
        fit.numbers, fit.samples, fit.result.each(), strict=True
    ):
        if len((pseudo_events := sample.pseudo_events).weights):
            x = pseudo_events.x if len(pseudo_events.x) > 1 else pseudo_events.x[0]
            exact.add(number, bases[number], x, pseudo_events.weights, "the fit")
        yield_covariance(exact.information[number], part.components)
        scores.append(part.score_from(free, exact.ratios[number]))
    return fit.result.stepped(np.array(scores) - leftover)
