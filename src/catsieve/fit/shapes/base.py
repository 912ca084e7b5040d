"""What every shape does. One that has no closed forms gives only `curve`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.parameters import Parameter

BINS = 64_000  # of the moments that a fit sees; divisible into the bins of a χ² or a plot


@dataclass(frozen=True)
class Guess:
    """A first look at the data: where a peak may be, and how the rest slopes."""

    centre: float
    width: float
    slope: float
    top: float = math.inf  # of the rows, but for a few strays


@dataclass(frozen=True)
class PeakPlace:
    owner: str  # what goes before the names of its `mean` and `sigma`
    centre: float
    width: float

    def within(self, owner: str) -> "PeakPlace":
        return replace(self, owner=".".join(filter(None, [owner, self.owner])))


@dataclass(frozen=True)
class ShapeNoise:
    """How a density changes if one bin of a template is higher by its error."""

    source: str  # the same for templates that are made of the same rows
    changes: Floats  # bins by points

    def times(self, factor: Floats | float) -> "ShapeNoise":
        return replace(self, changes=self.changes * factor)


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


@lru_cache(maxsize=16)
def panels(low: float, high: float, count: int) -> tuple[Floats, Floats]:
    """Return the points and weights of Gauss's rule, repeated on `count` equal panels."""
    half = (high - low) / count / 2
    middles = low + half * (2 * np.arange(count) + 1)
    return (middles[:, None] + half * _NODES).ravel(), np.tile(half * _WEIGHTS, count)


@dataclass(frozen=True)
class Shape:
    """A density in one observable, normalised on `[low, high]`.

    Its methods take `values`: one number for each of its `parameters`, in their order.
    """

    low: float
    high: float

    @property
    def parameters(self) -> Sequence[Parameter]:
        return ()

    def curve(self, x: Floats, values: Floats) -> Floats:
        """Return the density up to a factor."""
        raise NotImplementedError

    def area(self, values: Floats) -> float:
        """Return the curve's integral, on points as fine as the narrowest peak a fit can see."""
        x, weights = panels(self.low, self.high, BINS // 8)
        return float(np.sum(self.curve(x, values) * weights))

    def density(self, x: Floats, values: Floats) -> Floats:
        return self.curve(x, values) / np.float64(self.area(values))

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        """Return the density's derivative by each parameter."""
        return [
            (self.density(x, values + step) - self.density(x, values - step)) / (2 * step.sum())
            for step in np.diag(1e-6 * np.array(self.scales(values)))
        ]

    def starts(self, guess: Guess) -> list[float]:
        """Return a start for each parameter."""
        return []

    def scales(self, values: Floats) -> list[float]:
        """Return a change in each parameter that would alter the shape markedly."""
        return []

    def peaks(self, values: Floats) -> list[PeakPlace]:
        return []

    def noise(self, x: Floats, values: Floats) -> Iterator[ShapeNoise]:
        """Yield that of each template in it."""
        return iter(())

    def is_valid(self, values: Floats) -> bool:
        """Say whether the shape is a density as it stands."""
        return True

    def is_cut_off(self, values: Floats) -> bool:
        """Say whether it is valid only because it is taken as 0 where it would be negative."""
        return False
