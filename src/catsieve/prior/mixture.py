"""The shares of a mixture whose components are known."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from catsieve.arrays import Floats

_MOST_ROUNDS = 30
_TOLERANCE = 0.02  # in the log likelihood
_TINY = 1e-100


def best_shares(likelihoods: Floats, pseudo_counts: Floats, shares: Floats) -> Floats:
    """Return the shares with the highest likelihood, starting from some that are all positive.

    `likelihoods` are cases by components, up to a factor for each case. A pseudo-count is a case
    that only its own component explains.

    EM alone takes thousands of rounds to tell similar components apart, so each of its steps is
    followed by a Newton step that keeps the shares positive.
    """
    cases = np.vstack([likelihoods, np.eye(len(shares))])
    weights = np.append(np.ones(len(likelihoods)), pseudo_counts)
    total = weights.sum()

    def fit(tried: Floats) -> float:
        # With the second term, the best shares add up to 1 unforced.
        return weights @ np.log(cases @ tried + _TINY) - total * tried.sum()

    for _ in range(_MOST_ROUNDS):
        shares = shares * (weights / (cases @ shares + _TINY) @ cases) / total
        ratios = cases / (cases @ shares + _TINY)[:, None]
        slopes = weights @ ratios - total
        if slopes.max() < _TOLERANCE:
            break
        curvature = ratios.T * weights @ ratios
        step = 0.99 * (_nonnegative_maximum(curvature, slopes + curvature @ shares) - shares)
        before = fit(shares)
        while fit(shares + step) < before and np.abs(step).max() > 1e-9:
            step /= 2
        shares = shares + step
    return shares / shares.sum()


def _nonnegative_maximum(curvature: Floats, slopes: Floats) -> Floats:
    """Return the x ≥ 0 at which slopes · x − x · curvature · x/2 is highest."""
    sizes = np.sqrt(np.diag(curvature) + 1e-6)
    scaled = curvature / np.outer(sizes, sizes) + 1e-9 * np.eye(len(sizes))
    root = np.linalg.cholesky(scaled)
    target = solve_triangular(root, slopes / sizes, lower=True)
    solution, _ = nnls(root.T, target, maxiter=100 * len(sizes))
    return solution / sizes
