"""The Cramér-von Mises figure of the Flavours of Physics competition."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from catsieve.arrays import Floats

WINDOW = 200
STEP = 50


class Windows:
    """A variable's CDF in windows of rows, taken in order of the observable."""

    def __init__(self, observable: Floats, variable: Floats) -> None:
        ordered = np.sort(variable)
        count = len(variable)
        below = np.searchsorted(ordered, variable[np.argsort(observable, kind="stable")])
        self._below = below.astype(np.int32)
        cdf = np.searchsorted(ordered, ordered, side="right") / count
        self._own = np.mean(cdf**2)
        self._from = np.cumsum(cdf[::-1])[::-1] / count

    def _figure(self, below: np.typing.NDArray[np.int32]) -> float:
        """Return the mean of (F_window − F)² over rows and windows, multiplied out."""
        windows = np.sort(sliding_window_view(below, WINDOW)[::STEP], axis=1)
        squares = (1 - windows.mean(axis=0) / len(below)) * (2 * np.arange(WINDOW) + 1)
        return float(squares.sum() / WINDOW**2 - 2 * self._from[windows].mean() + self._own)

    def figure(self) -> float:
        return self._figure(self._below)

    def p_value(self) -> float:
        """Return the share of seeded shuffles that give this figure or more.

        It stops once a tenth of the most it would try have done so (Besag & Clifford 1991).
        """
        rng = np.random.default_rng(0)
        seen = self.figure()
        count = 999 if len(self._below) <= 100_000 else 199
        beyond = 0
        for tried in range(1, count + 1):
            beyond += self._figure(rng.permutation(self._below)) >= seen - 1e-14
            if beyond > count // 10:
                return beyond / tried
        return (beyond + 1) / (count + 1)
