"""Fitting a model to the binned moments of one observable, from starts that the data give."""

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import FitError
from catsieve.fit.likelihood import Likelihood
from catsieve.fit.maximise import FitResult, SpikeError, approach, settle
from catsieve.fit.model import Model
from catsieve.fit.moments import Binned
from catsieve.fit.parameters import Role
from catsieve.fit.shapes.base import BINS
from catsieve.fit.starts import starts


def likelihood_of(model: Model, binned: Binned, merge: int = 1) -> Likelihood:
    return Likelihood(model, binned.points(merge), binned.histogram.unit)


def fit_binned(model: Model, binned: Binned) -> FitResult:
    """Return the best of the maxima that a few starts lead to."""
    fine = likelihood_of(model, binned)
    if not model.free:
        return FitResult(fine, np.empty(0), np.empty((0, 0)), np.empty(0, np.bool_))
    is_width = [parameter.role is Role.WIDTH for parameter in model.free_parameters]
    with np.errstate(all="ignore"):
        trials = []
        for start in starts(model, binned.histogram):
            end = approach(likelihood_of(model, binned, merge_for(model, start)), start)
            # A sum fits as well with its parts swapped, so the order of the starts breaks the tie.
            swapped = np.any(np.argsort(start[is_width]) != np.argsort(end[is_width]))
            trials.append((fine.cost(end) + 0.1 * swapped, end))
        spikes = []
        for _, trial in sorted(trials, key=lambda pair: pair[0]):
            finer = likelihood_of(model, binned, merge_for(model, trial, 64))
            try:
                return settle(fine, approach(finer, trial))
            except SpikeError as error:
                spikes.append(FitError(str(error)))
    raise spikes[0]


def merge_for(model: Model, free: Floats, across: int = 8) -> int:
    """Return how many bins to merge for a quick fit that leaves `across` of them to a width."""
    ((low, high),) = model.mixture.ranges
    is_width = [parameter.role is Role.WIDTH for parameter in model.mixture.parameters]
    bins = model.values(free)[is_width].min(initial=np.inf) / (high - low) * BINS
    return max((merge for merge in (2, 4, 8, 16, 32, 64) if across * merge <= bins), default=1)


def sandwich(fit: FitResult, model: Model, binned: Binned) -> Floats:
    """Return the covariance of the free parameters: H⁻¹, or for uneven weights H⁻¹ J H⁻¹."""
    if binned.is_even:
        return fit.inverse_hessian
    noise = Likelihood(model, binned.squares(), binned.histogram.unit**2).information(fit.free)
    return fit.inverse_hessian @ noise @ fit.inverse_hessian


def errors_of(fit: FitResult, model: Model, covariance: Floats) -> Floats:
    """Return the error of every parameter: 0 if it is fixed, NaN if it is at a limit."""
    jacobian = model.jacobian(fit.free)
    errors = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
    errors[np.array(model.places, int)[fit.at_limit]] = np.nan
    return errors
