"""Start values for a fit, from a histogram of the observable."""

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.model import Model
from catsieve.fit.moments import Histogram
from catsieve.fit.shapes.base import Guess
from catsieve.fit.support import Support

_PEAKS = 3


def starts(model: Model, histogram: Histogram) -> list[Floats]:
    """Return a few distinct starts for the free parameters. Those the job gives are kept."""
    mixture = model.mixture
    projections = histogram.projections(len(mixture.ranges))
    by_observable = [
        _guesses(_unrounded(along.weight / histogram.unit, support), support.low, support.high)
        for along, support in zip(projections, mixture.all_supports, strict=True)
    ]
    equal_yields = [histogram.weight.sum() / len(mixture.components)] * len(mixture.components)
    distinct: dict[bytes, Floats] = {}
    # The first guesses along each observable go together, and so do the last.
    for guesses in (
        *zip(*(along[:-1] for along in by_observable), strict=False),
        [along[-1] for along in by_observable],
    ):
        values = equal_yields + [
            value
            for component in mixture.components.values()
            for value in component.starts(guesses)
        ]
        given = zip(model.places, model.free.values(), strict=True)
        start = np.clip(
            [values[at] if f.start is None else f.start for at, f in given], *model.bounds
        )
        distinct[start.tobytes()] = start
    return list(distinct.values())


def _unrounded(counts: Floats, support: Support) -> Floats:
    """Spread the rows at each rounded value over its step, or each would look like a peak."""
    if (lattice := support.lattice) is None:
        return counts
    edges = np.linspace(support.low, support.high, len(counts) + 1)
    steps = lattice.first + lattice.step * (np.arange(lattice.count + 1) - 0.5)
    below_steps = np.interp(steps, edges, np.append(0, np.cumsum(counts)))
    at_points = np.diff(below_steps)
    seen = np.delete(np.arange(lattice.count), lattice.vetoed)
    bridged = np.interp(np.arange(lattice.count), seen, at_points[seen])
    return np.diff(np.interp(edges, steps, np.append(0, np.cumsum(bridged))))


def _guesses(counts: Floats, low: float, high: float) -> list[Guess]:
    step = (high - low) / len(counts)
    x = low + step * (np.arange(len(counts)) + 0.5)
    weights = np.maximum(counts, 0) + 1e-12
    mean = np.average(x, weights=weights)
    spread = max(np.sqrt(np.average((x - mean) ** 2, weights=weights)), 2 * step)
    # Near the exponential with this mean, from flat to steep in either direction.
    slope = (1 / (high - mean) - 1 / (mean - low)) * 1.25
    candidates = [(low + step * centre, step * width) for centre, width in peaks(counts)]
    top = x[np.searchsorted(np.cumsum(weights), 0.9995 * weights.sum())]
    return [Guess(centre, width, slope, top) for centre, width in [*candidates, (mean, spread)]]


def peaks(counts: Floats) -> list[tuple[float, float]]:
    """Return the centre and width, in bins, of the windows that most exceed both neighbours."""
    below = np.concatenate([[0], np.cumsum(counts)])
    windows = []
    for width in np.unique(np.geomspace(4, len(counts) // 3, 24).astype(int)):
        first = np.arange(0, len(counts) - 3 * width + 1, max(width // 8, 1))
        left, middle, right = np.diff(below[first + width * np.arange(4)[:, None]], axis=0)
        sides = np.maximum(left, right)
        excess = (middle - sides) / np.sqrt(np.abs(middle) + np.abs(sides) + 10)
        best = int(np.argmax(excess))
        # A window of about 3σ stands out most.
        windows.append((excess[best], first[best] + 1.5 * width, width / 3))
    distinct: list[tuple[float, float]] = []
    for _, centre, sigma in sorted(windows, reverse=True):
        if all(abs(centre - c) > 2 * s or not 1 / 3 < sigma / s < 3 for c, s in distinct):
            distinct.append((centre, sigma))
    return distinct[:_PEAKS]
