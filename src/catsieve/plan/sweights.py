"""Binding the `sweights` section."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.csv

from catsieve.catalog.source import File, reading
from catsieve.errors import JobError
from catsieve.expression.tree import Expression
from catsieve.expression.values import from_arrow
from catsieve.job.sweights import SWeightsSection, Tables
from catsieve.passes.observable import Observable
from catsieve.passes.table import ORIGIN, Kept
from catsieve.plan.binder import Binder, number
from catsieve.stats.mixture import Model
from catsieve.stats.shapes import Table


@dataclass(frozen=True)
class SWeightsPlan:
    observable: Observable
    model: Model
    tables: Tables
    keep: dict[str, Kept]
    files: list[File]  # read for the shapes


def bind_sweights(
    binder: Binder, section: SWeightsSection, where: Expression | None
) -> SWeightsPlan:
    value = binder.expression(section.observable, ("sweights", "observable"), number)
    tables, files = {}, []
    for name, component in section.components.items():
        if component.file:
            with binder.document.at("sweights", "components", name, "file"):
                path = binder.document.folder / Path(component.file).expanduser()
                if not path.is_file():
                    raise JobError(f"there is no file {path}.")
                files.append(File.at(str(path)))
                tables[name] = _table(files[-1], *section.range)
    taken = [*ORIGIN, *(f"sw_{name}" for name in section.components)]
    keep = binder.kept(section.keep, ("sweights", "keep"), taken)
    observable = Observable(where, value, *section.range)
    return SWeightsPlan(observable, section.model(tables), tables, keep, files)


def _table(file: File, low: float, high: float) -> dict[str, list[float]]:
    with reading(file.path):
        table = pyarrow.csv.read_csv(file.path)
        x, y = (from_arrow(table[name].combine_chunks()).floats() for name in ("x", "density"))
    if not (np.isfinite(x).all() and np.isfinite(y).all() and np.all(y >= 0)):
        raise JobError(f"{file.path} has a missing value or a negative density.")
    if len(x) < 2 or np.any(np.diff(x) < 0):
        raise JobError(f"{file.path} needs two or more rows, in order of rising x.")
    if x[0] > low or x[-1] < high:
        raise JobError(f"{file.path} spans [{x[0]}, {x[-1]}], short of the range [{low}, {high}].")
    if Table(low, high, tuple(x), tuple(y)).area() <= 0:
        raise JobError(f"{file.path} has no density in the range [{low}, {high}].")
    return {"x": x.tolist(), "density": y.tolist()}
