"""The fits behind one subsample's map: of the rows that pass and that fail, in each cell."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from catsieve.cube.grid import Grid
from catsieve.engine.engine import Engine
from catsieve.errors import FitError
from catsieve.fit.algebra import yield_covariance
from catsieve.fit.binned_fit import Sample, fit_binned, merge_for
from catsieve.fit.cushion import Cushion
from catsieve.fit.likelihood import Points
from catsieve.fit.linked import LinkedFit, Linking, fit_linked
from catsieve.fit.maximum import Maximum
from catsieve.fit.model import Free, Model
from catsieve.fit.moments import Binned
from catsieve.fit.parameters import Role
from catsieve.fit.parts import FEWEST_ROWS, with_share_of_constraints
from catsieve.fit.sides import Part
from catsieve.sweights.fit_passes import ExactSums
from catsieve.sweights.fitting import FittedWeights, JobFit
from catsieve.sweights.models import BoundModel, Models
from catsieve.sweights.observable import Observable
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.supplier import WeightSupplier
from catsieve.sweights.weigher import Basis, Weigher, Weighers

_UNDETERMINED = "the map's rows do not determine its shapes. Fix some parameters."
_BINS_IN_A_WIDTH = 16
_ROWS_FOR_SIGNED_SUMS = 500  # of a part, below which negative weights may make V⁻¹ singular
_ROWS_FOR_A_UNIT = 30  # of a cell, from which it has its own typical weight


@dataclass(frozen=True)
class MapFit:
    grid: Grid
    models: Sequence[Models]  # by side
    linking: Linking
    linked: LinkedFit
    weights: FittedWeights


@dataclass(frozen=True)
class MapFitter:
    section: SWeightsSection
    models: Sequence[BoundModel]  # by side
    own_components: Sequence[str]  # of the rows that fail

    @property
    def grid(self) -> Grid:
        return self.models[0].parting.grid

    def fit(self, engine: Engine, main: JobFit, observable: Observable, binned: Binned) -> MapFit:
        """Take the job's own fit as a start, and the rows by `Part`."""
        models = [bound.scanned(engine, main.models.supports) for bound in self.models]
        parts = binned.parts()
        with engine.timed("Fitting the map"):
            pooled = [_with_free_yields(own.of(None, side)) for side, own in enumerate(models)]
            linking = self._linking(main, pooled, reduce(add, parts[::2]))
            samples = _samples(models, parts, pooled, linking)
            start = np.array([*[1.0] * len(self.section.components), *linking.start_of(1)])
            merge = merge_for(pooled[1], start, _BINS_IN_A_WIDTH)
            try:
                linked = fit_linked(self.grid, samples, linking, merge)
            except np.linalg.LinAlgError as error:
                raise FitError(_UNDETERMINED) from error
            if linked is None:
                raise FitError(
                    "the shapes give some of the map's rows no density. Narrow the range, or give "
                    "the components under `failing` start values."
                )
            curvature = linked.maximum.curvature
            assert curvature.of_rows is not None
            if not np.isfinite(curvature.own + curvature.of_rows).all():
                raise FitError(_UNDETERMINED)
            weighers = self._weighers(linked.maximum, merge)
        engine.checkpoints.depend_on(*linked.maximum.free)
        weights = FittedWeights(linked.maximum, WeightSupplier(observable, weighers))
        return MapFit(self.grid, models, linking, linked, weights)

    def _linking(self, main: JobFit, pooled: Sequence[Model], failing: Binned) -> Linking:
        typical = np.median(main.fit.result.free, axis=0)
        starts = dict(zip(main.models.pooled.free, typical.tolist(), strict=True))
        shared = self.section.shared_names()
        keys: list[list[str]] = [[], []]
        common = set()
        for side, model in enumerate(pooled):
            for parameter in model.free_parameters:
                if parameter.role is Role.YIELD:
                    continue
                is_own = side == 0 and parameter.name.partition(".")[0] in self.own_components
                is_own = is_own and parameter not in model.mixture.extras
                keys[side].append(_own_key(parameter.name) if is_own else parameter.name)
                if parameter.name in shared or model.free[parameter.name].is_constrained:
                    common.add(keys[side][-1])
        if self.own_components:
            own = _own_starts(pooled[0], failing, starts)
            starts |= {_own_key(name): start for name, start in own.items()}
        widths = [
            own.name for own in pooled[1].free_parameters if own.role in (Role.WIDTH, Role.BLUR)
        ]
        return Linking(keys, starts, common, widths)

    def _weighers(self, maximum: Maximum, merge: int) -> Weighers:
        weighers = {}
        for number, sample, free in maximum.each():
            model = sample.model
            basis = Basis(
                model.mixture, model.values(free), self.section.cows, False, sample.cushion
            )
            points = sample.likelihood(merge).points
            if points.weights.min() < 0 and sample.binned.rows < _ROWS_FOR_SIGNED_SUMS:
                points = _expected_points(basis)
            x = points.x[0] if len(points.x) == 1 else points.x
            sums = ExactSums.zero(1, basis)
            sums.add(0, basis, x, points.weights, "the catalog")
            weighers[number] = Weigher(basis, yield_covariance(sums.basis[0], basis.owners))
        return Weighers(weighers)


