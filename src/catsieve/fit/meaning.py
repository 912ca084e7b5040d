"""The signs that a fit which converged still means nothing."""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.mixture import Mixture
from catsieve.fit.model import Free, Model
from catsieve.fit.moments import SIDES
from catsieve.fit.shapes.base import PeakPlace

_SIGNIFICANT = 4  # σ, for a peak that was free to go anywhere
_USUAL_PLACES = 30  # widths in the range
_WIDEST = 1 / 3  # of the range; a uniform density has 0.29
_ENTANGLED = 10  # times the error that a yield would have if the shapes were known


def _range_of(mixture: Mixture, peak: PeakPlace) -> tuple[float, float]:
    keys = list(next(iter(mixture.components.values())).shapes)
    return mixture.ranges[keys.index(peak.owner.split(".")[1]) if len(keys) > 1 else 0]


def _needed_sigmas(places: float) -> float:
    """A narrow peak has more places in which to find a fluctuation."""
    return math.sqrt(_SIGNIFICANT**2 + 2 * math.log(max(places / _USUAL_PLACES, 1)))


def unresolved(mixture: Mixture, values: Floats) -> list[str]:
    """Return the peaks that are narrower than a cell of a fit in several observables."""
    cells = SIDES.get(len(mixture.ranges), np.inf)
    peaks = (peak for _, peak in mixture.peaks(values))
    return [peak.owner for peak in peaks if peak.width < np.ptp(_range_of(mixture, peak)) / cells]


def warnings_of(
    model: Model,
    values: Floats,
    errors: Floats,
    known_shapes: Floats,
    shared: Collection[str],
    significance: Callable[[str], float],
) -> Iterator[str]:
    """Yield warnings. `known_shapes` has the errors of the yields with the shapes held fixed."""
    mixture = model.mixture
    names = list(mixture.components)
    roaming = {}  # the σ that each free peak needs
    for owner in unresolved(mixture, values):
        yield (
            f'the peak "{owner}" is narrower than the cells of the fit, so the errors are rough, '
            "and independence is not tested. Narrow its range."
        )
    for component, peak in mixture.peaks(values):
        low, high = _range_of(mixture, peak)
        position, width = (model.settings.get(f"{peak.owner}.{key}") for key in ("mean", "sigma"))
        width = model.settings.get(f"{peak.owner}.sigma_low", width)
        is_searched = isinstance(position, Free) and not position.is_constrained
        if isinstance(position, Free) and not low <= peak.centre <= high:
            yield (
                f'the peak "{peak.owner}" has left the range, to {peak.centre:.4g}, so it fits '
                "only a slope. Fix its mean, or give it limits."
            )
        elif isinstance(width, Free) and peak.width > _WIDEST * (high - low):
            yield (
                f'the peak "{peak.owner}" is as wide as the range, so it is fitting background. '
                "Fix its width, or give it a `max`."
            )
        elif is_searched and f"{peak.owner}.mean" not in shared:
            roaming[component] = _needed_sigmas((high - low) / peak.width)
    for at, name in enumerate(names):
        # A peak that is far beyond its error needs no second fit.
        if name not in roaming or len(names) == 1 or values[at] > 2 * _SIGNIFICANT * errors[at]:
            continue
        if (sigmas := significance(name)) < roaming[name]:
            measured = _measured(values[at], errors[at])
            yield (
                f'the free peak "{name}" is not significant ({measured}; {sigmas:.1f}σ by the '
                "likelihood ratio), so it may sit on a fluctuation. Fix its mean and its width, "
                "or in a split make them `shared`."
            )
    inflation = np.nan_to_num(errors[: len(names)] / known_shapes)
    if inflation[at := int(np.argmax(inflation))] > _ENTANGLED:
        yield (
            f'the yield of "{names[at]}" ({_measured(values[at], errors[at])}) has '
            f"{inflation[at]:.0f} times the error that known shapes would give: one shape can "
            "swallow another. Fix or limit some of their parameters."
        )


def _measured(value: float, error: float) -> str:
    return f"{value:,.0f} ± {error:,.0f}" if np.isfinite(error) else f"{value:,.0f} rows"
