"""Crowding: how each band's rate follows the number of rows in the pixel.

A survey with so many fibres in a field, or a detector that confuses close sources, selects less
where the parent is dense. The effect is a line in the logarithm of that number, with a few bends.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints, look_up
from catsieve.cube.noise import Noise
from catsieve.prior import hyperparameters as hyper
from catsieve.prior.ripples import BandSums

_FEATURES = 1 + len(hyper.CROWDING_QUANTILES)
_KIND = np.minimum(np.arange(_FEATURES), 1)  # the line and the bends each have one variance


@dataclass(frozen=True)
class Crowding:
    ids: Ints  # of the occupied pixels of the ripples' order, rising
    rows: Floats
    coefficients: Floats  # bands by features
    covariances: Floats  # bands by features by features
    variances: Floats  # of the prior, for each kind of feature

    @classmethod
    def none(cls, ids: Ints, rows: Floats) -> Self:
        coefficients = np.zeros((1, _FEATURES))
        covariances = np.zeros((1, _FEATURES, _FEATURES))
        return cls(ids, rows, coefficients, covariances, np.square(hyper.CROWDING_SPREADS))

    def with_copy_of(self, band: int) -> Self:
        """Return the effect with one more band, which starts as this one is."""
        bands = [*range(len(self.coefficients)), band]
        coefficients = self.coefficients[bands]
        return replace(self, coefficients=coefficients, covariances=self.covariances[bands])

    @cached_property
    def _features(self) -> Floats:
        """Pixels by features, and last a row of zeros for any pixel that is empty."""
        logs = np.log(self.rows)
        knots = np.quantile(logs, hyper.CROWDING_QUANTILES)
        features = np.column_stack([logs, np.abs(logs[:, None] - knots)])
        # The curves hold the mean.
        features -= np.average(features, axis=0, weights=self.rows)
        return np.vstack([features, np.zeros(_FEATURES)])

    def _features_of(self, ids: Ints) -> Floats:
        return self._features[look_up(self.ids, ids)]

    def at(self, ids: Ints) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the effect, pixels by bands."""
        features = self._features_of(ids)
        means = np.einsum("pf,bf->pb", features, self.coefficients)
        return means, np.einsum("pf,bfg,pg->pb", features, self.covariances, features)

    def fitted(self, residuals: BandSums) -> Self:
        """Take a Newton step in the coefficients, and one in their variances."""
        features = self._features_of(residuals.ids)
        precisions = 1 / self.variances[_KIND]
        information = np.einsum("pb,pf,pg->bfg", residuals.curvatures, features, features)
        covariances = np.linalg.inv(information + np.diag(precisions))
        score = residuals.slopes.T @ features - precisions * self.coefficients
        step = np.einsum("bfg,bg->bf", covariances, score)
        coefficients = self.coefficients + hyper.CROWDING_BOLDNESS * step

        # As for the curves: Σw² over the number of coefficients that the data determine.
        determined = 1 - np.einsum("bff->bf", covariances) * precisions
        squares = np.bincount(_KIND, np.sum(coefficients**2, axis=0))
        counts = np.bincount(_KIND, np.sum(determined, axis=0))
        variances = np.clip(squares / (counts + 1e-9), *hyper.CROWDING_VARIANCE_RANGE)
        return replace(
            self, coefficients=coefficients, covariances=covariances, variances=variances
        )

    def errors(self, ids: Ints, bands: Ints, noise: Noise) -> Floats:
        """Return draws of the error of the effect in some cells, cells by draws."""
        errors = np.empty((len(ids), noise.draws))
        for band, covariance in enumerate(self.covariances):
            root = np.linalg.cholesky(covariance + 1e-14 * np.eye(_FEATURES))
            drawn = root @ noise.of(f"band {band}").normal(np.arange(_FEATURES))
            errors[bands == band] = np.einsum(
                "cf,fd->cd", self._features_of(ids[bands == band]), drawn
            )
        return errors
