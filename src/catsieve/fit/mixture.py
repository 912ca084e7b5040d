"""A mixture: components with yields N and densities f, whose total density is Z = Σ N f.

Positions `x` are observables by rows. With one observable, a plain array of rows will do.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import FitError
from catsieve.fit.algebra import weighted_sum
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.shapes.base import Guess, PeakPlace, Shape, ShapeNoise
from catsieve.fit.support import Support, nodes


@dataclass(frozen=True)
class Product:
    """A component's density: the product of one shape for each observable.

    A shape's key goes before the names of its parameters. A lone shape has the key "".
    """

    shapes: Mapping[str, Shape]

    @classmethod
    def of(cls, shape: Shape) -> Self:
        return cls({"": shape})

    def on(self, supports: Sequence[Support]) -> "Product":
        """Return the product as the data show it, given the support of each observable."""
        shapes = zip(self.shapes.items(), supports, strict=True)
        return Product({key: support.observed(shape) for (key, shape), support in shapes})

    def peaks(self, values: Floats) -> Iterator[PeakPlace]:
        for key, (shape, settings) in zip(self.shapes, self.split(values), strict=True):
            yield from (peak.within(key) for peak in shape.peaks(settings))

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [
            parameter.within(observable)
            for observable, shape in self.shapes.items()
            for parameter in shape.parameters
        ]

    @cached_property
    def _spans(self) -> list[slice]:
        return _spans([len(shape.parameters) for shape in self.shapes.values()])

    def split(self, values: Floats) -> list[tuple[Shape, Floats]]:
        shapes = zip(self.shapes.values(), self._spans, strict=True)
        return [(shape, values[span]) for shape, span in shapes]

    def _factors(self, x: Floats, values: Floats) -> list[Floats]:
        shapes = zip(self.split(values), x, strict=True)
        return [shape.density(coordinate, settings) for (shape, settings), coordinate in shapes]

    def density(self, x: Floats, values: Floats) -> Floats:
        return reduce(np.multiply, self._factors(x, values))

    def gradient(self, x: Floats, values: Floats, density: Floats) -> Iterator[Floats]:
        """Yield the derivative by each parameter: that of its shape, times the other shapes."""
        factors = self._factors(x, values) if len(self.shapes) > 1 else [density]
        for at, (shape, settings) in enumerate(self.split(values)):
            for slope in shape.gradient(x[at], settings, factors[at]):
                yield reduce(np.multiply, factors[:at] + factors[at + 1 :], slope)

    def noise(self, x: Floats, values: Floats) -> Iterator[ShapeNoise]:
        factors = self._factors(x, values)
        for at, (shape, settings) in enumerate(self.split(values)):
            others = reduce(np.multiply, factors[:at] + factors[at + 1 :], np.ones(x.shape[1]))
            yield from (noise.times(others) for noise in shape.noise(x[at], settings))

    def starts(self, guesses: Sequence[Guess]) -> list[float]:
        """Return a start for each parameter, given a guess for each observable."""
        shapes = zip(self.shapes.values(), guesses, strict=True)
        return [start for shape, guess in shapes for start in shape.starts(guess)]

    def scales(self, values: Floats) -> list[float]:
        return [scale for shape, settings in self.split(values) for scale in shape.scales(settings)]

    def is_valid(self, values: Floats) -> bool:
        return all(shape.is_valid(settings) for shape, settings in self.split(values))


def _spans(sizes: Sequence[int], first: int = 0) -> list[slice]:
    """Return slices of these sizes, one after another."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=first))]


