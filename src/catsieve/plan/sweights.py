"""Binding the `sweights` section."""

from dataclasses import dataclass

import numpy as np

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.errors import JobError
from catsieve.expression.tree import Expression
from catsieve.job.sweights import SWeightsSection, Tables
from catsieve.passes.observable import Observable
from catsieve.passes.table import ORIGIN, Kept
from catsieve.plan.binder import Binder, number, read_columns, side_columns
from catsieve.stats.mixture import Model
from catsieve.stats.shapes import Table


@dataclass(frozen=True)
class SWeightsPlan:
    observable: Observable
    model: Model
    tables: Tables
    keep: dict[str, Kept]
    files: list[File]  # read for the shapes

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self.observable.expressions, *(kept.expression for kept in self.keep.values())]


def bind_observable(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> Observable:
    value = binder.expression(section.observable, ("sweights", "observable"), number)
    return Observable(where, value, *section.range)


def bind_sweights(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> SWeightsPlan:
    observable = bind_observable(binder, section, where)
    tables, files = {}, []
    for name, component in section.components.items():
        if component.file:
            with binder.document.at("sweights", "components", name, "file"):
                source = Catalog.find([component.file], binder.document.folder, component.read)
                files += [one.file for one in source.sources]
                tables[name] = _table(source, *section.range)
    taken = [*ORIGIN, *(f"sw_{name}" for name in section.components)]
    keep = binder.kept(section.keep, ("sweights", "keep"), taken)
    return SWeightsPlan(observable, section.model(tables), tables, keep, files)


def _table(source: Catalog, low: float, high: float) -> dict[str, list[float]]:
    file = source.sources[0].file
    batches = [
        np.stack(np.broadcast_arrays(*(np.atleast_1d(values.floats()) for values in pair)))
        for pair in read_columns(source, side_columns(source, ["x", "density"], number))
    ]
    x, y = np.concatenate([np.empty((2, 0)), *batches], axis=1)
    if not (np.isfinite(x).all() and np.isfinite(y).all() and np.all(y >= 0)):
        raise JobError(f"{file.path} has a missing value or a negative density.")
    if len(x) < 2 or np.any(np.diff(x) < 0):
        raise JobError(f"{file.path} needs two or more rows, in order of rising x.")
    if x[0] > low or x[-1] < high:
        raise JobError(f"{file.path} spans [{x[0]}, {x[-1]}], short of the range [{low}, {high}].")
    if Table(low, high, tuple(x), tuple(y)).area() <= 0:
        raise JobError(f"{file.path} has no density in the range [{low}, {high}].")
    return {"x": x.tolist(), "density": y.tolist()}
