"""The extended likelihood of a model, ln L = Σ u ln Z − Σ N, and its derivatives."""

from dataclasses import dataclass

import numpy as np

from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Model
from catsieve.stats.moments import Points

_FLOOR = 1e-150  # of Z, so that a trial far from the data costs much, but not infinity


@dataclass(frozen=True)
class Likelihood:
    """Functions of the free parameters, on binned points.

    It is divided by `unit`, the weight of a typical row, so that scaling all the weights changes
    neither the size of a standard error nor the pull of a constraint.
    """

    model: Model
    points: Points
    unit: float = 1.0

    @property
    def bounds(self) -> Floats:
        return self.model.bounds

    def cost(self, free: Floats) -> float:
        """Return −ln L, less a constant that would swamp its changes at a billion rows."""
        mixture, values = self.model.mixture, self.model.values(free)
        rows, (centres, stiffness) = self.points.weights.sum(), self.model.constraints
        total = self._total(values, mixture.densities(self.points.x, values))
        logs = np.log(total * ((mixture.high - mixture.low) / abs(rows)))
        cost = (
            mixture.yields(values).sum() - rows - np.sum(self.points.weights * logs)
        ) / self.unit
        cost += np.sum(stiffness * (free - centres) ** 2) / 2
        return float(cost) if np.isfinite(cost) else 1e300

    def _total(self, values: Floats, densities: Floats) -> Floats:
        return np.maximum(splot.weighted_sum(self.model.mixture.yields(values), densities), _FLOOR)

    def ratios(self, free: Floats) -> Floats:
        """Return ∂ ln Z / ∂θ for every parameter of the mixture, by points; f/Z for a yield."""
        mixture, values = self.model.mixture, self.model.values(free)
        densities = mixture.densities(self.points.x, values)
        return mixture.gradient(self.points.x, values, densities) / self._total(values, densities)

    def score(self, free: Floats) -> Floats:
        """Return the gradient of ln L."""
        return self.score_from(free, splot.weighted_sum(self.points.weights, self.ratios(free).T))

    def score_from(self, free: Floats, ratio_sums: Floats) -> Floats:
        """Return the gradient of ln L, given Σ u ∂ ln Z / ∂θ over any rows."""
        is_yield = np.arange(len(ratio_sums)) < len(self.model.mixture.shapes)
        centres, stiffness = self.model.constraints
        return (ratio_sums - is_yield) @ self.model.jacobian(free) / self.unit - stiffness * (
            free - centres
        )

    def outer(self, free: Floats) -> Floats:
        """Return Σ u r rᵀ over the ratios. Its block of yields is V⁻¹."""
        ratios = self.ratios(free)
        return splot.outer_sum(ratios * self.points.weights, ratios)

    def information(self, free: Floats) -> Floats:
        """Return the expected curvature of the cost; on points of u², the score's covariance."""
        jacobian = self.model.jacobian(free)
        return jacobian.T @ self.outer(free) @ jacobian / self.unit + np.diag(
            self.model.constraints[1]
        )

    def rough_errors(self, free: Floats) -> Floats:
        """Return each parameter's error as if the others were known, at most its scale."""
        scales = self.model.mixture.scales(self.model.values(free))[self.model.places]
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
