"""An efficiency from weighted rows. Compare Dembinski & Schmelling, arXiv:2110.00294."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from catsieve.arrays import Floats


@dataclass(frozen=True)
class WeightSums:
    """P and F, the Σw of the rows that pass and fail, and their Σw², for each cell."""

    passed: Floats
    failed: Floats
    passed_squares: Floats
    failed_squares: Floats
    # What the fit of the weights adds to the variance of P, to that of F, and to their covariance.
    fit_pass: Floats | float = 0.0
    fit_fail: Floats | float = 0.0
    fit_both: Floats | float = 0.0

    @property
    def _total(self) -> Floats:
        """T = P + F, and NaN where that is not positive."""
        return np.where(self.passed + self.failed > 0, self.passed + self.failed, np.nan)

    def estimate(self) -> Floats:
        """Return ε = P/T, which may lie beyond 0 or 1."""
        return self.passed / self._total

    def slopes(self) -> tuple[Floats, Floats]:
        """Return the derivatives of ε by P and by F."""
        rate = self.estimate()
        return (1 - rate) / self._total, -rate / self._total

    def variance(self) -> Floats:
        rate = self.estimate()
        spread = (
            (1 - rate) ** 2 * (self.passed_squares + self.fit_pass)
            + rate**2 * (self.failed_squares + self.fit_fail)
            - 2 * rate * (1 - rate) * self.fit_both
        )
        return np.maximum(spread, 0) / self._total**2

    def interval(self, level: float, *, may_collapse: bool = False) -> tuple[Floats, Floats]:
        """Return the bounds in [0, 1] of a score interval, which is Wilson's for a constant weight.

        It holds every ε with (P − εT)² − d² ≤ z² [ε(1 − ε)(cT − 2 cov) + (1 − ε)² a + ε² b].

        c, the smaller of P₂/P and F₂/F where positive, is the weight of a signal row. Background
        and fit add the noise a = max(var P − cP, 0) and b = max(var F − cF, 0). d is how far P lies
        beyond 0 or T, so that an unphysical estimate is judged beside the best physical one.
        Format 1 had no d, and its intervals `may_collapse` to a point.
        """
        z2 = NormalDist().inv_cdf((1 + level) / 2) ** 2
        total = self._total  # everything below is in units of T
        passed = self.passed / total
        failed = self.failed / total
        passed2 = self.passed_squares / total**2
        failed2 = self.failed_squares / total**2
        row_weight = np.fmin(
            passed2 / np.where(passed > 0, passed, np.nan),
            failed2 / np.where(failed > 0, failed, np.nan),
        )
        passed_noise = np.maximum(passed2 + self.fit_pass / total**2 - row_weight * passed, 0)
        failed_noise = np.maximum(failed2 + self.fit_fail / total**2 - row_weight * failed, 0)
        mixed = row_weight - 2 * self.fit_both / total**2
        square = 1 + z2 * (mixed - passed_noise - failed_noise)

        def lowest(share: Floats, noise: Floats) -> Floats:
            """Return the smaller root of square · ε² − linear · ε + constant."""
            linear = 2 * share + z2 * (mixed - 2 * noise)
            excess = 0 if may_collapse else np.maximum(share - 1, 0)
            constant = share**2 - excess**2 - z2 * noise
            root = np.sqrt(np.maximum(linear**2 - 4 * square * constant, 0))
            bounded = (share > 0) & (constant > 0)
            return np.clip(2 * constant * bounded / np.where(bounded, linear + root, 1), 0, 1)

        return lowest(passed, passed_noise) + 0.0, 1 - lowest(failed, failed_noise)