@dataclass(frozen=True)
class Mixture:
    """Named components on the same ranges. Its parameters travel as one array, yields first."""

    components: Mapping[str, Product]
    extras: Sequence[Parameter] = ()  # that belong to no shape, and act only through ties
    supports: Sequence[Support] = ()  # by observable; if there are none, the whole ranges
    has_templates: bool = False

    @classmethod
    def of(cls, shapes: Mapping[str, Shape]) -> Self:
        """Return a mixture in one observable."""
        return cls({name: Product.of(shape) for name, shape in shapes.items()})

    @cached_property
    def support(self) -> Support:
        """That of a lone observable."""
        (support,) = self.all_supports
        return support

    def nodes(self) -> tuple[Floats, Floats]:
        """Return points, observables by points, and weights that integrate over the support."""
        if len(self.ranges) == 1:
            x, weights = nodes(self.support)
            return x[np.newaxis], weights
        count = 120 if len(self.ranges) == 2 else 40
        sides = [np.linspace(low, high, 2 * count + 1)[1::2] for low, high in self.ranges]
        sides = [
            x[support.contains(x)] for x, support in zip(sides, self.all_supports, strict=True)
        ]
        grid = np.array([along.ravel() for along in np.meshgrid(*sides, indexing="ij")])
        return grid, np.full(grid.shape[1], self.volume / count ** len(sides))

    @cached_property
    def all_supports(self) -> Sequence[Support]:
        return self.supports or [Support.whole(*span) for span in self.ranges]

    def projection(self, at: int, values: Floats) -> tuple["Mixture", Floats]:
        """Return the mixture along one observable, and its values."""
        shapes = {}
        settings = [self.yields(values)]
        for (name, product), span in zip(self.components.items(), self._spans, strict=True):
            shapes[name], own = product.split(values[span])[at]
            settings.append(own)
        mixture = replace(Mixture.of(shapes), supports=self.supports[at : at + 1])
        return mixture, np.concatenate(settings)

    @cached_property
    def _observed(self) -> list[Product]:
        products = list(self.components.values())
        return [product.on(self.supports) for product in products] if self.supports else products

    @cached_property
    def ranges(self) -> list[tuple[float, float]]:
        """The range of each observable."""
        first = next(iter(self.components.values()))
        return [(shape.low, shape.high) for shape in first.shapes.values()]

    @cached_property
    def volume(self) -> float:
        return math.prod(high - low for low, high in self.ranges)

    @cached_property
    def parameters(self) -> list[Parameter]:
        count = Parameter("yield", Role.YIELD, (0.0, math.inf))
        owned = [(name, count) for name in self.components]
        owned += [(name, p) for name, shape in self.components.items() for p in shape.parameters]
        named = [replace(parameter.within(name), component=name) for name, parameter in owned]
        return [*named, *self.extras]

    @cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @cached_property
    def _spans(self) -> list[slice]:
        sizes = [len(component.parameters) for component in self.components.values()]
        return _spans(sizes, len(self.components))

    def yields(self, values: Floats) -> Floats:
        return values[: len(self.components)]

    def split(self, values: Floats) -> list[tuple[Product, Floats]]:
        """Return each component with the values of its shapes' parameters."""
        components = zip(self._observed, self._spans, strict=True)
        return [(component, values[span]) for component, span in components]

    def peaks(self, values: Floats) -> Iterator[tuple[str, PeakPlace]]:
        """Yield each peak with its component."""
        for (name, product), span in zip(self.components.items(), self._spans, strict=True):
            yield from ((name, peak.within(name)) for peak in product.peaks(values[span]))

    def cut_off(self, values: Floats) -> Iterator[str]:
        """Yield the components that have a shape which `is_cut_off`."""
        for (name, product), span in zip(self.components.items(), self._spans, strict=True):
            if any(shape.is_cut_off(own) for shape, own in product.split(values[span])):
                yield name

    def densities(self, x: Floats, values: Floats) -> Floats:
        """Return the normalised densities f, components by rows."""
        x = np.atleast_2d(x)
        return np.stack([shape.density(x, settings) for shape, settings in self.split(values)])

    def total(self, values: Floats, densities: Floats) -> Floats:
        """Return Z = Σ N f for each row."""
        return weighted_sum(self.yields(values), densities)

    def gradient(self, x: Floats, values: Floats, densities: Floats) -> Floats:
        """Return ∂Z/∂θ, parameters by rows: f for a yield, and N ∂f/∂θ for the rest."""
        x = np.atleast_2d(x)
        gradient = np.empty((len(values), x.shape[1]))
        gradient[: len(densities)] = densities
        unfilled = iter(gradient[len(densities) :])
        for at, (shape, settings) in enumerate(self.split(values)):
            for slope in shape.gradient(x, settings, densities[at]):
                np.multiply(slope, values[at], out=next(unfilled))
        gradient[len(values) - len(self.extras) :] = 0
        return gradient

    def scales(self, values: Floats) -> Floats:
        """Return a change in each parameter that would alter the model markedly."""
        yields = np.abs(self.yields(values))
        scales = list(np.maximum(yields, yields.sum() / 1000))
        for shape, settings in self.split(values):
            scales += shape.scales(settings)
        extras = values[len(scales) :]
        return np.array([*scales, *np.where(extras == 0, 1, np.abs(extras))])

    def refuse_invalid(self, values: Floats) -> None:
        for name, (shape, settings) in zip(self.components, self.split(values), strict=True):
            if not shape.is_valid(settings):
                raise FitError(
                    f'the density of "{name}" is negative or undefined in the range. '
                    "Limit its parameters."
                )
