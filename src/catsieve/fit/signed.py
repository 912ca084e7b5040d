"""Letting yields pass zero, as far as the total density stays positive.

A fit starts with no yield below zero, where it is safe. Only one that ends at zero is let go.
"""

from dataclasses import replace

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.errors import FitError
from catsieve.fit.algebra import outer_sum, pseudo_inverse
from catsieve.fit.likelihood import Likelihood
from catsieve.fit.maximise import FitResult, settle
from catsieve.fit.mixture import Mixture
from catsieve.fit.model import Model

_ROUNDS = 4
_DEEPEST = 0.9  # the share of the density that negative yields may take, at any point


def with_negative_yields(fit: FitResult, is_shared: Bools | None = None) -> FitResult:
    """Return the fit with the yields that press on their floor let down further."""
    best = fit
    for _ in range(_ROUNDS):
        pressing = fit.at_limit & (fit.free <= 0) & fit.parts[0].model.is_yield
        if fit is best and not pressing.any():
            break
        parts = [
            _lowered(part, free, is_pressing)
            for (part, free), is_pressing in zip(fit.each(), pressing, strict=True)
        ]
        starts = [np.clip(free, *part.bounds) for part, free in zip(parts, fit.free, strict=True)]
        try:
            fit = settle(parts, np.array(starts), is_shared)
        except FitError:  # a free peak that turns into a narrow dip
            break
        if all(_is_positive(part.model, free) for part, free in fit.each()):
            best = fit
    return best


def expected_errors(mixture: Mixture, values: Floats, unit: float) -> Floats:
    """Return the errors that the yields would have, if each were at least one row.

    A yield at its limit has none from the curvature, as no row lies where it would show.
    """
    x, weights = mixture.nodes()
    densities = mixture.densities(x, values)
    total = np.maximum(mixture.yields(values), unit) @ densities
    information = outer_sum(densities * weights / np.maximum(total, 1e-300), densities)
    return np.sqrt(np.diag(pseudo_inverse(information)) * unit)


def _terms(model: Model, free: Floats) -> tuple[Floats, Floats]:
    """Return the yields, and the densities across the support."""
    values = model.values(free)
    x, _ = model.mixture.nodes()
    return model.mixture.yields(values), model.mixture.densities(x, values)


def _is_positive(model: Model, free: Floats) -> bool:
    if np.all(free[model.is_yield] >= 0):
        return True
    yields, densities = _terms(model, free)
    return bool(np.all(yields @ densities >= 0))


def _lowered(part: Likelihood, free: Floats, pressing: Bools) -> Likelihood:
    model = part.model
    if not len(sunk := np.flatnonzero(pressing | (model.is_yield & (free < 0)))):
        return part
    yields, densities = _terms(model, free)
    room = np.maximum(yields, 0) @ densities * _DEEPEST / len(sunk)
    floors = {}
    for at in sunk:
        density = densities[model.places[at]]
        floors[model.free_parameters[at].name] = -float(np.min((room / density)[density > 0]))
    return replace(part, model=replace(model, floors=floors))
