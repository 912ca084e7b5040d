"""The error of a sum of weights, S = Σ u w over the rows of a bin. The symbols are `weigher`'s.

The variance is Σ ψ² over all rows, where ψ = u ∂S/∂u is a row's influence on S. It has three parts:

    ψ = u w [if it is in the bin]  −  u w ωᵀA  +  u rᵀ Rᵀ m

1. Its own weight.
2. Its pull on W, and so on every weight. A = Σ u g/Z over the bin.
3. Its pull on the parameters θ, which is R u r, times m = dS/dθ.

So ψ = u (w [in the bin] + cᵀq), where q = (w ω, r) belongs to the row, and c = (−A, Rᵀm) to the
bin. Then Σ ψ² = Σ_bin u²w² + 2 cᵀ Σ_bin u² w q + cᵀ (Σ_all u² q qᵀ) c.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats
from catsieve.fit.algebra import outer_sum, weighted_sum
from catsieve.fit.maximise import FitResult
from catsieve.fit.model import Model
from catsieve.fit.moments import Binned
from catsieve.fit.parameters import Role
from catsieve.sweights.weigher import Weigher


@dataclass(frozen=True)
class BinSums:
    """What a scan sums in each bin. The last dimension of each array is the bins."""

    basis: Floats  # A = Σ u g/Z, by basis function
    contents: Floats  # S = Σ u w; this and the rest are first by component
    squares: Floats  # Σ u² w²
    slopes: Floats  # Σ u ∂w/∂θ with W held fixed, by parameter
    cross: Floats  # Σ u² w q

    def __add__(self, other: "BinSums") -> "BinSums":
        return BinSums(*(ours + vars(other)[name] for name, ours in vars(self).items()))

    def binned(self, bins: NDArray[np.signedinteger], count: int) -> "BinSums":
        """Take the last dimension for rows, and sum them into bins. A negative bin is none."""
        places = np.where(bins < 0, count, bins)

        def summed(terms: Floats) -> Floats:
            flat = terms.reshape(math.prod(terms.shape[:-1]), len(bins))
            sums = [np.bincount(places, row, count + 1)[:count] for row in flat]
            return np.array(sums, np.float64).reshape(*terms.shape[:-1], count)

        return BinSums(*map(summed, vars(self).values()))


@dataclass(frozen=True)
class _RowTerms:
    """Functions of the observable, whose last dimension is the rows."""

    weigher: Weigher
    scaled: Floats  # g/Z
    ratios: Floats  # r = ∂ ln Z/∂θ

    @classmethod
    def at(cls, weigher: Weigher, x: Floats) -> Self:
        return cls(weigher, *weigher.basis.at(x))

    @cached_property
    def weights(self) -> Floats:
        """w, by component."""
        return weighted_sum(self.weigher.component_rows, self.scaled)

    @cached_property
    def omegas(self) -> Floats:
        """ω, by basis function."""
        return weighted_sum(self.weigher.matrix, self.scaled)

    def pulls(self, component: int) -> Floats:
        """Return q = (w ω, r)."""
        return np.vstack([self.weights[component] * self.omegas, self.ratios])

    def slopes(self, matrix: Floats) -> Floats:
        """Return ∂(matrix @ g/Z)/∂θ, as the matrix's rows by parameters by rows.

        A parameter of component k's shape has ∂f/∂θ = Z r/N. So ∂(g/Z)/∂θ is r/N for the basis
        function that is that density, less r g/Z for every function.
        """
        basis = self.weigher.basis
        yields = dict(
            zip(basis.mixture.components, basis.mixture.yields(basis.values), strict=True)
        )
        direct = np.zeros((len(matrix), len(self.ratios)))
        for at, parameter in enumerate(basis.mixture.parameters):
            owner = parameter.component
            if parameter.role is not Role.YIELD and owner not in basis.cows:
                direct[:, at] = matrix[:, basis.owners.index(owner)] / yields[owner]
        return (direct[:, :, None] - weighted_sum(matrix, self.scaled)[:, None]) * self.ratios


def row_terms(weigher: Weigher, x: Floats, u: Floats) -> BinSums:
    """Return each row's share of the `BinSums`."""
    terms = _RowTerms.at(weigher, x)
    contents = u * terms.weights
    return BinSums(
        basis=u * terms.scaled,
        contents=contents,
        squares=contents**2,
        slopes=u * terms.slopes(weigher.component_rows),
        cross=np.array([u * uw * terms.pulls(at) for at, uw in enumerate(contents)]),
    )


@dataclass(frozen=True)
class Influence:
    """The parts of the variance that are sums over all rows, whatever the bin."""

    response: Floats  # R, which turns a row's u r into its pull on the parameters
    constrained: Floats  # the part of the parameters' covariance that comes from constraints
    through_matrix: Floats  # T, by component: as θ moves W, dS/dθ gains −T A
    spread: Floats  # Σ u² q qᵀ, by component

    @classmethod
    def of(cls, weigher: Weigher, fit: FitResult, model: Model, binned: Binned) -> Self:
        jacobian, (_, stiffness) = model.jacobian(fit.free), model.constraints
        moves = jacobian @ fit.inverse_hessian
        points, squares = binned.points(), binned.squares()

        # T = Σ u (∂w/∂θ ωᵀ + w ∂ωᵀ/∂θ), from ∂W⁻¹/∂θ = −W⁻¹ (∂W/∂θ) W⁻¹.
        terms = _RowTerms.at(weigher, points.x)
        through_matrix = np.einsum(
            "cpn,jn->cpj", terms.slopes(weigher.component_rows), points.weights * terms.omegas
        ) + np.einsum("jpn,cn->cpj", terms.slopes(weigher.matrix), points.weights * terms.weights)

        terms = _RowTerms.at(weigher, squares.x)
        pulls = (terms.pulls(component) for component in range(len(weigher.columns)))
        return cls(
            response=moves @ jacobian.T / binned.histogram.unit,
            constrained=moves * stiffness @ moves.T,
            through_matrix=through_matrix,
            spread=np.array([outer_sum(q * squares.weights, q) for q in pulls]),
        )

    def variance(self, sums: BinSums, component: int) -> Floats:
        """Return the variance of a component's content in each bin."""
        moved = sums.slopes[component] - weighted_sum(self.through_matrix[component], sums.basis)
        factors = np.vstack([-sums.basis, weighted_sum(self.response.T, moved)])  # c
        pulled = 2 * sums.cross[component] + weighted_sum(self.spread[component], factors)
        from_rows = sums.squares[component] + np.sum(factors * pulled, axis=0)
        from_constraints = np.sum(moved * weighted_sum(self.constrained, moved), axis=0)
        return np.maximum(from_rows + from_constraints, 0)
