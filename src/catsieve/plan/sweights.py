"""Binding the `sweights` section."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.cube.axes import Bins, even_edges
from catsieve.errors import JobError
from catsieve.expression.tree import Expression, Supplied
from catsieve.job.component import Component
from catsieve.job.sweights import SWeightsSection
from catsieve.passes.observable import Observable
from catsieve.passes.table import ORIGIN, Kept
from catsieve.passes.weigh import Histogram
from catsieve.plan.binder import Binder, Keys, number, read_columns, side_columns
from catsieve.stats.arrays import Floats
from catsieve.stats.shapes.custom import Table, tabulated

_TEMPLATE_BINS = 50


@dataclass(frozen=True)
class TemplatePlan:
    catalog: Catalog
    observable: Observable
    bins: Bins


@dataclass(frozen=True)
class SWeightsPlan:
    section: SWeightsSection
    observable: Observable
    unit: str
    tables: dict[str, dict[str, list[float]]]
    templates: dict[str, TemplatePlan]  # whose tables take a scan
    keep: dict[str, Kept]
    histograms: dict[str, Histogram]
    files: list[File]  # read for the shapes

    @property
    def expressions(self) -> list[Expression | None]:
        kept = (one.expression for one in self.keep.values())
        return [
            *self.observable.expressions,
            *kept,
            *(h.variable for h in self.histograms.values()),
        ]


def bind_observable(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> Observable:
    value = binder.expression(section.observable, ("sweights", "observable"), number)
    return Observable(
        where, value, *section.range, binder.weight(section.weight, ("sweights", "weight"))
    )


def bind_sweights(
    binder: Binder, section: SWeightsSection, where: Expression | None, columns: dict[str, str]
) -> SWeightsPlan:
    observable, folder = bind_observable(binder, section, where), binder.document.folder
    tables, templates, files = {}, {}, []
    for name, below, piece in section.pieces():
        keys = ("sweights", *below)
        if piece.file or piece.catalog:
            with binder.document.at(*keys):
                source = Catalog.find(piece.catalog or [str(piece.file)], folder, piece.read)
                files += [one.file for one in source.sources]
                if piece.file:
                    tables[name] = checked_table(
                        source.sources[0].file.name, *_points(source), section.range
                    )
            if piece.catalog:
                templates[name] = _template(
                    binder, binder.on(source, columns), section, piece, keys
                )
        elif not isinstance(piece.shape, str) or piece.shape == "function":
            with binder.document.at(*keys):
                tables[name] = checked_table(
                    "the function", *_called(piece.shape, section.range), section.range
                )
    keep = binder.kept(section.keep, ("sweights", "keep"), [*ORIGIN, *section.columns])
    binder.add_sweights(observable.value, section.columns)
    histograms = {}
    for name, given in section.histograms.items():
        keys, axis = ("sweights", "histograms", name), given.build(name)
        histograms[name] = Histogram(axis, binder.column(name, keys, axis.check))
        binder.refuse_observable(histograms[name].variable, Supplied(""), keys)
    return SWeightsPlan(
        section,
        observable,
        binder.unit(observable.value),
        tables,
        templates,
        keep,
        histograms,
        files,
    )


def _template(
    binder: Binder, other: Binder, section: SWeightsSection, piece: Component, keys: Keys
) -> TemplatePlan:
    value = other.expression(piece.observable or section.observable, (*keys, "observable"), number)
    if piece.observable is None:
        with binder.document.at(*keys):
            binder.refuse_other_units(other, value.columns & set(binder.catalog.columns))
    where, weight = (
        other.where(piece.where, (*keys, "where")),
        other.weight(piece.weight, (*keys, "weight")),
    )
    bins = Bins("", even_edges(*section.range, piece.bins or _TEMPLATE_BINS))
    return TemplatePlan(other.catalog, Observable(where, value, *section.range, weight), bins)


def _points(source: Catalog) -> tuple[Floats, Floats]:
    batches = [
        np.stack(np.broadcast_arrays(*(np.atleast_1d(values.floats()) for values in pair)))
        for pair in read_columns(source, side_columns(source, ["x", "density"], number))
    ]
    x, y = np.concatenate([np.empty((2, 0)), *batches], axis=1)
    return x, y


def _called(shape: Any, span: tuple[float, float]) -> tuple[Floats, Floats]:
    try:
        return tabulated(getattr(shape, "pdf", shape), *span)
    except (TypeError, ValueError) as error:
        raise JobError(
            "a shape in Python is a frozen SciPy distribution, or a function of one array that "
            f"returns as many densities ({error}). For parameters to fit, use the shape formula."
        ) from error


def checked_table(
    what: str, x: Floats, y: Floats, span: tuple[float, float]
) -> dict[str, list[float]]:
    if not (np.isfinite(x).all() and np.isfinite(y).all() and np.all(y >= 0)):
        raise JobError(f"{what} has a missing value or a negative density.")
    if len(x) < 2 or np.any(np.diff(x) < 0):
        raise JobError(f"{what} needs two or more rows, in order of rising x.")
    if x[0] > span[0] or x[-1] < span[1]:
        raise JobError(f"{what} spans [{x[0]}, {x[-1]}], short of the range {list(span)}.")
    if Table(*span, x, y).area(np.empty(0)) <= 0:
        raise JobError(f"{what} has no density in the range {list(span)}.")
    return {"x": x.tolist(), "density": y.tolist()}
