"""Finding the maximum of any likelihood: Minuit to get near, and then Newton steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.errors import FitError, quoted
from catsieve.fit.algebra import flat_along, invert
from catsieve.fit.curvature import Curvature
from catsieve.fit.likelihood import Cost, Likelihood
from catsieve.fit.parameters import Role

_NEWTON_STEPS = 30
_NEGLIGIBLE = 0.05  # a gain in the log likelihood


@dataclass(frozen=True)
class FitResult:
    """The maximum for one part or several. Arrays are parts by free parameters."""

    parts: Sequence[Likelihood]
    free: Floats
    at_limit: Bools  # such a parameter has no (co)variance
    curvature: Curvature

    @classmethod
    def joined(cls, fits: Sequence["FitResult"]) -> Self:
        """Return the parts of independent fits, one after another."""
        return cls(
            [part for fit in fits for part in fit.parts],
            np.concatenate([fit.free for fit in fits]),
            np.concatenate([fit.at_limit for fit in fits]),
            Curvature.joined([fit.curvature for fit in fits]),
        )

    def each(self) -> Iterator[tuple[Likelihood, Floats]]:
        return zip(self.parts, self.free, strict=True)

    @property
    def cost(self) -> float:
        return sum(part.cost(free) for part, free in self.each())

    @property
    def scores(self) -> Floats:
        return np.array([part.score(free) for part, free in self.each()])

    def stepped(self, scores: Floats) -> "FitResult":
        """Return the fit after one Newton step along `scores`."""
        free = np.clip(self.free + self.curvature.solve(scores), *_bounds(self.parts))
        return replace(self, free=free)

    def released(self) -> "FitResult":
        """Return the fit in which a parameter at its limit is as uncertain as the rows leave it."""
        if not self.at_limit.any() or self.curvature.shared.size:
            return self
        information = np.array([part.information(free) for part, free in self.each()])
        scales = np.array([_slack(part, free) for part, free in self.each()])
        none = np.zeros_like(self.at_limit)
        return replace(self, curvature=Curvature.of(information, scales, none, none[0]))

    def agrees(self, other: "FitResult", sigmas: float) -> bool:
        """Say whether no parameter differs by over `sigmas`, nor any yield by a millionth."""
        errors = self.curvature.errors
        of_yields = 1e-6 * np.maximum(np.abs(self.free), errors)
        most = np.where(self.parts[0].model.is_yield, of_yields, sigmas * errors)
        return bool(np.all(np.abs(other.free - self.free) <= most))


def _bounds(parts: Sequence[Likelihood]) -> Floats:
    return np.stack([part.bounds for part in parts], axis=1)


class SpikeError(FitError):
    """A peak shrank onto a few rows, as it always can; a lower maximum may be the true one."""


def not_converged(cost: Cost, reason: str) -> FitError:
    return FitError(
        f"the fit of {quoted(cost.components)} did not converge: {reason}. "
        "Give start values or limits, fix a parameter, or check the shapes against the data."
    )


def approach(cost: Cost, start: Floats) -> Floats:
    """Return the free parameters within a few hundredths of σ of a maximum."""
    from iminuit import Minuit

    # Minuit works in units of the errors, so that MeV and GeV give the same fit.
    unit = cost.rough_errors(start)
    low, high = cost.bounds

    def free(scaled: Floats) -> Floats:
        return np.clip(start + unit * scaled, low, high)

    minuit = Minuit(
        lambda scaled: cost.cost(free(scaled)),
        np.zeros(len(start)),
        grad=lambda scaled: -np.nan_to_num(cost.score(free(scaled))) * unit,
    )
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.errors = 1.0
    minuit.strategy = 0
    minuit.tol = 0.01
    minuit.limits = list(zip((low - start) / unit, (high - start) / unit, strict=True))
    # On a limit its transformation has no slope, and it would never leave.
    room = np.minimum(0.1, (high - low) / unit / 10)
    minuit.values = np.clip(0, (low - start) / unit + room, (high - start) / unit - room)
    minuit.migrad()
    return free(np.array(minuit.values))


def settle(parts: Sequence[Likelihood], free: Floats, is_shared: Bools | None = None) -> FitResult:
    """Take Newton steps from near a maximum, until they are below a thousandth of σ."""
    is_shared = np.zeros(free.shape[1], bool) if is_shared is None else is_shared
    for _ in range(_NEWTON_STEPS):
        here = _curved(parts, free, is_shared)
        scores = here.scores
        if here.agrees(after := here.stepped(scores), 1e-3):
            return after
        gain = np.sum(scores * (after.free - here.free)) / 2
        if (better := _downhill(here, scores)) is None:
            break
        free = better.free
    # Along a valley with no end, or at a kink, the steps never settle though the cost has.
    if not gain < _NEGLIGIBLE * len(parts):
        raise not_converged(parts[0], "its steps did not settle")
    return replace(here, free=_best_yields(here))


def _curved(parts: Sequence[Likelihood], free: Floats, is_shared: Bools) -> FitResult:
    """Return the curvature at a point, with the parameters that press on a bound held there."""
    if not np.isfinite(free).all():
        raise not_converged(parts[0], "its steps did not settle")
    low, high = _bounds(parts)
    scores = np.array([part.score(at) for part, at in zip(parts, free, strict=True)])
    errors = np.array([part.rough_errors(at) for part, at in zip(parts, free, strict=True)])
    pull = np.where(is_shared, scores.sum(axis=0), scores)
    reach = 0.02 * np.where(is_shared, np.sum(errors**-2, axis=0) ** -0.5, errors)
    at_low = (free - low <= reach) & (pull < 0)
    at_high = (high - free <= reach) & (pull > 0)
    free = np.where(at_low, low, np.where(at_high, high, free))
    held = at_low | at_high
    hessians = []
    scales = []
    for part, at, is_held in zip(parts, free, held, strict=True):
        part.refuse_alike(at)
        _refuse_spike(part, at, is_held)
        # If parameters act exactly alike, the noise of differences would hide that in the Hessian.
        expected = part.information(at)
        is_redundant = flat_along(expected, 1e-11).any() and np.diag(expected).all()
        hessians.append(expected if is_redundant else part.hessian(at))
        scales.append(_slack(part, at))
    if not np.isfinite(hessians).all():
        raise not_converged(parts[0], "the likelihood is undefined near its maximum")
    curvature = Curvature.of(np.array(hessians), np.array(scales), held, is_shared)
    return FitResult(parts, free, held, curvature)


def _slack(part: Likelihood, free: Floats) -> Floats:
    # A yield is never held: if the data do not determine it, its error must show that.
    return part.model.scales(free) * np.where(part.model.is_yield, 1e4, 1)


def _downhill(here: FitResult, scores: Floats) -> FitResult | None:
    """Return the longest of ever shorter Newton steps that does not raise the cost."""
    most = here.cost + 1e-12 * abs(here.cost) + 1e-9  # for the rounding of a large sum
    steps = [here.stepped(scores / 3**tries) for tries in range(7)]
    # A step that a bound cuts short is wrong in the other parameters, which counted on all of it.
    shares = (steps[0].free - here.free) / here.curvature.solve(scores)
    if len(stopped := shares[(shares > 0) & (shares < 0.99)]):
        steps.insert(1, here.stepped(scores * stopped.min()))
    return next((step for step in steps if step.cost <= most), None)


def _best_yields(fit: FitResult) -> Floats:
    """Return the parameters with the yields at their maximum, where a row's weights sum to 1."""
    best = fit.free.copy()
    for part, free, held in zip(fit.parts, best, fit.at_limit, strict=True):
        loose = part.model.is_yield & ~held
        for _ in range(4):
            information = part.information(free)[np.ix_(loose, loose)]
            free[loose] += invert(information) @ part.score(free)[loose]
            np.clip(free, *part.bounds, out=free)
    return best


def _refuse_spike(cost: Cost, free: Floats, held: Bools) -> None:
    for parameter, value, is_held in zip(cost.parameters, free, held, strict=True):
        if is_held and parameter.role is Role.WIDTH and value in parameter.limits:
            raise SpikeError(
                f'"{parameter.name}" ends at {value:.3g}, the limit of what a fit of '
                f"{quoted(cost.components)} can resolve. Narrow the range, or give it a `min`."
            )
