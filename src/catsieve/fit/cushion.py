"""Pseudo-events that steady the fit of very few rows, and bias nothing.

They are added to the rows, and their density is added to the model, as if they were a background
that is exactly known. So they cancel in the mean. But a yield can then pass zero as far as chance
takes it, and V can be inverted even if a part is empty.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.likelihood import Points
from catsieve.fit.mixture import Mixture
from catsieve.fit.moments import Histogram

_EVENTS = 2  # of each component
# As many again times this lie evenly over the range. Without them, a shape could move to where no
# row is, and its yield go to minus infinity.
_FLAT_SHARE = 0.25
_QUANTILES = (np.arange(48) + 0.5) / 48


@dataclass(frozen=True)
class Cushion:
    mixture: Mixture
    values: Floats  # of its parameters. The yields play no part
    x: Floats  # the quantiles of each component in turn, and then of a flat density
    flat: float  # that density
    size: float = 1.0  # the sum of weights of each

    @classmethod
    def of(cls, mixture: Mixture, values: Floats) -> Self:
        x, weights = mixture.nodes()
        below = np.cumsum(mixture.densities(x, values) * weights, axis=1)
        places = np.concatenate([np.searchsorted(cdf, _QUANTILES * cdf[-1]) for cdf in below])
        lengths = np.cumsum(weights)
        evenly = np.searchsorted(lengths, np.linspace(0, lengths[-1], len(_QUANTILES)))
        return cls(mixture, values, x[:, np.append(places, evenly)], 1 / lengths[-1])

    def fitting(self, histogram: Histogram, unit: float) -> Self:
        """Return that for some rows, given a typical weight. Negative weights need more."""
        negative = (histogram.absolute - histogram.weight).sum() / 2
        return replace(self, size=_EVENTS * (unit + negative))

    @property
    def points(self) -> Points:
        weights = np.full(self.x.shape[1], self.size / len(_QUANTILES))
        weights[-len(_QUANTILES) :] *= _FLAT_SHARE
        return Points(self.x, weights)

    def density(self, x: Floats) -> Floats:
        of_components = self.mixture.densities(x, self.values).sum(axis=0)
        return (of_components + _FLAT_SHARE * self.flat) * self.size
