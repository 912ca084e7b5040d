"""Matrix algebra that gives the same bits anywhere, and that names what makes it singular."""

from collections.abc import Sequence

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import FitError, quoted


def weighted_sum(factors: Floats, rows: Floats) -> Floats:
    """Return `factors @ rows`.

    BLAS rounds differently with the number of threads, and results must not depend on that.
    """
    return np.einsum("...k,kn->...n", factors, rows)


def outer_sum(left: Floats, right: Floats) -> Floats:
    """Return `left @ right.T`, again without BLAS."""
    return np.einsum("jn,kn->jk", left, right)


def degenerate(matrix: Floats, names: Sequence[str]) -> list[str]:
    """Return the names along which a symmetric matrix fails to be positive definite."""
    diagonal = np.diag(matrix)
    bad = ~(np.isfinite(matrix).all(axis=0) & (diagonal > 0))
    if len(matrix) and not bad.any():
        root = np.sqrt(diagonal)
        values, vectors = np.linalg.eigh(matrix / root / root[:, None])
        bad = (np.abs(vectors[:, values < 1e-9]) > 0.05).any(axis=1)
    return list(dict.fromkeys(name for name, failed in zip(names, bad, strict=True) if failed))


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
    if names := degenerate(information, components):
        raise FitError(
            f"V⁻¹ is singular: the data cannot tell {quoted(names)} "
            f"{'apart' if len(names) > 1 else 'from nothing'}. "
            "Give each component its own shape or start values, or merge them into one."
        )
    return invert(information)
