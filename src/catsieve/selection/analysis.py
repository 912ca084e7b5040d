"""The `selection` section as an analysis: its functions, summary and part of the report."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from catsieve.analysis.base import Analysis, Annotator, Application, Binding, Stored
from catsieve.analysis.page import Page, Verdict
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.errors import UnknownNameError, suggestion
from catsieve.functions.base import Function
from catsieve.functions.counted import Counted
from catsieve.functions.estimators import Columns, Estimator
from catsieve.functions.fits import Fits
from catsieve.functions.footprint import fields_from, footprint_from
from catsieve.functions.learnt import LearntPrior, under_prior
from catsieve.functions.pairs import Pairs
from catsieve.functions.recipe import Recipe, origins_of
from catsieve.functions.spec import BetaPrior
from catsieve.functions.stored import StoredCube
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection.columns import stored_names, successes_name
from catsieve.selection.rebind import annotators
from catsieve.selection.record import IdListRecord, SelectionRecord
from catsieve.selection.run import SelectionWork
from catsieve.selection.spec import SelectionSection
from catsieve.storage.record import FolderReader
from catsieve.text import aligned, error_text, plural

_ROWS_TO_VALIDATE = 100
_CELLS_LISTED = 24

StoredSelection = Stored[SelectionSection, SelectionRecord]


def grid_of(stored: StoredSelection) -> Grid:
    fields = stored.record.fields
    return stored.section.grid(fields_from(fields.read(stored.folder)) if fields else None)


def no_subsample(name: str, known: Iterable[str]) -> UnknownNameError:
    return UnknownNameError(f'there is no subsample "{name}". {suggestion(str(name), known)}')


class CountsAnalysis(Analysis[SelectionSection, SelectionRecord]):
    """The section as far as it counts rows. `efficiency` extends it to weights."""

    name = "selection"
    section_type = SelectionSection
    record_type = SelectionRecord
    summary_order = 0

    def bind(self, section: SelectionSection, binding: Binding) -> SelectionWork:
        return SelectionWork(section, binding)

    def estimator(self, stored: StoredSelection, subsample: str) -> Estimator:
        section = stored.section
        record = stored.record
        assert section.prior
        cube = StoredCube(grid_of(stored), FolderReader(stored.folder), record.shards)
        names = stored_names(subsample, weighted=False)
        within = [record.within.get(subsample, {}).get(axis) for axis in section.axes]
        pairs = [Pairs.stored(cube, record.pairs, subsample)] if record.pairs else []
        if section.prior == "hierarchical":
            return LearntPrior(
                cube, names, record.priors.get(subsample), within=within, pairs=pairs
            )
        return replace(under_prior(cube, names, section.prior, within), pairs=pairs)

    def fits(self, stored: StoredSelection, subsample: str) -> Fits | None:
        return None

    def functions(self, stored: StoredSelection) -> dict[str, Counted]:
        """Return the function of each subsample."""
        record = stored.record
        origins = origins_of(stored.inputs, str(stored.folder))
        footprint = (
            footprint_from(record.footprint.read(stored.folder)) if record.footprint else None
        )
        grid = grid_of(stored)
        varied = {name: own and self.functions(own) for name, own in stored.variations.items()}
        return {
            name: Counted(
                name,
                grid,
                self.estimator(stored, name),
                record.rows,
                record.units,
                footprint,
                origins,
                _recipe(stored, name),
                self.fits(stored, name),
                {variation: own[name] if own else None for variation, own in varied.items()},
                stored.maps,
            )
            for name in stored.section.subsamples
        }

    def annotators(self, stored: StoredSelection, application: Application) -> list[Annotator]:
        return list(annotators(self.functions(stored), application))

    def summary(self, stored: StoredSelection) -> list[str]:
        prior = stored.section.prior
        record = stored.record
        words = f"Beta({prior.alpha}, {prior.beta})" if isinstance(prior, BetaPrior) else prior
        if prior == "hierarchical":
            title = "unreachable"
            figures = {name: f"{own.unreachable:.1%}" for name, own in record.priors.items()}
        elif prior == "none":
            title = "68% interval"
            figures = {name: _interval(own) for name, own in self.functions(stored).items()}
        else:
            title = "rows where the prior dominates"
            rows = max(record.rows.used, 1)
            figures = {name: f"{n / rows:.1%}" for name, n in record.prior_dominates.items()}
        return [
            "Selection function",
            *count_table(stored, title, figures),
            *(cell_table(self.functions(stored)) if prior == "none" else ()),
            *(variation_table(self.functions(stored)) if stored.variations else ()),
            "",
            *count_lines(stored),
            f"  Prior: {words}",
        ]

    def page(self, stored: StoredSelection, subsample: str | None) -> Page:
        from catsieve.functions.plots.page import chapters, trust

        record = stored.record
        functions = self.functions(stored)
        if subsample is not None:
            if subsample not in functions:
                raise no_subsample(subsample, functions)
            functions = {subsample: functions[subsample]}
        verdicts = []
        shown = chapters(functions) if record.rows.used else []
        for name, rows in record.prior_dominates.items():
            share = f"{rows / max(record.rows.used, 1):.1%} of the rows"
            note = f"For {name}, {share} are in cells where the prior dominates."
            verdicts.append(Verdict("note", note))
        if stored.section.prior not in (None, "none") and record.rows.used >= _ROWS_TO_VALIDATE:
            advice, figures = trust(functions)
            verdicts = advice + verdicts
            shown.append(figures)
        return Page(verdicts, {"selection": record.rows}, shown)


def _recipe(stored: StoredSelection, subsample: str) -> Recipe:
    given = stored.section.subsamples[subsample]
    if isinstance(given, str):
        condition = given
    else:
        condition = (
            f"{given.column} is listed in {', '.join(PurePath(path).name for path in given.ids)}"
        )
    return Recipe(
        **dict(stored.definitions),
        subsample=condition,
        weight=stored.section.weight,
        axes={name: name for name in stored.section.axes},
    )


def _as_one_cell(function: Function) -> Columns:
    return function.only().in_cells(np.zeros(1, np.int64), ONE_SIGMA)


def _interval(function: Counted) -> str:
    whole = _as_one_cell(function)
    return f"[{whole['low'].item():.4f}, {whole['high'].item():.4f}]" if whole["n"].item() else "-"


def variation_table(functions: Mapping[str, Counted]) -> list[str]:
    """Return how far each variation shifts the estimate of all the cells as one."""
    names = next(iter(functions.values())).variation_names
    if not names:
        return []
    table = [["variation", *functions], *([name] for name in names), ["syst"]]
    for function in functions.values():
        whole = _as_one_cell(function)
        for row, other in zip(table[1:], map(function.varied, names), strict=False):
            shift = _as_one_cell(other)["mean"] - whole["mean"] if other else None
            row.append("failed" if shift is None else f"{shift.item():+.5f}")
        table[-1].append(error_text(whole["syst"].item()))
    return ["", *aligned(table)]


def cell_table(functions: Mapping[str, Function]) -> list[str]:
    """Return each cell's estimate and 68% interval, if the cells are few."""
    grid = next(iter(functions.values())).grid
    has_callable = next(iter(functions.values())).signature.takes_anything
    if grid.sky or has_callable or not 1 < grid.size <= _CELLS_LISTED:
        return []
    table = [["cell", *functions], *([grid.describe(cell)] for cell in range(grid.size))]
    for function in functions.values():
        described = function.in_cells(np.arange(grid.size), ONE_SIGMA)
        figures = zip(described["mean"], described["low"], described["high"], strict=True)
        for row, (mean, low, high) in zip(table[1:], figures, strict=True):
            row.append("-" if np.isnan(mean) else f"{mean:.4f} [{low:.4f}, {high:.4f}]")
        if "syst" in described:
            for row, text in zip(table, ["syst", *map(error_text, described["syst"])], strict=True):
                row.append(text)
    return ["", *aligned(table)]


