"""The Beta posterior of a probability, after k successes in n trials."""

import math
from typing import Any

import numpy as np

from catsieve.stats.arrays import Floats

ONE_SIGMA = math.erf(1 / math.sqrt(2))

FIXED_PRIORS = {"uniform": (1.0, 1.0), "jeffreys": (0.5, 0.5)}


def mean(alpha: Floats, beta: Floats) -> Floats:
    return alpha / (alpha + beta)


def variance(alpha: Floats, beta: Floats) -> Floats:
    total = alpha + beta
    return alpha * beta / (total**2 * (total + 1))


def pull(n: Any, k: Any, alpha: Any, beta: Any) -> Floats:
    """Return the rows in cells where the prior outweighs them, and the successes predicted."""
    strength = alpha + beta
    return np.array([n[n < strength].sum(), np.sum(n * (k + alpha) / (n + strength))])


def interval(alpha: Floats, beta: Floats, level: float) -> tuple[Floats, Floats]:
    """Return the bounds that leave equal probability in each tail, and `level` between them."""
    from scipy.special import betaincinv

    # The inverse is slow, and most cells share their few counts with many others.
    pairs, where = np.unique(alpha + 1j * beta, return_inverse=True)
    low, high = (betaincinv(pairs.real, pairs.imag, (1 + side * level) / 2) for side in (-1, 1))
    return low[where], high[where]
