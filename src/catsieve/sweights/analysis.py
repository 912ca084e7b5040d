"""The `sweights` section as an analysis: its summary, and its part of the report."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from catsieve.analysis.base import Analysis, Annotator, Application, Binding, Stored
from catsieve.analysis.page import Chapter, Page, Picture, Verdict
from catsieve.fit.support import Support
from catsieve.spec.base import Section
from catsieve.spec.document import Document
from catsieve.sweights import plots
from catsieve.sweights.apply import WeightAnnotator
from catsieve.sweights.borrowing import borrowings, with_borrowed_values
from catsieve.sweights.models import describe_following
from catsieve.sweights.record import PartRecord, SWeightsRecord
from catsieve.sweights.run import SWeightsWork, describe_split
from catsieve.sweights.spec import SWeightsSection
from catsieve.sweights.stored import StoredFit
from catsieve.text import aligned, error_text, measured

_PARTS_SHOWN = 12
_WHERE_STORED = "  The folder weights/ has them for each input row, with nulls for those not used"

_Stored = Stored[SWeightsSection, SWeightsRecord]


class SWeightsAnalysis(Analysis[SWeightsSection, SWeightsRecord]):
    name = "sweights"
    section_type = SWeightsSection
    record_type = SWeightsRecord
    summary_order = 1

    def completed(self, section: SWeightsSection, document: Document) -> SWeightsSection:
        return with_borrowed_values(section, self.name, list(borrowings(section)), document)

    def resolved(self, section: SWeightsSection, others: Mapping[str, Section]) -> SWeightsSection:
        components = {
            name: component.resolved(next(iter(section.spans)))
            for name, component in section.components.items()
        }
        return section.model_copy(update={"components": components})

    def bind(self, section: SWeightsSection, binding: Binding) -> SWeightsWork:
        return SWeightsWork(section, binding)

    def annotators(self, stored: _Stored, application: Application) -> list[Annotator]:
        return [WeightAnnotator.of(StoredFit.of(stored), stored.definitions, application)]

    def needs(self, stored: _Stored, application: Application) -> list[str]:
        section = stored.section
        where = None if application.where else stored.definitions.where
        return [
            text for text in (*section.spans, section.weight, where, *(section.split or ())) if text
        ]

    def summary(self, stored: _Stored) -> list[str]:
        section = stored.section
        record = stored.record
        fit = StoredFit.of(stored)
        table = [["parameter", "value", "error"]]
        for component in section.components:
            for name in (p.name for p in fit.mixture.parameters if p.component == component):
                if name in record.parameters:
                    table.append([name, *_measured(record, name)])
        if shifts := fit.shifts():
            table[0].append("syst")
            for row in table[1:]:
                syst = math.hypot(*(own[row[0]] for own in shifts.values()))
                row.append(error_text(syst))
        spans = " and ".join(f"{name}, {list(span)}" for name, span in section.spans.items())
        aside = ": the stored ones, which the map does not use" if record.has_other_fits else ""
        checks = record.checks
        p_value = "" if checks.p_value is None else f", p = {checks.p_value:.2g}"
        return [
            f"sWeights in {spans}{aside}",
            *aligned(table),
            *(["", *_parts_table(fit)] if record.split else []),
            "",
            f"  χ²/ndf: {checks.chi2:.1f}/{checks.ndf}{p_value}",
            *(f"  Note: {remark}" for remark in record.remarks),
            *_settings(section, record),
            f"  Rows: {record.rows}",
            *([_WHERE_STORED] if fit.weights_folder.is_dir() else []),
            *(_details(section, record) if stored.shows_all else ()),
        ]

    def page(self, stored: _Stored, subsample: str | None) -> Page:
        fit = StoredFit.of(stored)
        if stored.record.has_other_fits and not stored.record.is_relied_on:
            return Page(accounts={"sWeights": stored.record.rows})
        checks = stored.record.checks
        p_value = "" if checks.p_value is None else f" (p = {checks.p_value:.2g})"
        notes = [
            f"The fit has χ²/ndf = {checks.chi2:.1f}/{checks.ndf}{p_value}.",
            f"A row's weights miss their sum by at most {checks.weight_sum_deviation:.1e}.",
        ]
        captions: dict[Callable[..., object], str] = {
            plots.plot_weights: "Each component's weight, in each part of the split."
            if stored.record.split
            else "Each component's weight, beside its naive share of the density.",
            plots.plot_weight_histogram: "The weights that the rows got.",
        }
        if stored.section.observables:
            del captions[plots.plot_weights]
        if not fit.weights_folder.is_dir():
            del captions[plots.plot_weight_histogram]
        fitted = "The fit and its components. The pulls' band is ±2σ."
        pictures = [Picture(partial(plots.plot_fit, fit, x), fitted) for x in stored.section.spans]
        pictures += [Picture(partial(plot, fit), caption) for plot, caption in captions.items()]
        for number in list(fit.parts)[:_PARTS_SHOWN] if fit.record.split else ():
            caption = f"The part {fit.section.split_grid().describe(number)}."
            pictures.append(Picture(partial(plots.plot_fit, fit.part(number)), caption))
        for name in stored.section.histograms:
            for component in fit.components:
                caption = f"The sPlot of {name} for {component}. The errors include the fit's."
                pictures.append(
                    Picture(partial(plots.plot_histogram, fit, name, component), caption)
                )
        heading = "The fit and its weights"
        if stored.record.has_other_fits:
            heading = "The fit of the stored weights, which the map does not use"
        return Page(
            [Verdict("note", text) for text in notes],
            {"sWeights": stored.record.rows},
            [Chapter(heading, pictures)],
        )


def _settings(section: SWeightsSection, record: SWeightsRecord) -> Iterator[str]:
    if section.weight:
        yield f"  Input weight: {section.weight}"
    if section.count:
        yield f"  Each row stands for this many: {section.count}"
    for name, degree in section.cows.items():
        yield f"  Custom orthogonal weights: degree {degree} for {name}"
    if section.histograms:
        yield f"  Histograms: {', '.join(section.histograms)}"
    yield from describe_split(section)
    yield from describe_following(record.following)
    for support in record.supports:
        yield from _describe_support(support)


def _details(section: SWeightsSection, record: SWeightsRecord) -> Iterator[str]:
    total = "its input weight" if section.weight or section.count else 1
    meaning = ", which for `cows` shows how well the model fits" if section.cows else ""
    deviation = record.checks.weight_sum_deviation
    yield f"  Each row's weights sum to {total} within {deviation:.1e}{meaning}"
    if not record.split:
        matrix = [["V", *section.components]]
        for name, row in zip(section.components, record.V, strict=True):
            matrix.append([name, *(f"{entry:.7g}" for entry in row)])
        yield from ["", *aligned(matrix)]


def _describe_support(support: Support) -> Iterator[str]:
    if support.windows != ((support.low, support.high),):
        windows = ", ".join(f"[{low:.8g}, {high:.8g}]" for low, high in support.windows)
        yield f"  `where` leaves {windows}, on which the shapes are normalised"
    if support.lattice:
        yield f"  The values are rounded to steps of {support.lattice.step:.4g}, and fitted as such"


def _parts_table(fit: StoredFit) -> list[str]:
    assert fit.record.split
    grid = fit.section.split_grid()
    yields = fit.mixture.names[: len(fit.components)]
    table = [["part", "rows", *yields, "χ²/ndf"]]
    for number, rows in enumerate(fit.record.split.rows[:_PARTS_SHOWN]):
        figures = ["not fitted", *[""] * len(yields)]
        if part := fit.parts.get(number):
            figures = [" ".join(_measured(part, name)) for name in yields]
            figures.append(f"{part.checks.chi2:.1f}/{part.checks.ndf}")
        table.append([grid.describe(number), f"{rows:,}", *figures])
    more = grid.size - _PARTS_SHOWN
    lines = aligned(table)
    if more > 0:
        lines.append(f"  and {more:,} more, which `sw.parts` has")
    return lines


def _measured(part: PartRecord, name: str) -> list[str]:
    """Return a parameter's value and error, with two digits of the error."""
    value = part.parameters[name]
    error = part.errors[name]
    if name in part.checks.undetermined:
        return [f"{value:.4g}", "undetermined"]
    if not error:
        return [f"{value:.10g}", "at its limit" if error is None else "fixed"]
    return list(measured(value, error))
