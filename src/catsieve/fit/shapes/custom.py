"""Shapes that users make: from points, from a formula, or from other shapes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.shapes.backgrounds import Exponential
from catsieve.fit.shapes.base import BINS, Guess, PeakPlace, Shape, ShapeNoise, panels

_FEW_PANELS = 64


@dataclass(frozen=True)
class Table(Shape):
    """Straight lines between points that span the range. A repeated `x` makes a step."""

    x: Floats
    y: Floats

    def curve(self, x: Floats, values: Floats) -> Floats:
        return np.interp(x, self.x, self.y)

    def area(self, values: Floats) -> float:
        return self._area

    @cached_property
    def _area(self) -> float:
        left, right = np.clip([self.x[:-1], self.x[1:]], self.low, self.high)
        return float(np.sum((right - left) * np.interp((left + right) / 2, self.x, self.y)))


def tabulated(function: Callable[[Floats], Any], low: float, high: float) -> tuple[Floats, Floats]:
    """Return few points between which straight lines follow a function to a part in 10⁷."""
    x = np.linspace(low, high, 2**18 + 1)
    y = np.broadcast_to(np.asarray(function(x), np.float64), x.shape)
    slack = 1e-7 * (np.abs(y) + 1e-3 * np.abs(y).max())
    kept = np.arange(0, len(x), 2**14)
    while len(off := np.flatnonzero(np.abs(np.interp(x, x[kept], y[kept]) - y) > slack)):
        spans = np.unique(np.searchsorted(kept, off))
        kept = np.union1d(kept, (kept[spans - 1] + kept[spans]) // 2)
    return (x[kept], y[kept]) if np.isfinite(y).all() else (x, y)


@dataclass(frozen=True)
class Formula(Shape):
    function: Callable[[Mapping[str, Any]], Any]  # of "x" and the parameters
    given: Mapping[str, float]  # a value of each parameter, which tells its size

    # A formula declares a role by using the name that the built-in shapes have for it.
    ROLES: ClassVar[Mapping[str, Role]] = {
        "mean": Role.POSITION,
        "sigma": Role.WIDTH,
        "slope": Role.SLOPE,
        "curvature": Role.SLOPE,
    }

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [Parameter(name, self.ROLES.get(name, Role.OTHER)) for name in self.given]

    def _raw(self, x: Floats, values: Floats) -> Floats:
        known = dict(zip(self.given, map(float, values), strict=True))
        return np.broadcast_to(self.function({**known, "x": x}), x.shape)

    def curve(self, x: Floats, values: Floats) -> Floats:
        return np.maximum(self._raw(x, values), 0)

    def _area_on(self, count: int, values: Floats) -> float:
        x, weights = panels(self.low, self.high, count)
        return float(np.sum(self.curve(x, values) * weights))

    @cached_property
    def _starts_smooth(self) -> bool:
        """Whether few points give its area at its start, and so miss no narrow peak."""
        start = np.array(list(self.given.values()), float)
        return math.isclose(
            self._area_on(_FEW_PANELS, start), Shape.area(self, start), rel_tol=1e-12
        )

    def area(self, values: Floats) -> float:
        if self._starts_smooth:
            rough, finer = (
                self._area_on(count, values) for count in (_FEW_PANELS - 23, _FEW_PANELS)
            )
            if math.isclose(rough, finer, rel_tol=1e-13):
                return finer
        return super().area(values)

    def starts(self, guess: Guess) -> list[float]:
        return list(self.given.values())

    def scales(self, values: Floats) -> list[float]:
        return [max(abs(a), abs(b)) or 1 for a, b in zip(values, self.given.values(), strict=True)]

    def peaks(self, values: Floats) -> list[PeakPlace]:
        known = dict(zip(self.given, values, strict=True))
        is_peak = {"mean", "sigma"} <= known.keys()
        return [PeakPlace("", known["mean"], abs(known["sigma"]))] if is_peak else []

    def is_valid(self, values: Floats) -> bool:
        raw = self._raw(panels(self.low, self.high, BINS // 8)[0], values)
        return bool(np.isfinite(raw).all() and raw.min() >= 0 < raw.max())


@dataclass(frozen=True)
class Sum(Shape):
    """Shapes that each have a `fraction` of the rows, but for the last, which has the rest."""

    parts: Mapping[str, Shape]

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        fraction = Parameter("fraction", limits=(0.0, 1.0))
        fractions = [fraction.within(name) for name in list(self.parts)[:-1]]
        return fractions + [
            parameter.within(name)
            for name, part in self.parts.items()
            for parameter in part.parameters
        ]

    def _split(self, values: Floats) -> Iterator[tuple[Shape, float, Floats]]:
        """Yield each part, with its share of the rows and the values of its parameters."""
        start = len(self.parts) - 1
        shares = [*values[:start], 1 - np.sum(values[:start])]
        for part, share in zip(self.parts.values(), shares, strict=True):
            yield part, share, values[start : start + len(part.parameters)]
            start += len(part.parameters)

    def density(self, x: Floats, values: Floats) -> Floats:
        terms = [share * part.density(x, settings) for part, share, settings in self._split(values)]
        return np.sum(terms, axis=0)

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        densities = []
        slopes = []
        for part, share, settings in self._split(values):
            densities.append(part.density(x, settings))
            slopes += [share * slope for slope in part.gradient(x, settings, densities[-1])]
        # A part's fraction grows at the cost of the last part.
        return [grown - densities[-1] for grown in densities[:-1]] + slopes

    def starts(self, guess: Guess) -> list[float]:
        # Equal parts could never be told apart, so each starts wider than the one before.
        starts = [1 / len(self.parts)] * (len(self.parts) - 1)
        for at, part in enumerate(self.parts.values()):
            starts += part.starts(
                replace(guess, width=0.7 * guess.width * 3**at, slope=guess.slope * 2 / 4**at)
            )
        return starts

    def scales(self, values: Floats) -> list[float]:
        scales = [0.5] * (len(self.parts) - 1)
        for part, _, settings in self._split(values):
            scales += part.scales(settings)
        return scales

    def peaks(self, values: Floats) -> list[PeakPlace]:
        parts = zip(self.parts, self._split(values), strict=True)
        return [p.within(name) for name, (part, _, settings) in parts for p in part.peaks(settings)]

    def noise(self, x: Floats, values: Floats) -> Iterator[ShapeNoise]:
        for part, share, settings in self._split(values):
            yield from (noise.times(share) for noise in part.noise(x, settings))

    def is_valid(self, values: Floats) -> bool:
        return all(
            share >= 0 and part.is_valid(settings) for part, share, settings in self._split(values)
        )


@dataclass(frozen=True)
class Tilted(Shape):
    """A shape with no parameters times an exponential, so that a test can see it change."""

    shape: Shape

    parameters = Exponential.parameters

    def curve(self, x: Floats, values: Floats) -> Floats:
        return self.shape.density(x, values[:0]) * Exponential(self.low, self.high).density(
            x, values
        )

    def scales(self, values: Floats) -> list[float]:
        return Exponential(self.low, self.high).scales(values)
