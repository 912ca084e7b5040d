"""The whole `selection` section: an efficiency map if it has a `weight`, and else plain counts."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic_core import PydanticCustomError

from catsieve.analysis.base import Binding
from catsieve.analysis.page import Page
from catsieve.efficiency.estimator import Weighted
from catsieve.efficiency.fits import MapFits, describe
from catsieve.efficiency.intervals import WeightSums
from catsieve.efficiency.record import EfficiencyRecord, MapRecord
from catsieve.efficiency.run import EfficiencyWork
from catsieve.errors import JobError, suggestion
from catsieve.fit.section import ModelSection
from catsieve.functions.estimators import Estimator
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection.analysis import (
    CountsAnalysis,
    StoredSelection,
    cell_table,
    count_lines,
    count_table,
    grid_of,
    variation_table,
)
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.selection.run import SelectionWork
from catsieve.selection.spec import SelectionSection
from catsieve.spec.base import Section, problem
from catsieve.spec.document import Document
from catsieve.sweights.analysis import SWeightsAnalysis
from catsieve.sweights.borrowing import borrowed_by, with_borrowed_values
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.stored import StoredFit
from catsieve.text import plural


class SelectionAnalysis(CountsAnalysis):
    record_type = MapRecord

    def check(self, section: SelectionSection, others: Mapping[str, Section]) -> None:
        model = others.get(SWeightsAnalysis.name)
        if not (section.failing and isinstance(model, SWeightsSection)):
            return
        keys = self.name, "failing"
        for name in section.failing:
            if name not in model.components:
                raise problem(
                    f'`sweights` has no component "{name}". {suggestion(name, model.components)} '
                    "To add a shape, make the component a `sum`.",
                    *keys,
                    name,
                )
        try:
            ModelSection.check(model.with_components(section.failing))
        except PydanticCustomError as error:
            said = error.context or {}
            raise problem(said["message"], *keys, *said["below"][1:]) from None

    def completed(self, section: SelectionSection, document: Document) -> SelectionSection:
        components = (section.failing or {}).items()
        pieces = (p for name, own in components for p in own.pieces(name, "", "failing", name))
        return with_borrowed_values(section, self.name, list(borrowed_by(pieces)), document)

    def resolved(
        self, section: SelectionSection, others: Mapping[str, Section]
    ) -> SelectionSection:
        model = others.get(SWeightsAnalysis.name)
        if not (section.failing and isinstance(model, SWeightsSection)):
            return section
        observable = next(iter(model.spans))
        failing = {name: own.resolved(observable) for name, own in section.failing.items()}
        return section.model_copy(update={"failing": failing})

    def bind(self, section: SelectionSection, binding: Binding) -> SelectionWork:
        if section.weight is None:
            model = binding.sections.get(SWeightsAnalysis.name)
            if isinstance(model, SWeightsSection) and model.count:
                place = binding.binder.document.place("selection", named=True)
                raise JobError(
                    f"{place}: with `count`, a row stands for many events, but this would count "
                    "it once. Give a `weight` that is made from sWeights."
                )
            return super().bind(section, binding)
        return EfficiencyWork(section, section.weight, binding)

    def fits(self, stored: StoredSelection, subsample: str) -> MapFits | None:
        if stored.section.weight is None or not (record := _record(stored)).loadings:
            return None
        main = StoredFit.of(stored.part_of(SWeightsAnalysis()))
        if subsample in record.fits:
            failing = main.section.with_components(stored.section.failing or {})
            return MapFits.apart(subsample, main, failing, record.fits[subsample], record.units)
        is_shared = stored.section.shapes == "shared"
        return MapFits.shared(subsample, main, record.units) if is_shared else None

    def page(self, stored: StoredSelection, subsample: str | None) -> Page:
        page = super().page(stored, subsample)
        names = [name for name in _record(stored).fits if subsample in (None, name)]
        shown = [fits.chapter() for name in names if (fits := self.fits(stored, name))]
        return replace(page, chapters=[*page.chapters, *shown])

    def estimator(self, stored: StoredSelection, subsample: str) -> Estimator:
        if stored.section.weight is None:
            return super().estimator(stored, subsample)
        return Weighted.of_job(grid_of(stored), _record(stored), stored.folder, subsample)

    def summary(self, stored: StoredSelection) -> list[str]:
        section = stored.section
        if section.weight is None:
            return super().summary(stored)
        record = _record(stored)
        figures = {name: _efficiency(record, name) for name in section.subsamples}
        lines = [
            f"Efficiency map, weighted by {section.weight}",
            *count_table(stored, "efficiency", figures),
            *cell_table(self.functions(stored)),
            *variation_table(self.functions(stored)),
            "",
            *count_lines(stored),
        ]
        if record.loadings and not record.fits:
            apart = "fitted apart" if section.shapes == "separate" else "given the same shapes"
            lines.append(f"  Passing and failing rows are {apart}; the errors include the fit's")
        for name, fits in record.fits.items():
            lines += describe(name, fits, grid_of(stored))
        return lines


def _record(stored: StoredSelection) -> MapRecord:
    assert isinstance(stored.record, MapRecord)
    return stored.record


def _efficiency(record: MapRecord, subsample: str) -> str:
    if record.efficiencies:
        whole = record.efficiencies[subsample]
    else:
        names = stored_names(subsample, weighted=True)
        sums = WeightSums(*(np.array(record.totals[names[kind]], float) for kind in WEIGHT_SUMS))
        low, high = map(float, sums.interval(ONE_SIGMA, may_collapse=True))
        whole = EfficiencyRecord(
            mean=float(sums.estimate()), low=low, high=high, unphysical_cells=0
        )
    figure = "-" if whole.mean is None else f"{whole.mean:.4f} [{whole.low:.4f}, {whole.high:.4f}]"
    cells = whole.unphysical_cells
    return f"{figure}; {plural(cells, 'unphysical cell')}" if cells else figure
