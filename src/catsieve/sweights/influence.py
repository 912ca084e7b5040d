"""The error that the fit gives to a sum of weights. The symbols are `weigher`'s.

Let S = Σ a u w over the rows of a bin, where a is any factor of the row's own. Its variance is Σ ψ²
over all rows, where ψ = u ∂S/∂u is a row's influence on S. That has three parts:

    ψ = a u w [if it is in the bin]  −  u w ωᵀA  +  u rᵀ H⁻¹ m

1. Its own weight.
2. Its pull on W, and so on every weight. A = Σ a u g/Z over the bin.
3. Its pull on the parameters θ, times m = dS/dθ.

So ψ = u (a w [in the bin] + cᵀq), where q = (w ω, r) belongs to the row, and c = (−A, H⁻¹m) to the
bin. With X = Σ_bin a u² w q and M = Σ_all u² q qᵀ,

    Σ ψ² = Σ_bin (a u w)² + cᵀz        z = 2 X + M c

Both c and z are sums over the bin's rows, so bins can be added before the product is taken. They
are its `Loadings`. A split has such a pair for each part, and one more for the shared parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.fit.algebra import outer_sum, weighted_sum
from catsieve.fit.binned_fit import Sample
from catsieve.fit.parameters import Role
from catsieve.sweights.fitting import Fitted
from catsieve.sweights.loadings import Layout, Loadings
from catsieve.sweights.observable import UsedRows
from catsieve.sweights.split import Selector, by_part
from catsieve.sweights.weigher import Weigher, Weighers


@dataclass(frozen=True)
class RowTerms:
    """Functions of the observable in one part, whose last dimension is the rows."""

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

    def pulls(self, components: Sequence[int]) -> Floats:
        """Return q = (w ω, r), with the w of each of these components in turn."""
        return np.vstack([*(self.weights[at] * self.omegas for at in components), self.ratios])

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
            if parameter.role is not Role.YIELD and owner not in basis.cows and yields[owner]:
                direct[:, at] = matrix[:, basis.owners.index(owner)] / yields[owner]
        return (direct[:, :, None] - weighted_sum(matrix, self.scaled)[:, None]) * self.ratios


PartTerms = list[tuple[int, Selector, RowTerms]]


def terms_by_part(weighers: Weighers, used: UsedRows) -> PartTerms:
    return [
        (part, rows, RowTerms.at(weighers.parts[part], used.x[..., rows]))
        for part, rows in by_part(used.parts)
    ]


@dataclass(frozen=True)
class Influence:
    """Turns rows into the `Loadings` of a sum that uses the weights of some components."""

    components: Sequence[int]
    layout: Layout
    maps: dict[int, Floats]  # by part: from a bin's sums (A, Σ a u ∂w/∂θ, X) to its loadings

    @classmethod
    def of(cls, fitted: Fitted, components: Sequence[int]) -> Self:
        fit = fitted.fit
        curvature = fitted.fit.result.curvature
        weighers = fitted.supplier.weighers.parts
        parts = [
            _PartSums.of(weighers[number], sample, free, components)
            for number, sample, free in zip(fit.numbers, fit.samples, fit.result.free, strict=True)
        ]
        # How a row's q moves the sum, for each unit by which the shared parameters move it.
        follows = [
            part.in_q(coupling) for part, coupling in zip(parts, curvature.coupling, strict=True)
        ]
        common = sum(b.T @ part.spread @ b for part, b in zip(parts, follows, strict=True))
        maps = {}
        for at, (part, b) in enumerate(zip(parts, follows, strict=True)):
            c = part.in_q(curvature.own[at] @ part.moved) - part.basis
            half = part.cross + part.spread @ c
            shared_c = curvature.shared @ curvature.coupling[at].T @ part.moved
            shared_z = 2 * b.T @ half + common @ shared_c
            maps[fit.numbers[at]] = np.vstack([c, half + part.cross, shared_c, shared_z])
        own, shared = follows[0].shape
        return cls(components, Layout(fitted.supplier.observable.part_count, own, shared), maps)

    def loadings(
        self,
        terms: PartTerms,
        u: Floats,
        factors: Floats,
        amounts: Floats,
        binnings: Sequence[Ints],
    ) -> list[Loadings]:
        """Return the loadings of the used rows in each way of binning them. No bin is negative.

        `amounts` is what each row adds to the sum, and `factors` has its a for each component.
        """
        found: list[list[Loadings]] = [[self.layout.nothing()] for _ in binnings]
        for part, rows, at_rows in terms:
            scaled = factors[:, rows] * u[rows]
            slopes = at_rows.slopes(at_rows.weigher.component_rows[self.components])
            by_row = [
                *(a * function for a in scaled for function in at_rows.scaled),
                *np.einsum("kn,kpn->pn", scaled, slopes),
                *(u[rows] * amounts[rows] * at_rows.pulls(self.components)),
            ]
            for so_far, bins in zip(found, binnings, strict=True):
                occupied, sums = _binned(by_row, bins[rows])
                keys = occupied * self.layout.parts + part
                so_far.append(Loadings(keys, weighted_sum(self.maps[part], sums)))
        return [Loadings.total(so_far) for so_far in found]


def _binned(terms: Sequence[Floats], bins: Ints) -> tuple[Ints, Floats]:
    """Return the bins that have rows, and each term's sum in those. A negative bin is none."""
    if bins.max(initial=0) < 4 * len(bins):
        places = np.maximum(bins, -1) + 1
        labels = np.where(np.bincount(places) > 0, np.arange(places.max(initial=-1) + 1) - 1, -1)
    else:
        labels, places = np.unique(bins, return_inverse=True)
    sums = np.array([np.bincount(places, term, len(labels)) for term in terms], np.float64)
    return labels[labels >= 0].astype(np.int64), sums[:, labels >= 0]


