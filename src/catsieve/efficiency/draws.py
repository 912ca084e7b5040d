"""Draws of a whole efficiency map.

The loadings of a sum of weights are two vectors, c and z, whose dot product is the variance that
the fit adds to it. `sweights/influence.py` derives them. To first order a cell's error is δε = [(1
− ε) δP − ε δF] / T. Taking the same combination of the loadings of P and F gives each cell a row of
two matrices, C and Z. The map's covariance is then

    Σ = D + (C Zᵀ + Z Cᵀ) / 2

where the diagonal D is from the cells' own weights. In units of √D, and with [C Z] = Q R, this is
I + Q B Qᵀ, where B = (R_C R_Zᵀ + R_Z R_Cᵀ) / 2 is small. So n + Q (√(I + B) − I) Qᵀ n has that
covariance, if n is noise.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.noise import Noise


@dataclass(frozen=True)
class Correlations:
    """Between the cells that have an estimate."""

    cells: Ints
    basis: Floats  # Q
    mixing: Floats  # √(I + B) − I

    @classmethod
    def of(cls, cells: Ints, own_variances: Floats, c: Floats, z: Floats) -> Self:
        # A cell in which every row passes has neither a variance nor loadings.
        scales = np.sqrt(np.where(own_variances > 0, own_variances, 1))[:, None]
        basis, triangle = np.linalg.qr(np.hstack([c, z]) / scales)
        of_c, of_z = np.hsplit(triangle, 2)
        product = of_c @ of_z.T
        values, vectors = np.linalg.eigh((product + product.T) / 2)
        roots = np.sqrt(np.maximum(1 + values, 1e-12))
        return cls(cells, basis, vectors * (roots - 1) @ vectors.T)

    def normal(self, keys: Ints, noise: Noise) -> Floats:
        """Return standard normal numbers for some of the cells, as keys by draws."""
        own = self.basis[np.searchsorted(self.cells, keys)]
        pull = own @ self.mixing
        shared = pull @ (self.basis.T @ noise.normal(self.cells))
        variances = 1 + np.sum(pull * (2 * own + pull), axis=1)
        return (noise.normal(keys) + shared) / np.sqrt(variances)[:, None]
