"""The whole `selection` section: an efficiency map if it has a `weight`, and else plain counts."""

import numpy as np

from catsieve.analysis.base import Binding
from catsieve.efficiency.estimator import Weighted
from catsieve.efficiency.intervals import WeightSums
from catsieve.efficiency.record import EfficiencyRecord, MapRecord
from catsieve.efficiency.run import EfficiencyWork
from catsieve.functions.estimators import Estimator
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection.analysis import CountsAnalysis, StoredSelection, count_lines, count_table
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.selection.run import SelectionWork
from catsieve.selection.spec import SelectionSection
from catsieve.text import plural


class SelectionAnalysis(CountsAnalysis):
    record_type = MapRecord

    def bind(self, section: SelectionSection, binding: Binding) -> SelectionWork:
        if section.weight is None:
            return super().bind(section, binding)
        return EfficiencyWork(section, section.weight, binding)

    def estimator(self, stored: StoredSelection, subsample: str) -> Estimator:
        if stored.section.weight is None:
            return super().estimator(stored, subsample)
        return Weighted.of_job(stored.section.grid(), _record(stored), stored.folder, subsample)

    def summary(self, stored: StoredSelection) -> list[str]:
        section = stored.section
        if section.weight is None:
            return super().summary(stored)
        record = _record(stored)
        lines = [f"Efficiency map, weighted by {section.weight}", *count_lines(stored)]
        if record.loadings:
            apart = "fitted apart" if section.shapes == "separate" else "given the same shapes"
            lines.append(f"  Passing and failing rows are {apart}; the errors include the fit's")
        figures = {name: _efficiency(record, name) for name in section.subsamples}
        return [*lines, "", *count_table(stored, "efficiency", figures)]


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
