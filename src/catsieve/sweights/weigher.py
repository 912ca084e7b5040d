"""A fitted mixture's weights.

sWeights (Pivk & Le Diberder 2005) and custom orthogonal weights (Dembinski, Kenzie, Langenbruch &
Schmelling 2022) are one calculation. For basis functions g, input weights u and Z = Σ N f:

    W = Σ u g gᵀ/Z²        ω = W⁻¹ g/Z

A component's weight w is the sum of the ω of its basis functions. The basis of sWeights is the
components' densities f, and then W⁻¹ is V.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.fit.algebra import weighted_sum
from catsieve.fit.cushion import Cushion
from catsieve.fit.mixture import Mixture
from catsieve.fit.shapes.backgrounds import bernstein_basis
from catsieve.sweights.cubics import Cubics
from catsieve.sweights.spec import weight_column
from catsieve.sweights.split import by_part

_BLOCK_ROWS = 8_192  # whose densities and slopes all stay in the processor's cache


def blocks_of(x: Floats) -> list[slice]:
    return [slice(at, at + _BLOCK_ROWS) for at in range(0, max(x.shape[-1], 1), _BLOCK_ROWS)]


@dataclass(frozen=True)
class Basis:
    mixture: Mixture
    values: Floats  # of its parameters
    cows: Mapping[str, int]  # the degree of the Bernstein basis that replaces a component
    is_tabled: bool = False  # whether the rows are so many that `Cubics` pay
    cushion: Cushion | None = None

    def total(self, x: Floats, densities: Floats) -> Floats:
        """Return Z."""
        total = self.mixture.total(self.values, densities)
        return total + self.cushion.density(x) if self.cushion else total

    @cached_property
    def owners(self) -> list[str]:
        """The component of each basis function."""
        return [name for name in self.mixture.components for _ in range(self.cows.get(name, 0) + 1)]

    def functions(self, x: Floats, densities: Floats) -> Floats:
        """Return g, functions by rows."""
        if not self.cows:
            return densities
        functions = []
        for name, density in zip(self.mixture.components, densities, strict=True):
            if name in self.cows:
                terms = bernstein_basis(*self.mixture.ranges[0], self.cows[name])
                observed = map(self.mixture.support.observed, terms)
                functions += [term.density(x.ravel(), np.empty(0)) for term in observed]
            else:
                functions.append(density)
        return np.array(functions)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """Return g/Z and r = ∂ ln Z/∂θ, each by rows; NaN where the model has no density."""
        with np.errstate(all="ignore"):
            densities = self.mixture.densities(x, self.values)
            total = self.total(x, densities)
            ratios = self.mixture.gradient(x, self.values, densities)
            ratios /= total
            scaled = self.functions(x, densities) / total if self.cows else ratios[: len(densities)]
        return scaled, ratios

    def _products(self, x: Floats) -> Floats:
        scaled, ratios = self.at(x)
        shares = ratios[: len(self.mixture.components)]
        outers = (
            (terms[:, None] * terms).reshape(-1, len(x))
            for terms in [shares, scaled][: 1 + bool(self.cows)]
        )
        return np.vstack([ratios, *outers])

    @cached_property
    def products(self) -> Cubics:
        """The table of r, of f fᵀ/Z² and, with `cows`, of g gᵀ/Z², one after another."""
        by_shapes = slice(len(self.mixture.components), len(self.values))
        return Cubics.of(self._products, *self.mixture.ranges[0], by_shapes)


@dataclass(frozen=True)
class Weigher:
    basis: Basis
    matrix: Floats  # W⁻¹

    @property
    def columns(self) -> list[str]:
        return [weight_column(name) for name in self.basis.mixture.components]

    @cached_property
    def component_rows(self) -> Floats:
        """The rows of W⁻¹, added up for each component, so that w = component_rows @ g/Z."""
        return np.equal.outer(list(self.basis.mixture.components), self.basis.owners) @ self.matrix

    def __call__(self, x: Floats) -> Floats:
        """Return w, components by rows; NaN where the model has no density.

        A row's sWeights sum to one only at the maximum-likelihood yields.
        """
        if self.basis.is_tabled:
            return self._table(x)
        return np.hstack([self.exactly(x[..., block]) for block in blocks_of(x)])

    @cached_property
    def _table(self) -> Cubics:
        return Cubics.of(self.exactly, *self.basis.mixture.ranges[0])

    def exactly(self, x: Floats) -> Floats:
        mixture = self.basis.mixture
        values = self.basis.values
        with np.errstate(all="ignore"):
            densities = mixture.densities(x, values)
            total = self.basis.total(x, densities)
            scaled = self.basis.functions(x, densities)
            scaled /= total
            return weighted_sum(self.component_rows, scaled)


@dataclass(frozen=True)
class Weighers:
    """The weigher of each part that was fitted."""

    parts: Mapping[int, Weigher]

    @property
    def first(self) -> Weigher:
        """Any of them, for what they have in common."""
        return next(iter(self.parts.values()))

    def __call__(self, x: Floats, parts: Ints | None) -> Floats:
        if parts is None:
            return self.first(x)
        weights = np.full((len(self.first.columns), len(parts)), np.nan)
        for part, rows in by_part(parts):
            if part in self.parts:
                weights[:, rows] = self.parts[part](x[..., rows])
        return weights
