"""Beta intervals from a table, for the millions of distinct posteriors of a learnt prior.

Import this module late: numba is slow to load. The table holds how far the lower bound's logit lies
from ln(α/β), in units of √(1/α + 1/β). That is a smooth function of ln α and ln β.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import betainccinv, betaincinv

from catsieve.arrays import Floats
from catsieve.cube.compiler import compiled, inlined
from catsieve.prior import beta as exact

# The knots in ln α and ln β.
_LEAST = -2.25
_STEP = 0.125
_KNOTS = 170
_CELLS_TO_TABLE = 50_000


def interval(alpha: Floats, beta: Floats, level: float) -> tuple[Floats, Floats]:
    """Return what `beta.interval` does, to a part in 10⁴ of the interval's width."""
    if len(alpha) < _CELLS_TO_TABLE:
        return exact.interval(alpha, beta, level)
    low, high = np.full((2, len(alpha)), np.nan)
    _look_up(_table(level), alpha, beta, low, high)
    beyond = np.flatnonzero(np.isnan(low) & ~np.isnan(alpha))
    low[beyond], high[beyond] = exact.interval(alpha[beyond], beta[beyond], level)
    return low, high


@lru_cache(maxsize=4)
def _table(level: float) -> Floats:
    beta = np.exp(_LEAST + _STEP * np.arange(_KNOTS))
    alpha = beta[:, None]
    tail = (1 - level) / 2
    # One minus the bound is found apart, since it may be far below the bound's last digit.
    odds = betaincinv(alpha, beta, tail) / betainccinv(beta, alpha, tail)
    return np.log(odds * beta / alpha) / np.sqrt(1 / alpha + 1 / beta)


@inlined
def _cubic_weights(t: float) -> tuple[float, float, float, float]:
    """Return Lagrange's weights for the knots at −1, 0, 1 and 2."""
    outer = t * (t - 1) / 6
    inner = (t + 1) * (t - 2) / 2
    return -outer * (t - 2), inner * (t - 1), -inner * t, outer * (t + 1)


@compiled
def _look_up(table: Floats, alpha: Floats, beta: Floats, low: Floats, high: Floats) -> None:
    for cell in range(len(alpha)):
        a = alpha[cell]
        b = beta[cell]
        x = (math.log(a) - _LEAST) / _STEP
        y = (math.log(b) - _LEAST) / _STEP
        if not (1 <= x < _KNOTS - 2 and 1 <= y < _KNOTS - 2):
            continue
        row = int(x) - 1
        column = int(y) - 1
        across = _cubic_weights(y - int(y))
        down = _cubic_weights(x - int(x))
        below = above = 0.0
        for i in range(4):
            for j in range(4):
                below += down[i] * across[j] * table[row + i, column + j]
                above += down[i] * across[j] * table[column + j, row + i]  # the mirrored Beta's
        unit = math.sqrt(1 / a + 1 / b)
        low[cell] = a / (a + b * math.exp(-below * unit))
        high[cell] = a / (a + b * math.exp(above * unit))
