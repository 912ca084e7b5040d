"""Testing a variable against a fitted model, within the parts that have their own shapes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats
from catsieve.checks.slices import RatioTest, Slices
from catsieve.checks.windows import WINDOW
from catsieve.cube.axes import Axis, Categories
from catsieve.errors import quoted
from catsieve.fit.meaning import unresolved
from catsieve.fit.model import Model
from catsieve.fit.parameters import Parameter, Role
from catsieve.sweights.fitting import JobFit

DEPENDENT = 0.01  # a p-value
_MOST_PARTS = 8
_MOST_LISTED = 12  # bins, in the line that fixes a failure


@dataclass(frozen=True)
class DrawnRows:
    x: Floats
    u: Floats
    parts: Floats


@dataclass(frozen=True)
class Dependence:
    """Slices of a variable in each of the largest parts of a fit."""

    model: Model
    cows: Sequence[str]
    sliced: Sequence[Slices]
    by_score: bool

    @classmethod
    def of(cls, fitted: JobFit, rows: DrawnRows, variable: Floats, *, by_score: bool) -> Self:
        known = ~np.isnan(variable)
        is_even = all(sample.binned.is_even for sample in fitted.fit.samples)
        parts, sizes = np.unique(rows.parts[known], return_counts=True)
        sliced: list[Slices] = []
        for at in np.argsort(-sizes, kind="stable")[: 4 * _MOST_PARTS]:
            chosen = known & (rows.parts == parts[at])
            varies = variable[chosen].min() < variable[chosen].max()
            if sizes[at] >= WINDOW and varies and len(sliced) < _MOST_PARTS:
                values = fitted.supplier.weighers.parts[int(parts[at])].basis.values
                model = fitted.models.of(int(parts[at]))
                if unresolved(model.mixture, values):
                    continue
                u = None if is_even else rows.u[chosen]
                sliced.append(Slices.of(model, values, rows.x[:, chosen], u, variable[chosen]))
        cows = list(fitted.supplier.weighers.first.basis.cows)
        return cls(fitted.models.pooled, cows, sliced, by_score or not is_even)

    def test(self, is_tested: Callable[[Parameter], bool] = lambda _: True) -> RatioTest:
        """Test these parameters, of the components that have no `cows`."""

        def counts(parameter: Parameter) -> bool:
            return parameter.component not in self.cows and is_tested(parameter)

        return sum((part.test(counts, by_score=self.by_score) for part in self.sliced), RatioTest())

    def changing(self) -> list[str]:
        """Return the components whose shapes change."""
        names = self.model.mixture.components
        return [name for name in names if self._of_component(name).is_below(DEPENDENT)]

    def _of_component(self, name: str) -> RatioTest:
        return self.test(lambda parameter: parameter.component == name)

    def advice(self, name: str, variable: Floats, axis: Axis | None) -> str:
        """Say which shapes change, and give the line that fixes it."""
        changing = self.changing()
        mixture = self.model.mixture
        culprit = f"The shape of {quoted(changing)} changes with it. " if changing else ""
        key = name if name.isidentifier() else "NAME"
        named = "" if key == name else "name it under `columns`, and "
        advice = f"Under `sweights`, {named}add `split: {{{key}: {_axis_text(variable, axis)}}}`"
        peaks = {p.component for p in mixture.parameters if p.role is Role.POSITION}
        if len(changing) == 1 and changing[0] not in peaks and not self.cows:
            advice += f", or `cows: {{{changing[0]}: 4}}`"
        return f"{culprit}{advice}."


def _axis_text(variable: Floats, axis: Axis | None) -> str:
    """Return an axis to split by, as a job writes it. With an `axis`, `variable` has its bins."""
    if isinstance(axis, Categories):
        return f"{{values: {json.dumps(axis.values, ensure_ascii=False)}}}"
    if axis:
        every = -(-len(axis) // _MOST_LISTED)
        inner = list(axis.edges[:-1:every]) + list(axis.edges[-1:])
    else:
        inner = [float(f"{edge:.3g}") for edge in np.nanquantile(variable, np.arange(1, 5) / 5)]
    # The outer bins are open, so that no row loses its weights.
    edges = sorted({*inner[bool(axis) : len(inner) - bool(axis)]})
    return f"{{edges: [{', '.join(['-.inf', *map(str, edges), '.inf'])}]}}"
