"""A mixture of shapes, and which of its parameters are free."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.stats.arrays import Floats
from catsieve.stats.shapes import Shape


@dataclass(frozen=True)
class Mixture:
    """Named components on one range. Its parameters travel as one array, yields first."""

    low: float
    high: float
    shapes: Mapping[str, Shape]

    @cached_property
    def names(self) -> list[str]:
        own = [f"{name}.{p}" for name, shape in self.shapes.items() for p in shape.parameters]
        return [f"{name}.yield" for name in self.shapes] + own

    def yields(self, values: Floats) -> Floats:
        return values[: len(self.shapes)]

    def parts(self, values: Floats) -> Iterator[tuple[Shape, Floats]]:
        """Yield each shape with the values of its own parameters."""
        start = len(self.shapes)
        for shape in self.shapes.values():
            yield shape, values[start : start + len(shape.parameters)]
            start += len(shape.parameters)

    def densities(self, x: Floats, values: Floats) -> Floats:
        """Return the normalised densities, components by rows."""
        return np.stack([shape.density(x, own) for shape, own in self.parts(values)])

    def gradient(self, x: Floats, values: Floats, densities: Floats) -> Floats:
        """Return the derivatives of Z = Σ N f, parameters by rows."""
        rows = list(densities)
        for index, (shape, own) in enumerate(self.parts(values)):
            rows += [values[index] * slope for slope in shape.gradient(x, own, densities[index])]
        return np.stack(rows)

    def scales(self, values: Floats) -> Floats:
        """Return a change in each parameter that would alter the model markedly."""
        own = [scale for shape, part in self.parts(values) for scale in shape.scales(part)]
        return np.array([*np.maximum(np.abs(self.yields(values)), 1), *own])

    def limits(self) -> dict[str, tuple[float, float]]:
        limits = {f"{name}.yield": (0.0, math.inf) for name in self.shapes}
        for name, shape in self.shapes.items():
            limits |= {f"{name}.{key}": bounds for key, bounds in shape.limits().items()}
        return limits


@dataclass(frozen=True)
class Free:
    """A parameter to fit. With no `start`, the data give one."""

    start: float | None = None
    min: float = -math.inf
    max: float = math.inf


@dataclass(frozen=True)
class Model:
    """A mixture in which each parameter is either free or fixed at a number."""

    mixture: Mixture
    settings: Mapping[str, Free | float]

    @cached_property
    def free(self) -> dict[str, Free]:
        settings = {name: self.settings[name] for name in self.mixture.names}
        return {name: one for name, one in settings.items() if isinstance(one, Free)}

    def bounds(self) -> Floats:
        """Return the lower and the upper bounds of the free parameters, as two rows."""
        limits = self.mixture.limits()
        pairs = [
            np.clip([free.min, free.max], *limits.get(name, (-math.inf, math.inf)))
            for name, free in self.free.items()
        ]
        return np.reshape(pairs, (-1, 2)).T

    def values(self, free: Floats) -> Floats:
        """Return every parameter of the mixture, given the free ones."""
        known = {**self.settings, **dict(zip(self.free, free, strict=True))}
        return np.array([known[name] for name in self.mixture.names], np.float64)

    def jacobian(self, free: Floats) -> Floats:
        """Return the derivatives of every parameter (rows) by the free ones (columns)."""
        return np.eye(len(self.mixture.names))[:, self.places]

    @cached_property
    def places(self) -> list[int]:
        """Where the free parameters are among the mixture's."""
        return [self.mixture.names.index(name) for name in self.free]
