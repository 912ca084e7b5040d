"""The extended likelihood of one sample, ln L = Σ u ln Z − Σ N, and of several together.

u is a row's input weight. Every method takes the free parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from catsieve.arrays import Bools, Floats, Ints
from catsieve.fit.algebra import outer_sum, weighted_sum, yield_covariance
from catsieve.fit.model import Model
from catsieve.fit.parameters import Parameter, Role

_FLOOR = 1e-150  # of Z, so that a trial far from the data costs much, but not infinity


@dataclass(frozen=True)
class Points:
    """Positions, observables by points, and the Σu of the rows that each stands for."""

    x: Floats
    weights: Floats

    def __add__(self, other: "Points") -> "Points":
        if not len(other.weights):  # whatever its number of observables
            return self
        return Points(np.hstack([self.x, other.x]), np.concatenate([self.weights, other.weights]))

    def times(self, factor: float) -> "Points":
        return Points(self.x, self.weights * factor)


class Cost(ABC):
    """A negative log likelihood, with what a fit needs to know of it."""

    @property
    @abstractmethod
    def parameters(self) -> Sequence[Parameter]:
        """The free parameters."""

    @property
    @abstractmethod
    def bounds(self) -> Floats:
        """Their lower and upper bounds, as two rows."""

    @property
    @abstractmethod
    def components(self) -> list[str]: ...

    @abstractmethod
    def cost(self, free: Floats) -> float: ...

    @abstractmethod
    def score(self, free: Floats) -> Floats:
        """Return the gradient of ln L."""

    @abstractmethod
    def information(self, free: Floats) -> Floats:
        """Return the expected curvature of the cost; on points of u², the score's covariance."""

    @abstractmethod
    def rough_errors(self, free: Floats) -> Floats:
        """Return each parameter's error as if the others were known, at most its scale."""


@dataclass(frozen=True)
class Likelihood(Cost):
    """The likelihood of one sample.

    It is divided by `unit`, the weight of a typical row, so that scaling all the weights changes
    neither the size of a standard error nor the pull of a constraint.
    """

    model: Model
    points: Points
    unit: float = 1.0
    cushion: Floats | float = 0.0  # the density of any pseudo-events, at the points

    @property
    def parameters(self) -> Sequence[Parameter]:
        return self.model.free_parameters

    @property
    def bounds(self) -> Floats:
        return self.model.bounds

    @property
    def components(self) -> list[str]:
        return list(self.model.mixture.components)

    def yields(self, free: Floats) -> Floats:
        return self.model.mixture.yields(self.model.values(free))

    def cost(self, free: Floats) -> float:
        values = self.model.values(free)
        densities = self.model.mixture.densities(self.points.x, values)
        return self.cost_from(free, self._totals(values, densities))

    def _totals(self, values: Floats, densities: Floats) -> Floats:
        return np.maximum(self.model.mixture.total(values, densities) + self.cushion, _FLOOR)

    def cost_from(self, free: Floats, totals: Floats) -> float:
        """Return −ln L, given Z, less a constant that would swamp its changes at a billion rows."""
        rows = self.points.weights.sum()
        logs = np.log(totals * (self.model.mixture.volume / abs(rows)))
        cost = self.yields(free).sum() - rows - np.sum(self.points.weights * logs)
        centres, stiffness = self.model.constraints
        cost = cost / self.unit + np.sum(stiffness * (free - centres) ** 2) / 2
        return float(cost) if np.isfinite(cost) else 1e300

    def ratios(self, free: Floats) -> Floats:
        """Return r = ∂ ln Z/∂θ for every parameter of the mixture, by points; f/Z for a yield."""
        mixture = self.model.mixture
        values = self.model.values(free)
        densities = mixture.densities(self.points.x, values)
        return mixture.gradient(self.points.x, values, densities) / self._totals(values, densities)

    def score(self, free: Floats) -> Floats:
        return self.score_from(free, weighted_sum(self.points.weights, self.ratios(free).T))

    def score_from(self, free: Floats, ratio_sums: Floats) -> Floats:
        """Return the gradient of ln L, given Σ u r over any rows."""
        is_yield = [parameter.role is Role.YIELD for parameter in self.model.mixture.parameters]
        from_rows = (ratio_sums - is_yield) @ self.model.jacobian(free) / self.unit
        centres, stiffness = self.model.constraints
        return from_rows - stiffness * (free - centres)

    def outer(self, free: Floats) -> Floats:
        """Return Σ u r rᵀ. Its block of yields is V⁻¹."""
        ratios = self.ratios(free)
        return outer_sum(ratios * self.points.weights, ratios)

    def information(self, free: Floats) -> Floats:
        jacobian = self.model.jacobian(free)
        _, stiffness = self.model.constraints
        return jacobian.T @ self.outer(free) @ jacobian / self.unit + np.diag(stiffness)

    def rough_errors(self, free: Floats) -> Floats:
        scales = self.model.scales(free)
        errors = np.nan_to_num(np.diag(self.information(free)) ** -0.5, nan=np.inf)
        return np.clip(errors, 1e-9 * scales, scales)

    def hessian(self, free: Floats) -> Floats:
        """Return the second derivatives of the cost, from differences of the score."""
        rows = []
        for step in np.diag(0.01 * self.rough_errors(free)):
            below, above = np.clip([free - step, free + step], *self.bounds)
            rows.append((self.score(below) - self.score(above)) / np.sum(above - below))
        matrix = np.reshape(rows, (len(free), len(free)))
        return (matrix + matrix.T) / 2

    def refuse_alike(self, free: Floats) -> None:
        """Raise if the data cannot tell two components apart."""
        count = len(self.components)
        yield_covariance(self.outer(free)[:count, :count], self.components)


