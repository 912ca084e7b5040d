"""A mixture of shapes, and which of its parameters are free."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.stats.arrays import Floats
from catsieve.stats.shapes.base import Bounds, Shape

_NO_BOUNDS = (-math.inf, math.inf)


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
        found = np.empty((len(values), len(x)))
        found[: len(densities)] = densities
        rows = iter(found[len(densities) :])
        for index, (shape, own) in enumerate(self.parts(values)):
            for slope in shape.gradient(x, own, densities[index]):
                np.multiply(slope, values[index], out=next(rows))
        return found

    def scales(self, values: Floats) -> Floats:
        """Return a change in each parameter that would alter the model markedly."""
        own = [scale for shape, part in self.parts(values) for scale in shape.scales(part)]
        yields = np.abs(self.yields(values))
        return np.array([*np.maximum(yields, yields.sum() / 1000), *own])

    @cached_property
    def limits(self) -> Bounds:
        own = {f"{n}.{p}": pair for n, s in self.shapes.items() for p, pair in s.limits().items()}
        return {f"{name}.yield": (0.0, math.inf) for name in self.shapes} | own

    @cached_property
    def usual(self) -> Bounds:
        return {f"{n}.{p}": pair for n, s in self.shapes.items() for p, pair in s.usual().items()}


@dataclass(frozen=True)
class Free:
    """A parameter to fit. With no `start`, the data give one."""

    start: float | None = None
    min: float = -math.inf
    max: float = math.inf
    centre: float = 0.0  # of a Gaussian constraint
    sigma: float = math.inf


Tie = Callable[[Mapping[str, float]], float]
Setting = Free | Tie | float


@dataclass(frozen=True)
class Model:
    """A mixture whose parameters are free, fixed, or tied to those before them in `settings`."""

    mixture: Mixture
    settings: Mapping[str, Setting]

    @cached_property
    def free(self) -> dict[str, Free]:
        settings = {name: self.settings[name] for name in self.mixture.names}
        return {name: one for name, one in settings.items() if isinstance(one, Free)}

    @cached_property
    def places(self) -> list[int]:
        """Where the free parameters are among the mixture's."""
        return [self.mixture.names.index(name) for name in self.free]

    @cached_property
    def bounds(self) -> Floats:
        """The lower and the upper bounds of the free parameters, as two rows."""
        pairs = []
        for name, free in self.free.items():
            low, high = self.mixture.usual.get(name, _NO_BOUNDS)
            if free.max < math.inf or max(free.min, free.start or low) >= high:
                high = free.max
            pairs.append(
                np.clip([max(low, free.min), high], *self.mixture.limits.get(name, _NO_BOUNDS))
            )
        return np.reshape(pairs, (-1, 2)).T

    @cached_property
    def constraints(self) -> Floats:
        """The centre and 1/σ² of each free parameter's constraint, as two rows."""
        return np.reshape([(one.centre, one.sigma**-2) for one in self.free.values()], (-1, 2)).T

    def values(self, free: Floats) -> Floats:
        """Return every parameter of the mixture, given the free ones."""
        known = dict(zip(self.free, free.tolist(), strict=True))
        for name, setting in self.settings.items():
            if not isinstance(setting, Free):
                known[name] = setting(known) if callable(setting) else setting
        return np.array([known[name] for name in self.mixture.names], np.float64)

    def jacobian(self, free: Floats) -> Floats:
        """Return the derivatives of every parameter (rows) by the free ones (columns)."""
        jacobian = np.eye(len(self.mixture.names))[:, self.places]
        if tied := [
            at for at, name in enumerate(self.mixture.names) if callable(self.settings[name])
        ]:
            steps = 1e-4 * self.mixture.scales(self.values(free))[self.places]
            for column, step in enumerate(np.diag(steps)):
                change = self.values(free + step) - self.values(free - step)
                jacobian[tied, column] = change[tied] / (2 * step.sum())
        return jacobian
