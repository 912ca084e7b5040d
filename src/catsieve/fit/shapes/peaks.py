"""Peaks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.shapes.base import BINS, Guess, PeakPlace, Shape, panels

_POSITIVE = (1e-3, math.inf)


class Peak(Shape):
    """A shape whose parameters are `mean`, `sigma`, and then any `others`."""

    others: tuple[Parameter, ...] = ()
    other_starts: tuple[float, ...] = ()

    @property
    def parameters(self) -> Sequence[Parameter]:
        narrowest = (self.high - self.low) / BINS
        sigma = Parameter("sigma", Role.WIDTH, (narrowest, math.inf))
        return [Parameter("mean", Role.POSITION), sigma, *self.others]

    def starts(self, guess: Guess) -> list[float]:
        return [guess.centre, guess.width, *self.other_starts]

    def scales(self, values: Floats) -> list[float]:
        return [values[1], values[1], *np.maximum(np.abs(values[2:]), 0.5)]

    def peaks(self, values: Floats) -> list[PeakPlace]:
        return [PeakPlace("", values[0], values[1])]


def normal_mass(low: float, high: float) -> float:
    """Return the standard normal's probability between two points, accurate in either tail."""
    if low + high < 0:
        low, high = -high, -low
    return (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2


class Gaussian(Peak):
    def density(self, x: Floats, values: Floats) -> Floats:
        mean, sigma = values
        mass = normal_mass((self.low - mean) / sigma, (self.high - mean) / sigma)
        # In place, since this runs for every row and a new array costs more than a product.
        density = x - mean
        density *= density
        density *= -0.5 / sigma**2
        np.exp(density, out=density)
        density /= sigma * math.sqrt(2 * math.pi) * mass
        return density

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        mean, sigma = values
        ends = np.array([self.low, self.high])
        z_low, z_high = (ends - mean) / sigma
        at_low, at_high = self.density(ends, values)
        z = (x - mean) / sigma
        # The second term of each is the change in the share of the peak that lies in the range.
        return [
            density * (z / sigma + (at_high - at_low)),
            density * ((z * z - 1) / sigma + (z_high * at_high - z_low * at_low)),
        ]


def _tail_area(near: float, far: float, alpha: float, n: float) -> float:
    """Return the area of a power-law tail between two distances from the mean, in sigmas."""
    first, last = (math.log1p(alpha / n * max(end - alpha, 0)) for end in (near, far))
    span = last - first
    growth = np.expm1((1 - n) * span) / (1 - n) if n != 1 else span
    return float(np.exp((1 - n) * first - alpha**2 / 2) * n / alpha * growth)


def _tail_parameters(suffix: str) -> tuple[Parameter, Parameter]:
    alpha = Parameter(f"alpha{suffix}", limits=_POSITIVE)
    # As n grows a tail turns exponential, and a fit would follow it for ever.
    return alpha, Parameter(f"n{suffix}", limits=_POSITIVE, usual_max=100)


class DoubleCrystalBall(Peak):
    """A Gaussian core with a power-law tail on each side, from `alpha` sigmas out."""

    others: tuple[Parameter, ...] = (*_tail_parameters("_low"), *_tail_parameters("_high"))
    other_starts: tuple[float, ...] = (1.5, 3.0, 1.5, 3.0)

    def _tails(self, values: Floats) -> list[tuple[int, float, float]]:
        return [
            (side, abs(alpha), n)  # a tie may give `alpha` either sign
            for side, (alpha, n) in zip((-1, 1), np.reshape(values[2:], (-1, 2)), strict=False)
        ]

    def curve(self, x: Floats, values: Floats) -> Floats:
        z = (x - values[0]) / values[1]
        exponent = -0.5 * z * z
        for side, alpha, n in self._tails(values):
            out = side * z > alpha
            exponent[out] = -0.5 * alpha**2 - n * np.log1p(alpha / n * (side * z[out] - alpha))
        return np.exp(exponent)

    def area(self, values: Floats) -> float:
        ends = (np.array([self.low, self.high]) - values[0]) / values[1]
        core, tails = ends, 0.0
        for side, alpha, n in self._tails(values):
            near, far = sorted(side * ends)
            tails += _tail_area(near, far, alpha, n)
            core = side * np.minimum(side * core, alpha)
        return values[1] * (tails + math.sqrt(2 * math.pi) * normal_mass(*core))


class CrystalBall(DoubleCrystalBall):
    others = _tail_parameters("")
    other_starts = (1.5, 3.0)

    def _tails(self, values: Floats) -> list[tuple[int, float, float]]:
        """With a negative `alpha`, the tail is on the high side."""
        alpha, n = values[2:]
        return [(1 if alpha < 0 else -1, abs(alpha), n)]


class HighCrystalBall(CrystalBall):
    """One whose `alpha` is kept negative."""

    others = (Parameter("alpha", limits=(-math.inf, -_POSITIVE[0])), CrystalBall.others[1])
    other_starts = (-1.5, 3.0)


class BifurcatedGaussian(Peak):
    @property
    def parameters(self) -> Sequence[Parameter]:
        mean, sigma = super().parameters
        return [mean, replace(sigma, name="sigma_low"), replace(sigma, name="sigma_high")]

    def curve(self, x: Floats, values: Floats) -> Floats:
        mean, below, above = values
        return np.exp(-0.5 * ((x - mean) / np.where(x < mean, below, above)) ** 2)

    def area(self, values: Floats) -> float:
        ends = np.array([self.low, self.high]) - values[0]
        sides = zip(values[1:], (np.minimum(ends, 0), np.maximum(ends, 0)), strict=True)
        return math.sqrt(2 * math.pi) * sum(s * normal_mass(*(side / s)) for s, side in sides)

    def starts(self, guess: Guess) -> list[float]:
        return [guess.centre, guess.width, guess.width]

    def scales(self, values: Floats) -> list[float]:
        return [values[1:].min(), *values[1:]]

    def peaks(self, values: Floats) -> list[PeakPlace]:
        return [PeakPlace("", values[0], values[1:].mean())]


class Voigt(Peak):
    """A Breit-Wigner of full width `width`, smeared by a Gaussian."""

    others = (Parameter("width", limits=(0, math.inf)),)

    def curve(self, x: Floats, values: Floats) -> Floats:
        from scipy.special import voigt_profile

        return voigt_profile(x - values[0], values[1], abs(values[2]) / 2)

    def area(self, values: Floats) -> float:
        # Even steps in asinh follow both the core and the long tails.
        mean = values[0]
        size = values[1] + abs(values[2]) / 2
        t, weights = panels(*np.arcsinh((np.array([self.low, self.high]) - mean) / size), 64)
        return float(
            np.sum(self.curve(mean + size * np.sinh(t), values) * size * np.cosh(t) * weights)
        )

    def starts(self, guess: Guess) -> list[float]:
        return [guess.centre, 0.7 * guess.width, guess.width]

    def scales(self, values: Floats) -> list[float]:
        return [values[1] + values[2], values[1], values[1] + values[2]]

    def peaks(self, values: Floats) -> list[PeakPlace]:
        return [PeakPlace("", values[0], math.hypot(values[1], values[2] / 2.355))]


class JohnsonSU(Peak):
    """gamma + delta · asinh((x − mean) / sigma) is a standard normal."""

    # Beyond a delta of 20 it is a Gaussian.
    others = (Parameter("gamma"), Parameter("delta", limits=_POSITIVE, usual_max=20))
    other_starts = (0.0, 1.5)

    def curve(self, x: Floats, values: Floats) -> Floats:
        mean, sigma, gamma, delta = values
        z = (x - mean) / sigma
        return np.exp(-0.5 * (gamma + delta * np.arcsinh(z)) ** 2) / np.hypot(1, z)

    def area(self, values: Floats) -> float:
        mean, sigma, gamma, delta = values
        ends = gamma + delta * np.arcsinh((np.array([self.low, self.high]) - mean) / sigma)
        return normal_mass(*ends) * math.sqrt(2 * math.pi) * sigma / delta

    def peaks(self, values: Floats) -> list[PeakPlace]:
        mean, sigma, gamma, delta = values
        below, median, above = mean + sigma * np.sinh((np.array([-1, 0, 1]) - gamma) / delta)
        return [PeakPlace("", median, (above - below) / 2)]
