"""The inverse Hessian of several parts that share a few parameters, without its full matrix.

Between parts a and b it is δ D_a + B_a S B_bᵀ. D is the inverse of a part's block of its own
parameters, B says how a part's parameters follow the shared ones, and S is the covariance of those.
So a thousand parts cost a thousand times one. Arrays are first by part, and then by free parameter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.fit.algebra import flat_along, invert, tamed_inverse

_FLAT = 1e-7  # about what a Hessian from differences can resolve
_SLACK = 3  # scales, within which a parameter is held if the data do not determine it


def _inverse(hessian: Floats, scales: Floats) -> tuple[Floats, Bools]:
    """Return the inverse, and which parameters the data leave undetermined."""
    flat = flat_along(hessian, _FLAT)
    inverse = tamed_inverse(hessian, (_SLACK * scales) ** -2.0) if flat.any() else invert(hessian)
    return inverse, flat


@dataclass(frozen=True)
class Covariance:
    """Between parts a and b it is δ own_a + mixed_a coupling_bᵀ + coupling_a mixed_bᵀ."""

    own: Floats
    coupling: Floats
    mixed: Floats

    def __add__(self, other: "Covariance") -> "Covariance":
        coupling = np.concatenate([self.coupling, other.coupling], axis=2)
        mixed = np.concatenate([self.mixed, other.mixed], axis=2)
        return Covariance(self.own + other.own, coupling, mixed)

    def of_part(self, at: int) -> Floats:
        through_shared = self.mixed[at] @ self.coupling[at].T
        return self.own[at] + through_shared + through_shared.T

    def of_sums(self, slopes: Floats) -> Floats:
        """Return the covariance of sums over parts, given parts by sums by parameters."""
        mixed, coupled = (np.einsum("aqp,aps->qs", slopes, m) for m in (self.mixed, self.coupling))
        own = np.einsum("aqp,apr->aqr", slopes, self.own)
        return np.einsum("aqr,akr->qk", own, slopes) + mixed @ coupled.T + coupled @ mixed.T


@dataclass(frozen=True)
class Curvature:
    own: Floats  # D
    coupling: Floats  # B
    shared: Floats  # S
    undetermined: Bools
    # The rows' own share of each part's Hessian, if a prior links the parts.
    of_rows: Floats | None = None

    @classmethod
    def of(cls, hessians: Floats, scales: Floats, held: Bools, is_shared: Bools) -> Self:
        """Invert the parts' Hessians. A parameter that is `held` gets no (co)variance."""
        common = np.flatnonzero(is_shared & ~held[0])
        own = np.zeros_like(hessians)
        undetermined = np.zeros_like(held)
        coupling = np.zeros((*held.shape, len(common)))
        coupling[:, common, np.arange(len(common))] = 1
        for at, hessian in enumerate(hessians):
            loose = ~is_shared & ~held[at]
            block = np.ix_(loose, loose)
            own[at][block], undetermined[at, loose] = _inverse(hessian[block], scales[at, loose])
            coupling[at] -= own[at] @ hessian[:, common]
        profiled = np.einsum("aps,apt->st", coupling, hessians @ coupling)
        shared, undetermined[:, common] = _inverse(profiled, scales[0, common])
        return cls(own, coupling, shared, undetermined)

    @classmethod
    def joined(cls, fits: Sequence["Curvature"]) -> Self:
        """Return the curvature of the parts of independent fits, one after another."""
        ends = np.cumsum([0, *(len(fit.shared) for fit in fits)])
        shared = np.zeros((ends[-1], ends[-1]))
        couplings = []
        for fit, start, stop in zip(fits, ends, ends[1:], strict=False):
            shared[start:stop, start:stop] = fit.shared
            couplings.append(np.pad(fit.coupling, ((0, 0), (0, 0), (start, ends[-1] - stop))))
        own = np.concatenate([fit.own for fit in fits])
        undetermined = np.concatenate([fit.undetermined for fit in fits])
        return cls(own, np.concatenate(couplings), shared, undetermined)

    def solve(self, scores: Floats) -> Floats:
        """Return the Newton step for each part's score."""
        common = self.shared @ np.einsum("aps,ap->s", self.coupling, scores)
        return np.einsum("apq,aq->ap", self.own, scores) + self.coupling @ common

    def from_pulls(self, pulls: Floats) -> Covariance:
        """Return that of independent causes, given each one's pull on each part's score."""
        common = self.shared @ np.einsum("aps,apc->sc", self.coupling, pulls)
        shifts = self.own @ pulls + self.coupling @ common
        return Covariance(np.zeros_like(self.own), shifts, shifts / 2)

    @property
    def errors(self) -> Floats:
        through_shared = np.sum(self.coupling @ self.shared * self.coupling, axis=2)
        return np.sqrt(np.diagonal(self.own, axis1=1, axis2=2) + through_shared)

    def covariance(self, noise: Floats | None = None) -> Covariance:
        """Return H⁻¹, or the sandwich H⁻¹ J H⁻¹ if the covariance J of each score is given."""
        moved = self.coupling @ self.shared
        if noise is None:
            return Covariance(self.own, self.coupling, moved / 2)
        common = np.einsum("aps,apt->st", moved, noise @ moved)
        mixed = self.own @ noise @ moved + self.coupling @ common / 2
        return Covariance(self.own @ noise @ self.own, self.coupling, mixed)