@dataclass(frozen=True)
class _PartSums:
    """Matrices that act on a bin's sums (A, Σ a u ∂w/∂θ, X), and M. θ is the free parameters."""

    basis: Floats  # gives (A, 0)
    moved: Floats  # gives m
    cross: Floats  # gives X
    spread: Floats  # M
    unit: float

    @classmethod
    def of(cls, weigher: Weigher, sample: Sample, free: Floats, components: Sequence[int]) -> Self:
        jacobian = sample.model.jacobian(free)
        _, stiffness = sample.model.constraints
        points = sample.likelihood().points
        squares = sample.binned.squares()
        # As θ moves W, m gains −T A, with T = Σ u (∂w/∂θ ωᵀ + w ∂ωᵀ/∂θ).
        terms = RowTerms.at(weigher, points.x)
        slopes = terms.slopes(weigher.component_rows[components])
        weights = points.weights * terms.weights[components]
        through_matrix = np.einsum("cpn,jn->pcj", slopes, points.weights * terms.omegas)
        through_matrix += np.einsum("jpn,cn->pcj", terms.slopes(weigher.matrix), weights)

        size = len(components) * len(weigher.matrix)
        count = len(jacobian)
        of_basis, of_slopes, of_cross = np.split(np.eye(2 * (size + count)), [size, size + count])
        to_free = np.zeros((size + len(free), size + count))
        to_free[:size, :size] = np.eye(size)
        to_free[size:, size:] = jacobian.T
        q = weighted_sum(to_free, RowTerms.at(weigher, squares.x).pulls(components))
        spread = outer_sum(q * squares.weights, q)
        # A constraint is one more measurement, with its own scatter.
        spread[size:, size:] += np.diag(stiffness) * sample.unit**2
        return cls(
            basis=np.pad(of_basis, ((0, len(free)), (0, 0))),
            moved=jacobian.T @ (of_slopes - through_matrix.reshape(count, size) @ of_basis),
            cross=to_free @ of_cross,
            spread=spread,
            unit=sample.unit,
        )

    def in_q(self, by_parameter: Floats) -> Floats:
        """Return a matrix whose rows are the parameters, as one whose rows are those of q."""
        return np.pad(by_parameter / self.unit, ((len(self.spread) - len(by_parameter), 0), (0, 0)))
