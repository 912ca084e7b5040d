"""Running the section: counting, merging the counts, and learning the prior."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from catsieve.analysis.base import Binding, Pending, Run, Work
from catsieve.catalog.files import File
from catsieve.cube.fields import Fields
from catsieve.engine.checkpoints import Memo
from catsieve.expression.tree import Expression
from catsieve.functions import pairs
from catsieve.functions.footprint import fields_to_bytes
from catsieve.functions.spec import prior_shapes
from catsieve.functions.stored import PriorRecord, ShardRecord, StoredCube
from catsieve.selection import shards
from catsieve.selection.bind import bind_place
from catsieve.selection.columns import stored_names, successes_name
from catsieve.selection.footprint import bind_fields, bind_footprint
from catsieve.selection.locator import Locator
from catsieve.selection.passes import Count, CountSums
from catsieve.selection.priors import Pull, learn_and_store
from catsieve.selection.record import IdListRecord, SelectionRecord
from catsieve.selection.spec import SelectionSection
from catsieve.selection.subsamples import Subsample, bind_subsample
from catsieve.storage.record import FolderReader
from catsieve.storage.staging import Staging

# A parent that lacks this many of a list's ids, and this share of them, gets a warning.
_MANY_IDS = 5
_MANY_IDS_SHARE = 0.02
_MEASURED_ROWS = 2_000_000  # the most whose places within their bins are summed


class SelectionWork(Work[SelectionRecord]):
    title = "Selection function"
    uses_compiled_loops = True

    def __init__(self, section: SelectionSection, binding: Binding) -> None:
        binder = binding.binder
        self.section = section
        self._where = binding.where
        self.subsamples = [
            bind_subsample(binder, name, given) for name, given in section.subsamples.items()
        ]
        self._footprint = None
        self._footprint_files: list[File] = []
        if section.sky and section.sky.footprint:
            self._footprint, self._footprint_files = bind_footprint(binder, section.sky.footprint)
        fields = None
        self._field_files: list[File] = []
        if section.sky and section.sky.fields:
            fields, self._field_files = bind_fields(binder, section.sky)
        with binder.document.at("selection"):
            grid = section.grid(fields)
        place = None
        if section.sky:
            place = bind_place(binder, section.sky, takes_pixels=not (self._footprint or fields))
        axes = {
            axis.name: binder.column(axis.name, ("selection", "axes", axis.name), axis.check)
            for axis in grid.axes
        }
        self.locator = Locator(grid, place, axes)
        self._units = {name: unit for name, axis in axes.items() if (unit := binder.unit(axis))}
        self._prepared: dict[str, Subsample] = {}

    def prepared(self, subsample: Subsample, staging: Staging) -> Subsample:
        if subsample.name not in self._prepared:
            self._prepared[subsample.name] = subsample.prepared(staging)
        return self._prepared[subsample.name]

    def variables(self) -> Iterator[tuple[tuple[str, ...], Expression]]:
        """Yield what decides a row's cell and its success, each with its keys in the section."""
        for subsample in self.subsamples:
            yield ("subsamples", subsample.name), subsample.expression
        for name, expression in self.locator.axes.items():
            yield ("axes", name), expression
        for expression in self.locator.place.expressions if self.locator.place else ():
            yield ("sky",), expression

    @property
    def expressions(self) -> list[Expression | None]:
        return [self._where, *(expression for _, expression in self.variables())]

    @property
    def lasting(self) -> list[Expression | None]:
        return [self._where, *self.locator.axes.values()]

    @property
    def files(self) -> list[File]:
        listed = [file for subsample in self.subsamples for file in subsample.files]
        return listed + self._footprint_files + self._field_files

    @property
    def _pixels_from(self) -> str | None:
        if self.locator.place is None:
            return None
        origin = self.locator.place.origin
        return f"{origin}, within the footprint" if self._footprint else origin

    def describe(self) -> list[str]:
        grid = self.locator.grid
        lines = [f"{self.title} of {', '.join(self.section.subsamples)}"]
        if grid.sky:
            lines.append(f"  Sky: {grid.sky}, from {self._pixels_from}")
        return [*lines, *(f"  Axis {axis}" for axis in grid.axes), f"  Cells: {grid.size:,}"]

    def count(self, run: Run) -> Count:
        subsamples = [self.prepared(subsample, run.staging) for subsample in self.subsamples]
        measured_every = run.catalog.rows // _MEASURED_ROWS + 1
        return Count(
            self._where, self.locator, self._footprint, subsamples, run.staging, measured_every
        )

    def start(self, run: Run) -> Pending[SelectionRecord]:
        count = self.count(run)
        return Pending([count], lambda totals: self.finish(run, count, totals[count]))

    def finish(self, run: Run, count: Count, sums: CountSums) -> SelectionRecord:
        section = self.section
        grid = self.locator.grid
        shapes = section.prior and prior_shapes(section.prior)
        fixed = dict.fromkeys(section.subsamples, shapes) if shapes else {}
        run.staging.make(shards.FOLDER)
        outlines = sums.outlines[shards.FOLDER]
        merge = partial(_merge_once, run.memo, fixed)
        merged = run.engine.each("Merging", merge, shards.plan(outlines, grid))
        entries = [entry for entry, _ in merged]
        pulls = {name: sum((by_name[name] for _, by_name in merged), Pull()) for name in fixed}

        predicted = {name: pull.predicted for name, pull in pulls.items()}
        priors: dict[str, PriorRecord] = {}
        if section.prior == "hierarchical":
            cube = StoredCube(grid, FolderReader(run.staging.result), entries)
            for name in section.subsamples:
                with run.engine.timed("Learning the prior"):
                    learnt = learn_and_store(run, cube, name)
                if learnt:
                    priors[name], predicted[name] = learnt

        records = {own.name: own.record(run.staging, len(outlines)) for own in count.subsamples}
        lists = {name: record for name, record in records.items() if record}
        run.warnings.extend(self._warnings(sums, predicted, lists))
        footprint = None
        if self._footprint:
            footprint = run.staging.store("footprint.npz", self._footprint.to_bytes())
        fields = None
        if isinstance(grid.sky, Fields):
            fields = run.staging.store("fields.npz", fields_to_bytes(grid.sky))
        return SelectionRecord(
            fields=fields,
            in_overlaps=sums.in_overlaps,
            rows=sums.rows,
            totals=sums.totals,
            pixels_from=self._pixels_from,
            units=self._units,
            lists=lists,
            shards=entries,
            priors=priors,
            prior_dominates={name: pull.dominated for name, pull in pulls.items()},
            within=sums.within,
            footprint=footprint,
            pairs=self.merged(run, sums, pairs.FOLDER, grid.bins),
        )

    def merged(
        self, run: Run, sums: CountSums, folder: str, keys_in_cell: int
    ) -> list[ShardRecord] | None:
        """Store one of the `further_cubes`, if there is such a one."""
        if folder not in sums.outlines:
            return None
        run.staging.make(folder)
        planned = shards.plan(sums.outlines[folder], self.locator.grid, keys_in_cell)
        return run.engine.each("Merging", partial(_merge_further, run.staging, folder), planned)

    def _warnings(
        self, sums: CountSums, predicted: Mapping[str, float], lists: Mapping[str, IdListRecord]
    ) -> Iterator[str]:
        if not sums.rows.used:
            yield "no row lies in the grid. Check `where` and the axes."
        advice = "`catsieve report` scores other orders and priors."
        if self.section.prior != "hierarchical":
            advice = f"Leave `prior` out, so that it is learnt. {advice}"
        for name, total in predicted.items():
            k = sums.totals[successes_name(name)]
            if _is_far(total, sums.rows.used, k):
                yield (
                    f'the probabilities of "{name}" sum to {total:,.0f} over the parent, '
                    f"where there are {k:,}: the prior pulls on cells of few rows. {advice}"
                )
        cut = ", or `where` cuts them" if self._where else ""
        for name, ids in lists.items():
            if ids.lacking >= max(_MANY_IDS, _MANY_IDS_SHARE * ids.distinct):
                yield (
                    f'the parent lacks {ids.lacking:,} of the {ids.distinct:,} ids of "{name}". '
                    f"They may be of another release, as Gaia DR2's differ from DR3's{cut}."
                )


_Merged = tuple[ShardRecord, dict[str, Pull]]


def _merge_further(staging: Staging, folder: str, shard: shards.Shard) -> ShardRecord:
    return shards.merge(staging, folder, shard)[0]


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


def _is_far(predicted: float, n: int, k: float) -> bool:
    """Say whether the miss is past both 3σ and a twentieth of the rarer outcome."""
    rarer = min(k, n - k) + 1
    return abs(predicted - k) > max(3 * math.sqrt(rarer), rarer / 20)
