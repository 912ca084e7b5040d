"""The extended likelihood of a model, ln L = Σ ln Z − Σ N, and its derivatives."""

from dataclasses import dataclass

import numpy as np

from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Model
from catsieve.stats.moments import Points

_FLOOR = 1e-150  # of Z, so that a trial far from the data costs much, but not infinity


@dataclass(frozen=True)
class Likelihood:
    """Functions of the free parameters, on binned points."""

    model: Model
    points: Points

    def cost(self, free: Floats) -> float:
        """Return −ln L, less a constant that would swamp its changes at a billion rows."""
        mixture, values = self.model.mixture, self.model.values(free)
        rows = self.points.weights.sum()
        total = self._total(values, mixture.densities(self.points.x, values))
        logs = np.log(total * ((mixture.high - mixture.low) / rows))
        cost = mixture.yields(values).sum() - rows - np.sum(self.points.weights * logs)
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
        return score(self.model, free, np.sum(self.ratios(free) * self.points.weights, axis=1))

    def outer(self, free: Floats) -> Floats:
        """Return Σ r rᵀ over the ratios. Its block of yields is V⁻¹."""
        ratios = self.ratios(free)
        return splot.outer_sum(ratios * self.points.weights, ratios)

    def rough_errors(self, free: Floats) -> Floats:
        """Return each parameter's error as if the others were known, at most its scale."""
        jacobian = self.model.jacobian(free)
        information = np.diag(jacobian.T @ self.outer(free) @ jacobian)
        scales = self.model.mixture.scales(self.model.values(free))[self.model.places]
        return np.clip(np.nan_to_num(information**-0.5, nan=np.inf), 1e-9 * scales, scales)

    def hessian(self, free: Floats) -> Floats:
        """Return the second derivatives of −ln L, from differences of the score."""
        steps = np.diag(0.01 * self.rough_errors(free))
        rows = [(self.score(free - h) - self.score(free + h)) / (2 * h.sum()) for h in steps]
        matrix = np.reshape(rows, (len(free), len(free)))
        return (matrix + matrix.T) / 2


def score(model: Model, free: Floats, ratio_sums: Floats) -> Floats:
    """Return the gradient of ln L by the free parameters, from Σ ∂ ln Z / ∂θ over the rows."""
    is_yield = np.arange(len(ratio_sums)) < len(model.mixture.shapes)
    return (ratio_sums - is_yield) @ model.jacobian(free)
