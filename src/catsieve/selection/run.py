"""Running the section: counting, merging the counts, and learning the prior."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from catsieve.analysis.base import Binding, Pending, Run, Work
from catsieve.catalog.files import File
from catsieve.engine.checkpoints import Memo
from catsieve.engine.reduction import Totals
from catsieve.expression.tree import Expression
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection import doubt, shards
from catsieve.selection.bind import bind_locator
from catsieve.selection.cellmap import CellMap
from catsieve.selection.columns import stored_names
from catsieve.selection.estimators import STATUSES, Estimator
from catsieve.selection.footprint import bind_footprint
from catsieve.selection.passes import Count, Counted
from catsieve.selection.priors import Pull, learn_and_store
from catsieve.selection.record import (
    EfficiencyRecord,
    LoadingsRecord,
    PriorRecord,
    SelectionRecord,
    ShardRecord,
)
from catsieve.selection.spec import SelectionSection, prior_shapes
from catsieve.selection.store import StoredCube, stored_estimators
from catsieve.selection.subsamples import Subsample, bind_subsample
from catsieve.storage.staging import Staging
from catsieve.sweights.fitting import JobFits
from catsieve.sweights.histograms import BinnedVariable
from catsieve.sweights.run import Assumption, Condition, SWeightsWork
from catsieve.sweights.weighting import Weighting

_MANY_IDS, _MANY_IDS_SHARE = 5, 0.02  # that a parent lacks
_MEASURED_ROWS = 2_000_000  # the most whose places within their bins are summed


class SelectionWork(Work[SelectionRecord]):
    uses_compiled_loops = True

    def __init__(self, section: SelectionSection, binding: Binding) -> None:
        binder, sweights = binding.binder, binding.earlier.get(SWeightsWork)
        self._section, self._where = section, binding.where
        self._weight = binder.weight(section.weight, ("selection", "weight"))
        self._subsamples = [
            bind_subsample(binder, name, given) for name, given in section.subsamples.items()
        ]
        self._footprint, self._footprint_files = None, list[File]()
        if section.sky and section.sky.footprint:
            self._footprint, self._footprint_files = bind_footprint(binder, section.sky.footprint)
        self._locator = bind_locator(binder, section, self._footprint)
        self._prepared: dict[str, Subsample] = {}
        self._has_sweights = bool(sweights and sweights.is_in(self._weight))
        if sweights and self._has_sweights:
            self._rely_on(sweights)
        units = zip(section.axes, map(binder.unit, self._locator.axes), strict=True)
        self._units = {name: unit for name, unit in units if unit}

    def _rely_on(self, sweights: SWeightsWork) -> None:
        """Tell the fit what this map assumes of its weights, and which rows to fit apart."""
        for keys, expression in self._variables():
            sweights.refuse_dependent(expression, ("selection", *keys))
        for binned in map(BinnedVariable, self._locator.grid.axes, self._locator.axes):
            sweights.assumptions.append(Assumption(binned, in_map=True))
        for subsample in self._subsamples:
            prepare = partial(self._condition, subsample)
            sweights.conditions[subsample.name] = Condition(
                prepare, self._section.shapes == "separate"
            )

    def _prepare(self, subsample: Subsample, staging: Staging) -> Subsample:
        if subsample.name not in self._prepared:
            self._prepared[subsample.name] = subsample.prepared(staging)
        return self._prepared[subsample.name]

    def _condition(self, subsample: Subsample, staging: Staging) -> Expression:
        return self._prepare(subsample, staging).condition(staging)

    def _variables(self) -> Iterator[tuple[tuple[str, ...], Expression]]:
        """Yield what decides a row's cell and its success, each with its keys in the section."""
        for subsample in self._subsamples:
            yield ("subsamples", subsample.name), subsample.expression
        for name, expression in zip(self._section.axes, self._locator.axes, strict=True):
            yield ("axes", name), expression
        for expression in self._locator.place.expressions if self._locator.place else ():
            yield ("sky",), expression

    @property
    def expressions(self) -> list[Expression | None]:
        return [self._where, self._weight, *(expression for _, expression in self._variables())]

    @property
    def files(self) -> list[File]:
        listed = [file for subsample in self._subsamples for file in subsample.files]
        return listed + self._footprint_files

    def describe(self) -> list[str]:
        grid, place = self._locator.grid, self._locator.place
        kind = "Efficiency map" if self._weight else "Selection function"
        lines = [f"{kind} of {', '.join(self._section.subsamples)}"]
        if place:
            lines.append(f"  Sky: {grid.sky}, from {place.origin}")
        return [*lines, *(f"  Axis {axis}" for axis in grid.axes), f"  Cells: {grid.size:,}"]

    def start(self, run: Run) -> Pending[SelectionRecord]:
        subsamples = [self._prepare(subsample, run.staging) for subsample in self._subsamples]
        weightings = {}
        if self._has_sweights and self._weight and (fits := run.earlier.get(JobFits)):
            for name in self._section.subsamples:
                weightings[name] = Weighting.of(self._weight, fits.by_side.get(name, fits.main))
        count = Count(
            self._where,
            self._locator,
            subsamples,
            self._weight,
            weightings,
            run.staging,
            run.catalog.rows // _MEASURED_ROWS + 1,
        )

        def finish(totals: Totals) -> SelectionRecord:
            record = self._finish(run, subsamples, totals[count])
            if weightings:
                loadings = self._store_loadings(run, weightings, totals[count])
                record = record.model_copy(update={"loadings": loadings})
            if self._weight:
                maps = stored_estimators(self._section, record, run.staging.result)
                efficiencies = {name: _efficiency(estimator) for name, estimator in maps}
                record = record.model_copy(update={"efficiencies": efficiencies})
            return record

        return Pending([count], finish)

    def _store_loadings(
        self, run: Run, weightings: Mapping[str, Weighting], counted: Counted
    ) -> LoadingsRecord:
        layouts = {name: weighting.influence.layout for name, weighting in weightings.items()}
        parts = next(iter(layouts.values())).parts
        run.staging.make(doubt.FOLDER)
        planned = shards.plan(counted.loading_outlines, self._locator.grid, parts)
        merged = run.engine.each("Merging", partial(_merge_loadings, run.staging), planned)
        return LoadingsRecord(layouts=layouts, shards=merged)

    def _finish(
        self, run: Run, subsamples: Sequence[Subsample], counted: Counted
    ) -> SelectionRecord:
        section, grid = self._section, self._locator.grid
        shapes = section.prior and prior_shapes(section.prior)
        run.staging.make(shards.FOLDER)
        fixed = dict.fromkeys(section.subsamples, shapes) if shapes else {}
        merge = partial(_merge_once, run.engine.checkpoints.memo, fixed)
        merged = run.engine.each("Merging", merge, shards.plan(counted.outlines, grid))
        entries = [entry for entry, _ in merged]
        pulls = {name: sum((by_name[name] for _, by_name in merged), Pull()) for name in fixed}
        predicted = {name: pull.predicted for name, pull in pulls.items()}
        priors: dict[str, PriorRecord] = {}
        if section.prior == "hierarchical":
            cube = StoredCube(grid, run.staging.result, entries)
            for name in section.subsamples:
                with run.engine.timed("Learning the prior"):
                    learnt = learn_and_store(run, cube, name)
                if learnt:
                    priors[name], predicted[name] = learnt

        if not counted.rows.used:
            run.warnings.append("no row lies in the grid. Check `where` and the axes.")
        for name, total in predicted.items():
            k = counted.totals[stored_names(name, weighted=False)["k"]]
            if _is_far(total, counted.rows.used, k):
                mend = "Leave `prior` out, so that it is learnt. " if fixed else ""
                mend += "`catsieve report` scores other orders and priors."
                run.warnings.append(
                    f'the probabilities of "{name}" sum to {total:,.0f} over the parent, '
                    f"where there are {k:,}: the prior pulls on cells of few rows. {mend}"
                )
        records = {s.name: s.record(run.staging, len(counted.outlines)) for s in subsamples}
        lists = {name: record for name, record in records.items() if record}
        for name, ids in lists.items():
            if ids.lacking >= max(_MANY_IDS, _MANY_IDS_SHARE * ids.distinct):
                cut = ", or `where` cuts them" if self._where else ""
                run.warnings.append(
                    f'the parent lacks {ids.lacking:,} of the {ids.distinct:,} ids of "{name}". '
                    f"They may be of another release, as Gaia DR2's differ from DR3's{cut}."
                )
        footprint = None
        if self._footprint:
            footprint = run.staging.store("footprint.npz", self._footprint.to_bytes())
        return SelectionRecord(
            rows=counted.rows,
            totals=counted.totals,
            pixels_from=self._locator.place.origin if self._locator.place else None,
            units=self._units,
            lists=lists,
            shards=entries,
            priors=priors,
            prior_dominates={name: pull.dominated for name, pull in pulls.items()},
            within=counted.within,
            efficiencies={},
            footprint=footprint,
        )


