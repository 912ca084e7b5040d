"""Fitting the rows that fail a condition apart from those that pass.

One side may have a handful of rows, or none. So each is held weakly to the fit of both together: by
a wide constraint on each free parameter, and by a few pseudo-events of each component. Those rows
keep the density positive and V regular. They are in no sum of weights, so they bias none.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import FitError
from catsieve.fit.binned_fit import Sample
from catsieve.fit.likelihood import Points
from catsieve.fit.model import Free, Model, Setting
from catsieve.fit.moments import Binned
from catsieve.fit.parameters import Role
from catsieve.fit.parts import Attempt, Mapper, PartsFit, fit_together, with_total

# The width of the constraints in scales, and the pseudo-events of each component. A firmer hold is
# tried only if the fit fails under the one before.
_HOLDS = ((0.7, 2), (0.2, 10), (0.02, 1_000))
_QUANTILES = (np.arange(64) + 0.5) / 64
_NARROWEST = 0.2  # of the common width


class Part(NamedTuple):
    """One side of a cell of a split. Either field may be an array."""

    cell: Any
    side: Any  # 0 for the rows that fail, and 1 for those that pass

    @classmethod
    def numbered(cls, number: int) -> Self:
        return cls(*divmod(number, 2))

    @property
    def number(self) -> Any:
        return 2 * self.cell + self.side


def fit_sides(
    together: PartsFit, sides: Sequence[Binned], shared: Collection[str], each: Mapper
) -> PartsFit:
    """Fit both sides of each part, given their rows by the number of each `Part`."""
    attempts: tuple[list[Attempt], list[Attempt]] = ([], [])
    fitted = zip(together.numbers, together.samples, together.result.free, strict=True)
    for number, sample, free in fitted:
        values = dict(zip(sample.model.mixture.names, sample.model.values(free), strict=True))
        held = [_held(sample.model, free, width) for width, _ in _HOLDS]
        common = np.array([values[name] for name in held[0].free])
        one_of_each = _pseudo_events(sample.model, free).times(sample.unit)
        for side, tries in enumerate(attempts):
            part = Part(number, side)
            binned = sides[part.number]
            samples = [
                Sample(model, binned, sample.unit, one_of_each.times(rows))
                for model, (_, rows) in zip(held, _HOLDS, strict=True)
            ]
            total = np.abs(samples[0].likelihood().points.weights).sum()
            start = with_total(held[0], common, total)
            is_shared = [n in shared for n in held[0].free]
            tries.append(Attempt(part.number, samples, start, is_shared, is_thorough=False))
    fit = PartsFit.joined([fit_together(tries, {}, each) for tries in attempts])
    if fit.failures:
        raise FitError(
            f"fitting passing and failing rows apart, {next(iter(fit.failures.values()))} "
            "`shapes: shared` under `selection` uses one fit for both."
        )
    return fit


def _held(model: Model, free: Floats, width: float) -> Model:
    """Return the model with every yield free, and the other free parameters constrained."""
    mixture = model.mixture
    settings: dict[str, Setting] = dict.fromkeys(mixture.names[: len(mixture.components)], Free())
    for parameter, value, scale in zip(
        model.free_parameters, free, model.scales(free), strict=True
    ):
        setting = model.free[parameter.name]
        if parameter.role is Role.YIELD or setting.is_constrained:
            continue
        # No peak may shrink onto one row.
        least = _NARROWEST * value if parameter.role is Role.WIDTH else setting.min
        settings[parameter.name] = replace(
            setting, min=max(least, setting.min), centre=value, sigma=width * scale
        )
    return replace(model.changed(settings), floors={})


def _pseudo_events(model: Model, free: Floats) -> Points:
    """Return one row's worth of each component, spread over its quantiles."""
    x, weights = model.mixture.nodes()
    below = np.cumsum(model.mixture.densities(x, model.values(free)) * weights, axis=1)
    places = np.concatenate([np.searchsorted(cdf, _QUANTILES * cdf[-1]) for cdf in below])
    return Points(x[:, places], np.full(len(places), 1 / len(_QUANTILES)))
