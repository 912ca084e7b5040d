"""The `selection` section as an analysis: its summary, and its part of the report."""

from collections.abc import Iterable

import numpy as np

from catsieve.analysis.base import Analysis, Application, Binding, Stored
from catsieve.analysis.page import Page, Verdict
from catsieve.errors import UnknownNameError, suggestion
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection.adding import definition_of, origins_of
from catsieve.selection.apply import ProbabilityAnnotator
from catsieve.selection.cellmap import CellMap
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.selection.efficiency import WeightSums
from catsieve.selection.footprint import Footprint
from catsieve.selection.record import EfficiencyRecord, IdListRecord, SelectionRecord
from catsieve.selection.run import SelectionWork
from catsieve.selection.spec import BetaPrior, Prior, SelectionSection
from catsieve.selection.store import stored_estimators
from catsieve.text import aligned, plural

_ROWS_TO_VALIDATE = 100

_Stored = Stored[SelectionSection, SelectionRecord]


def _footprint(stored: _Stored) -> Footprint | None:
    file = stored.record.footprint
    return Footprint.from_bytes(file.read(stored.folder)) if file else None


def stored_maps(stored: _Stored) -> dict[str, CellMap]:
    """Return the estimates of each subsample."""
    record = stored.record
    origins = frozenset(origins_of(stored.inputs) | {str(stored.folder)})
    return {
        name: CellMap(
            name,
            estimator,
            record.rows,
            record.units,
            origins,
            definition_of(stored.section, name, stored.columns),
            _footprint(stored),
        )
        for name, estimator in stored_estimators(stored.section, record, stored.folder)
    }


def no_subsample(name: str, known: Iterable[str]) -> UnknownNameError:
    return UnknownNameError(f'there is no subsample "{name}". {suggestion(str(name), known)}')


class SelectionAnalysis(Analysis[SelectionSection, SelectionRecord]):
    name = "selection"
    section_type = SelectionSection
    record_type = SelectionRecord

    def bind(self, section: SelectionSection, binding: Binding) -> SelectionWork:
        return SelectionWork(section, binding)

    def annotator(self, stored: _Stored, application: Application) -> ProbabilityAnnotator:
        estimators = {
            name: estimator.prepared()
            for name, estimator in stored_estimators(stored.section, stored.record, stored.folder)
        }
        return ProbabilityAnnotator.of(
            stored.section, stored.where, estimators, _footprint(stored), application
        )

    def summary(self, stored: _Stored) -> list[str]:
        section, record, grid = stored.section, stored.record, stored.section.grid()
        weighted = section.weight is not None
        title = (
            f"Efficiency map, weighted by {section.weight}" if weighted else "Selection function"
        )
        lines = [title, f"  Rows: {record.rows}"]
        if grid.sky:
            lines.append(f"  Sky: {grid.sky}, from {record.pixels_from}")
        lines += [f"  Axis {axis}" for axis in grid.axes]
        occupied = sum(shard.cells for shard in record.shards)
        lines.append(f"  Cells: {occupied:,} occupied of {grid.size:,}")
        if section.prior:
            lines.append(f"  Prior: {_prior_words(section.prior)}")
        if record.loadings:
            apart = "fitted apart" if section.shapes == "separate" else "given the same shapes"
            lines.append(f"  Passing and failing rows are {apart}; the errors include the fit's")

        n = record.rows.used
        last = "rows where the prior dominates"
        if weighted:
            last = "efficiency"
        elif section.prior == "hierarchical":
            last = "unreachable"
        table = [["subsample", "n", "k", "k/n", last]]
        for name in section.subsamples:
            names = stored_names(name, weighted=weighted)
            k = record.totals[names["k"]]
            if weighted:
                figure = _efficiency(record, name)
            elif name in record.prior_dominates:
                figure = f"{record.prior_dominates[name] / max(n, 1):.1%}"
            elif name in record.priors:
                figure = f"{record.priors[name].unreachable:.1%}"
            else:
                figure = "-"
            table.append([name, f"{n:,}", f"{k:,}", f"{k / n:.4g}" if n else "-", figure])
        lists = [_list_line(name, ids) for name, ids in record.lists.items()]
        return [*lines, "", *aligned(table), *lists]

    def page(self, stored: _Stored, subsample: str | None) -> Page:
        from catsieve.selection.plots.page import chapters, trust

        record, maps = stored.record, stored_maps(stored)
        if subsample is not None:
            if subsample not in maps:
                raise no_subsample(subsample, maps)
            maps = {subsample: maps[subsample]}
        verdicts, shown = [], chapters(maps) if record.rows.used else []
        for name, rows in record.prior_dominates.items():
            share = f"{rows / max(record.rows.used, 1):.1%} of the rows"
            note = f"For {name}, {share} are in cells where the prior dominates."
            verdicts.append(Verdict("note", note))
        if stored.section.prior and record.rows.used >= _ROWS_TO_VALIDATE:
            advice, figures = trust(maps)
            verdicts, shown = advice + verdicts, [*shown, figures]
        return Page(verdicts, {"selection": record.rows}, shown)


def _prior_words(prior: Prior) -> str:
    if isinstance(prior, BetaPrior):
        return f"Beta({prior.alpha}, {prior.beta})"
    return prior


def _efficiency(record: SelectionRecord, subsample: str) -> str:
    if record.efficiencies:
        whole = record.efficiencies[subsample]
    else:
        names = stored_names(subsample, weighted=True)
        sums = WeightSums(*(np.array(record.totals[names[kind]], float) for kind in WEIGHT_SUMS))
        mean, low, high = map(
            float, (sums.estimate(), *sums.interval(ONE_SIGMA, may_collapse=True))
        )
        whole = EfficiencyRecord(mean=mean, low=low, high=high, unphysical_cells=0)
    figure = "-" if whole.mean is None else f"{whole.mean:.4f} [{whole.low:.4f}, {whole.high:.4f}]"
    cells = whole.unphysical_cells
    return f"{figure}; {plural(cells, 'unphysical cell')}" if cells else figure


def _list_line(name: str, ids: IdListRecord) -> str:
    line = (
        f"  {name}: {plural(ids.distinct, 'distinct id')} of {ids.listed:,} listed; "
        f"the parent sample lacks {ids.lacking:,}"
    )
    examples = f", such as {', '.join(map(str, ids.examples))} (lacking/{name}.parquet)"
    return line + examples if ids.lacking else line
