"""The compiled loops of `noise`. Import this module late: numba is slow to load.

NumPy's generators cannot start a million streams quickly, so a stream here is a counter that goes
through SplitMix64's hash.
"""

import math

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.compiler import compiled, inlined

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MOST_TRIES = 100  # of a rejection that succeeds 95 times in 100


@inlined
def _hashed(bits: np.uint64) -> np.uint64:
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@inlined
def _nth(stream: np.uint64, count: int) -> np.uint64:
    return _hashed(stream + np.uint64(count) * _INCREMENT)


@inlined
def _uniform(stream: np.uint64, count: int) -> float:
    """Return a number strictly between 0 and 1."""
    return (float(_nth(stream, count) >> np.uint64(12)) + 0.5) / 2.0**52


@inlined
def _log_gamma_variate(stream: np.uint64, shape: float) -> float:
    """Return the logarithm of a Gamma variate, by Marsaglia and Tsang's rejection."""
    # Gamma(a) is Gamma(a + 1) times a uniform number to the power 1/a.
    lowering = math.log(_uniform(stream, 0)) / shape if shape < 1 else 0.0
    mode = shape + (shape < 1) - 1 / 3
    for count in range(1, 3 * _MOST_TRIES, 3):
        radius = math.sqrt(-2 * math.log(_uniform(stream, count)))
        normal = radius * math.cos(2 * math.pi * _uniform(stream, count + 1))
        step = normal / math.sqrt(9 * mode)
        if step > -1:
            log_cube = 3 * math.log1p(step)
            log_ratio = normal**2 / 2 + mode * (log_cube - step * (3 + step * (3 + step)))
            if math.log(_uniform(stream, count + 2)) < log_ratio:
                return math.log(mode) + log_cube + lowering
    return math.log(mode) + lowering


@compiled
def uniform(key: int, items: Ints, out: Floats) -> None:
    for row in range(len(items)):
        stream = _nth(np.uint64(key), items[row])
        for draw in range(out.shape[1]):
            out[row, draw] = _uniform(stream, draw)


@compiled
def beta(key: int, items: Ints, alpha: Floats, beta: Floats, out: Floats) -> None:
    for row in range(len(items)):
        stream = _nth(np.uint64(key), items[row])
        for draw in range(out.shape[1]):
            successes = _log_gamma_variate(_nth(stream, 2 * draw), alpha[row, draw])
            failures = _log_gamma_variate(_nth(stream, 2 * draw + 1), beta[row, draw])
            out[row, draw] = 1 / (1 + math.exp(failures - successes))
