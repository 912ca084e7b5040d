"""The best parameters of some parts, with their errors, whichever way they were fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsieve.arrays import Floats
from catsieve.fit.binned_fit import Sample
from catsieve.fit.curvature import Covariance, Curvature
from catsieve.fit.goodness import Residuals
from catsieve.fit.template_noise import own_and_common, pulls_on_scores


@dataclass(frozen=True)
class Maximum:
    numbers: Sequence[int]  # of the parts
    samples: Sequence[Sample]
    free: Sequence[Floats]
    curvature: Curvature  # a part with fewer parameters than another has zeros after its own

    def each(self) -> Iterator[tuple[int, Sample, Floats]]:
        return zip(self.numbers, self.samples, self.free, strict=True)

    @cached_property
    def residuals(self) -> list[Residuals]:
        """How each part's histogram departs from its fitted model."""
        return [
            Residuals.of(sample.model.mixture, sample.model.values(free), sample.binned.histogram)
            for _, sample, free in self.each()
        ]

    @cached_property
    def covariance(self) -> Covariance:
        """That of the free parameters: from the rows, from any prior, and from any templates."""
        curvature = self.curvature
        covariance = self._from_rows()
        by_part = [pulls_on_scores(sample, free) for _, sample, free in self.each()]
        if not any(by_part):
            return covariance
        own, common = own_and_common(by_part, curvature.own.shape[1])
        return covariance + curvature.covariance(own) + curvature.from_pulls(common)

    def _from_rows(self) -> Covariance:
        curvature = self.curvature
        if curvature.of_rows is None and all(sample.binned.is_even for sample in self.samples):
            return curvature.covariance()
        noise = np.zeros_like(curvature.own)
        for matrix, (_, sample, free) in zip(noise, self.each(), strict=True):
            matrix[: len(free), : len(free)] = sample.noise().information(free)
            if curvature.of_rows is not None:
                matrix[: len(free), : len(free)] -= np.diag(sample.model.constraints[1])
        if curvature.of_rows is None:
            return curvature.covariance(noise)
        # The inverse Hessian is right for the prior's share. Only the rows' share is replaced.
        return curvature.covariance() + curvature.covariance(noise - curvature.of_rows)

    def errors(self, at: int) -> Floats:
        """Return those of all the parameters of one part."""
        free = self.free[at]
        jacobian = self.samples[at].model.jacobian(free)
        covariance = self.covariance.of_part(at)[: len(free), : len(free)]
        return np.sqrt(np.maximum(np.diag(jacobian @ covariance @ jacobian.T), 0))

    def parameters_spent(self, at: int) -> float:
        """Return how many parameters a part's own rows determine, if a prior links the parts."""
        assert self.curvature.of_rows is not None
        return float(np.sum(self._inverse_hessian.of_part(at) * self.curvature.of_rows[at]))

    @cached_property
    def _inverse_hessian(self) -> Covariance:
        return self.curvature.covariance()
