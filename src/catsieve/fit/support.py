"""The values that an observable can take, and shapes that are normalised on those alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.fit.parameters import Parameter
from catsieve.fit.shapes.base import Guess, Shape, ShapeNoise, panels

_PANELS = 2_000  # over the whole range


@dataclass(frozen=True)
class Lattice:
    """Rounded values. Each stands for the true values within half a step of it."""

    first: float
    step: float
    count: int
    reach: tuple[float, float]  # of the true values, which may have been cut before the rounding
    vetoed: tuple[int, ...] = ()  # the places that a cut removes

    @property
    def points(self) -> Floats:
        return self.first + self.step * np.arange(self.count)

    def places(self, x: Floats) -> Floats:
        """Return each value's distance from the first point, in steps."""
        return np.clip((x - self.first) / self.step, 0, self.count - 1)


@dataclass(frozen=True)
class Support:
    """The windows of a range that cuts leave, and the lattice of rounded values if there is one."""

    low: float
    high: float
    windows: tuple[tuple[float, float], ...]
    lattice: Lattice | None = None

    @classmethod
    def whole(cls, low: float, high: float) -> Self:
        return cls(low, high, ((low, high),))

    @property
    def is_whole(self) -> bool:
        return self == self.whole(self.low, self.high)

    def contains(self, x: Floats) -> Bools:
        inside = [(low <= x) & (x <= high) for low, high in self.windows]
        return np.any(inside, axis=0)

    def snapped(self, x: Floats) -> Floats:
        """Return the nearest points of the lattice, so that equal values have equal bits."""
        if (lattice := self.lattice) is None:
            return x
        nearest = lattice.first + lattice.step * np.round(lattice.places(x))
        return np.clip(nearest, self.low, self.high)

    def observed(self, shape: Shape) -> Shape:
        if self.lattice:
            return Rounded(shape.low, shape.high, shape, self)
        return shape if self.is_whole else Windowed(shape.low, shape.high, shape, self)


@lru_cache(maxsize=8)
def nodes(support: Support, bins: int = 1) -> tuple[Floats, Floats]:
    """Return points and weights that integrate over the support, and over each of equal `bins`."""
    if lattice := support.lattice:
        x = np.delete(support.snapped(lattice.points), lattice.vetoed)
        return x, np.full(len(x), lattice.step)
    count = -(-_PANELS // bins) * bins
    ends = np.union1d(np.linspace(support.low, support.high, count + 1), support.windows)
    kept = support.contains((ends[:-1] + ends[1:]) / 2)
    starts = ends[:-1][kept, None]
    widths = np.diff(ends)[kept, None]
    x, weights = panels(0, 1, 1)
    return (starts + widths * x).ravel(), (widths * weights).ravel()


@dataclass(frozen=True)
class _Observed(Shape):
    """A shape as the data show it. Its parameters are still those of the true shape."""

    shape: Shape
    support: Support

    @property
    def parameters(self) -> Sequence[Parameter]:
        return self.shape.parameters

    def starts(self, guess: Guess) -> list[float]:
        return self.shape.starts(guess)

    def scales(self, values: Floats) -> list[float]:
        return self.shape.scales(values)

    def noise(self, x: Floats, values: Floats) -> Iterator[ShapeNoise]:
        heights = np.maximum(self.shape.density(x, values), 1e-300)
        factor = np.sum(self.density(x, values)) / np.sum(heights)
        return (noise.times(factor) for noise in self.shape.noise(x, values))

    def is_valid(self, values: Floats) -> bool:
        return self.shape.is_valid(values)


class Windowed(_Observed):
    """It goes on through a vetoed window, where no row is, so that merged bins see no gap."""

    def curve(self, x: Floats, values: Floats) -> Floats:
        return self.shape.density(x, values)

    def area(self, values: Floats) -> float:
        x, weights = nodes(self.support)
        return float(np.sum(self.curve(x, values) * weights))

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        points, weights = nodes(self.support)
        on_nodes = self.curve(points, values)
        area = np.sum(on_nodes * weights)
        growths = [np.sum(s * weights) for s in self.shape.gradient(points, values, on_nodes)]
        slopes = self.shape.gradient(x, values, density * area)
        pairs = zip(slopes, growths, strict=True)
        return [(slope - density * growth) / area for slope, growth in pairs]


class Rounded(_Observed):
    """At a point of the lattice, it is the mean over that point's step. Between, it is straight."""

    @property
    def _lattice(self) -> Lattice:
        assert self.support.lattice
        return self.support.lattice

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """Points and weights, steps by nodes, that integrate over each step."""
        lattice = self._lattice
        x, weights = np.polynomial.legendre.leggauss(8 if lattice.count < 2_000 else 2)
        low, high = np.clip(
            lattice.points + lattice.step * np.array([[-0.5], [0.5]]), *lattice.reach
        )
        halves = (high - low)[:, None] / 2
        return low[:, None] + halves * (x + 1), halves * weights

    def density(self, x: Floats, values: Floats) -> Floats:
        lattice = self._lattice
        points, weights = self._steps
        # The outer steps may pass the range, where a shape need not be defined.
        heights = np.fmax(self.shape.density(points.ravel(), values), 0).reshape(points.shape)
        masses = np.sum(heights * weights, axis=1)
        means = masses / (np.delete(masses, lattice.vetoed).sum() * lattice.step)
        places = lattice.places(x)
        below = places.astype(np.int64)
        return means[below] + (places - below) * np.diff(means, append=0)[below]
