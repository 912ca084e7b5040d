"""How well a fitted mixture describes the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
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
_ROWS_TO_ADD = 200  # of a part, from which its own χ² is added to other parts'
_AROUND = 5  # bins, over which the weights' size is averaged
_USUAL_ROWS = 2  # of the typical weight, which are added to that average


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
    """Return the variance of each bin's Σu, if the model holds.

    The weights are taken from the bins around it too. Its own few heavy rows, or their lack, would
    decide both its residual and that residual's error.
    """
    from scipy.ndimage import uniform_filter1d

    weight, absolute, squares = (
        uniform_filter1d(sums, _AROUND, mode="nearest") * _AROUND for sums in vars(seen).values()
    )
    usual = _USUAL_ROWS * seen.unit
    typical = (squares + usual * seen.unit) / (absolute + usual)
    # Negative weights, and the positive ones that they cancel, add noise but no content.
    return typical * (mean + np.maximum(absolute - weight, 0) / _AROUND)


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


@dataclass(frozen=True)
class Residuals:
    """What is expected and what is seen, in 50 bins or in cells of several observables."""

    mean: Floats
    seen: Histogram

    @classmethod
    def of(cls, mixture: Mixture, values: Floats, fine: Histogram) -> Self:
        if len(mixture.ranges) > 1:
            return cls(*_in_cells(mixture, values, fine))
        return cls(expected(mixture, values, _CHI_SQUARE_BINS), fine.coarser(_CHI_SQUARE_BINS))

    def __add__(self, other: "Residuals") -> "Residuals":
        pairs = zip(vars(self.seen).values(), vars(other.seen).values(), strict=True)
        return Residuals(self.mean + other.mean, Histogram(*(one + two for one, two in pairs)))

    def chi_square(self, fitted: int) -> ChiSquare:
        """Return Pearson's χ², with sparse bins joined."""
        starts = _group_starts(self.mean, _FEWEST * self.seen.unit)
        mean = np.add.reduceat(self.mean, starts)
        seen = Histogram(*(np.add.reduceat(sums, starts) for sums in vars(self.seen).values()))
        variances = np.maximum(variance(seen, mean), self.seen.unit**2)
        chi2 = float(np.sum((seen.weight - mean) ** 2 / variances))
        return ChiSquare.of(chi2, len(starts) - fitted)

    @property
    def is_small(self) -> bool:
        return bool(self.mean.sum() < _ROWS_TO_ADD * self.seen.unit)


def chi_square(mixture: Mixture, values: Floats, fine: Histogram, fitted: int) -> ChiSquare:
    return Residuals.of(mixture, values, fine).chi_square(fitted)


def chi_square_of_parts(parts: Sequence[Residuals], fitted: Sequence[int]) -> ChiSquare:
    """Return that of several parts. The small ones count as one, whose rows are added up.

    With few bins, each one's χ² is a little too large, and hundreds of them would add up to much.
    """
    pairs = list(zip(parts, fitted, strict=True))
    chis = [part.chi_square(count) for part, count in pairs if not part.is_small]
    if small := [(part, count) for part, count in pairs if part.is_small]:
        together = reduce(add, (part for part, _ in small))
        chis.append(together.chi_square(max(count for _, count in small)))
    return reduce(add, chis)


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
