"""Running a `selection` section that has a `weight`."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from catsieve.analysis.base import Binding, Pending, Run
from catsieve.binding.binder import number
from catsieve.efficiency import fit_errors
from catsieve.efficiency.estimator import Weighted
from catsieve.efficiency.passes import WeightedCount
from catsieve.efficiency.record import EfficiencyRecord, LoadingsRecord, MapRecord
from catsieve.engine.reduction import Totals
from catsieve.expression.tree import Expression
from catsieve.functions.counted import Counted
from catsieve.functions.estimators import STATUSES
from catsieve.functions.stored import ShardRecord
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection import shards
from catsieve.selection.passes import CountSums
from catsieve.selection.record import SelectionRecord
from catsieve.selection.run import SelectionWork
from catsieve.selection.spec import SelectionSection
from catsieve.selection.subsamples import Subsample
from catsieve.storage.staging import Staging
from catsieve.sweights.fitting import JobFits
from catsieve.sweights.histograms import BinnedVariable
from catsieve.sweights.run import Assumption, Condition, SWeightsWork
from catsieve.sweights.weighting import Weighting


class EfficiencyWork(SelectionWork):
    title = "Efficiency map"

    def __init__(self, section: SelectionSection, weight: str, binding: Binding) -> None:
        self._weight = binding.binder.expression(weight, ("selection", "weight"), number)
        super().__init__(section, binding)
        sweights = binding.earlier.get(SWeightsWork)
        self._has_sweights = bool(sweights and sweights.is_in(self._weight))
        if sweights and self._has_sweights:
            self._rely_on(sweights)

    def _rely_on(self, sweights: SWeightsWork) -> None:
        """Tell the fit what this map assumes of its weights, and which rows to fit apart."""
        for keys, expression in self.variables():
            sweights.refuse_dependent(expression, ("selection", *keys))
        for axis in self.locator.grid.axes:
            binned = BinnedVariable(axis, self.locator.axes[axis.name])
            sweights.assumptions.append(Assumption(binned, in_map=True))
        is_fitted_apart = self.section.shapes == "separate"
        for subsample in self.subsamples:
            prepare = partial(self._condition, subsample)
            sweights.conditions[subsample.name] = Condition(prepare, is_fitted_apart)

    def _condition(self, subsample: Subsample, staging: Staging) -> Expression:
        return self.prepared(subsample, staging).condition(staging)

    @property
    def expressions(self) -> list[Expression | None]:
        return [*super().expressions, self._weight]

    def start(self, run: Run) -> Pending[SelectionRecord]:
        plain_count = self.count(run)
        weightings = {}
        if self._has_sweights and (fits := run.earlier.get(JobFits)):
            for name in self.section.subsamples:
                weightings[name] = Weighting.of(self._weight, fits.by_side.get(name, fits.main))
        count = WeightedCount(**vars(plain_count), weight=self._weight, weightings=weightings)

        def finish(totals: Totals) -> MapRecord:
            counts = self.finish(run, count, totals[count])
            loadings = self._store_loadings(run, weightings, totals[count]) if weightings else None
            record = MapRecord(**dict(counts), loadings=loadings, efficiencies={})
            efficiencies = {
                name: _efficiency(
                    Weighted.of_job(self.locator.grid, record, run.staging.result, name)
                )
                for name in self.section.subsamples
            }
            return record.model_copy(update={"efficiencies": efficiencies})

        return Pending([count], finish)

    def _store_loadings(
        self, run: Run, weightings: Mapping[str, Weighting], sums: CountSums
    ) -> LoadingsRecord:
        layouts = {name: weighting.influence.layout for name, weighting in weightings.items()}
        parts = next(iter(layouts.values())).parts
        run.staging.make(fit_errors.FOLDER)
        planned = shards.plan(sums.outlines[fit_errors.FOLDER], self.locator.grid, parts)
        merged = run.engine.each("Merging", partial(_merge_loadings, run.staging), planned)
        return LoadingsRecord(layouts=layouts, shards=merged)


def _merge_loadings(staging: Staging, shard: shards.Shard) -> ShardRecord:
    return shards.merge(staging, fit_errors.FOLDER, shard)[0]


def _efficiency(estimator: Weighted) -> EfficiencyRecord:
    as_one_cell = Counted("", estimator.cube.grid, estimator).only()
    whole = as_one_cell.in_cells(np.zeros(1, np.int64), ONE_SIGMA)
    figures = {name: whole[name].item() for name in ("mean", "low", "high")}
    statuses = (estimator.describe(shard.keys, None)["status"] for shard in estimator.cube)
    return EfficiencyRecord(
        **{name: None if math.isnan(figure) else figure for name, figure in figures.items()},
        unphysical_cells=sum(int(np.sum(s == STATUSES.index("unphysical"))) for s in statuses),
    )
