"""Shape parameters on a scale with no limits, on which a Gaussian can describe their changes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats

_ROOM = 0.1  # scales, by which a start keeps off a limit
_WIDEST_UNIT = 1.5  # of a logarithm or a logit


@dataclass(frozen=True)
class Unbounded:
    """A logarithm of the distance from a limit, or a logit between two.

    t is 0 at the start, and changes by about 1 as a parameter changes by its scale.
    """

    low: Floats
    high: Floats
    origin: Floats
    unit: Floats

    @classmethod
    def about(cls, start: Floats, scales: Floats, bounds: Floats) -> Self:
        low, high = bounds
        room = _ROOM * np.minimum(scales, high - low)
        start = np.clip(start, low + room, high - room)
        is_free = np.isinf(bounds).all(axis=0)
        above, below = (np.where(np.isinf(gap), 1, gap) for gap in (start - low, high - start))
        origin = np.where(is_free, start, np.log(above / below))
        steepness = np.isfinite(low) / above + np.isfinite(high) / below
        unit = np.where(is_free, scales, np.minimum(scales * steepness, _WIDEST_UNIT))
        return cls(low, high, origin, unit)

    def values(self, t: Floats) -> tuple[Floats, Floats]:
        """Return the parameters, and their derivatives by t."""
        straight = self.origin + self.unit * t
        has_low = np.isfinite(self.low)
        has_high = np.isfinite(self.high)
        cases = [has_low & has_high, has_low, has_high]
        odds = np.exp(np.clip(straight, -200, 200))
        share = odds / (1 + odds)
        with np.errstate(invalid="ignore"):
            span = self.high - self.low
            bounded = [self.low + span * share, self.low + odds, self.high - 1 / odds]
            slopes = [span * share / (1 + odds), odds, 1 / odds]
        return np.select(cases, bounded, straight), self.unit * np.select(cases, slopes, 1.0)
