"""Shapes from a histogram of other rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.parameters import Parameter, Role
from catsieve.fit.shapes.base import Guess, Shape, ShapeNoise
from catsieve.fit.shapes.custom import Table

_POINTS = 2_000  # about how many a smeared template is worked out on


@dataclass(frozen=True)
class Template(Table):
    """Steps of one width."""

    errors: Floats  # of their heights
    source: str  # the same for templates that are made of the same rows

    @property
    def heights(self) -> Floats:
        return self.y[::2]

    def noise(self, x: Floats, values: Floats) -> Iterator[ShapeNoise]:
        count = len(self.heights)
        bins = np.clip(np.searchsorted(self.x[::2], x, "right") - 1, 0, count - 1)
        yield self.noise_from(np.equal.outer(np.arange(count), bins), self.density(x, values))

    def noise_from(self, spread_bins: Floats, density: Floats) -> ShapeNoise:
        """Return the noise, given how a height of 1 in each bin would show at some points."""
        width = (self.high - self.low) / len(self.heights)
        shares = self.errors / self.heights.sum()
        return ShapeNoise(self.source, shares[:, None] * (spread_bins / width - density))


@dataclass(frozen=True)
class Smeared(Shape):
    """A template, moved by `shift` and blurred by a Gaussian of σ `smear`. Its ends stay flat."""

    steps: Template
    # A fit asks for the density and then for its gradient.
    _last: dict[bytes, Floats] = field(default_factory=dict, compare=False)

    parameters = (Parameter("shift"), Parameter("smear", Role.BLUR, (0, math.inf)))

    @cached_property
    def _grid(self) -> Floats:
        """Even points, among which are all the edges."""
        bins = len(self.steps.heights)
        return np.linspace(self.low, self.high, -(-_POINTS // bins) * bins + 1)

    def _blurs(self, values: Floats) -> Floats:
        """Return a step at each inner edge and its derivatives, as kinds by edges by points."""
        from scipy.special import ndtr

        grid = self._grid
        count = len(grid)
        spacing = grid[1] - grid[0]
        # Never quite sharp, or the likelihood would jump as a row changed its bin.
        sigma = math.hypot(values[1], spacing)
        z = (np.arange(1 - count, count) * spacing - values[0]) / sigma
        by_shift = -np.exp(-z * z / 2) / (sigma * math.sqrt(2 * math.pi))
        blurs = np.array([ndtr(z), by_shift, by_shift * z * values[1] / sigma])
        stride = (count - 1) // len(self.steps.heights)
        windows = np.lib.stride_tricks.sliding_window_view(blurs, count, axis=1)
        return windows[:, count - 1 - stride : 0 : -stride]

    def _tables(self, values: Floats) -> Floats:
        """Return the density on the grid, and its derivative by each parameter."""
        if (tables := self._last.get(values.tobytes())) is None:
            heights = self.steps.heights
            tables = np.einsum("e,kep->kp", np.diff(heights), self._blurs(values))
            tables[0] = np.maximum(tables[0] + heights[0], 0)
            areas = np.trapezoid(tables, self._grid)
            tables /= areas[0]
            tables[1:] -= np.outer(areas[1:] / areas[0], tables[0])
            self._last.clear()
            self._last[values.tobytes()] = tables
        return tables

    def _at(self, x: Floats, tables: Floats) -> Floats:
        """Interpolate tables on the grid. `np.interp` would search for each point."""
        last = len(self._grid) - 1
        places = np.clip((x - self.low) * (last / (self.high - self.low)), 0, last)
        below = np.minimum(places.astype(np.int64), last - 1)
        return tables[..., below] + (places - below) * np.diff(tables)[..., below]

    def density(self, x: Floats, values: Floats) -> Floats:
        return self._at(x, self._tables(values)[0])

    def gradient(self, x: Floats, values: Floats, density: Floats) -> list[Floats]:
        return list(self._at(x, self._tables(values)[1:]))

    def noise(self, x: Floats, values: Floats) -> Iterator[ShapeNoise]:
        above = np.pad(self._blurs(values)[0], ((1, 1), (0, 0)), constant_values=((1, 0), (0, 0)))
        yield self.steps.noise_from(self._at(x, -np.diff(above, axis=0)), self.density(x, values))

    def starts(self, guess: Guess) -> list[float]:
        return [0, guess.width / 3]

    def scales(self, values: Floats) -> list[float]:
        return [max(self._spread, values[1])] * 2

    @cached_property
    def _spread(self) -> float:
        """The σ of a Gaussian with the template's quartiles."""
        below = np.cumsum([0, *self.steps.heights])
        edges = np.linspace(self.low, self.high, len(below))
        return float(np.ptp(np.interp([0.25, 0.75], below / below[-1], edges))) / 1.349
