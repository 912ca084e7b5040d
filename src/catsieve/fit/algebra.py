"""Matrix algebra that gives the same bits anywhere, and that names what makes it singular."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.errors import FitError, quoted


def weighted_sum(factors: Floats, rows: Floats) -> Floats:
    """Return `factors @ rows`.

    BLAS rounds differently with the number of threads, and results must not depend on that.
    """
    return np.einsum("...k,kn->...n", factors, rows)


def outer_sum(left: Floats, right: Floats) -> Floats:
    """Return `left @ right.T`, again without BLAS."""
    return np.einsum("jn,kn->jk", left, right)


def flat_along(matrix: Floats, least: float) -> Bools:
    """Return along which rows a symmetric matrix, scaled to a unit diagonal, curves less."""
    diagonal = np.diag(matrix)
    bad = ~(np.isfinite(matrix).all(axis=0) & (diagonal > 0))
    root = np.sqrt(diagonal[~bad])
    values, vectors = np.linalg.eigh(matrix[np.ix_(~bad, ~bad)] / root / root[:, None])
    bad[~bad] = (np.abs(vectors[:, values < least]) > 0.05).any(axis=1)
    return bad


def tamed_inverse(matrix: Floats, stiffness: Floats) -> Floats:
    """Invert a symmetric matrix that may be flat or curve down, after adding to its diagonal."""
    size = np.sqrt(np.abs(np.diag(matrix)) + stiffness)
    values, vectors = np.linalg.eigh(matrix / size / size[:, None])
    upward = vectors * np.maximum(np.abs(values), 1e-12) @ vectors.T
    return invert(upward * size * size[:, None] + np.diag(stiffness))


def invert(matrix: Floats) -> Floats:
    """Invert a positive definite matrix whose rows may differ in scale by many powers of ten."""
    scale = np.outer(*[np.sqrt(np.diag(matrix))] * 2)
    inverse = np.linalg.inv(matrix / scale) / scale
    return (inverse + inverse.T) / 2


def pseudo_inverse(matrix: Floats) -> Floats:
    """Invert a symmetric matrix along those directions in which it is not singular."""
    size = np.sqrt(np.abs(np.diag(matrix))) + 1e-300
    inverse = np.linalg.pinv(matrix / size / size[:, None], 1e-12, hermitian=True)
    return inverse / size / size[:, None]


def yield_covariance(information: Floats, components: Sequence[str]) -> Floats:
    """Return V, the yields' covariance with the shapes held fixed, from V⁻¹ = Σ u f fᵀ/Z²."""
    if names := list(dict.fromkeys(compress(components, flat_along(information, 1e-9)))):
        raise FitError(
            f"V⁻¹ is singular: the data cannot tell {quoted(names)} "
            f"{'apart' if len(names) > 1 else 'from nothing'}. "
            "Give each component its own shape or start values, or merge them into one."
        )
    return invert(information)
