"""An efficiency from weighted rows. Compare Dembinski & Schmelling, arXiv:2110.00294."""

from statistics import NormalDist

import numpy as np

from catsieve.stats.arrays import Floats


def estimate(passed: Floats, failed: Floats) -> Floats:
    """Return P/T from Σw of pass and fail. It may lie beyond 0 or 1, and is NaN where T ≤ 0."""
    total = passed + failed
    return passed / np.where(total > 0, total, np.nan)


def variance(passed: Floats, failed: Floats, passed2: Floats, failed2: Floats) -> Floats:
    value = estimate(passed, failed)
    return ((1 - value) ** 2 * passed2 + value**2 * failed2) / np.where(
        np.isnan(value), np.nan, passed + failed
    ) ** 2


def interval(
    passed: Floats, failed: Floats, passed2: Floats, failed2: Floats, level: float
) -> tuple[Floats, Floats]:
    """Return the bounds in [0, 1] of a score interval, which is Wilson's for a constant weight.

    It holds every ε with (P − εT)² ≤ z² [cε(1 − ε)T + (1 − ε)² a + ε² b]. Here c, the smaller of
    P₂/P and F₂/F where positive, is the weight of a signal row, and a = max(P₂ − cP, 0) and
    b = max(F₂ − cF, 0) are the noise that the background adds.
    """
    z2 = NormalDist().inv_cdf((1 + level) / 2) ** 2
    total = np.where(passed + failed > 0, passed + failed, np.nan)
    p, f, p2, f2 = passed / total, failed / total, passed2 / total**2, failed2 / total**2
    c = np.fmin(p2 / np.where(p > 0, p, np.nan), f2 / np.where(f > 0, f, np.nan))
    a, b = np.maximum(p2 - c * p, 0), np.maximum(f2 - c * f, 0)
    square = 1 + z2 * (c - a - b)

    def lowest(p: Floats, a: Floats) -> Floats:
        linear, constant = 2 * p + z2 * (c - 2 * a), p * p - z2 * a
        root = np.sqrt(np.maximum(linear**2 - 4 * square * constant, 0))
        bounded = (p > 0) & (constant > 0)
        return np.clip(2 * constant * bounded / np.where(bounded, linear + root, 1), 0, 1)

    return lowest(p, a) + 0.0, 1 - lowest(f, b)
