"""What the chance contents of templates do to a fit.

A template that is too high somewhere acts as rows would that are too few there. So each of its bins
pulls on the fit as rows do, with the size of its error.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.algebra import outer_sum, weighted_sum
from catsieve.fit.binned_fit import Sample
from catsieve.fit.likelihood import Points
from catsieve.fit.moments import MERGES

BySource = Mapping[str, Floats]  # of one part: anything by a template's bins, for each template


@dataclass(frozen=True)
class Disturbance:
    """Weights at a part's points, with which a sum is the integral over one bin's change in f."""

    source: str
    component: int
    points: Points
    weights: Floats  # bins by points


def disturbances(sample: Sample, free: Floats) -> Iterator[Disturbance]:
    mixture = sample.model.mixture
    if not mixture.has_templates:
        return
    likelihood = sample.likelihood(MERGES[-1] if len(mixture.ranges) == 1 else 1)
    points = likelihood.points
    values = sample.model.values(free)
    densities = mixture.densities(points.x, values)
    lengths = points.weights / (mixture.total(values, densities) + likelihood.cushion)
    for component, (product, own) in enumerate(mixture.split(values)):
        shares = densities[component] * lengths
        for noise in product.noise(points.x, own):
            weights = noise.changes * lengths
            # The component stays normalised on what the rows can reach.
            weights -= np.outer(weights.sum(axis=1), shares / shares.sum())
            yield Disturbance(noise.source, component, points, weights)


def pulls_on_scores(sample: Sample, free: Floats) -> dict[str, Floats]:
    """Return the change in a part's score, as free parameters by each template's bins."""
    pulls: dict[str, Floats] = {}
    for change in disturbances(sample, free):
        ratios = sample.likelihood_on(change.points).ratios(free)
        by_free = weighted_sum(sample.model.jacobian(free).T, ratios)
        size = sample.model.values(free)[change.component] / sample.unit
        pull = outer_sum(by_free, change.weights) * size
        pulls[change.source] = pulls.get(change.source, 0) + pull
    return pulls


def own_and_common(by_part: Sequence[BySource], size: int) -> tuple[Floats, Floats]:
    """Sort the pulls on vectors of up to this size by whether several parts have their template.

    Return the covariance that each part has from its own templates, and the pulls of the others,
    as parts by the vector by all their bins.
    """
    users = Counter(source for pulls in by_part for source in pulls)
    own = np.zeros((len(by_part), size, size))
    common: dict[str, Floats] = {}
    for at, pulls in enumerate(by_part):
        for source, pull in pulls.items():
            rows, bins = pull.shape
            if users[source] == 1:
                own[at, :rows, :rows] += pull @ pull.T
            else:
                common.setdefault(source, np.zeros((len(by_part), size, bins)))[at, :rows] = pull
    return own, np.concatenate([np.empty((len(by_part), size, 0)), *common.values()], axis=2)
