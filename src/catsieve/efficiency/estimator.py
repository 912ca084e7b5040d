"""An efficiency map as the estimator of a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.within import Within
from catsieve.efficiency.draws import Correlations
from catsieve.efficiency.fit_errors import ADDED, FitErrors, by_part
from catsieve.efficiency.intervals import WeightSums
from catsieve.efficiency.record import MapRecord
from catsieve.errors import JobError
from catsieve.functions.estimators import (
    Bayesian,
    Columns,
    Estimator,
    draws_of_rates,
    no_interval,
    status_of,
)
from catsieve.functions.pairs import Pairs, pair_sums
from catsieve.functions.stored import StoredCube
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.selection.spec import NO_POSTERIOR
from catsieve.storage.record import FolderReader, Writer


@dataclass(frozen=True)
class Weighted(Estimator):
    """`n` and `k` still count rows, but the estimate is from their weights."""

    fits: Sequence[FitErrors] = ()  # one for each sWeighted map that was added into it
    is_format_1: bool = False

    kind = "weighted"
    quantity = "efficiency"

    @classmethod
    def of_job(cls, grid: Grid, record: MapRecord, folder: Path, subsample: str) -> Self:
        read = FolderReader(folder)
        fits = []
        if record.loadings:
            layout = record.loadings.layouts[subsample]
            loadings = StoredCube(by_part(grid, layout.parts), read, record.loadings.shards)
            fits.append(FitErrors(loadings, subsample, layout))
        cube = StoredCube(grid, read, record.shards)
        pairs = [Pairs.stored(cube, record.pairs, subsample)] if record.pairs else []
        names = stored_names(subsample, weighted=True)
        return cls(cube, names, fits, record.efficiencies is None, pairs=pairs)

    def __str__(self) -> str:
        return "sums of weights, with score intervals"

    def describe(self, keys: Ints, level: float | None) -> Columns:
        sums = self.sums(keys)
        # Pairs of candidates add to the same three terms as a fit does.
        from_fits = pair_sums(self.pairs, keys)
        for fit in self.fits:
            from_fits += list(fit.at(keys, ADDED).values())
        weights = WeightSums(*(sums[name] for name in WEIGHT_SUMS), *from_fits)
        mean = weights.estimate()
        low, high = (
            weights.interval(level, may_collapse=self.is_format_1) if level else no_interval(keys)
        )
        return {
            "n": sums["n"],
            "k": sums["k"],
            "mean": mean,
            "variance": weights.variance(),
            "low": low,
            "high": high,
            "status": status_of(keys, sums["n"] == 0, ~((mean >= 0) & (mean <= 1))),
        } | sums

    @cached_property
    def _correlations(self) -> Correlations:
        cells = np.concatenate([shard.keys for shard in self.cube])
        cells = cells[~np.isnan(self.mean(cells))]
        sums = self.sums(cells)
        weights = WeightSums(*(sums[name] for name in WEIGHT_SUMS))
        c, z = zip(*(fit.combined(cells, *weights.slopes()) for fit in self.fits), strict=True)
        return Correlations.of(cells, weights.variance(), np.hstack(c), np.hstack(z))

    def draw(self, keys: Ints, noise: Noise) -> Floats:
        cells = self.describe(keys, ONE_SIGMA)
        known = ~np.isnan(cells["mean"])
        drawn = np.full((len(keys), noise.draws), np.nan)
        if known.any():
            keys = keys[known]
            normal = self._correlations.normal(keys, noise) if self.fits else noise.normal(keys)
            drawn[known] = draws_of_rates(normal, {name: own[known] for name, own in cells.items()})
        return drawn

    def plain_counts(self, action: str) -> Bayesian:
        raise JobError(f"{action} cannot take this map: {NO_POSTERIOR} Use `estimate` or `sample`.")

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> Self:
        return replace(super().onto(grid, bins), fits=[fit.onto(grid, bins) for fit in self.fits])

    def plus(self, other: Estimator) -> Self:
        total = super().plus(other)
        assert isinstance(other, Weighted)
        are_format_1 = self.is_format_1 and other.is_format_1
        return replace(total, fits=[*self.fits, *other.fits], is_format_1=are_format_1)

    def store(self, write: Writer, folder: str) -> dict[str, Any]:
        fits = [fit.store(write, f"{folder}/loadings-{at}") for at, fit in enumerate(self.fits)]
        return {"fits": [fit.model_dump() for fit in fits], "is_format_1": self.is_format_1}

    @classmethod
    def load(
        cls,
        cube: StoredCube,
        names: dict[str, str],
        settings: Mapping[str, Any],
        within: Sequence[Within | None],
    ) -> Self:
        fits = [FitErrors.stored(cube, record) for record in settings["fits"]]
        return cls(cube, names, fits, settings["is_format_1"])
