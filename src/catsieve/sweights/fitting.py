"""The scans that fit a mixture and find its V."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.catalog.chunks import Chunk
from catsieve.engine.engine import Engine
from catsieve.errors import CoarseBinsError, DataError, FitError, quoted
from catsieve.expression.candidates import candidates_in
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.maximise import FitResult, not_converged
from catsieve.fit.maximum import Maximum
from catsieve.fit.model import Model
from catsieve.fit.moments import MERGES
from catsieve.fit.parts import PartsFit, fit_parts, fit_whole
from catsieve.fit.rounding import find_lattice
from catsieve.fit.shapes.base import BINS
from catsieve.fit.support import Lattice, Support
from catsieve.storage.record import RowCounts
from catsieve.sweights.fit_passes import BinnedRows, ExactSums, InverseCovariance, Moments
from catsieve.sweights.models import BoundModel, Models
from catsieve.sweights.observable import Observable
from catsieve.sweights.reach import Reach
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.supplier import WeightSupplier
from catsieve.sweights.weigher import Basis, Weigher, Weighers

_EXACT_PASSES = 8
_PRECISION = 1e-8  # of V⁻¹
_ROUGH = _PRECISION**0.5  # two such errors multiply to that
_CONFIRMED = 1e-6  # of V, which magnifies the error of its inverse
_FINEST_ROUNDING = 2 / BINS  # of the range. A finer one changes no fit
_PARTS_IN_A_TASK = 20
ROWS_TO_TABLE = 4_000_000  # the fewest
_PARTS_TO_TABLE = 8  # the most


@dataclass(frozen=True)
class FittedWeights:
    """Weights, and the fit that gave them."""

    maximum: Maximum
    supplier: WeightSupplier


@dataclass(frozen=True)
class JobFit:
    """The job's own mixture, at the maximum of the likelihood of every row."""

    models: Models
    counts: RowCounts
    rows_by_part: Sequence[int]
    crowding: float  # by which candidates in different parts raise the variance of a total
    fit: PartsFit
    exact: ExactSums
    supplier: WeightSupplier
    is_from_bins: bool  # if so, the pass that weighs the rows is to `confirm` it

    def confirm(self, products: Floats) -> None:
        """Raise unless the rows give the V and the yields' score that were foreseen.

        `products` is Σ u w wᵀ over all the parts, and Σ u w in a further row.
        """
        expected = np.zeros_like(products)
        for number, weigher in self.supplier.weighers.parts.items():
            rows = weigher.component_rows
            expected[:-1] += rows @ self.exact.basis[number] @ rows.T
            if not weigher.basis.cows:
                expected[-1] += rows @ self.exact.ratios[number, : len(rows)]
        errors = np.sqrt(np.abs(np.diag(expected)))
        misses = np.abs(products - expected)
        is_off = np.any(~(misses[:-1] <= _CONFIRMED * np.outer(errors, errors)))
        if is_off or (expected[-1].any() and np.any(misses[-1] > 0.01 * errors)):
            raise CoarseBinsError

    def deviation_in_bins(self) -> float:
        """Return the most by which the weights miss a sum of 1, at the points of the fit."""
        deviation = 0.0
        for number, sample in zip(self.fit.numbers, self.fit.samples, strict=True):
            x = sample.binned.points(MERGES[-1] if len(sample.binned.ranges) == 1 else 1).x
            weigher = self.supplier.weighers.parts[number]
            weights = weigher.exactly(x)
            deviation = max(deviation, float(np.nanmax(np.abs(weights.sum(axis=0) - 1))))
        return deviation

    @cached_property
    def weights(self) -> FittedWeights:
        return FittedWeights(self.fit.maximum, self.supplier)


