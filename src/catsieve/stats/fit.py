"""The extended maximum-likelihood fit: Minuit on binned moments, then Newton steps."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from catsieve.errors import FitError, quoted
from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.likelihood import Likelihood
from catsieve.stats.mixture import Model
from catsieve.stats.moments import Binned
from catsieve.stats.shapes.base import BINS
from catsieve.stats.starts import starts

_NEWTON_STEPS = 20


class Objective(Protocol):
    @property
    def bounds(self) -> Floats: ...

    def cost(self, free: Floats) -> float: ...

    def score(self, free: Floats) -> Floats: ...

    def rough_errors(self, free: Floats) -> Floats: ...


@dataclass(frozen=True)
class Fit:
    """The free parameters at the maximum. One held at a limit has no (co)variance."""

    likelihood: Likelihood
    free: Floats
    inverse_hessian: Floats
    at_limit: NDArray[np.bool_]

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def values(self) -> Floats:
        return self.model.values(self.free)

    def covariance(self, binned: Binned) -> Floats:
        """Return the covariance of the free parameters: for uneven weights, the sandwich."""
        if binned.is_even:
            return self.inverse_hessian
        noise = Likelihood(self.model, binned.squares(), binned.unit**2).information(self.free)
        return self.inverse_hessian @ noise @ self.inverse_hessian

    def errors(self, covariance: Floats) -> Floats:
        """Return the error of every parameter: 0 if it is fixed, NaN if it is at a limit."""
        jacobian = self.model.jacobian(self.free)
        errors = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
        errors[np.array(self.model.places, int)[self.at_limit]] = np.nan
        return errors

    def influence(self) -> tuple[Floats, Floats]:
        """Return the `response` and the `outside` part that `Weigher.histogram` takes."""
        jacobian = self.model.jacobian(self.free)
        moves = jacobian @ self.inverse_hessian
        _, stiffness = self.model.constraints
        return moves @ jacobian.T / self.likelihood.unit, moves * stiffness @ moves.T

    def stepped(self, score: Floats) -> "Fit":
        """Return the fit after one Newton step along `score`."""
        free = np.clip(self.free + self.inverse_hessian @ score, *self.model.bounds)
        return replace(self, free=free)

    def agrees(self, other: "Fit", sigmas: float) -> bool:
        """Say whether no parameter differs by over `sigmas`, nor any yield by a millionth.

        A row's weights miss 1 by at most the largest relative error of a yield.
        """
        mixture = self.model.mixture
        near = np.abs(other.free - self.free) <= sigmas * np.sqrt(np.diag(self.inverse_hessian))
        yields = mixture.yields(self.values), mixture.yields(other.values)
        return bool(near.all()) and np.allclose(*yields, rtol=1e-6, atol=0)


def not_converged(model: Model, reason: str) -> FitError:
    return FitError(
        f"the fit of {quoted(model.mixture.shapes)} did not converge: {reason}. "
        "Give start values or limits, fix a parameter, or check the shapes against the data."
    )


def fit(model: Model, binned: Binned) -> Fit:
    """Fit the free parameters to binned moments."""
    fine = Likelihood(model, binned.points(), binned.unit)
    if not model.free:
        return Fit(fine, np.empty(0), np.empty((0, 0)), np.empty(0, np.bool_))
    with np.errstate(all="ignore"):
        trials = []
        widths = [name.endswith(".sigma") for name in model.free]
        for start in starts(model, binned.histograms[0], binned.unit):
            end = minimise(replace(fine, points=binned.points(merge_for(model, start))), start)
            # A sum fits as well with its parts swapped, so the order of the starts breaks the tie.
            swapped = np.any(np.argsort(start[widths]) != np.argsort(end[widths]))
            trials.append((fine.cost(end) + 0.1 * swapped, end))
        failures = []
        for _, trial in sorted(trials, key=lambda pair: pair[0]):
            nearer = replace(fine, points=binned.points(merge_for(model, trial, 64)))
            try:
                return _polish(fine, minimise(nearer, trial))
            except _SpikeError as error:
                failures.append(FitError(str(error)))
    raise failures[0]


class _SpikeError(FitError):
    """A peak shrank onto a few rows, as it always can; a lower maximum may be the true one."""


def merge_for(model: Model, start: Floats, across: int = 8) -> int:
    """Return how many bins to merge for a quick fit that leaves `across` of them to a sigma."""
    mixture = model.mixture
    values = dict(zip(mixture.names, model.values(start), strict=True))
    widths = [value for name, value in values.items() if name.endswith(".sigma")]
    bins = min(widths, default=np.inf) / (mixture.high - mixture.low) * BINS
    return max((merge for merge in (2, 4, 8, 16, 32, 64) if across * merge <= bins), default=1)


def minimise(likelihood: Objective, start: Floats) -> Floats:
    from iminuit import Minuit

    # Minuit works in units of the errors, so that MeV and GeV give the same fit.
    unit = likelihood.rough_errors(start)
    low, high = likelihood.bounds

    def free(scaled: Floats) -> Floats:
        return np.clip(start + unit * scaled, low, high)

    minuit = Minuit(
        lambda scaled: likelihood.cost(free(scaled)),
        np.zeros(len(start)),
        grad=lambda scaled: -np.nan_to_num(likelihood.score(free(scaled))) * unit,
    )
    minuit.errordef, minuit.errors, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, 1.0, 0, 0.01
    minuit.limits = list(zip((low - start) / unit, (high - start) / unit, strict=True))
    # On a limit its transformation has no slope, and it would never leave.
    room = np.minimum(0.1, (high - low) / unit / 10)
    minuit.values = np.clip(0, (low - start) / unit + room, (high - start) / unit - room)
    minuit.migrad()
    return free(np.array(minuit.values))


def _polish(likelihood: Likelihood, free: Floats) -> Fit:
    """Take Newton steps to the maximum, which Minuit only finds to a few hundredths of σ."""
    model = likelihood.model
    low, high = model.bounds
    names = np.array(list(model.free))
    components = len(model.mixture.shapes)
    for _ in range(_NEWTON_STEPS):
        if not np.isfinite(free).all():
            break
        score, reach = likelihood.score(free), 0.02 * likelihood.rough_errors(free)
        at_low, at_high = (free - low <= reach) & (score < 0), (high - free <= reach) & (score > 0)
        free = np.where(at_low, low, np.where(at_high, high, free))
        held = at_low | at_high
        splot.covariance(likelihood.outer(free)[:components, :components], [*model.mixture.shapes])
        _refuse_own_limits(model, free, held)
        loose = np.ix_(~held, ~held)
        hessian = likelihood.hessian(free)[loose]
        if flat := splot.degenerate(hessian, list(names[~held])):
            raise not_converged(model, f"the data do not determine {quoted(flat)}")
        covariance = np.zeros((len(free), len(free)))
        covariance[loose] = splot.invert(hessian)
        here = Fit(likelihood, free, covariance, held)
        after = here.stepped(likelihood.score(free))
        if here.agrees(after, 1e-3):
            return after
        free = after.free
    raise not_converged(model, "its steps did not settle")


def _refuse_own_limits(model: Model, free: Floats, held: NDArray[np.bool_]) -> None:
    """Refuse a yield or a width that has shrunk to nothing."""
    limits = model.mixture.limits
    for name, value, stopped in zip(model.free, free, held, strict=True):
        if not stopped or value not in limits.get(name, ()):
            continue
        component, parameter = name.rsplit(".", 1)
        if parameter == "yield":
            raise FitError(
                f'the yield of "{component}" ends at zero, so it has no weights. '
                "Remove the component, or give it start values nearer the data."
            )
        if parameter == "sigma":
            raise _SpikeError(
                f'"{name}" ends at {value:.3g}, the limit of what a fit of '
                f"{quoted(model.mixture.shapes)} can resolve. Narrow the range, or give it a `min`."
            )
