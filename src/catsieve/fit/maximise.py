"""Finding the maximum of any likelihood: Minuit to get near, and then Newton steps."""

from dataclasses import dataclass, replace

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.errors import FitError, quoted
from catsieve.fit.algebra import degenerate, invert
from catsieve.fit.likelihood import Cost
from catsieve.fit.parameters import Role

_NEWTON_STEPS = 20


@dataclass(frozen=True)
class FitResult:
    """The free parameters at the maximum. One that is held at a limit has no (co)variance."""

    cost: Cost
    free: Floats
    inverse_hessian: Floats
    at_limit: Bools

    def stepped(self, score: Floats) -> "FitResult":
        """Return the fit after one Newton step along `score`."""
        free = np.clip(self.free + self.inverse_hessian @ score, *self.cost.bounds)
        return replace(self, free=free)

    def agrees(self, other: "FitResult", sigmas: float) -> bool:
        """Say whether no parameter differs by over `sigmas`, nor any yield by a millionth."""
        near = np.abs(other.free - self.free) <= sigmas * np.sqrt(np.diag(self.inverse_hessian))
        yields = self.cost.yields(self.free), self.cost.yields(other.free)
        return bool(near.all()) and np.allclose(*yields, rtol=1e-6, atol=0)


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
    minuit.errordef, minuit.errors, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, 1.0, 0, 0.01
    minuit.limits = list(zip((low - start) / unit, (high - start) / unit, strict=True))
    # On a limit its transformation has no slope, and it would never leave.
    room = np.minimum(0.1, (high - low) / unit / 10)
    minuit.values = np.clip(0, (low - start) / unit + room, (high - start) / unit - room)
    minuit.migrad()
    return free(np.array(minuit.values))


def settle(cost: Cost, free: Floats) -> FitResult:
    """Take Newton steps from near a maximum, until they are below a thousandth of σ."""
    low, high = cost.bounds
    names = np.array([parameter.name for parameter in cost.parameters])
    for _ in range(_NEWTON_STEPS):
        if not np.isfinite(free).all():
            break
        # A parameter is held at a bound if it is near one, and the likelihood rises towards it.
        score, reach = cost.score(free), 0.02 * cost.rough_errors(free)
        at_low, at_high = (free - low <= reach) & (score < 0), (high - free <= reach) & (score > 0)
        free = np.where(at_low, low, np.where(at_high, high, free))
        held = at_low | at_high
        cost.refuse_alike(free)
        _refuse_vanished(cost, free, held)
        loose = np.ix_(~held, ~held)
        hessian = cost.hessian(free)[loose]
        if flat := degenerate(hessian, list(names[~held])):
            raise not_converged(cost, f"the data do not determine {quoted(flat)}")
        inverse_hessian = np.zeros((len(free), len(free)))
        inverse_hessian[loose] = invert(hessian)
        here = FitResult(cost, free, inverse_hessian, held)
        after = here.stepped(cost.score(free))
        if here.agrees(after, 1e-3):
            return after
        free = after.free
    raise not_converged(cost, "its steps did not settle")


def _refuse_vanished(cost: Cost, free: Floats, held: Bools) -> None:
    """Refuse a yield or a width that has shrunk to nothing."""
    for parameter, value, is_held in zip(cost.parameters, free, held, strict=True):
        if not is_held or value not in parameter.limits:
            continue
        if parameter.role is Role.YIELD:
            raise FitError(
                f'the yield of "{parameter.component}" ends at zero. '
                "Remove the component, or give it start values nearer the data."
            )
        if parameter.role is Role.WIDTH:
            raise SpikeError(
                f'"{parameter.name}" ends at {value:.3g}, the limit of what a fit of '
                f"{quoted(cost.components)} can resolve. Narrow the range, or give it a `min`."
            )
