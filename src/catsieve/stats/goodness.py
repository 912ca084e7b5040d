"""How well a fitted mixture describes the rows."""

from dataclasses import dataclass

import numpy as np

from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.mixture import Mixture
from catsieve.stats.moments import Binned
from catsieve.stats.shapes.base import BINS

_BINS = 50
_FEWEST = 5  # expected rows in a bin, below which Pearson's sum does not follow χ²


@dataclass(frozen=True)
class ChiSquare:
    chi2: float
    ndf: int
    p_value: float | None


def tail(chi2: float, ndf: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(ndf, max(chi2, 0)))


def expected(mixture: Mixture, values: Floats, bins: int) -> Floats:
    """Return the rows expected in equal bins, components by bins."""
    step = (mixture.high - mixture.low) / BINS
    densities = mixture.densities(mixture.low + step * (np.arange(BINS) + 0.5), values)
    return (
        densities.reshape(len(densities), bins, -1).sum(axis=2)
        * step
        * mixture.yields(values)[:, None]
    )


def variance(histograms: Floats, mean: Floats, unit: float) -> Floats:
    """Return the variance of each bin's Σu: its Σu², moved to the expected number of rows."""
    seen, absolute, squares = histograms
    typical = np.divide(squares, absolute, out=np.full(len(seen), unit), where=absolute > 0)
    return squares + typical * (mean - seen)


def chi_square(mixture: Mixture, values: Floats, binned: Binned, fitted: int) -> ChiSquare:
    """Return Pearson's χ² in 50 equal bins, with sparse neighbours joined."""
    histograms = binned.histograms.reshape(3, _BINS, -1).sum(axis=2)
    groups = [np.zeros(4)]
    for column in np.vstack([expected(mixture, values, _BINS).sum(axis=0), histograms]).T:
        if groups[-1][0] >= _FEWEST * binned.unit:
            groups.append(np.zeros(4))
        groups[-1] += column
    if len(groups) > 1 and groups[-1][0] < _FEWEST * binned.unit:
        groups[-2:] = [groups[-2] + groups[-1]]
    table = np.transpose(groups)
    chi2 = float(np.sum((table[1] - table[0]) ** 2 / variance(table[1:], table[0], binned.unit)))
    ndf = len(groups) - fitted
    return ChiSquare(chi2, ndf, tail(chi2, ndf) if ndf > 0 else None)


def yields_p_value(ratio_sums: Floats, covariance: Floats, held: int) -> float:
    """Return how well the rows agree with `held` yields that were not free: a score test.

    Σ u f/Z is 1 for each component at the best yields, and has the covariance given.
    """
    return tail(float((ratio_sums - 1) @ splot.invert(covariance) @ (ratio_sums - 1)), held)
