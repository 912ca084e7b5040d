"""Do the shapes change with a variable? Shared against per-slice shapes, by likelihood ratio."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.fit.algebra import pseudo_inverse
from catsieve.fit.binned_fit import merge_for
from catsieve.fit.goodness import tail
from catsieve.fit.likelihood import JointLikelihood, Likelihood, Points
from catsieve.fit.maximise import approach
from catsieve.fit.mixture import Product
from catsieve.fit.model import Free, Model, Setting
from catsieve.fit.moments import Binned
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.parts import with_total
from catsieve.fit.shapes.base import Shape
from catsieve.fit.shapes.custom import Tilted

SLICES = 5
_ALWAYS_TESTED = (Role.POSITION, Role.WIDTH, Role.SLOPE)
_AT_LIMIT = 0.02  # sigmas from it
_CLEAR = 5  # sigmas of yield, below which a slice cannot measure a component's shape


@dataclass(frozen=True)
class RatioTest:
    """−2 ln λ, with its degrees of freedom. Tests of disjoint rows add up."""

    statistic: float = 0.0
    ndf: int = 0

    def __add__(self, other: "RatioTest") -> "RatioTest":
        return RatioTest(self.statistic + other.statistic, self.ndf + other.ndf)

    @property
    def p_value(self) -> float | None:
        """None if nothing could be compared."""
        return tail(self.statistic, self.ndf) if self.ndf else None

    def is_below(self, level: float) -> bool:
        return self.p_value is not None and self.p_value < level


def _loosened(model: Model, values: Floats) -> tuple[Model, Floats]:
    """Return the model with its yields, positions, widths and slopes free, and their starts."""
    fitted = dict(zip(model.mixture.names, values.tolist(), strict=True))
    components = {
        name: Product({key: _testable(shape) for key, shape in component.shapes.items()})
        for name, component in model.mixture.components.items()
    }
    mixture = replace(model.mixture, components=components)
    roles = {parameter.name: parameter.role for parameter in mixture.parameters}
    settings: dict[str, Setting] = {name: Free() for name in mixture.names if name not in fitted}
    for name, setting in model.settings.items():
        if roles[name] is Role.YIELD or (roles[name] in _ALWAYS_TESTED and not callable(setting)):
            settings[name] = Free()
        elif isinstance(setting, Free) and setting.is_constrained:
            settings[name] = fitted[name]
        else:
            settings[name] = setting
    loose = Model(mixture, settings)
    return loose, np.array([fitted.get(name, 0.0) for name in loose.free])


def _testable(shape: Shape) -> Shape:
    return shape if shape.parameters else Tilted(shape.low, shape.high, shape)


def _expected_squares(
    model: Model, slices: Sequence[Binned], free: Floats, merge: int
) -> Iterator[Points]:
    """Yield each slice's Σu², spread as that of all slices is, allowing for its own yields.

    From a slice's own rows, a few heavy ones would decide both its score and that score's error.
    """
    pooled = reduce(add, slices).squares(merge)
    mixture = model.mixture
    totals = np.array(
        [mixture.total(v, mixture.densities(pooled.x, v)) for v in map(model.values, free)]
    )
    for part, share in zip(slices, totals / np.maximum(totals.sum(axis=0), 1e-300), strict=True):
        weights = pooled.weights * share
        yield Points(pooled.x, weights * part.histogram.squares.sum() / weights.sum())


@dataclass(frozen=True)
class Slices:
    """Slices of equal count in a variable, fitted with shared shapes and their own yields."""

    samples: Sequence[Likelihood]
    squares: Sequence[Likelihood]  # on points of u²
    shared_best: Floats  # slices by parameters
    movable: Bools  # slices by components: whose shape a slice may have for itself

    @classmethod
    def of(
        cls, model: Model, values: Floats, x: Floats, u: Floats | None, variable: Floats
    ) -> Self:
        model, start = _loosened(model, values)
        cuts = np.quantile(variable, np.arange(1, SLICES) / SLICES, method="inverted_cdf")
        side: Any = "left" if cuts[-1] < variable.max() else "right"
        numbers = np.searchsorted(np.unique(cuts), variable, side)
        binned = [
            Binned.of(x[:, rows], None if u is None else u[rows], model.mixture.ranges)
            for rows in (numbers == number for number in np.unique(numbers))
        ]
        unit = 1.0 if u is None else np.sum(u * u) / np.abs(u).sum()
        merge = merge_for(model, start)
        samples = [Likelihood(model, part.points(merge), unit) for part in binned]

        is_yield = model.is_yield
        sizes = [max(part.histogram.weight.sum(), unit) for part in binned]
        starts = [with_total(model, start, size) for size in sizes]
        shared = JointLikelihood.of(samples, np.tile(is_yield, (len(samples), 1)))
        with np.errstate(all="ignore"):
            best = approach(shared, shared.joined(starts))
            errors = np.sqrt(np.diag(pseudo_inverse(shared.information(best))))
        clear = (best > _CLEAR * errors)[shared.places[:, is_yield]]
        # The first clear slice keeps the shared parameters, along with those that are not clear.
        movable = clear & (np.cumsum(clear, axis=0) > 1)
        squares = _expected_squares(model, binned, best[shared.places], merge)
        noises = [Likelihood(model, points, unit**2) for points in squares]
        return cls(samples, noises, best[shared.places], movable)

    def test(self, is_tested: Callable[[Parameter], bool], *, by_score: bool) -> RatioTest:
        """Test some parameters. The others may change from slice to slice in both fits.

        The ratio's score form needs no second fit, and keeps its level under uneven weights.
        """
        parameters = self.samples[0].parameters
        components = self.samples[0].components
        is_yield = self.samples[0].model.is_yield
        owners = [components.index(parameter.component) for parameter in parameters]
        movable = self.movable[:, owners] & ~is_yield
        tested = movable & [is_tested(parameter) for parameter in parameters]
        if not tested.any():
            return RatioTest()
        shared = JointLikelihood.of(self.samples, (movable & ~tested) | is_yield)
        apart = JointLikelihood.of(self.samples, movable | is_yield)
        with np.errstate(all="ignore"):
            best = shared.joined(self.shared_best)
            best = approach(shared, best) if (movable & ~tested).any() else best
            nested = apart.joined(best[shared.places])
            if not by_score:
                ratio = 2 * (shared.cost(best) - apart.cost(approach(apart, nested)))
                return RatioTest(max(ratio, 0), int(tested.sum()))
            curvature = apart.information(nested)
            score = apart.score(nested)
            noise = JointLikelihood(self.squares, apart.places).information(nested)
            # What presses on a limit, as an absent component's yield does, takes nothing back.
            room = np.abs(shared.bounds - best).min(axis=0) / shared.rough_errors(best)
            is_loose = room > _AT_LIMIT

        # The score of the tested parameters, less what fitting the shared ones takes from it.
        embedding = np.zeros((len(nested), len(best)))
        embedding[apart.places, shared.places] = 1
        embedding = embedding[:, is_loose]
        restricted = embedding @ pseudo_inverse(embedding.T @ curvature @ embedding) @ embedding.T
        left = (np.eye(len(nested)) - curvature @ restricted)[apart.places[tested]]
        statistic = (left @ score) @ pseudo_inverse(left @ noise @ left.T) @ (left @ score)
        return RatioTest(float(statistic), int(tested.sum()))
