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
