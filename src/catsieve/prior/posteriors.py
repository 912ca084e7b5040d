"""Each cell's Beta posterior and weights, and what must hold of them."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints, require_finite, sum_by
from catsieve.errors import InvariantError
from catsieve.prior import beta

_WEIGHT_RESOLUTION = 1e-4  # of the cap on the weights, as a share of itself
_ROUNDING = 1e-6  # of a sum of weights that are stored in single precision


@dataclass(frozen=True)
class Posteriors:
    """For each cell, or NaN if no data inform it."""

    alpha: Floats
    beta: Floats
    weight: Floats  # the parent rows that one of the cell's successes stands for
    new_weight: Floats  # the same for a chosen row that was not counted

    @classmethod
    def under_fixed_prior(cls, n: Ints, k: Ints, alpha: float, beta: float) -> Self:
        informed = np.where(n > 0, 1.0, np.nan)
        alphas = k + informed * alpha
        betas = n - k + informed * beta
        inverse_mean = (alphas + betas) / alphas
        # n/k brings back a cell's rows exactly. It is too large for rows that were not counted,
        # and (n + 1)/(k + 1) is right for those in the mean, whatever the rate.
        weight = np.where(k > 0, n / np.maximum(k, 1), inverse_mean)
        return cls(alphas, betas, weight, informed * (n + 1) / (k + 1))

    @property
    def mean(self) -> Floats:
        return beta.mean(self.alpha, self.beta)


@dataclass(frozen=True)
class Audit:
    """Sums over occupied cells, from which a learnt prior is checked before it is used."""

    rows: int
    predicted: float  # Σ n · mean, which should be near Σ k
    rungs: Ints  # the weights that occur, as whole steps of their logarithm
    successes: Floats  # this and the next are by rung
    recovered: Floats  # Σ k · weight

    @classmethod
    def of(cls, n: Ints, k: Ints, posteriors: Posteriors) -> Self:
        """Take occupied cells, and raise unless each has a proper posterior."""
        require_finite("the posterior of an occupied cell", *vars(posteriors).values())
        if np.any((posteriors.alpha <= 0) | (posteriors.beta <= 0) | (posteriors.weight < 1)):
            raise InvariantError("an occupied cell has no proper Beta, or a weight below 1")
        weights = posteriors.weight[k > 0]
        rungs = (np.log(weights) / _WEIGHT_RESOLUTION).astype(np.int64)
        predicted = float(np.sum(n * posteriors.mean))
        return cls._gathered(int(n.sum()), predicted, rungs, k[k > 0], k[k > 0] * weights)

    @classmethod
    def _gathered(
        cls, rows: int, predicted: float, rungs: Ints, successes: Floats | Ints, recovered: Floats
    ) -> Self:
        distinct, places = np.unique(rungs, return_inverse=True)
        return cls(rows, predicted, distinct, sum_by(places, successes), sum_by(places, recovered))

    def __add__(self, other: "Audit") -> "Audit":
        return self._gathered(
            self.rows + other.rows,
            self.predicted + other.predicted,
            np.append(self.rungs, other.rungs),
            np.append(self.successes, other.successes),
            np.append(self.recovered, other.recovered),
        )

    def _recovered_under(self, cap_rung: int) -> float:
        is_capped = self.rungs >= cap_rung
        cap = math.exp(cap_rung * _WEIGHT_RESOLUTION)
        return float(self.recovered[~is_capped].sum() + cap * self.successes[is_capped].sum())

    def balance(self) -> "Balance":
        """Cap the largest weights, if that is needed to keep their sum within the parent."""
        if self.recovered.sum() <= self.rows:
            return Balance(math.inf, 1 - float(self.recovered.sum()) / self.rows)
        rungs = range(int(self.rungs.max()) + 2)
        cap_rung = bisect_right(rungs, float(self.rows), key=self._recovered_under) - 1
        recovered = self._recovered_under(cap_rung)
        if cap_rung < 0 or recovered > self.rows * (1 + _ROUNDING):
            raise InvariantError("the weights add up to more than the parent")
        return Balance(math.exp(cap_rung * _WEIGHT_RESOLUTION), 1 - recovered / self.rows)


@dataclass(frozen=True)
class Balance:
    """With no weight above the cap, the weights and the unreachable share add up to the parent."""

    weight_cap: float
    unreachable: float
