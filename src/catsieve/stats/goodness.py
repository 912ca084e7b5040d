"""How well a fitted mixture describes the observable's histogram."""

from dataclasses import dataclass

import numpy as np

from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Mixture

_BINS = 50
_FEWEST = 5  # expected rows in a bin, below which Pearson's sum does not follow χ²


@dataclass(frozen=True)
class ChiSquare:
    chi2: float
    ndf: int
    p_value: float | None


def chi_square(mixture: Mixture, values: Floats, counts: Floats, fitted: int) -> ChiSquare:
    """Return Pearson's χ² in 50 equal bins, with sparse neighbours joined."""
    from scipy.special import chdtrc

    step = (mixture.high - mixture.low) / len(counts)
    densities = mixture.densities(mixture.low + step * (np.arange(len(counts)) + 0.5), values)
    expected = splot.weighted_sum(mixture.yields(values), densities) * step
    groups = [np.zeros(2)]
    for pair in np.stack([counts, expected]).reshape(2, _BINS, -1).sum(axis=2).T:
        if groups[-1][1] >= _FEWEST:
            groups.append(np.zeros(2))
        groups[-1] += pair
    if len(groups) > 1 and groups[-1][1] < _FEWEST:
        groups[-2:] = [groups[-2] + groups[-1]]
    seen, expected = np.transpose(groups)
    chi2, ndf = float(np.sum((seen - expected) ** 2 / expected)), len(groups) - fitted
    return ChiSquare(chi2, ndf, float(chdtrc(ndf, chi2)) if ndf > 0 else None)