@dataclass(frozen=True)
class JointLikelihood(Cost):
    """The likelihood of several samples with one kind of model, which may share parameters.

    `places[sample]` says where that sample's free parameters are among the joint ones.
    """

    samples: Sequence[Likelihood]
    places: Ints

    @classmethod
    def of(cls, samples: Sequence[Likelihood], separate: Bools) -> Self:
        """Join samples. `separate`, samples by parameters, says which are a sample's own."""
        count, size = separate.shape
        labels = np.arange(size) + size * separate * np.arange(1, count + 1)[:, None]
        return cls(samples, np.unique(labels, return_inverse=True)[1].reshape(labels.shape))

    def joined(self, by_sample: ArrayLike) -> Floats:
        """Return the joint parameters, given each sample's."""
        joint = np.empty(self.places.max() + 1)
        joint[self.places] = by_sample
        return joint

    def _each(self, free: Floats) -> Iterator[tuple[Likelihood, Floats]]:
        return zip(self.samples, free[self.places], strict=True)

    def _added(self, by_sample: Sequence[Floats]) -> Floats:
        return np.bincount(self.places.ravel(), np.ravel(by_sample)).astype(np.float64)

    @property
    def parameters(self) -> Sequence[Parameter]:
        in_model = self.joined(np.arange(self.places.shape[1])).astype(int)
        return [self.samples[0].parameters[at] for at in in_model]

    @property
    def bounds(self) -> Floats:
        return np.array([self.joined(side) for side in self.samples[0].bounds])

    @property
    def components(self) -> list[str]:
        return self.samples[0].components

    def cost(self, free: Floats) -> float:
        return sum(sample.cost(values) for sample, values in self._each(free))

    def score(self, free: Floats) -> Floats:
        return self._added([sample.score(values) for sample, values in self._each(free)])

    def rough_errors(self, free: Floats) -> Floats:
        precisions = [sample.rough_errors(values) ** -2 for sample, values in self._each(free)]
        return self._added(precisions) ** -0.5

    def information(self, free: Floats) -> Floats:
        matrix = np.zeros((len(free), len(free)))
        for sample, places in zip(self.samples, self.places, strict=True):
            matrix[np.ix_(places, places)] += sample.information(free[places])
        return matrix
