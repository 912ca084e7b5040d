"""Fitting a model to the binned moments of one observable, from starts that the data give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from catsieve.arrays import Floats
from catsieve.errors import FitError
from catsieve.fit.cushion import Cushion
from catsieve.fit.likelihood import Likelihood, Points
from catsieve.fit.maximise import FitResult, SpikeError, approach, settle
from catsieve.fit.model import Model
from catsieve.fit.moments import MERGES, SIDES, Binned
from catsieve.fit.parameters import Role
from catsieve.fit.shapes.base import BINS
from catsieve.fit.signed import with_negative_yields
from catsieve.fit.starts import starts

_MANY_ROWS = 100_000
_BINS_IN_A_WIDTH = 128
_TOP_ROWS = 6  # between which the end of a density is looked for


@dataclass(frozen=True)
class Sample:
    """A model, and the rows to fit it to."""

    model: Model
    binned: Binned
    unit: float  # the weight of a typical row
    cushion: Cushion | None = None

    def likelihood(self, merge: int = 1) -> Likelihood:
        points = self.binned.points(merge)
        return self.likelihood_on(points + self.cushion.points if self.cushion else points)

    def likelihood_on(self, points: Points) -> Likelihood:
        cushion = self.cushion.density(points.x) if self.cushion else 0.0
        return Likelihood(self.model, points, self.unit, cushion)

    def noise(self) -> Likelihood:
        """Return the likelihood on points of u², whose information is the score's covariance."""
        return replace(self.likelihood_on(self.binned.squares()), unit=self.unit**2)

    def starts(self) -> list[Floats]:
        return starts(self.model, self.binned.histogram)


def fit_binned(sample: Sample, first_tries: Sequence[Floats]) -> FitResult:
    """Return the best of the maxima that some starts lead to."""
    model = sample.model
    is_width = [parameter.role is Role.WIDTH for parameter in model.free_parameters]
    with np.errstate(all="ignore"):
        if not model.free:
            return settle([sample.likelihood()], np.empty((1, 0)))
        ends = []
        for start in first_tries:
            end = approach(sample.likelihood(merge_for(model, start)), start)
            # A sum fits as well with its parts swapped, so the order of the starts breaks the tie.
            swapped = np.any(np.argsort(start[is_width]) != np.argsort(end[is_width]))
            ends.append((end, swapped))
        fine = sample.likelihood(min(_last_merge(sample, end) for end, _ in ends))
        trials = [(fine.cost(end) + 0.1 * swapped, end) for end, swapped in ends]
        spikes = []
        for _, trial in sorted(trials, key=lambda pair: pair[0]):
            near = approach(sample.likelihood(merge_for(model, trial, 64)), trial)
            last = sample.likelihood(_last_merge(sample, near))
            near = min([near, *_other_ends(last, near)], key=last.cost)
            try:
                return with_negative_yields(settle([last], near[np.newaxis]))
            except SpikeError as error:
                spikes.append(FitError(str(error)))
    raise spikes[0]


def _last_merge(sample: Sample, free: Floats) -> int:
    """Many rows under a wide, smooth peak need not the finest bins. V⁻¹ is checked on those."""
    mixture = sample.model.mixture
    roles = {parameter.role for parameter in mixture.parameters}
    is_smooth = Role.WIDTH in roles and Role.END not in roles and not mixture.has_templates
    if sample.binned.rows < _MANY_ROWS or len(mixture.ranges) > 1 or not is_smooth:
        return 1
    return merge_for(sample.model, free, _BINS_IN_A_WIDTH)


def _other_ends(fine: Likelihood, free: Floats) -> Iterator[Floats]:
    """Yield fits with a free end in each gap among the highest rows.

    The likelihood has a cliff wherever the end passes a row, so each gap has its own maximum.
    """
    for at, parameter in enumerate(fine.parameters):
        if parameter.role is Role.END:
            top = np.unique(fine.points.x[fine.points.x < free[at]])[-_TOP_ROWS:]
            above = np.unique(fine.points.x[fine.points.x >= free[at]])[:_TOP_ROWS]
            rows = np.concatenate([top, above])
            highest = max(rows[-1], fine.points.x.max()) + np.ptp(top) / _TOP_ROWS
            for end in [*(rows[:-1] + 0.7 * np.diff(rows)), highest]:
                start = np.where(np.arange(len(free)) == at, end, free)
                yield approach(fine, np.clip(start, *fine.bounds))


def merge_for(model: Model, free: Floats, across: int = 8) -> int:
    """Return how many bins to merge for a quick fit that leaves `across` of them to a width."""
    (low, high), *others = model.mixture.ranges
    if others:  # whose cells are few already
        return max(SIDES[1 + len(others)] // (50 if across <= 8 else 100), 1)
    is_width = [parameter.role is Role.WIDTH for parameter in model.mixture.parameters]
    bins = model.values(free)[is_width].min(initial=np.inf) / (high - low) * BINS
    return max((merge for merge in MERGES if across * merge <= bins), default=1)