_Merged = tuple[ShardRecord, dict[str, Pull]]


def _merge_once(
    memo: Memo, priors: Mapping[str, tuple[float, float]], shard: shards.Shard
) -> _Merged:
    merge = partial(_merge, memo.staging, priors, shard)
    return memo(f"shard-{shard.index}", _Merged, merge, lambda merged: merged[:1])


def _merge(
    staging: Staging, priors: Mapping[str, tuple[float, float]], shard: shards.Shard
) -> tuple[ShardRecord, dict[str, Pull]]:
    """Write a shard and, while it is at hand, find each fixed prior's pull on it."""
    entry, cube = shards.merge(staging, shards.FOLDER, shard)
    pulls = {}
    for name, (alpha, beta) in priors.items():
        n, k = (cube.sums[stored] for stored in stored_names(name, weighted=False).values())
        pulls[name] = Pull.of(n, k, alpha, beta)
    return entry, pulls


def _merge_loadings(staging: Staging, shard: shards.Shard) -> ShardRecord:
    return shards.merge(staging, doubt.FOLDER, shard)[0]


def _efficiency(estimator: Estimator) -> EfficiencyRecord:
    whole = CellMap("", estimator).only().estimator.describe(np.zeros(1, np.int64), ONE_SIGMA)
    figures = {name: whole[name].item() for name in ("mean", "low", "high")}
    statuses = (estimator.describe(shard.keys, None)["status"] for shard in estimator.cube)
    return EfficiencyRecord(
        **{name: None if math.isnan(figure) else figure for name, figure in figures.items()},
        unphysical_cells=sum(int(np.sum(s == STATUSES.index("unphysical"))) for s in statuses),
    )


def _is_far(predicted: float, n: int, k: float) -> bool:
    """Say whether the miss is past both 3σ and a twentieth of the rarer outcome."""
    rarer = min(k, n - k) + 1
    return abs(predicted - k) > max(3 * math.sqrt(rarer), rarer / 20)