@dataclass(frozen=True)
class Fitter:
    engine: Engine
    chunks: Sequence[Chunk]
    section: SWeightsSection
    observable: Observable
    trusts_bins: bool

    def fit(self, bound: BoundModel) -> JobFit:
        supports, moments = self._moments()
        models = bound.scanned(self.engine, supports)
        with self.engine.timed("Fitting"):
            if self.observable.split:
                parts = moments.binned.parts()
                shared = self.section.shared_names()
                fit = fit_parts(models.pooled, models.of, parts, shared, self._each)
            else:
                fit = fit_whole(models.pooled, moments.binned)
        unfitted = list(fit.failures)
        rows = moments.binned.rows_by_part
        lost = int(rows[unfitted].sum())
        counts = moments.counts + RowCounts(missing=lost, used=-lost)
        exact = self._exact(fit, self.observable.without(unfitted))
        return JobFit(models, counts, rows.tolist(), self._crowding(), *exact)

    def _crowding(self) -> float:
        passes = self.first_passes()
        totals = self.engine.scan("Binning", passes, self.chunks)
        by_part, pooled = (totals[passes[at]].binned.histogram.squares.sum() for at in (0, -1))
        return float(pooled / by_part) if candidates_in(self.observable.expressions) else 1.0

    def first_passes(self) -> list[Moments]:
        """Return the pass that bins each part, and any that bins them all as one."""
        is_large = sum(chunk.rows for chunk in self.chunks) >= ROWS_TO_TABLE
        moments = Moments(self.observable, self._supports[0], is_large)
        # Rounding shows only in the finest bins, which the parts of a split may not have.
        return [moments, replace(moments, is_pooled=True)] if self.observable.split else [moments]

    @cached_property
    def _reaches(self) -> list[Reach]:
        return [Reach.of(self.observable.where, each.value) for each in self.observable.each]

    @cached_property
    def _supports(self) -> list[Support]:
        pairs = zip(self._reaches, self.observable.ranges, strict=True)
        return [reach.support(*span) for reach, span in pairs]

    def _moments(self) -> tuple[list[Support], BinnedRows]:
        """Return what the rows can reach of each observable, and their moments."""
        passes = self.first_passes()
        totals = self.engine.scan("Binning", passes, self.chunks)
        whole = totals[passes[-1]]
        if whole.binned.histogram.weight.sum() <= 0:
            raise FitError(
                f"no rows are left to fit {quoted(self.section.components)} to ({whole.counts}), "
                "or their weights sum to zero or less. Check `where`, and the units of `range`."
            )
        if (lattice := self._lattice(whole)) is None:
            return self._supports, totals[passes[0]]
        support = replace(self._supports[0], lattice=lattice)
        self.engine.checkpoints.depend_on(lattice.points)
        rounded = replace(passes[0], support=support)
        return [support], self.engine.reduce("Binning rounded values", rounded, self.chunks)

    def _lattice(self, whole: BinnedRows) -> Lattice | None:
        stated = self.section.rounding
        if self.observable.others or stated == "none":
            return None
        if stated and stated < _FINEST_ROUNDING * (self.observable.high - self.observable.low):
            return None
        allows = self._reaches[0].allows
        lattice = find_lattice(
            whole.binned, allows, stated, has_rows_beyond=whole.counts.outside > 0
        )
        if stated and lattice is None:
            raise DataError(
                f"the values of {self.section.observable} are not all whole steps of {stated} "
                "apart. Correct `rounding`, or leave it out."
            )
        return lattice

    def _each(self, function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        """Call a function on each part: on the workers, unless the parts are few."""
        if len(parts) <= _PARTS_IN_A_TASK:
            return list(map(function, parts))
        starts = range(0, len(parts), _PARTS_IN_A_TASK)
        tasks = [_Task(function, parts[start : start + _PARTS_IN_A_TASK]) for start in starts]
        return [
            outcome for done in self.engine.each("Fitting", _Task.run, tasks) for outcome in done
        ]

    def _exact(
        self, fit: PartsFit, observable: Observable
    ) -> tuple[PartsFit, ExactSums, WeightSupplier, bool]:
        """Find V⁻¹: from the bins if those are fine enough, and otherwise row by row.

        Also return whether the bins had a part in it, so that the rows have yet to confirm it.
        """
        # What is left of the binned score is the maximiser's doing, and no reason to scan again.
        leftover = fit.result.scores
        summed = InverseCovariance(observable, self._bases(fit))
        if self.trusts_bins and (exact := _from_bins(fit, summed, leftover)):
            return fit, exact, self._supplier(summed, exact), True
        for _ in range(_EXACT_PASSES):
            self.engine.checkpoints.depend_on(fit.result.free)
            exact = self.engine.reduce("Summing V⁻¹", summed, self.chunks)
            stepped = _stepped(fit, exact, leftover)
            # A row's weights miss a sum of 1 by at most the largest relative error of a yield.
            if fit.result.agrees(stepped, 0.01):
                return fit, exact, self._supplier(summed, exact), False
            before = _over_bins(fit, summed)
            fit = replace(fit, result=stepped)
            summed = InverseCovariance(observable, self._bases(fit))
            # What the bins miss hardly changes in so small a step, which spares a pass.
            if self.trusts_bins and before and (after := _over_bins(fit, summed)):
                moved = exact + (after - before)
                is_close = _are_alike(exact, before, _ROUGH) and _are_alike(after, before, _ROUGH)
                if is_close and fit.result.agrees(_stepped(fit, moved, leftover), 0.01):
                    return fit, moved, self._supplier(summed, moved), True
        raise not_converged(fit.result.parts[0], "its steps on the unbinned rows did not settle")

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


def _over_bins(fit: PartsFit, summed: InverseCovariance, widening: int = 1) -> ExactSums | None:
    """Return the sums over the fit's own bins, or wider ones."""
    sums = summed.zero()
    for number, sample in zip(fit.numbers, fit.samples, strict=True):
        basis = replace(summed.bases[number], is_tabled=False)
        points = sample.binned.points(1 if widening == 1 else widening * BINS // sample.binned.bins)
        x = points.x if summed.observable.others else points.x[0]
        try:
            sums.add(number, basis, x, points.weights, "")
        except FitError:  # which a pass over the rows will lay at the door of a file
            return None
    return sums


def _are_alike(first: ExactSums, second: ExactSums, precision: float) -> bool:
    sizes = np.sqrt(np.abs(np.diagonal(first.basis, axis1=1, axis2=2)))
    most = precision * sizes[:, :, None] * sizes[:, None, :]
    return bool(np.all(np.abs(first.basis - second.basis) <= most))


def _from_bins(fit: PartsFit, summed: InverseCovariance, leftover: Floats) -> ExactSums | None:
    """Return the sums over the bins, if bins of twice the width would give the same."""
    if summed.observable.others:
        return None
    fine = _over_bins(fit, summed)
    coarse = _over_bins(fit, summed, 2)
    if not (fine and coarse and _are_alike(fine, coarse, _PRECISION)):
        return None
    return fine if fit.result.agrees(_stepped(fit, coarse, leftover), 0.01) else None


def _stepped(fit: PartsFit, exact: ExactSums, leftover: Floats) -> FitResult:
    """Return the fit after a step along the exact score."""
    scores = []
    for number, (part, free) in zip(fit.numbers, fit.result.each(), strict=True):
        yield_covariance(exact.information[number], part.components)
        scores.append(part.score_from(free, exact.ratios[number]))
    return fit.result.stepped(np.array(scores) - leftover)
