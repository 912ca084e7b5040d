"""The shapes of a mixture's components, each normalised on the observable's range."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from catsieve.stats.arrays import Floats

BINS = 64_000  # of the moments that a fit sees; divisible into the bins of a χ² or a plot


@dataclass(frozen=True)
class Guess:
    """A first look at the data: where a peak may be, and how the rest slopes."""

    centre: float
    width: float
    slope: float


@dataclass(frozen=True)
class Shape:
    low: float
    high: float

    parameters: ClassVar[tuple[str, ...]] = ()

    def density(self, x: Floats, values: Floats) -> Floats:
        raise NotImplementedError

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        """Return the density's derivative by each parameter."""
        return []

    def starts(self, guess: Guess) -> list[float]:
        return []

    def scales(self, values: Floats) -> list[float]:
        """Return a change in each parameter that would alter the shape markedly."""
        return []

    def limits(self) -> dict[str, tuple[float, float]]:
        """Return the bounds beyond which a parameter has no meaning, or cannot be fitted."""
        return {}


class Uniform(Shape):
    def density(self, x: Floats, values: Floats) -> Floats:
        return np.full(x.shape, 1 / (self.high - self.low))


def normal_mass(low: float, high: float) -> float:
    """Return the standard normal's probability between two points, accurate in either tail."""
    if low + high < 0:
        low, high = -high, -low
    return (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2


class Gaussian(Shape):
    parameters = ("mean", "sigma")

    def density(self, x: Floats, values: Floats) -> Floats:
        mean, sigma = values
        mass = normal_mass((self.low - mean) / sigma, (self.high - mean) / sigma)
        return np.exp(-0.5 * ((x - mean) / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi) * mass)

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        mean, sigma = values
        ends = np.array([self.low, self.high])
        (a, b), (at_a, at_b) = (ends - mean) / sigma, self.density(ends, values)
        z = (x - mean) / sigma
        return [
            density * (z / sigma + (at_b - at_a)),
            density * ((z * z - 1) / sigma + (b * at_b - a * at_a)),
        ]

    def starts(self, guess: Guess) -> list[float]:
        return [guess.centre, guess.width]

    def scales(self, values: Floats) -> list[float]:
        return [values[1], values[1]]

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"sigma": ((self.high - self.low) / BINS, math.inf)}


class Exponential(Shape):
    parameters = ("slope",)

    def density(self, x: Floats, values: Floats) -> Floats:
        # Measured from the higher end, it cannot overflow however far the range is from 0.
        slope, width = values[0], self.high - self.low
        fall = abs(slope) * width
        peak = (fall / -math.expm1(-fall) if fall else 1.0) / width
        return peak * np.exp(slope * (x - (self.high if slope > 0 else self.low)))

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        half = (self.high - self.low) / 2
        t = values[0] * half
        offset = 1 / math.tanh(t) - 1 / t if abs(t) > 1e-3 else t / 3 - t**3 / 45
        return [density * (x - (self.low + half + half * offset))]

    def starts(self, guess: Guess) -> list[float]:
        return [guess.slope]

    def scales(self, values: Floats) -> list[float]:
        return [max(1 / (self.high - self.low), abs(values[0]))]


@dataclass(frozen=True)
class Table(Shape):
    """Straight lines between points that span the range. A repeated `x` makes a step."""

    x: tuple[float, ...]
    y: tuple[float, ...]

    def area(self) -> float:
        x, y = np.array(self.x), np.array(self.y)
        left, right = np.clip([x[:-1], x[1:]], self.low, self.high)
        return float(np.sum((right - left) * np.interp((left + right) / 2, x, y)))

    def density(self, x: Floats, values: Floats) -> Floats:
        return np.interp(x, self.x, self.y) / self.area()


SHAPES: dict[str, type[Shape]] = {
    "gaussian": Gaussian,
    "exponential": Exponential,
    "uniform": Uniform,
    "table": Table,
}
