"""One part of a map at given shapes: its best yields, and how its likelihood curves there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.fit.algebra import outer_sum, pseudo_inverse, weighted_sum
from catsieve.fit.likelihood import Likelihood

_YIELD_STEPS = 40


@dataclass(frozen=True)
class Parabola:
    """A part's −ln L about one point. The arrays are over its yields, and then its own t."""

    cost: float
    free: Floats
    slopes: Floats  # of the free parameters, by the yields and t
    score: Floats
    information: Floats
    yields: int  # how many

    @property
    def on_yields(self) -> Floats:
        return self.information[: self.yields, : self.yields]

    @cached_property
    def yield_covariance(self) -> Floats:
        """At these shapes."""
        return pseudo_inverse(self.on_yields)

    @property
    def yield_variances(self) -> Floats:
        return np.diag(self.yield_covariance)

    @cached_property
    def following(self) -> Floats:
        """How the best yields follow t."""
        return -self.yield_covariance @ self.information[: self.yields, self.yields :]

    @cached_property
    def profiled(self) -> Floats:
        """The information on t, with the yields at their best."""
        count = self.yields
        return self.information[count:, count:] + self.information[count:, :count] @ self.following


@dataclass(frozen=True)
class LinkedPart:
    likelihood: Likelihood
    places: Ints  # of its free shape parameters, among those of all parts

    @cached_property
    def _owners(self) -> list[int]:
        """The component of each free shape parameter."""
        components = self.likelihood.components
        shapes = self.likelihood.parameters[len(components) :]
        return [components.index(parameter.component) for parameter in shapes]

    def significances(self, parabola: Parabola) -> Floats:
        """Return a yield over its error, for the component of each free shape parameter."""
        errors = np.sqrt(np.maximum(parabola.yield_variances, 1e-300))
        return (parabola.free[: parabola.yields] / errors)[self._owners]

    def siblings(self, parameter: int) -> Ints:
        """Return the parameters that belong to the same component as one."""
        owners = np.array(self._owners)
        return self.places[owners == owners[self.places == parameter]]

    def yield_with(self, parabola: Parabola, parameter: int) -> tuple[float, float]:
        """Return the yield and its variance, of the component that has one of the parameters."""
        owner = self._owners[self.places.tolist().index(parameter)]
        return parabola.free[owner], parabola.yield_variances[owner]

    def _has_a_hole(self, free: Floats) -> bool:
        """Say whether a negative peak takes the density below 0 between the points."""
        mixture = self.likelihood.model.mixture
        values = self.likelihood.model.values(free)
        if mixture.yields(values).min() >= 0 or len(mixture.ranges) > 1:
            return False
        centres = np.clip([peak.centre for _, peak in mixture.peaks(values)], *mixture.ranges[0])
        totals = mixture.total(values, mixture.densities(centres, values)) if len(centres) else 0
        return bool(np.any(totals + np.max(self.likelihood.cushion) < 0))

    def parabola(self, shapes: Floats, slopes: Floats, yields: Floats) -> Parabola | None:
        """Return None where the shapes give a row no density."""
        likelihood = self.likelihood
        model = likelihood.model
        points = likelihood.points
        free = np.concatenate([yields, shapes[self.places]])
        densities = model.mixture.densities(points.x, model.values(free))
        if not np.isfinite(densities).all():
            return None
        count = len(yields)
        free[:count] = _best_yields(densities, points.weights, likelihood.cushion, yields)
        totals = weighted_sum(free[:count], densities) + likelihood.cushion
        if not totals.min() > 0 or self._has_a_hole(free):
            return None
        ratios = model.mixture.gradient(points.x, model.values(free), densities) / totals
        by_free = weighted_sum(model.jacobian(free).T, ratios)
        _, stiffness = model.constraints
        information = outer_sum(by_free * points.weights, by_free) / likelihood.unit
        information = upward(information) if points.weights.min() < 0 else information
        slopes = np.concatenate([np.ones(count), slopes[self.places]])
        score = likelihood.score_from(free, weighted_sum(points.weights, ratios.T)) * slopes
        information = (information + np.diag(stiffness)) * np.outer(slopes, slopes)
        if not np.isfinite(information).all():
            return None
        return Parabola(likelihood.cost_from(free, totals), free, slopes, score, information, count)


def upward(matrix: Floats, least: float = 1e-200) -> Floats:
    """Return a symmetric matrix that curves up wherever this one curves at all.

    `least` is a curvature too small to matter. A diagonal that is only noise must not set a scale.
    """
    size = np.sqrt(np.abs(np.diag(matrix)) + least)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix / size / size[:, None]))
    return vectors * np.abs(values) @ vectors.T * size * size[:, None]


def _best_yields(
    densities: Floats, weights: Floats, cushion: Floats | float, start: Floats
) -> Floats:
    """Return the yields at their maximum, by Newton steps that keep the total density positive."""
    # Where a weight is negative, the likelihood would grow without end as the density went to 0.
    floor = np.where(weights < 0, cushion / 2, 0)
    yields = start
    if np.any(yields @ densities + cushion <= floor):
        yields = np.maximum(yields, 1e-3 * np.abs(yields).sum())
    unit = np.abs(weights).max()
    has_negative = weights.min() < 0
    for _ in range(_YIELD_STEPS):
        totals = weighted_sum(yields, densities) + cushion
        shares = densities / totals
        score = weighted_sum(weights, shares.T) - 1
        information = outer_sum(shares * weights, shares)
        if has_negative and min(np.linalg.det(information), np.diag(information).min()) <= 0:
            information = upward(information)
        if not np.isfinite(information).all():
            break
        step: Any = np.linalg.solve(
            information + 1e-12 * np.diag(np.diag(information) + 1e-200), score
        )
        # No point may lose more than most of its density in one step.
        room = np.maximum(totals - floor, 1e-9 * totals)
        loss = -np.min(weighted_sum(step, densities) / room)
        yields = yields + step * min(1, 0.7 / max(loss, 1e-9))
        if (step @ score < 1e-9 * unit and loss < 0.1) or loss > 1e6:
            break
    return yields
