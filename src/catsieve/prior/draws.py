"""Draws of the whole function from a learnt prior's posterior.

Each part of the model is drawn given the means of the others. An error that several parts could
explain, such as that of the overall level, is therefore counted more than once. docs/prior.md
gives the size of that.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from catsieve.arrays import Floats, Ints
from catsieve.cube.noise import Noise
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.features import RAMPS
from catsieve.prior.model import Model
from catsieve.prior.shifts import Shifts

_VALUES_AT_ONCE = 1 << 22  # cells times draws


@dataclass(frozen=True)
class Drawing:
    model: Model
    noise: Noise

    @cached_property
    def _curve_errors(self) -> Floats:
        """Those of the amounts, slots by ramps by draws."""
        errors = self.model.learnt.curve_errors
        slots, features = errors.features.shape
        feature_noise = self.noise.of("features").normal(np.arange(features))
        return errors.amounts(feature_noise, self.noise.of("slots").normal(np.arange(slots)))

    def rates(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Floats:
        """Return the rates of sorted keys of one shard, keys by draws. NaN is far from any data."""
        drawn = np.full((len(keys), self.noise.draws), np.nan)
        at_once = max(_VALUES_AT_ONCE // self.noise.draws, 1)
        for start in range(0, len(keys), at_once):
            part = slice(start, start + at_once)
            for places, shifts in self.model.branches(shard, keys[part], n[part], k[part]):
                drawn[part][places] = self._rates(shifts, keys[part][places])
        return drawn

    def _logits(self, shifts: Shifts) -> Floats:
        """Return what the curves, the shifts and the offsets give each cell, cells by draws."""
        settings = shifts.settings
        cells = shifts.cells
        chances = self.noise.of("shifts").uniform(shifts.layout.names)
        states = shifts.tree.draw(chances)[shifts.nodes]
        slots = cells.slots[:, None]
        table = settings.cell_table(cells, shifts.nodes)
        logits = settings.curves.logits[slots, states] + table.offsets[:, None]

        bands = settings.bands[cells.slots]
        ids = settings.numbering.ids(cells.pixels, settings.ripples.order)
        errors = settings.ripples.errors(cells.pixels, bands, self.noise.of("ripples"))
        errors += settings.crowding.errors(ids, bands, self.noise.of("crowding"))
        for index, ramp in enumerate(RAMPS):
            errors += self._curve_errors[cells.slots, index] * ramp[states]

        # Where no row was chosen, Laplace's Gaussian is far too wide on the upper side.
        variances = settings.curves.variances[slots, states] + table.offset_variances[:, None]
        errors *= np.sqrt(
            hyper.MOST_DRAWN_VARIANCE / np.maximum(variances, hyper.MOST_DRAWN_VARIANCE)
        )
        # A symmetric error in the logit would raise the mean of a rare outcome.
        skew = np.minimum(variances, hyper.MOST_DRAWN_VARIANCE) * (expit(logits) - 0.5)
        return logits + errors + skew

    def _rates(self, shifts: Shifts, keys: Ints) -> Floats:
        residuals = self.model.learnt.residuals
        held_out = shifts.held_out(residuals.least_rate)
        odds = np.exp(self._logits(shifts))
        scatter = residuals.scatter[held_out.classes, None]
        alpha = (1 + odds) / scatter
        beta = (1 + 1 / odds) / scatter

        # Some draws leave the prediction for a rung of the ladder.
        bounds = np.cumsum(residuals.chances(held_out), axis=1)
        chances = self.noise.of("rungs").uniform(keys)
        cells, draws = np.nonzero(chances > bounds[:, :1])
        rungs = np.sum(chances[cells, draws, None] > bounds[cells, 1:-1], axis=1)
        alpha[cells, draws] = residuals.ladder.alpha[rungs]
        beta[cells, draws] = residuals.ladder.beta[rungs]

        successes = held_out.k[:, None]
        failures = held_out.n[:, None] - successes
        return self.noise.of("cells").beta(keys, alpha + successes, beta + failures)