def _expected_points(basis: Basis) -> Points:
    """Return points over which a sum is its own expectation, and so is regular."""
    x, lengths = basis.mixture.nodes()
    totals = basis.total(x, basis.mixture.densities(x, basis.values))
    return Points(x[:, totals > 0], (lengths * totals)[totals > 0])


def _own_key(name: str) -> str:
    return f"{name} of the rows that fail"


def _with_free_yields(model: Model) -> Model:
    yields = model.mixture.names[: len(model.mixture.components)]
    return model.changed(dict.fromkeys(yields, Free()))


def _own_starts(model: Model, failing: Binned, known: Mapping[str, float]) -> dict[str, float]:
    """Return starts from a fit of all the rows that fail, or from their histogram if that fails."""
    sample = Sample(model, failing, failing.histogram.unit)
    with np.errstate(all="ignore"):
        guesses = sample.starts()
    like_pass = [known.get(name, guess) for name, guess in zip(model.free, guesses[0], strict=True)]
    is_given = [setting.start is not None for setting in model.free.values()]
    start = np.clip(np.where(model.is_yield | is_given, guesses[0], like_pass), *model.bounds)
    if failing.rows >= FEWEST_ROWS * len(start):
        with suppress(FitError):
            start = fit_binned(sample, [start, *guesses]).free[0]
    return dict(zip(model.free, start.tolist(), strict=True))


def _samples(
    models: Sequence[Models], parts: Sequence[Binned], pooled: Sequence[Model], linking: Linking
) -> dict[int, Sample]:
    """Return both sides of each cell that has any row."""
    count = len(pooled[0].mixture.components)
    cushions = [
        Cushion.of(model.mixture, model.values(np.array([*[1.0] * count, *linking.start_of(side)])))
        for side, model in enumerate(pooled)
    ]
    usual_unit = reduce(add, parts).histogram.unit
    by_cell = (
        parts[Part(cell, 0).number] + parts[Part(cell, 1).number] for cell in range(len(parts) // 2)
    )
    units = {
        cell: both.histogram.unit if both.rows >= _ROWS_FOR_A_UNIT else usual_unit
        for cell, both in enumerate(by_cell)
        if both.rows
    }
    if not units:
        raise FitError("no row of the fit lies in the map. Check `where` and the axes.")
    samples = {}
    for cell, unit in units.items():
        for side, own in enumerate(models):
            model = _with_free_yields(own.of(cell, side))
            is_constrained = [setting.is_constrained for setting in model.free.values()]
            model = with_share_of_constraints(model, is_constrained, len(units))
            number = Part(cell, side).number
            cushion = cushions[side].fitting(parts[number].histogram, unit)
            samples[number] = Sample(model, parts[number], unit, cushion)
    return samples
