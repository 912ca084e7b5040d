"""Do the shapes change with a variable? Shared against per-slice shapes, by likelihood ratio."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.fit.algebra import pseudo_inverse
from catsieve.fit.binned_fit import merge_for
from catsieve.fit.goodness import tail
from catsieve.fit.likelihood import JointLikelihood, Likelihood
from catsieve.fit.maximise import approach
from catsieve.fit.mixture import Mixture, Product
from catsieve.fit.model import Free, Model, Setting
from catsieve.fit.moments import Binned
from catsieve.fit.parameters import Role
from catsieve.fit.shapes.base import Shape
from catsieve.fit.shapes.custom import Tilted

SLICES = 5
_ALWAYS_TESTED = (Role.POSITION, Role.WIDTH, Role.SLOPE)
_CLEAR = 5  # sigmas of yield, below which a slice cannot measure a component's shape


@dataclass(frozen=True)
class RatioTest:
    """−2 ln λ, with its degrees of freedom and its p-value; None if nothing could be compared."""

    statistic: float | None = None
    ndf: int = 0
    p_value: float | None = None

    def is_below(self, level: float) -> bool:
        return self.p_value is not None and self.p_value < level


def _loosened(model: Model, values: Floats) -> tuple[Model, Floats]:
    """Return the model with its yields, positions, widths and slopes free, and their starts."""
    fitted = dict(zip(model.mixture.names, values.tolist(), strict=True))
    mixture = Mixture(
        {
            name: Product({key: _testable(shape) for key, shape in component.shapes.items()})
            for name, component in model.mixture.components.items()
        }
    )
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


@dataclass(frozen=True)
class Slices:
    """Slices of equal count in a variable, fitted with shared shapes and their own yields."""

    samples: Sequence[Likelihood]
    squares: Sequence[Likelihood] | None  # on points of u², if the weights are uneven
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
            Binned.of(x[rows], None if u is None else u[rows], *model.mixture.ranges[0])
            for rows in (numbers == number for number in np.unique(numbers))
        ]
        unit = 1.0 if u is None else np.sum(u * u) / np.abs(u).sum()
        merge = merge_for(model, start)
        samples = [Likelihood(model, part.points(merge), unit) for part in binned]
        squares = [Likelihood(model, part.squares(merge), unit**2) for part in binned]

        is_yield = np.array([parameter.role is Role.YIELD for parameter in model.free_parameters])
        sizes = np.array([max(part.histogram.weight.sum(), unit) for part in binned])
        starts = start * np.where(is_yield, sizes[:, None] / start[is_yield].sum(), 1)
        shared = JointLikelihood.of(samples, np.tile(is_yield, (len(samples), 1)))
        with np.errstate(all="ignore"):
            best = approach(shared, shared.joined(starts))
            errors = np.sqrt(np.diag(pseudo_inverse(shared.information(best))))
        clear = (best > _CLEAR * errors)[shared.places[:, is_yield]]
        # The first clear slice keeps the shared parameters, along with those that are not clear.
        movable = clear & (np.cumsum(clear, axis=0) > 1)
        return cls(samples, None if u is None else squares, best[shared.places], movable)

    def _joint(self, separate: Bools) -> JointLikelihood:
        """Return the likelihood in which these shapes, slices by components, are a slice's own."""
        parameters, components = self.samples[0].parameters, self.samples[0].components
        is_yield = [parameter.role is Role.YIELD for parameter in parameters]
        owners = [components.index(parameter.component) for parameter in parameters]
        return JointLikelihood.of(self.samples, separate[:, owners] | is_yield)

    def test(self, tested: Collection[str]) -> RatioTest:
        """Test some components. The others may change from slice to slice in both fits."""
        excused = self.movable & [name not in tested for name in self.samples[0].components]
        shared, apart = self._joint(excused), self._joint(self.movable)
        with np.errstate(all="ignore"):
            best = shared.joined(self.shared_best)
            best = approach(shared, best) if excused.any() else best
            nested = apart.joined(best[shared.places])
            if not (ndf := len(nested) - len(best)):
                return RatioTest()
            ratio = max(2 * (shared.cost(best) - apart.cost(approach(apart, nested))), 0)
        if self.squares is None:
            return RatioTest(ratio, ndf, tail(ratio, ndf))

        # With weights the ratio is Σ λ χ²₁, where λ are the eigenvalues of (H⁻¹ − H₀⁻¹) J. A scaled
        # χ² is matched to that in mean and variance.
        curvature = apart.information(nested)  # H
        noise = JointLikelihood(self.squares, apart.places).information(nested)  # J
        embedding = np.zeros((len(nested), len(best)))
        embedding[apart.places, shared.places] = 1
        restricted = embedding @ pseudo_inverse(embedding.T @ curvature @ embedding) @ embedding.T
        sizes = (pseudo_inverse(curvature) - restricted) @ noise
        scale = np.trace(sizes @ sizes) / np.trace(sizes)
        return RatioTest(ratio, ndf, tail(ratio / scale, np.trace(sizes) / scale))
