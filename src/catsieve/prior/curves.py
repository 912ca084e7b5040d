"""The curves: the logit of the rate in each slot, at each shift.

    logit p(slot, shift) = shift + Σ ramp(shift) · amount(slot, ramp)

The first ramp is 1. The others let the curve change its form with the shift, as it does where a
magnitude limit moves, or in a patch that follows no curve at all.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.arrays import Floats, Ints, Singles
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.features import RAMPS, blocks
from catsieve.prior.steps import SHIFTS, ZERO


@dataclass(frozen=True)
class Curves:
    amounts: Floats  # slots by ramps
    covariances: Floats  # of the amounts, slots by ramps by ramps

    @cached_property
    def logits(self) -> Singles:
        """Slots by states."""
        logits = SHIFTS + np.einsum("sr,rt->st", self.amounts, RAMPS)
        logits[:, ZERO] = -hyper.MOST_LOGIT
        return np.clip(logits, -hyper.MOST_LOGIT, hyper.MOST_LOGIT).astype(np.float32)

    @cached_property
    def variances(self) -> Singles:
        """Those of the `logits`."""
        products = (RAMPS[:, None] * RAMPS).reshape(-1, len(SHIFTS))
        covariances = self.covariances.reshape(len(self.amounts), -1)
        return np.maximum(np.einsum("sp,pt->st", covariances, products), 0).astype(np.float32)


@dataclass(frozen=True)
class CurveErrors:
    """The posterior of the amounts, in a form that can be drawn from.

    A slot's own effect takes up part of any error in the features, and has an error of its own.
    """

    features: Singles  # slots by features
    ramp_of_feature: Ints
    root: Singles  # times its transpose, the covariance of the features' coefficients
    taken_up: Floats  # the share of each ramp's error that the slot's effect undoes
    effect_spreads: Floats  # by slot

    def covariances(self) -> Floats:
        """Return those of the amounts, slots by ramps by ramps."""
        root = self.root.astype(np.float64)  # features that mimic each other nearly cancel
        covariance = root @ root.T
        covariances = np.empty((len(self.features), len(RAMPS), len(RAMPS)))
        for rows, columns in blocks(self.features, np.ones(len(covariance), np.bool_)):
            block = self.features[rows][:, columns]
            in_ramp = self.ramp_of_feature[columns, None] == np.arange(len(RAMPS))
            for ramp, own in enumerate(in_ramp.T):
                reached = block[:, own] @ covariance[np.ix_(columns[own], columns)]
                covariances[rows, ramp] = (reached * block) @ in_ramp
        kept = np.tile(np.eye(len(RAMPS)), (len(covariances), 1, 1))
        kept[:, 0] -= self.taken_up
        covariances = kept @ covariances @ kept.swapaxes(1, 2)
        covariances[:, 0, 0] += self.effect_spreads**2
        return covariances

    def amounts(self, feature_noise: Floats, slot_noise: Floats) -> Floats:
        """Return errors as slots by ramps by draws, given standard normal numbers by draws."""
        coefficients = self.root @ feature_noise
        by_ramp = [self.ramp_of_feature == ramp for ramp in range(len(RAMPS))]
        errors = np.stack([self.features[:, own] @ coefficients[own] for own in by_ramp], axis=1)
        errors[:, 0] -= np.einsum("sr,srd->sd", self.taken_up, errors)
        errors[:, 0] += self.effect_spreads[:, None] * slot_noise
        return errors
