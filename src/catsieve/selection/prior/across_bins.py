"""Sharing between neighbouring bins: each bin's prior from the whole-sky counts of the others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy  # which loads its parts only when they are used

from catsieve.arrays import Bools, Floats
from catsieve.cube.axes import Categories
from catsieve.cube.grid import Grid

# No Beta shape goes below this: its central interval would shrink to a point, beside its mean.
LEAST_SHAPE = 0.1
_REACH = 2  # bins from any data, beyond which there is no estimate
_WIDENINGS = (27.0, 9.0, 3.0, 1.0)


def log_evidence(n: Floats, k: Floats, alpha: Floats, beta: Floats) -> float:
    """Return the beta-binomial log likelihood, less its constant."""
    return float(
        np.sum(scipy.special.betaln(k + alpha, n - k + beta) - scipy.special.betaln(alpha, beta))
    )


def shapes(mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Return α and β of the Beta with this mean and the variance `spread` · mean (1 − mean)."""
    strength = 1 / spread - 1
    return np.maximum(mean * strength, LEAST_SHAPE), np.maximum((1 - mean) * strength, LEAST_SHAPE)


def spread_below(weight: Floats, scatter: Floats) -> Floats:
    """Return the `spread` of a rate that scatters about one known from `weight` rows."""
    return np.minimum(1 - (1 - scatter) * weight / (weight + 1), 0.9)


@dataclass(frozen=True)
class Neighbours:
    grid: Grid

    @property
    def _shape(self) -> list[int]:
        return [len(axis) for axis in self.grid.axes]

    def window(self, values: Floats, widths: Floats) -> Floats:
        """Return sums in a Gaussian window of weight 1 at its centre. Categories are 1 apart."""
        summed = values.reshape(self._shape)
        for at, (axis, width) in enumerate(zip(self.grid.axes, widths, strict=True)):
            if isinstance(axis, Categories):
                other = np.exp(-0.5 / width**2)
                summed = (1 - other) * summed + other * summed.sum(axis=at, keepdims=True)
            else:
                reach = min(int(4 * width) + 1, len(axis) - 1, 500)
                weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
                summed = scipy.ndimage.correlate1d(summed, weights, at, mode="constant")
        return summed.ravel()

    def near(self, occupied: Bools) -> Bools:
        """Return which bins have data within reach, in the same categories."""
        size = [1 if isinstance(axis, Categories) else 2 * _REACH + 1 for axis in self.grid.axes]
        return (
            scipy.ndimage.maximum_filter(occupied.reshape(self._shape), size).ravel()
            if size
            else occupied
        )

    def _prior(self, n: Floats, k: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """Shrink ever narrower windows, each less the bin itself, towards the one before."""
        strength, scatter, *widths = np.exp(settings)
        others = n.sum() - n
        mean, weight = (k.sum() - k + 1) / (others + 2), others + 2
        for widening in _WIDENINGS:
            near_n, near_k = (
                np.maximum(self.window(counts, widening * np.array(widths)) - counts, 0)
                for counts in (n, k)
            )
            # A bin with no others around it must keep the plain uniform prior.
            borrowed = (
                1 / (1 / strength + 1 / weight)
                if widening != _WIDENINGS[0]
                else np.minimum(weight, strength)
            )
            mean = (np.minimum(near_k, near_n) + borrowed * mean) / (near_n + borrowed)
            weight = near_n + borrowed
        link = scatter * 4 * mean * (1 - mean)
        return mean, spread_below(weight, link)

    def prior(self, n: Floats, k: Floats) -> tuple[Floats, Floats]:
        """Return each bin's mean and spread, with the windows that best predict every bin."""
        used = n > 0
        if used.sum() < 2:
            return np.full(len(n), 0.5), np.full(len(n), 1 / 3)
        axes = len(self.grid.axes)
        centre, scale = np.log([4, 0.01, *[1] * axes]), np.array([1.0, 3.0, *[1.5] * axes])

        def cost(settings: Floats) -> float:
            alpha, beta = shapes(*(part[used] for part in self._prior(n, k, settings)))
            # A weak pull, which decides only what a handful of bins cannot.
            pull = np.sum(((settings - centre) / scale) ** 2) / 2
            return float(pull - log_evidence(n[used], k[used], alpha, beta))

        bounds = np.log([(0.5, 1e3), (1e-6, 0.5), *[(0.25, 30)] * axes])
        found = scipy.optimize.minimize(
            cost, centre, method="L-BFGS-B", bounds=bounds, options={"maxfun": 300, "eps": 1e-5}
        )
        return self._prior(n, k, found.x)

    def ratio(self, seen: Floats, expected: Floats) -> Floats:
        """Return a smooth estimate of seen/expected, which is 1 where little is expected."""
        ratio = np.ones(len(seen))
        for widths in self._scales():
            near_seen, near_expected = self.window(seen, widths), self.window(expected, widths)
            # The noise in `seen` grows with the ratio, so a large one needs more to move it.
            firmness = 3 * np.maximum(1 / ratio, 1)
            ratio = np.maximum(
                (near_seen + firmness * ratio) / (near_expected + firmness), ratio / 2
            )
        return ratio

    def _scales(self) -> Iterator[Floats]:
        for parts in (4, 16, 64):
            yield np.maximum(np.array(self._shape) / parts, 0.4)
