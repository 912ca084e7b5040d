"""Whether one fixed value of a parameter suits all the parts of a map: a score test."""

from collections.abc import Iterator

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.algebra import outer_sum, pseudo_inverse, weighted_sum
from catsieve.fit.binned_fit import Sample, merge_for
from catsieve.fit.goodness import tail
from catsieve.fit.maximum import Maximum
from catsieve.fit.parameters import Role

_TESTED = (Role.POSITION, Role.WIDTH, Role.SLOPE)
_FEWEST_ROWS = 100  # of a part, and of the component whose parameter is tested


def differing_fixed_values(maximum: Maximum) -> Iterator[tuple[str, float]]:
    """Yield each fixed position, width and slope, with the p-value of its being alike in all."""
    by_name: dict[str, list[Floats]] = {}
    for _, sample, free in maximum.each():
        for name, shift in _wanted_shifts(sample, free):
            by_name.setdefault(name, []).append(shift)
    for name, by_part in by_name.items():
        if len(by_part) > 1:
            shifts, variances = np.transpose(by_part)
            common = np.average(shifts, weights=1 / variances)
            yield name, tail(np.sum((shifts - common) ** 2 / variances), len(shifts) - 1)


def _wanted_shifts(sample: Sample, free: Floats) -> Iterator[tuple[str, Floats]]:
    """Yield the step that each would take if it were free too, and that step's variance."""
    model = sample.model
    mixture = model.mixture
    yields = dict(zip(mixture.components, mixture.yields(model.values(free)), strict=True))
    tested = [
        at
        for at, parameter in enumerate(mixture.parameters)
        if parameter.role in _TESTED
        and isinstance(model.settings[parameter.name], float)
        and yields[parameter.component] >= _FEWEST_ROWS * sample.unit
    ]
    if not tested:
        return
    merge = merge_for(model, free)
    rows = sample.likelihood(merge)
    squares = sample.likelihood_on(sample.binned.squares(merge))
    on_rows = rows.ratios(free)
    on_squares = squares.ratios(free)
    for at in tested:
        chosen = np.column_stack([model.jacobian(free), np.eye(len(on_rows))[at]]).T
        slopes = weighted_sum(chosen, on_rows)
        inverse = pseudo_inverse(outer_sum(slopes * rows.points.weights, slopes))[-1]
        score = slopes @ rows.points.weights - np.append(model.is_yield, False)
        variance = (inverse @ weighted_sum(chosen, on_squares)) ** 2 @ squares.points.weights
        if variance > 0:
            yield mixture.names[at], np.array([inverse @ score, variance])
