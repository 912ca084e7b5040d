"""How well a fitted mixture describes the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.algebra import invert
from catsieve.fit.mixture import Mixture
from catsieve.fit.moments import SIDES, Histogram, bins_of
from catsieve.fit.shapes.base import BINS
from catsieve.fit.support import Support, nodes

_CHI_SQUARE_BINS = 50
_CHI_SQUARE_SIDES = {2: 20, 3: 10}
_FEWEST = 5  # expected rows in a bin, below which Pearson's sum does not follow χ²


@dataclass(frozen=True)
class ChiSquare:
    chi2: float
    ndf: int
    p_value: float | None

    def __add__(self, other: "ChiSquare") -> "ChiSquare":
        return ChiSquare.of(self.chi2 + other.chi2, self.ndf + other.ndf)

    @classmethod
    def of(cls, chi2: float, ndf: int) -> Self:
        return cls(chi2, ndf, tail(chi2, ndf) if ndf > 0 else None)


def tail(chi2: float, ndf: float) -> float:
    """Return the chance of this χ² or more."""
    from scipy.special import chdtrc

    return float(chdtrc(ndf, max(chi2, 0)))


def _integrated(support: Support, density: Callable[[Floats], Any], bins: int) -> Floats:
    """Integrate over equal bins. A point on an edge goes by way of the fine bins, as rows did."""
    x, weights = nodes(support, bins)
    places = bins_of(x, support.low, support.high, BINS)[0] // (BINS // bins)
    return np.bincount(places, density(x) * weights, bins).astype(np.float64)


def expected(mixture: Mixture, values: Floats, bins: int) -> Floats:
    """Return the Σu that is expected in equal bins of the observable."""

    def total(x: Floats) -> Floats:
        return mixture.total(values, mixture.densities(x, values))

    return _integrated(mixture.support, total, bins)


def exposure(support: Support, bins: int) -> Floats:
    """Return the share of each equal bin that the rows can reach."""
    shares = _integrated(support, np.ones_like, bins) * bins / (support.high - support.low)
    return shares.round(9)


def variance(seen: Histogram, mean: Floats) -> Floats:
    """Return the variance of each bin's Σu: its Σu², moved to the expected number of rows."""
    typical = np.full(len(mean), seen.unit)
    np.divide(seen.squares, seen.absolute, out=typical, where=seen.absolute > 0)
    return seen.squares + typical * (mean - seen.weight)


def _in_cells(mixture: Mixture, values: Floats, fine: Histogram) -> tuple[Floats, Histogram]:
    """Return what is expected, and what is seen, in a coarse grid over several observables."""
    count = len(mixture.ranges)
    side = _CHI_SQUARE_SIDES[count]
    mean = np.zeros(())
    for size, (product, settings) in zip(
        mixture.yields(values), mixture.split(values), strict=True
    ):
        factors = (
            _integrated(support, partial(shape.density, values=own), side)
            for (shape, own), support in zip(
                product.split(settings), mixture.all_supports, strict=True
            )
        )
        mean = mean + size * reduce(np.multiply.outer, factors).ravel()
    blocks = (side, SIDES[count] // side) * count
    within = tuple(range(1, 2 * count, 2))
    return mean, Histogram(
        *(sums.reshape(blocks).sum(within).ravel() for sums in vars(fine).values())
    )


def chi_square(mixture: Mixture, values: Floats, fine: Histogram, fitted: int) -> ChiSquare:
    """Return Pearson's χ² in 50 bins, or in cells of several observables. Sparse ones join."""
    if len(mixture.ranges) == 1:
        mean = expected(mixture, values, _CHI_SQUARE_BINS)
        seen = fine.coarser(_CHI_SQUARE_BINS)
    else:
        mean, seen = _in_cells(mixture, values, fine)
    starts = _group_starts(mean, _FEWEST * fine.unit)
    mean = np.add.reduceat(mean, starts)
    seen = Histogram(*(np.add.reduceat(sums, starts) for sums in vars(seen).values()))
    chi2 = float(np.sum((seen.weight - mean) ** 2 / variance(seen, mean)))
    return ChiSquare.of(chi2, len(starts) - fitted)


def _group_starts(amounts: Floats, least: float) -> list[int]:
    """Return the first bins of consecutive groups that each hold at least this much."""
    starts = [0]
    held = 0.0
    for at, amount in enumerate(amounts):
        if held >= least:
            starts.append(at)
            held = 0.0
        held += amount
    return starts[:-1] if held < least and len(starts) > 1 else starts


def yields_p_value(ratio_sums: Floats, covariance: Floats, held: int) -> float:
    """Return how well the rows agree with `held` yields that were not free: a score test.

    Σ u f/Z is 1 for each component at the best yields, and has the covariance given.
    """
    return tail(float((ratio_sums - 1) @ invert(covariance) @ (ratio_sums - 1)), held)
