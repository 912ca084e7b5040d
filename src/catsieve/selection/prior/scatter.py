"""Learning θ, the scatter of pixels about their parents, for each order and bin.

For two sibling pixels with rates x and y from n and m rows, (x − y)² has the expectation
q (a + θ b), with a = 1/n + 1/m and b = 2 − a, and (x + y)/2 − xy has the expectation q. Weighting
the difference as the Gaussian marginal likelihood does gives that likelihood's score for θ, which
stays unbiased for counts as small as two.
"""

from itertools import combinations

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.sparse import Cube
from catsieve.selection.prior.across_bins import Neighbours
from catsieve.selection.prior.tree import parents

MOST = 0.9
_GRID = np.geomspace(1e-6, MOST, 70)
_FALL, _FREEDOM = np.log(0.6), 1.0  # of ln θ from one order to the next, before any data


def evidence(level: Cube, scatter: Floats, order: int) -> Floats:
    """Return, by bin, the sums whose ratio estimates θ, and the variance of the first."""
    bins = scatter.shape[1]
    groups, where, sizes = np.unique(parents(level.keys, bins, order), False, True, True)
    # An only child says nothing of the scatter, and nor do single rows.
    telling = (sizes > 1) & (np.bincount(where, level.sums["n"], len(groups)) > sizes)
    kept = telling[where]
    found, place = groups[telling] % bins, (np.cumsum(telling) - 1)[where[kept]]
    siblings = 4 if order else 12
    n, k = np.zeros((2, siblings, len(found)))
    child = level.keys[kept] // bins % siblings
    n[child, place], k[child, place] = level.sums["n"][kept], level.sums["k"][kept]
    inverse, theta = 1 / np.maximum(n, 1), scatter[order, found]
    rate, excess, slope = k * inverse, *np.zeros((2, len(found)))
    for i, j in combinations(range(siblings), 2):
        a = inverse[i] + inverse[j]
        weight = np.where(n[i] * n[j] > 0, (2 - a) / (a + theta * (2 - a)) ** 2, 0)
        q = (rate[i] + rate[j]) / 2 - rate[i] * rate[j]
        excess += weight * ((rate[i] - rate[j]) ** 2 - q * a)
        slope += weight * q * (2 - a)
    members = sizes[telling]
    excess, slope = excess / members, slope / members
    noise = (excess - theta * slope) ** 2
    return np.array([np.bincount(found, sums, bins) for sums in (excess, slope, noise)])


def learn(sums: Floats, scatter: Floats, rates: Floats, neighbours: Neighbours) -> Floats:
    """Return θ by order and bin, from each order's `evidence` at the last `scatter`."""
    excess, slope, noise = np.moveaxis(sums, 1, 0)
    # A shift of the odds, the same in each bin, gives a θ in proportion to p (1 − p).
    along = 4 * rates * (1 - rates) + 0.02
    slope_all = np.maximum(slope.sum(axis=1), 1e-30)
    # A few groups can show no noise by chance, so the model's own figure is a floor.
    variance = np.maximum(noise.sum(axis=1), slope_all / 8)
    trust = (slope_all / variance)[:, None]

    def by_order(along: Floats) -> Floats:
        scale = np.maximum((slope * along).sum(axis=1), 1e-30)
        return _posterior(excess.sum(axis=1) / scale, np.sqrt(variance) / scale)[:, None]

    def seen_and_expected(theta: Floats) -> Floats:
        """Return what each bin says of θ over `theta`, as a ratio of amounts of information."""
        return trust * theta * np.array([excess, theta * slope])

    along = along * neighbours.ratio(*seen_and_expected(by_order(along) * along).sum(axis=1))
    theta = by_order(along) * along
    own = [neighbours.ratio(*pair) for pair in seen_and_expected(theta).swapaxes(0, 1)]
    # A bin that clearly scatters more than its neighbours is not held to their θ.
    least = (excess - 3 * np.sqrt(np.maximum(noise, slope / 8))) / np.maximum(slope, 1e-30)
    return np.minimum(np.maximum(theta * own, least), MOST)


def _posterior(estimates: Floats, errors: Floats) -> Floats:
    """Return each order's θ, given them all: ln θ takes a random walk down the orders."""
    fits = (
        -0.5
        * (
            (_GRID - np.clip(estimates, -3 * errors, MOST)[:, None])
            / np.hypot(errors[:, None], 0.1 * _GRID)
        )
        ** 2
    )
    fits = np.exp(fits - fits.max(axis=1, keepdims=True)) + 1e-100
    steps = (np.log(_GRID) - np.log(_GRID)[:, None] - _FALL) / _FREEDOM
    walk = (1 + steps**2 / 4) ** -2.5  # Student's t, since structure may sit at one scale
    walk /= walk.sum(axis=1, keepdims=True)
    down, up = [(_GRID > 1e-4) + 1e-3], [np.ones(len(_GRID))]
    for first, last in zip(fits[:-1], fits[:0:-1], strict=True):
        down.append((down[-1] * first) @ walk / (down[-1] @ first))
        up.insert(0, walk @ (up[0] * last) / (up[0] @ last))
    weights = np.array(down) * fits * np.array(up)
    return (weights @ np.sqrt(_GRID) / weights.sum(axis=1)) ** 2  # √θ is what sets the widths
