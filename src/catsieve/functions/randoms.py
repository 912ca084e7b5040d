"""Random positions that are as dense as a function."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from catsieve.arrays import Floats
from catsieve.cube.runs import DEEPEST, Runs
from catsieve.cube.sky import Frame, Sky
from catsieve.errors import JobError
from catsieve.functions.base import Function
from catsieve.functions.dense import refuse_too_large
from catsieve.functions.effective import Population
from catsieve.functions.footprint import Circles, Moc
from catsieve.functions.lookups import cuts_on_the_sky
from catsieve.functions.points import Points, Positions
from catsieve.functions.saved import factors_of

_TRIED_AT_ONCE = 1 << 18
_PATIENCE = 1 << 23  # positions, of which one must have a value


def _regions(function: Function, population: Population) -> Iterator[tuple[Runs, Frame]]:
    """Yield parts of the sky beyond each of which the function has no value."""
    yield Runs.whole_sky(), "icrs"
    for own in (factor.function for factor in factors_of(function)):
        if own.grid.sky:
            yield own.reach(), own.grid.sky.frame
        if isinstance(own.footprint, Circles):
            yield own.footprint.as_fields().reach(), "icrs"
        elif isinstance(own.footprint, Moc):
            yield own.footprint.pixels, own.footprint.frame
        for name, lookup in own.lookups.items():
            if name not in population.values and lookup.needs_every_map:
                yield from (
                    (map.reach(), map.record.form.sky.frame) for map in lookup.maps.values()
                )


def randoms(function: Function, count: Any, population: Population, seed: Any) -> Any:
    """Draw by rejection. Each trial is a member of the population, at a uniform position."""
    from astropy.coordinates import SkyCoord

    if not (isinstance(count, int | float | np.integer) and count >= 1 and count % 1 == 0):
        raise JobError(f"the number of randoms is a whole number from 1, but got {count!r}.")
    count = int(count)
    refuse_too_large(count, 100)
    counted = [factor.function for factor in factors_of(function)]
    cuts = [cut for own in counted if own.recipe for cut in cuts_on_the_sky(own.recipe, own.maps)]
    random = np.random.default_rng(seed)
    region, frame = min(_regions(function, population), key=lambda own: own[0].sky_share)
    # A trial is kept if its bar, p / u, is above every p. That ceiling rises as more are seen.
    ceiling = 0.0
    kept: list[Floats] = []  # longitudes, latitudes and bars
    tried = 0
    while sum(part.shape[1] for part in kept) < count:
        if not region.sky_share or (tried >= _PATIENCE and not ceiling):
            raise JobError(
                "the function is 0 or has no value wherever it was tried. Check the axes."
            )
        tried += _TRIED_AT_ONCE
        angles = Sky(DEEPEST).positions(region.drawn(_TRIED_AT_ONCE, random))
        members = random.choice(len(population), _TRIED_AT_ONCE, p=population.weights)
        values = {name: own.take(members) for name, own in population.values.items()}
        place = Positions(*angles, frame)
        rates = np.nan_to_num(function.mean(Points(_TRIED_AT_ONCE, place, values)))
        for cut in cuts:
            rates *= cut.at(place, _TRIED_AT_ONCE).true()
        if rates.max() > ceiling:
            ceiling = rates.max()
            kept = [part[:, part[2] > ceiling] for part in kept]
        bars = rates / (1 - random.random(_TRIED_AT_ONCE))
        kept.append(np.vstack([*angles, bars])[:, bars > ceiling])
    longitudes, latitudes, _ = np.hstack(kept)[:, :count]
    return SkyCoord(*Positions(longitudes, latitudes, frame).icrs, unit="deg")
