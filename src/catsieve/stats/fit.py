"""The extended maximum-likelihood fit: Minuit on binned moments, then Newton steps."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from catsieve.errors import FitError, quoted
from catsieve.stats import splot
from catsieve.stats.arrays import Floats
from catsieve.stats.likelihood import Likelihood
from catsieve.stats.mixture import Model
from catsieve.stats.moments import points
from catsieve.stats.shapes import BINS
from catsieve.stats.starts import starts

_NEWTON_STEPS = 20


@dataclass(frozen=True)
class Fit:
    """The free parameters at the maximum. One held at a limit has no (co)variance."""

    model: Model
    free: Floats
    covariance: Floats
    at_limit: NDArray[np.bool_]

    @property
    def values(self) -> Floats:
        return self.model.values(self.free)

    @property
    def errors(self) -> Floats:
        """The error of every parameter: 0 if it is fixed, NaN if it is at a limit."""
        jacobian = self.model.jacobian(self.free)
        errors = np.sqrt(np.diag(jacobian @ self.covariance @ jacobian.T))
        errors[np.array(self.model.places, int)[self.at_limit]] = np.nan
        return errors

    def stepped(self, score: Floats) -> "Fit":
        """Return the fit after one Newton step along `score`."""
        free = np.clip(self.free + self.covariance @ score, *self.model.bounds())
        return replace(self, free=free)

    def agrees(self, other: "Fit", sigmas: float) -> bool:
        """Say whether no parameter differs by over `sigmas`, nor any yield by a millionth.

        A row's weights miss 1 by at most the largest relative error of a yield.
        """
        mixture = self.model.mixture
        near = np.abs(other.free - self.free) <= sigmas * np.sqrt(np.diag(self.covariance))
        yields = mixture.yields(self.values), mixture.yields(other.values)
        return bool(near.all()) and np.allclose(*yields, rtol=1e-6, atol=0)


def not_converged(model: Model, reason: str) -> FitError:
    return FitError(
        f"the fit of {quoted(model.mixture.shapes)} did not converge: {reason}. "
        "Give start values or limits, fix a parameter, or check the shapes against the data."
    )


def fit(model: Model, moments: Floats) -> Fit:
    """Fit the free parameters to binned moments."""
    if not model.free:
        return Fit(model, np.empty(0), np.empty((0, 0)), np.empty(0, np.bool_))
    span = model.mixture.low, model.mixture.high
    fine = Likelihood(model, points(moments, *span))
    with np.errstate(all="ignore"):
        trials = [
            _minimise(Likelihood(model, points(moments, *span, _merge(model, start))), start)
            for start in starts(model, moments[0])
        ]
        failures = []
        for trial in sorted(trials, key=fine.cost):
            try:
                return _polish(fine, _minimise(fine, trial))
            except _SpikeError as error:
                failures.append(FitError(str(error)))
    raise failures[0]


class _SpikeError(FitError):
    """A peak shrank onto a few rows, as it always can; a lower maximum may be the true one."""


def _merge(model: Model, start: Floats) -> int:
    """Return how many bins to merge for a first, quick fit that still resolves each peak."""
    mixture = model.mixture
    values = dict(zip(mixture.names, model.values(start), strict=True))
    widths = [value for name, value in values.items() if name.endswith(".sigma")]
    bins = min(widths, default=np.inf) / (mixture.high - mixture.low) * BINS
    return max((merge for merge in (2, 4, 8, 16, 32, 64) if 8 * merge <= bins), default=1)


def _minimise(likelihood: Likelihood, start: Floats) -> Floats:
    from iminuit import Minuit

    # Minuit works in units of the errors, so that MeV and GeV give the same fit.
    unit = likelihood.rough_errors(start)
    low, high = likelihood.model.bounds()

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
    low, high = model.bounds()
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
        here = Fit(model, free, covariance, held)
        after = here.stepped(likelihood.score(free))
        if here.agrees(after, 1e-3):
            return after
        free = after.free
    raise not_converged(model, "its steps did not settle")


def _refuse_own_limits(model: Model, free: Floats, held: NDArray[np.bool_]) -> None:
    """Refuse a parameter that stopped at a limit of catsieve's, rather than one of the job's."""
    limits = model.mixture.limits()
    for name, value, stopped in zip(model.free, free, held, strict=True):
        if not stopped or value not in limits.get(name, ()):
            continue
        component, parameter = name.rsplit(".", 1)
        if parameter == "yield":
            raise FitError(
                f'the yield of "{component}" ends at zero, so it has no weights. '
                "Remove the component, or give it start values nearer the data."
            )
        raise _SpikeError(
            f'"{name}" ends at {value:.3g}, the limit of what a fit of '
            f"{quoted(model.mixture.shapes)} can resolve. Narrow the range, or give it a `min`."
        )
