"""The profile likelihood of one parameter: its interval, its upper limit and its significance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.likelihood import Likelihood
from catsieve.fit.maximise import approach
from catsieve.fit.parameters import Role

_DOUBLINGS = 30  # of a step, in the search for a crossing
_DEEPEST = 0.999  # the share of the density that a negative yield may take, at any point


@dataclass(frozen=True)
class Profile:
    """`low` and `high` are an interval. `significance` is that of a yield, in σ; NaN otherwise."""

    value: float
    low: float
    high: float
    upper_limit: float
    significance: float


@dataclass(frozen=True)
class Profiler:
    likelihood: Likelihood
    best: Floats
    name: str
    inflation: float = 1.0  # the parameter's true variance, over that from the likelihood alone

    @cached_property
    def _at(self) -> int:
        return list(self.likelihood.model.free).index(self.name)

    @cached_property
    def _is_yield(self) -> bool:
        return self.likelihood.parameters[self._at].role is Role.YIELD

    @cached_property
    def _least_cost(self) -> float:
        return min(self.likelihood.cost(self.best), self._cost(self.best[self._at]))

    def _cost(self, value: float) -> float:
        """Return the least cost at one value of the parameter."""
        held = replace(
            self.likelihood, model=self.likelihood.model.changed({self.name: float(value)})
        )
        start = np.delete(self.best, self._at)
        with np.errstate(all="ignore"):
            return held.cost(approach(held, start) if len(start) else start)

    def _rise(self, value: float) -> float:
        """Return −2 ln λ."""
        return 2 * (self._cost(value) - self._least_cost) / self.inflation

    @cached_property
    def _limits(self) -> tuple[float, float]:
        """The parameter's. A yield's is where the total density would reach 0."""
        model = self.likelihood.model
        low, high = model.bounds[:, self._at]
        if not self._is_yield:
            return low, high
        densities = model.mixture.densities(model.mixture.nodes()[0], model.values(self.best))
        own = densities[model.places[self._at]]
        others = np.maximum(self.likelihood.yields(self.best), 0) @ densities
        others -= max(self.best[self._at], 0) * own
        is_within = own > 1e-30 * own.max()
        floor = -_DEEPEST * np.min(others[is_within] / own[is_within])
        return min(max(floor, model.free[self.name].min), self.best[self._at]), high

    def _crossing(self, start: float, rise: float, direction: int) -> float:
        """Return where −2 ln λ first reaches a height, or else the parameter's limit."""
        from scipy.optimize import brentq

        step = self.likelihood.rough_errors(self.best)[self._at] * math.sqrt(self.inflation)
        near = start
        for doubling in range(_DOUBLINGS):
            far = float(np.clip(start + direction * step * 2**doubling, *self._limits))
            if far == near:
                return far
            if self._rise(far) > rise:
                return float(
                    brentq(lambda value: self._rise(value) - rise, near, far, xtol=1e-4 * step)
                )
            near = far
        return direction * math.inf

    @property
    def significance(self) -> float:
        if not self._is_yield:
            return math.nan
        return math.sqrt(max(self._rise(0), 0)) if self.best[self._at] > 0 else 0.0

    def profile(self, level: float, upper_level: float) -> Profile:
        value = float(self.best[self._at])
        rise = NormalDist().inv_cdf((1 + level) / 2) ** 2
        low, high = (self._crossing(value, rise, direction) for direction in (-1, 1))
        # A negative yield is judged beside none at all, so that its limit is still above 0.
        start = max(value, 0) if self._is_yield else value
        one_sided = max(self._rise(start), 0) + max(NormalDist().inv_cdf(upper_level), 0.01) ** 2
        return Profile(value, low, high, self._crossing(start, one_sided, 1), self.significance)
