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

A prior that links the parts adds mᵀ H⁻¹ (H − H_rows) H⁻¹ m. The bins of a template pull as rows do,
so they add to M; or, if several parts have that template, each gives one more shared c and z.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.fit.algebra import outer_sum, weighted_sum
from catsieve.fit.binned_fit import Sample, merge_for
from catsieve.fit.parameters import Role
from catsieve.fit.template_noise import BySource, Disturbance, disturbances, own_and_common
from catsieve.sweights.fitting import FittedWeights
from catsieve.sweights.loadings import Layout, Loadings
from catsieve.sweights.observable import UsedRows
from catsieve.sweights.split import Selector, by_part
from catsieve.sweights.weigher import Weigher, Weighers

_BINS_IN_A_WIDTH = 64  # of the points that stand for all the rows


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
    def of(cls, fitted: FittedWeights, components: Sequence[int]) -> Self:
        maximum = fitted.maximum
        curvature = maximum.curvature
        weighers = fitted.supplier.weighers.parts
        size = curvature.own.shape[1]
        of_rows = [None] * len(maximum.free) if curvature.of_rows is None else curvature.of_rows
        parts = [
            _PartSums.of(weighers[number], sample, free, components, size, own_share)
            for (number, sample, free), own_share in zip(maximum.each(), of_rows, strict=True)
        ]
        own_noise, common_noise = own_and_common(
            [part.from_templates for part in parts], len(parts[0].spread)
        )
        spreads = np.array([part.spread for part in parts]) + own_noise
        # How a row's q moves the sum, for each unit by which the shared parameters move it.
        follows = np.array(
            [part.in_q(b) for part, b in zip(parts, curvature.coupling, strict=True)]
        )
        common = np.tensordot(follows, spreads @ follows, ((0, 1), (0, 1)))
        through_shared = np.tensordot(common_noise, follows, ((0, 1), (0, 1)))
        maps = {}
        for at, part in enumerate(parts):
            c = part.in_q(curvature.own[at] @ part.moved) - part.basis
            half = part.cross + spreads[at] @ c
            z = half + part.cross
            moved_by_shared = curvature.coupling[at].T @ part.moved
            shared_c = curvature.shared @ moved_by_shared
            shared_z = 2 * follows[at].T @ half + common @ shared_c
            if curvature.of_rows is not None:
                z += part.in_q(part.moved) * part.unit**2
                shared_z += moved_by_shared
            by_templates = common_noise[at].T @ c + through_shared @ shared_c
            stacked = [c, z, shared_c, by_templates, shared_z, by_templates]
            maps[maximum.numbers[at]] = np.vstack(stacked)
        shared = len(common) + len(through_shared)
        layout = Layout(fitted.supplier.observable.part_count, len(spreads[0]), shared)
        return cls(components, layout, maps)

    def loadings(
        self,
        terms: PartTerms,
        scaled_weights: Floats,
        crossed: Floats,
        binnings: Sequence[Ints],
    ) -> list[Loadings]:
        """Return the loadings of the used rows in each way of binning them. No bin is negative.

        `scaled_weights` is each row's a u for each component, and `crossed` its a u² w.
        """
        found: list[list[Loadings]] = [[self.layout.nothing()] for _ in binnings]
        for part, rows, at_rows in terms:
            scaled = scaled_weights[:, rows]
            slopes = at_rows.slopes(at_rows.weigher.component_rows[self.components])
            by_row = [
                *(a * function for a in scaled for function in at_rows.scaled),
                *np.einsum("kn,kpn->pn", scaled, slopes),
                *(crossed[rows] * at_rows.pulls(self.components)),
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
    from_templates: BySource  # how each bin of a template moves Σ u q
    unit: float

    @classmethod
    def of(
        cls,
        weigher: Weigher,
        sample: Sample,
        free: Floats,
        components: Sequence[int],
        most_free: int,  # of any part
        of_rows: Floats | None,  # their share of H, if a prior links the parts
    ) -> Self:
        jacobian = np.pad(sample.model.jacobian(free), ((0, 0), (0, most_free - len(free))))
        merge = merge_for(sample.model, free, _BINS_IN_A_WIDTH)
        points = sample.likelihood(merge).points
        squares = sample.binned.squares(merge)

        # As θ moves W, m gains −T A, with T = Σ u (∂w/∂θ ωᵀ + w ∂ωᵀ/∂θ).
        terms = RowTerms.at(weigher, points.x)
        slopes = terms.slopes(weigher.component_rows[components])
        weights = points.weights * terms.weights[components]
        through_matrix = np.einsum("cpn,jn->pcj", slopes, points.weights * terms.omegas)
        through_matrix += np.einsum("jpn,cn->pcj", terms.slopes(weigher.matrix), weights)

        size = len(components) * len(weigher.matrix)
        count = len(jacobian)
        of_basis, of_slopes, of_cross = np.split(np.eye(2 * (size + count)), [size, size + count])
        to_free = np.zeros((size + most_free, size + count))
        to_free[:size, :size] = np.eye(size)
        to_free[size:, size:] = jacobian.T

        q = weighted_sum(to_free, RowTerms.at(weigher, squares.x).pulls(components))
        spread = outer_sum(q * squares.weights, q)
        if of_rows is None:
            # A constraint is one more measurement, with its own scatter.
            spread[size:, size:] += np.diag(sample.model.constraints[1]) * sample.unit**2
        else:
            spread[size:, size:] -= of_rows * sample.unit**2
        from_templates: dict[str, Floats] = {}
        for change in disturbances(sample, free):
            pull = to_free @ _pull_of_template(weigher, change, components)
            from_templates[change.source] = from_templates.get(change.source, 0) + pull
        return cls(
            basis=np.pad(of_basis, ((0, most_free), (0, 0))),
            moved=jacobian.T @ (of_slopes - through_matrix.reshape(count, size) @ of_basis),
            cross=to_free @ of_cross,
            spread=spread,
            from_templates=from_templates,
            unit=sample.unit,
        )

    def in_q(self, by_parameter: Floats) -> Floats:
        """Return a matrix whose rows are the parameters, as one whose rows are those of q."""
        return np.pad(by_parameter / self.unit, ((len(self.spread) - len(by_parameter), 0), (0, 0)))


def _pull_of_template(weigher: Weigher, change: Disturbance, components: Sequence[int]) -> Floats:
    """Return what stands for Σ u q, by the bins of a template.

    Its component's rows in the bin of S are about (W⁻¹A)ₖ, and their own weights change too.
    """
    terms = RowTerms.at(weigher, change.points.x)
    pulls = terms.pulls(components) * weigher.basis.values[change.component]
    in_bin = weigher.component_rows[change.component]
    direct = np.vstack([np.outer(in_bin, terms.weights[at]) for at in components])
    pulls[: len(direct)] -= direct
    return outer_sum(pulls, change.weights)
