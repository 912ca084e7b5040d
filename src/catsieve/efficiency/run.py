"""Running a `selection` section that has a `weight`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from catsieve.analysis.base import Binding, FirstScan, Pending, Run
from catsieve.binding.binder import number
from catsieve.catalog.files import File
from catsieve.efficiency import fit_errors, from_bins
from catsieve.efficiency.diagnostics import MapDiagnostics
from catsieve.efficiency.estimator import Weighted
from catsieve.efficiency.fitting import MapFit, MapFitter
from catsieve.efficiency.parting import MOST_CELLS, MOST_CELLS_OF_SEVERAL, cells_to_fit
from catsieve.efficiency.passes import WeightedCount
from catsieve.efficiency.record import EfficiencyRecord, LoadingsRecord, MapRecord
from catsieve.engine.reduction import Totals
from catsieve.errors import JobError
from catsieve.expression.candidates import candidates_in
from catsieve.expression.tree import Expression, Supplied, walk
from catsieve.functions.counted import Counted
from catsieve.functions.estimators import STATUSES
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection import shards
from catsieve.selection.passes import CountSums
from catsieve.selection.record import SelectionRecord
from catsieve.selection.run import SelectionWork
from catsieve.selection.spec import SelectionSection
from catsieve.selection.subsamples import Subsample
from catsieve.spec.base import Keys
from catsieve.storage.staging import Staging
from catsieve.sweights.fit_passes import Moments
from catsieve.sweights.fitting import JobFit
from catsieve.sweights.histograms import BinnedVariable
from catsieve.sweights.models import BoundModel
from catsieve.sweights.run import FollowedAxes, SWeightsWork
from catsieve.sweights.split import Parting, Split
from catsieve.sweights.weighting import Weighting


class EfficiencyWork(SelectionWork):
    title = "Efficiency map"

    def __init__(self, section: SelectionSection, weight: str, binding: Binding) -> None:
        binder = binding.binder
        self._weight = binder.expression(weight, ("selection", "weight"), number)
        super().__init__(section, binding)
        sweights = binding.earlier.get(SWeightsWork)
        self._sweights = sweights if sweights and sweights.is_in(self._weight) else None
        self._fitters: dict[str, MapFitter] = {}  # by subsample, if the map has its own fits
        self._is_weighted_twice = False
        if self._sweights is None:
            if section.failing:
                place = binder.document.place("selection", "failing", named=True)
                raise JobError(f"{place}: needs a `weight` that is made from sWeights.")
            return
        own_weight = self._sweights.observable.weight
        self._is_weighted_twice = own_weight is not None and any(
            node.signature == own_weight.signature for node in walk(self._weight)
        )
        for keys, expression in self.variables():
            self._sweights.refuse_dependent(expression, ("selection", *keys))
        if section.shapes == "separate":
            self._bind_fits(self._sweights, binding)
        else:
            self._rely_on(self._sweights)

    def _rely_on(self, sweights: SWeightsWork) -> None:
        """Tell the job's own fit what this map assumes of its weights."""
        reliance = sweights.reliance
        reliance.is_relied_on = True
        for axis in self.locator.grid.axes:
            reliance.variables.append(BinnedVariable(axis, self.locator.axes[axis.name]))
        for subsample in self.subsamples:
            reliance.conditions[subsample.name] = partial(self._condition, subsample)

    def _bind_fits(self, sweights: SWeightsWork, binding: Binding) -> None:
        sweights.reliance.has_other_fits = True
        passing = sweights.section
        failing = self.section.failing or {}
        most = MOST_CELLS_OF_SEVERAL if passing.observables else MOST_CELLS
        with binding.binder.document.at("selection", "axes"):
            grid = cells_to_fit(self.locator.grid, passing.split_grid(), most)
        variables = (binding.binder.scope.resolve(axis.name) for axis in grid.axes)
        self._split = Split(grid, tuple(variables))

        def in_job(keys: Keys) -> Keys:
            is_own = keys[0] == "components" and keys[1] in failing
            return ("selection", "failing", *keys[1:]) if is_own else ("sweights", *keys)

        for name, given in self.section.subsamples.items():
            parting = Parting(grid, name, given if isinstance(given, str) else None)
            models = [BoundModel.of(passing, binding, parting)] * 2
            if failing:
                models[0] = BoundModel.of(
                    passing.with_components(failing), binding, parting, in_job
                )
            self._fitters[name] = MapFitter(passing, models, list(failing))

    def _condition(self, subsample: Subsample, staging: Staging) -> Expression:
        return self.prepared(subsample, staging).condition(staging)

    @property
    def _models(self) -> list[BoundModel]:
        return [model for fitter in self._fitters.values() for model in fitter.models]

    @property
    def expressions(self) -> list[Expression | None]:
        return [*super().expressions, self._weight]

    @property
    def elsewhere(self) -> list[Expression | None]:
        return [used for model in self._models for used in model.expressions]

    @property
    def files(self) -> list[File]:
        return [*super().files, *(file for model in self._models for file in model.files)]

    @property
    def tables(self) -> Mapping[str, object] | None:
        numbers = {f"map {at}": model.numbers for at, model in enumerate(self._models)}
        return {name: own for name, own in numbers.items() if own} or None

    def _moments(self, run: Run) -> dict[str, Moments]:
        """Return the pass that bins the rows of each subsample's fits."""
        if not (self._fitters and self._sweights):
            return {}
        whole = self._sweights.fitter(run).first_passes()[0]
        if fitted := run.earlier.get(JobFit):  # which may have found that the values are rounded
            whole = replace(whole, support=fitted.models.supports[0])
        passes = {}
        for subsample in self.subsamples:
            split = replace(self._split, side=self._condition(subsample, run.staging))
            passes[subsample.name] = replace(
                whole, observable=replace(whole.observable, split=split)
            )
        return passes

    def first_scans(self, run: Run) -> list[FirstScan]:
        own = [FirstScan(run.catalog, moments) for moments in self._moments(run).values()]
        return [*(scan for model in self._models for scan in model.scans), *own]

    def _fit(self, run: Run, main: JobFit) -> dict[str, MapFit]:
        passes = self._moments(run)
        totals = run.engine.scan("Binning", list(passes.values()), run.catalog.chunks)
        return {
            name: self._fitters[name].fit(
                run.engine, main, summed.observable, totals[summed].binned
            )
            for name, summed in passes.items()
        }

    def start(self, run: Run) -> Pending[SelectionRecord]:
        if self._is_weighted_twice:
            run.warnings.append(
                "the sWeights include `sweights.weight` already, so `selection.weight` applies it "
                "twice. Leave it out there."
            )
        plain_count = self.count(run)
        fits: dict[str, MapFit] = {}
        weightings = {}
        if self._sweights and (main := run.earlier.get(JobFit)):
            fits = self._fit(run, main)
            for name in self.section.subsamples:
                fitted = fits[name].weights if fits else main.weights
                weightings[name] = Weighting.of(self._weight, fitted)
        diagnostics = {name: MapDiagnostics(fit) for name, fit in fits.items()}
        for own in list(diagnostics.values())[:1]:
            rows = sum(part.rows for part in own.record.parts.values())
            run.earlier.add(FollowedAxes(own.axis_tests, rows))
        count = WeightedCount(**vars(plain_count), weight=self._weight, weightings=weightings)
        reductions = [] if self._can_use_bins(fits) else [count]

        def finish(totals: Totals) -> MapRecord:
            sums = totals[count] if reductions else self._from_bins(run, fits, weightings)
            counts = self.finish(run, count, sums)
            loadings = self._store_loadings(run, weightings, sums)
            fit_records = {name: own.record for name, own in diagnostics.items()}
            record = MapRecord(**dict(counts), loadings=loadings, efficiencies={}, fits=fit_records)
            for name, own in diagnostics.items():
                run.warnings.extend(own.warnings(name))
            efficiencies = {
                name: _efficiency(
                    Weighted.of_job(self.locator.grid, record, run.staging.result, name)
                )
                for name in self.section.subsamples
            }
            return record.model_copy(update={"efficiencies": efficiencies})

        return Pending(reductions, finish)

    def _store_loadings(
        self, run: Run, weightings: Mapping[str, Weighting], sums: CountSums
    ) -> LoadingsRecord | None:
        layouts = {name: weighting.influence.layout for name, weighting in weightings.items()}
        parts = max((layout.parts for layout in layouts.values()), default=1)
        merged = self.merged(run, sums, fit_errors.FOLDER, parts)
        return None if merged is None else LoadingsRecord(layouts=layouts, shards=merged)

    def _can_use_bins(self, fits: Mapping[str, MapFit]) -> bool:
        if not (fits and self._sweights and isinstance(self._weight, Supplied)):
            return False
        observable = self._sweights.observable
        if observable.count or candidates_in(observable.expressions):
            return False
        are_conditions = all(isinstance(own, str) for own in self.section.subsamples.values())
        is_nested = from_bins.is_made_of_parts(self.locator.grid, self._split.grid)
        return are_conditions and is_nested and all(map(from_bins.are_fine_enough, fits.values()))

    def _from_bins(
        self, run: Run, fits: Mapping[str, MapFit], weightings: Mapping[str, Weighting]
    ) -> CountSums:
        cubes = from_bins.cubes(self.locator.grid, fits, weightings)
        outlines = {
            folder: [shards.spill(cube, run.staging, folder, 0)] for folder, cube in cubes.items()
        }
        totals = {name: sums.sum().item() for name, sums in cubes[shards.FOLDER].sums.items()}
        first = next(iter(self._moments(run).values()))
        rows = run.engine.reduce("Binning", first, run.catalog.chunks).counts
        return CountSums(rows, totals, [], outlines, {name: {} for name in fits})


def _efficiency(estimator: Weighted) -> EfficiencyRecord:
    as_one_cell = Counted("", estimator.cube.grid, estimator).only()
    whole = as_one_cell.in_cells(np.zeros(1, np.int64), ONE_SIGMA)
    figures = {name: whole[name].item() for name in ("mean", "low", "high")}
    statuses = (estimator.describe(shard.keys, None)["status"] for shard in estimator.cube)
    return EfficiencyRecord(
        **{name: None if math.isnan(figure) else figure for name, figure in figures.items()},
        unphysical_cells=sum(int(np.sum(s == STATUSES.index("unphysical"))) for s in statuses),
    )
