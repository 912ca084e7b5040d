"""Smooth shapes with no peak."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from catsieve.arrays import Floats
from catsieve.fit.algebra import weighted_sum
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.shapes.base import Guess, Shape, panels


class Uniform(Shape):
    def density(self, x: Floats, values: Floats) -> Floats:
        return np.full(x.shape, 1 / (self.high - self.low))


class Exponential(Shape):
    """exp(slope · x)."""

    parameters = (Parameter("slope", Role.SLOPE),)

    def density(self, x: Floats, values: Floats) -> Floats:
        # Measured from the higher end, it cannot overflow however far the range is from 0.
        slope = values[0]
        width = self.high - self.low
        fall = abs(slope) * width
        peak = (fall / -math.expm1(-fall) if fall else 1.0) / width
        density = x - (self.high if slope > 0 else self.low)
        density *= slope
        np.exp(density, out=density)
        density *= peak
        return density

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        # ∂f/∂slope = f (x − mean), and the mean lies coth t − 1/t half-ranges above the middle.
        half = (self.high - self.low) / 2
        t = values[0] * half
        offset = 1 / math.tanh(t) - 1 / t if abs(t) > 1e-3 else t / 3 - t**3 / 45
        return [density * (x - (self.low + half + half * offset))]

    def starts(self, guess: Guess) -> list[float]:
        return [guess.slope]

    def scales(self, values: Floats) -> list[float]:
        return [max(1 / (self.high - self.low), abs(values[0]))]


@dataclass(frozen=True)
class BernsteinTerm(Shape):
    """One polynomial of the Bernstein basis."""

    degree: int
    index: int

    def density(self, x: Floats, values: Floats) -> Floats:
        t = (x - self.low) / (self.high - self.low)
        n = self.degree
        k = self.index
        return (n + 1) / (self.high - self.low) * math.comb(n, k) * t**k * (1 - t) ** (n - k)


def bernstein_basis(low: float, high: float, degree: int) -> list[Shape]:
    return [BernsteinTerm(low, high, degree, index) for index in range(degree + 1)]


@dataclass(frozen=True)
class Bernstein(Shape):
    """A polynomial that cannot go negative. The coefficients are relative to c0 = 1."""

    degree: int

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [Parameter(f"c{k}", limits=(0, math.inf)) for k in range(1, self.degree + 1)]

    def curve(self, x: Floats, values: Floats) -> Floats:
        basis = [
            term.density(x, values) for term in bernstein_basis(self.low, self.high, self.degree)
        ]
        return weighted_sum(np.array([1, *values]), np.array(basis))

    def area(self, values: Floats) -> float:
        return 1 + float(np.sum(values))

    def starts(self, guess: Guess) -> list[float]:
        fall = np.clip(guess.slope * (self.high - self.low), -3, 3)
        return [math.exp(fall * k / self.degree) for k in range(1, self.degree + 1)]

    def scales(self, values: Floats) -> list[float]:
        return [max([1, *values])] * self.degree


@dataclass(frozen=True)
class Chebyshev(Shape):
    """1 + Σ cₖ Tₖ(t), where t runs from −1 to 1 over the range; 0 where that is negative."""

    degree: int

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [Parameter(f"c{k}") for k in range(1, self.degree + 1)]

    def curve(self, x: Floats, values: Floats) -> Floats:
        t = (2 * x - self.low - self.high) / (self.high - self.low)
        return np.maximum(chebyshev.chebval(t, [1, *values]), 0)

    def _stretches(self, values: Floats) -> Floats:
        """Return the polynomial's integral over t, between each of its roots and the next."""
        roots = chebyshev.chebroots([1, *np.nan_to_num(values)]).real
        ends = np.sort([-1, *roots[np.abs(roots) < 1], 1])
        return np.diff(chebyshev.chebval(ends, chebyshev.chebint([1, *values])))

    def area(self, values: Floats) -> float:
        return float(np.maximum(self._stretches(values), 0).sum() * (self.high - self.low) / 2)

    def starts(self, guess: Guess) -> list[float]:
        tilt = math.tanh(guess.slope * (self.high - self.low) / 2)
        return [0.7 * tilt, *[0.0] * (self.degree - 1)][: self.degree]

    def scales(self, values: Floats) -> list[float]:
        return [0.5] * self.degree

    def is_cut_off(self, values: Floats) -> bool:
        return bool(self._stretches(values).min() < 0)


