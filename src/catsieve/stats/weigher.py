"""A fitted mixture's weights, and the errors of their sums.

sWeights and custom orthogonal weights (Dembinski, Kenzie, Langenbruch & Schmelling 2022) are one
calculation: for basis functions g, W = Σ u g gᵀ/Z² and ω = W⁻¹ g/Z. The basis of sWeights is the
components' densities, and then W⁻¹ is V.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Mixture
from catsieve.stats.moments import Binned
from catsieve.stats.shapes.backgrounds import bernstein_basis


@dataclass(frozen=True)
class Basis:
    mixture: Mixture
    values: Floats
    cows: Mapping[str, int]  # the degree of the Bernstein basis that replaces a component

    @cached_property
    def owners(self) -> list[str]:
        """The component of each basis function."""
        return [name for name in self.mixture.shapes for _ in range(self.cows.get(name, 0) + 1)]

    def functions(self, x: Floats, densities: Floats) -> Floats:
        if not self.cows:
            return densities
        span = self.mixture.low, self.mixture.high
        return np.vstack(
            [
                bernstein_basis(x, *span, self.cows[name]) if name in self.cows else density
                for name, density in zip(self.mixture.shapes, densities, strict=True)
            ]
        )

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """Return g/Z and ∂ ln Z/∂θ, each by rows; NaN where the model has no density."""
        with np.errstate(all="ignore"):
            densities = self.mixture.densities(x, self.values)
            total = splot.weighted_sum(self.mixture.yields(self.values), densities)
            ratios = self.mixture.gradient(x, self.values, densities)
            ratios /= total
            scaled = self.functions(x, densities) / total if self.cows else ratios[: len(densities)]
        return scaled, ratios


@dataclass(frozen=True)
class Weigher:
    basis: Basis
    matrix: Floats  # W⁻¹

    @property
    def columns(self) -> list[str]:
        return [f"sw_{name}" for name in self.basis.mixture.shapes]

    @cached_property
    def _summed(self) -> Floats:
        """The rows of W⁻¹, added up for each component."""
        return np.equal.outer(list(self.basis.mixture.shapes), self.basis.owners) @ self.matrix

    def __call__(self, x: Floats) -> Floats:
        """Return each component's weight for each row; NaN where the model has no density.

        A row's sWeights sum to one only at the maximum-likelihood yields.
        """
        mixture, values = self.basis.mixture, self.basis.values
        with np.errstate(all="ignore"):
            densities = mixture.densities(x, values)
            total = splot.weighted_sum(mixture.yields(values), densities)
            scaled = self.basis.functions(x, densities)
            scaled /= total
            return splot.weighted_sum(self._summed, scaled)

    # The error of a bin's Σ u w is the root of Σ ψ² over all rows, where ψ is a row's influence:
    # its own weight if it is in the bin, and its pull on W and on the fitted parameters.

    def _terms(self, x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return g/Z, the weights, ∂ ln Z/∂θ and ω."""
        scaled, ratios = self.basis.at(x)
        weights = splot.weighted_sum(self._summed, scaled)
        return scaled, weights, ratios, splot.weighted_sum(self.matrix, scaled)

    def _slopes(self, rows: Floats, weights: Floats, ratios: Floats) -> Floats:
        """Return ∂(rows @ g/Z)/∂θ for rows of W⁻¹ whose `weights` are known."""
        mixture, owners = self.basis.mixture, self.basis.owners
        direct = np.zeros((len(rows), len(ratios)))
        yields = dict(zip(mixture.shapes, self.basis.values, strict=False))
        for at, name in enumerate(mixture.names):
            owner = name.partition(".")[0]
            if at >= len(yields) and owner not in self.basis.cows:
                direct[:, at] = rows[:, owners.index(owner)] / yields[owner]
        return (direct[:, :, None] - weights[:, None]) * ratios

    def features(self, x: Floats, u: Floats) -> Floats:
        """Return, by rows, everything that a bin must sum for its content and error."""
        scaled, weights, ratios, omegas = self._terms(x)
        slopes = self._slopes(self._summed, weights, ratios)
        parts = [u * scaled]
        for w, slope in zip(weights, slopes, strict=True):
            parts += [u * w, (u * w) ** 2, u * slope, u * u * w * np.vstack([w * omegas, ratios])]
        return np.vstack(parts)

    def histogram(
        self, sums: Floats, binned: Binned, response: Floats, outside: Floats
    ) -> tuple[Floats, Floats]:
        """Return the contents and errors of bins, components by bins, from summed `features`.

        `response` turns a row's u ∂ ln Z/∂θ into its pull on the parameters, and `outside` is the
        part of their covariance that comes from constraints.
        """
        size, count = len(self.matrix), len(response)
        scaled, own = sums[:size], sums[size:].reshape(len(self._summed), -1, sums.shape[1])
        points, squares = binned.points(), binned.squares()
        _, weights, ratios, omegas = self._terms(points.x)
        slopes = self._slopes(self._summed, weights, ratios)
        basis_slopes = self._slopes(self.matrix, omegas, ratios)
        _, weights2, ratios2, omegas2 = self._terms(squares.x)
        variances = []
        for at, block in enumerate(own):
            through_matrix = np.einsum("pn,jn->pj", slopes[at], points.weights * omegas)
            through_matrix += np.einsum("jpn,n->pj", basis_slopes, points.weights * weights[at])
            moved = block[2 : 2 + count] - splot.weighted_sum(through_matrix, scaled)
            factors = np.vstack([-scaled, splot.weighted_sum(response.T, moved)])
            pulls = np.vstack([weights2[at] * omegas2, ratios2])
            spread = splot.outer_sum(pulls * squares.weights, pulls)
            variance = block[1] + np.sum(
                factors * (2 * block[2 + count :] + splot.weighted_sum(spread, factors)), axis=0
            )
            variances.append(variance + np.sum(moved * splot.weighted_sum(outside, moved), axis=0))
        return own[:, 0], np.sqrt(np.maximum(variances, 0))
