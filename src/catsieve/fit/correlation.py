"""Whether two observables are independent within a component, as its product of shapes assumes.

The density f is given a factor 1 + ρ z₁ z₂, where z is an observable less its mean in that
component. A score test then asks whether ρ is 0.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.algebra import outer_sum, pseudo_inverse, weighted_sum
from catsieve.fit.binned_fit import Sample
from catsieve.fit.goodness import tail
from catsieve.fit.likelihood import Likelihood


def correlations(sample: Sample, free: Floats) -> Iterator[tuple[str, tuple[int, int], float]]:
    """Yield each component, a pair of observables by their places, and the test's p-value."""
    model = sample.model
    mixture = sample.model.mixture
    if not (pairs := list(combinations(range(len(mixture.ranges)), 2))):
        return
    x, weights = mixture.nodes()
    densities = mixture.densities(x, model.values(free)) * weights
    means = densities @ x.T / densities.sum(axis=1, keepdims=True)
    tests = [(at, pair) for at in range(len(means)) for pair in pairs]

    def slopes(likelihood: Likelihood) -> Floats:
        """Return ∂ ln Z by the free parameters, and then by each ρ up to a factor."""
        ratios = likelihood.ratios(free)
        points = likelihood.points.x
        tilts = [
            ratios[at] * np.prod((points - means[at, :, None])[list(pair)], axis=0)
            for at, pair in tests
        ]
        return np.vstack([weighted_sum(model.jacobian(free).T, ratios), *tilts])

    rows = sample.likelihood()
    squares = sample.noise()
    on_rows = slopes(rows)
    on_squares = slopes(squares)
    count = len(free)
    information = outer_sum(on_rows * rows.points.weights, on_rows)
    noise = outer_sum(on_squares * squares.points.weights, on_squares)
    # What is left of each ρ's score once the fitted parameters have taken their share.
    taken = information[count:, :count] @ pseudo_inverse(information[:count, :count])
    left = np.hstack([-taken, np.eye(len(tests))])
    scores = on_rows[count:] @ rows.points.weights - taken @ rows.score(free) * sample.unit
    for (at, pair), score, variance in zip(
        tests, scores, np.diag(left @ noise @ left.T), strict=True
    ):
        yield list(mixture.components)[at], pair, tail(score**2 / variance, 1)