class _Smooth(Shape):
    """A shape with no closed area, and no feature narrower than a thousandth of the range."""

    def _first(self, values: Floats) -> float:
        return self.low

    def area(self, values: Floats) -> float:
        t, weights = panels(0, 1, 256)
        first = self._first(values)
        span = self.high - first
        return float(span * np.sum(self.curve(first + span * t, values) * weights))


class DstarBackground(_Smooth):
    """RooDstD0BG: (1 − exp(−(x − threshold)/c)) rᵃ + b (r − 1), where r = x/threshold."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        span = self.high - self.low
        return [
            Parameter("threshold", limits=(1e-9, self.high - span / 100)),
            Parameter("c", limits=(span / 1_000, math.inf), usual_max=100 * span),
            Parameter("a", Role.SLOPE),
            Parameter("b"),
        ]

    def _first(self, values: Floats) -> float:
        return max(self.low, values[0])

    def curve(self, x: Floats, values: Floats) -> Floats:
        threshold, c, a, b = values
        ratio = np.maximum(x / threshold, 1)
        return np.maximum(-np.expm1(threshold * (1 - ratio) / c) * ratio**a + b * (ratio - 1), 0)

    def starts(self, guess: Guess) -> list[float]:
        span = self.high - self.low
        return [self.low - span / 50, span / 4, 0, 0]

    def scales(self, values: Floats) -> list[float]:
        steep = self.high / (self.high - self.low)
        return [(self.high - self.low) / 10, values[1], steep, steep]


class CmsBackground(_Smooth):
    """RooCMSShape: erfc((alpha − x) beta) exp(−gamma x), a turn-on times a fall."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        span = self.high - self.low
        return [
            Parameter("alpha", limits=(self.low - 3 * span, self.high + 3 * span)),
            Parameter("beta", limits=(0.1 / span, 500 / span), usual_max=20 / span),
            Parameter("gamma", Role.SLOPE),
        ]

    def curve(self, x: Floats, values: Floats) -> Floats:
        from scipy.special import log_ndtr

        alpha, beta, gamma = values
        # In logarithms, and over its value in the middle, so that neither factor overflows.
        points = np.append(x, (self.low + self.high) / 2)
        logs = log_ndtr(math.sqrt(2) * beta * (points - alpha)) - gamma * points
        return np.exp(logs[:-1] - logs[-1])

    def starts(self, guess: Guess) -> list[float]:
        return [self.low, 3 / (self.high - self.low), -guess.slope]

    def scales(self, values: Floats) -> list[float]:
        span = self.high - self.low
        return [span / 3, values[1], max(1 / span, abs(values[2]))]


class Argus(Shape):
    """x u^power exp(curvature · u) with u = 1 − (x / end)², between 0 and `end`."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        lowest_end = max(self.low, 0) + (self.high - self.low) / 100
        return [
            Parameter("end", Role.END, (lowest_end, math.inf)),
            Parameter("curvature", Role.SLOPE),
            Parameter("power", limits=(1e-3, math.inf)),
        ]

    def _u(self, x: Floats, end: float) -> Floats:
        return np.maximum(1 - (np.maximum(x, 0) / end) ** 2, 0)

    def curve(self, x: Floats, values: Floats) -> Floats:
        end, curvature, power = values
        u = self._u(x, end)
        return np.maximum(x, 0) * u**power * np.exp(curvature * u)

    def area(self, values: Floats) -> float:
        from scipy.special import hyp1f1

        end, curvature, power = values
        u = self._u(np.array([self.low, self.high]), end)
        below = u ** (power + 1) * hyp1f1(power + 1, power + 2, curvature * u) / (power + 1)
        return float(end**2 / 2 * (below[0] - below[1]))

    def starts(self, guess: Guess) -> list[float]:
        return [
            min(self.high, guess.top) + (self.high - self.low) / 100,
            self.high / (self.low - self.high) / 4,
            0.5,
        ]

    def scales(self, values: Floats) -> list[float]:
        return [self.high - self.low, self.high / (self.high - self.low) + abs(values[1]), 1]