def count_lines(stored: StoredSelection) -> list[str]:
    record = stored.record
    grid = grid_of(stored)
    lines = [f"  Rows: {record.rows}"]
    if grid.sky:
        lines.append(f"  Sky: {grid.sky}, from {record.pixels_from}")
    if isinstance(grid.sky, Fields):
        lines.append(
            f"  In overlaps: {plural(record.in_overlaps, 'row')}, each in its nearest field"
        )
        if repeats := len(grid.sky) - len(grid.sky.distinct):
            lines.append(f"  Repeats of an earlier field, which has their rows: {repeats:,}")
    lines += [f"  Axis {axis}" for axis in grid.axes]
    occupied = sum(shard.cells for shard in record.shards)
    return [*lines, f"  Cells: {occupied:,} occupied of {grid.size:,}"]


def count_table(stored: StoredSelection, title: str, figures: Mapping[str, str]) -> list[str]:
    """Return the totals of each subsample, with one more column."""
    record = stored.record
    n = record.rows.used
    table = [["subsample", "n", "k", "k/n", title]]
    for name in stored.section.subsamples:
        k = record.totals[successes_name(name)]
        table.append(
            [name, f"{n:,}", f"{k:,}", f"{k / n:.4g}" if n else "-", figures.get(name, "-")]
        )
    return [*aligned(table), *(_list_line(name, ids) for name, ids in record.lists.items())]


def _list_line(name: str, ids: IdListRecord) -> str:
    line = (
        f"  {name}: {plural(ids.distinct, 'distinct id')} of {ids.listed:,} listed; "
        f"the parent sample lacks {ids.lacking:,}"
    )
    examples = f", such as {', '.join(map(str, ids.examples))} (lacking/{name}.parquet)"
    return line + examples if ids.lacking else line
