"""How far cells stray from what the other cells predict."""

import numpy as np
from scipy.special import betaln

from catsieve.arrays import Floats, Ints

_CANDIDATES = np.geomspace(0.003, 2.5, 18) ** 2
_OUTLIER_SHARES = np.array([1e-7, 1e-3, 1e-2, 0.1])
_PREFERENCE = 3.0  # the log prior falls by this for each unit of standard deviation
_AGREEMENT = 0.5  # and by this for each e-fold between a band's and the common one


def learn_scatter(
    n: Floats, k: Floats, odds: Floats, doubt: Floats, bands: Ints, count: int
) -> Floats:
    """Return the 1/α + 1/β of each band that best explains its cells' counts.

    `odds` and `doubt` are what the other cells predict of each, and the 1/α + 1/β of that.
    """
    fits = []
    for candidate in _CANDIDATES:
        alpha, beta = (1 + odds) / (doubt + candidate), (1 + 1 / odds) / (doubt + candidate)
        # The beta-binomial's likelihood, over an outlier's.
        ratio = betaln(alpha + k, beta + n - k) - betaln(alpha, beta) - betaln(k + 1, n - k + 1)
        mixed = np.log((1 - _OUTLIER_SHARES[:, None]) * np.exp(ratio) + _OUTLIER_SHARES[:, None])
        fits.append([np.bincount(bands, by_cell, count) for by_cell in mixed])
    by_share = np.array(fits)  # candidates by shares of outliers by bands
    fit = by_share[:, np.argmax(by_share.max(axis=0).sum(axis=1))]
    sizes = np.sqrt(_CANDIDATES)
    common = sizes[np.argmax(fit.sum(axis=1) - _PREFERENCE * sizes)]
    prior = _PREFERENCE * np.abs(sizes - common) + _AGREEMENT * np.abs(np.log(sizes / common))
    return _CANDIDATES[np.argmax(fit - prior[:, None], axis=0)]
