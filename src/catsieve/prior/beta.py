"""The Beta posterior of a probability, after k successes in n trials."""

import math

import numpy as np

from catsieve.arrays import Floats

ONE_SIGMA = math.erf(1 / math.sqrt(2))

FIXED_PRIORS = {"uniform": (1.0, 1.0), "jeffreys": (0.5, 0.5)}


def mean(alpha: Floats, beta: Floats) -> Floats:
    return alpha / (alpha + beta)


def variance(alpha: Floats, beta: Floats) -> Floats:
    total = alpha + beta
    return alpha * beta / (total**2 * (total + 1))


def interval(alpha: Floats, beta: Floats, level: float) -> tuple[Floats, Floats]:
    """Return the bounds that leave equal probability in each tail, and `level` between them."""
    from scipy.special import betaincinv

    # The inverse is slow, and most cells share their few counts with many others.
    known = ~np.isnan(alpha)
    bounds = np.full((2, len(alpha)), np.nan)
    pairs, pair_of_cell = np.unique(alpha[known] + 1j * beta[known], return_inverse=True)
    for bound, side in zip(bounds, (-1, 1), strict=True):
        bound[known] = betaincinv(pairs.real, pairs.imag, (1 + side * level) / 2)[pair_of_cell]
    return bounds[0], bounds[1]


def clopper_pearson(n: Floats, k: Floats, level: float) -> tuple[Floats, Floats]:
    """Return the exact binomial interval. It covers at least `level`, whatever the true rate."""
    successes: Floats = np.where(n > 0, k, np.nan)
    failures: Floats = n - successes
    low, _ = interval(np.maximum(successes, 1e-9), failures + 1, level)
    _, high = interval(successes + 1, np.maximum(failures, 1e-9), level)
    return np.where(successes == 0, 0, low), np.where(failures == 0, 1, high)
