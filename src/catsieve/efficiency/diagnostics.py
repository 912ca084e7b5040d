"""The record of a map's fits, and what should stand out in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from catsieve.efficiency.fitting import MapFit
from catsieve.efficiency.record import MapFitRecord, SideFitRecord
from catsieve.fit import goodness
from catsieve.fit.effects import SIDE, Difference
from catsieve.fit.fixed_values import differing_fixed_values
from catsieve.fit.goodness import ChiSquare
from catsieve.fit.sides import SIDE_NAMES, Part
from catsieve.spec.axis import as_in_a_job
from catsieve.sweights.diagnostics import BINS_OF_A_PART, POOR, errors_by_name, histogram_to_store

_CLEAR = 0.003  # the p-value below which the summary says that a parameter differs
_NAMED = 3  # of the parts that fit poorly


@dataclass(frozen=True)
class MapDiagnostics:
    fit: MapFit

    @cached_property
    def _spent(self) -> list[int]:
        maximum = self.fit.linked.maximum
        # Rounded down, since each part's excess would add up to a false alarm.
        return [int(maximum.parameters_spent(at) + 0.1) for at in range(len(maximum.numbers))]

    def _part(self, at: int) -> SideFitRecord:
        linked = self.fit.linked
        maximum = linked.maximum
        sample = maximum.samples[at]
        part = Part.numbered(maximum.numbers[at])
        names = sample.model.mixture.names
        chi = maximum.residuals[at].chi_square(self._spent[at])
        status = "ok"
        if not linked.has_converged:
            status = "not converged"
        elif not sample.binned.rows:
            status = "no rows"
        elif chi.p_value is not None and chi.p_value < POOR / len(maximum.numbers):
            status = "poor fit"
        return SideFitRecord(
            rows=sample.binned.rows,
            parameters=dict(
                zip(names, sample.model.values(maximum.free[at]).tolist(), strict=True)
            ),
            errors=errors_by_name(names, maximum.errors(at)),
            goodness=chi,
            status=status,
            observable=histogram_to_store(sample.binned, BINS_OF_A_PART).tolist(),
            tables=dict(self.fit.models[part.side].templates_of(*part)),
        )

    def _of_side(self, side: int) -> ChiSquare:
        maximum = self.fit.linked.maximum
        sides = Part.numbered(np.array(maximum.numbers)).side
        places = np.flatnonzero(sides == side)
        residuals = [maximum.residuals[at] for at in places]
        return goodness.chi_square_of_parts(residuals, [self._spent[at] for at in places])

    @cached_property
    def record(self) -> MapFitRecord:
        fit = self.fit
        names = fit.linking.names
        differing: dict[str, list[str]] = {name: [] for name in names}
        for difference in fit.linked.differences:
            if difference.p_value < _CLEAR:
                differing[names[difference.parameter]].append(difference.about or "side")
        failing, passing = fit.models
        return MapFitRecord(
            axes={axis.name: as_in_a_job(axis) for axis in fit.grid.axes},
            parts={number: self._part(at) for at, number in enumerate(fit.linked.maximum.numbers)},
            goodness=[self._of_side(side) for side in range(2)],
            differing=differing,
            following=failing.bound.following | passing.bound.following,
            failing_tables=dict(failing.tables),
        )

    @property
    def axis_tests(self) -> dict[str, ChiSquare]:
        """Whether any shape changes along each axis."""
        by_axis: dict[str, list[Difference]] = {}
        for difference in self.fit.linked.differences:
            if difference.about != SIDE and difference.ndf:
                by_axis.setdefault(difference.about, []).append(difference)
        return {
            name: ChiSquare.of(sum(test.chi2 for test in tests), sum(test.ndf for test in tests))
            for name, tests in by_axis.items()
        }

    def warnings(self, subsample: str) -> Iterator[str]:
        if not self.fit.linked.has_converged:
            yield (
                f'the fits behind "{subsample}" did not converge, so its efficiencies may be off. '
                "Give start values or limits, or fix a parameter."
            )
        for side, chi in enumerate(self.record.goodness):
            yield from self._poor_fits(subsample, side, chi)
        yield from self._beyond_limits(subsample)
        for side, models in enumerate(self.fit.models):
            for name in (name for name, own in models.templates.items() if own.lacks(side)):
                yield (
                    f'the template of "{name}" has no rows that {SIDE_NAMES[side]} "{subsample}", '
                    "so that side has the other's shape. If that is meant, set `pooled: true`."
                )
        for name, p_value in differing_fixed_values(self.fit.linked.maximum):
            if p_value < POOR:
                yield (
                    f'"{name}" is fixed, but differs between the bins or sides of "{subsample}" '
                    f"(p = {p_value:.1g}), which biases the efficiency. Free the parameters that "
                    "differ."
                )

    def _beyond_limits(self, subsample: str) -> Iterator[str]:
        """A map's yields ignore the job's limits, which would bias a sum over its cells."""
        model = self.fit.models[1].of(None, 1)
        for name, setting in compress(model.free.items(), model.is_yield):
            values = [part.parameters[name] for part in self.record.parts.values()]
            if min(values) < setting.min or max(values) > setting.max:
                yield (
                    f'"{name}" is beyond its limits in the fits behind "{subsample}". Those hold '
                    "only in the job's own fit: in a small part, a limit would bias the efficiency."
                )

    def _poor_fits(self, subsample: str, side: int, chi: ChiSquare) -> Iterator[str]:
        parts = {Part.numbered(number): part for number, part in self.record.parts.items()}
        poor = [at for at, part in parts.items() if at.side == side and part.status == "poor fit"]
        if not poor and (chi.p_value is None or chi.p_value >= POOR):
            return
        poor.sort(key=lambda at: -parts[at].goodness.chi2 / parts[at].goodness.ndf)
        places = [self.fit.grid.describe(at.cell) for at in poor[:_NAMED] if self.fit.grid.axes]
        worst = f", worst at {'; '.join(places)}" if places else ""
        advice = "" if side else " `failing` gives them their own components."
        yield (
            f'for the rows that {SIDE_NAMES[side]} "{subsample}", the model fits poorly '
            f"(χ²/ndf = {chi.chi2:.1f}/{chi.ndf}{worst}), so the efficiency may be biased. "
            f"`catsieve report` shows the fits.{advice}"
        )
