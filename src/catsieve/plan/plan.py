"""The plan of a whole job."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.find import find
from catsieve.catalog.source import File
from catsieve.errors import DataError, JobError
from catsieve.job.document import Document, JobLike
from catsieve.job.job import Job
from catsieve.passes.count import Selection
from catsieve.plan.binder import Binder, columns_of, condition
from catsieve.plan.selection import bind_selection
from catsieve.plan.sweights import SWeightsPlan, bind_sweights
from catsieve.results.folder import Folder
from catsieve.results.summary import plural

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Plan:
    job: Job
    catalog: Catalog
    sweights: SWeightsPlan | None
    selection: Selection | None
    output: Folder | None

    @property
    def files(self) -> list[File]:
        """Every file that the result depends on."""
        others = self.sweights.files if self.sweights else []
        return [source.file for source in self.catalog.sources] + others

    @property
    def fingerprint(self) -> str:
        """A digest that changes with the job, and with the path, size or time of any input."""
        job = self.job.to_json() | {"catalog": None, "output": None}
        files = [(file.path, file.size, file.modified) for file in self.files]
        return hashlib.sha256(json.dumps([job, files]).encode()).hexdigest()

    def inputs(self) -> dict[str, Any]:
        return {
            "root": self.catalog.root,
            "files": [
                {
                    "name": self.catalog.label(source.file),
                    "size": source.file.size,
                    "modified_ns": source.file.modified,
                    "rows": source.rows,
                }
                for source in self.catalog.sources
            ],
        }

    def __repr__(self) -> str:
        catalog, expressions, steps = self.catalog, [], []
        if sweights := self.sweights:
            expressions += [*sweights.observable.expressions]
            expressions += [kept.expression for kept in sweights.keep.values()]
            steps.append(f"sWeights for {', '.join(sweights.model.mixture.shapes)}")
            steps.append(f"  Fitted: {', '.join(sweights.model.free) or 'nothing'}")
        if selection := self.selection:
            expressions += selection.expressions
            grid, place = selection.locator.grid, selection.locator.place
            steps.append(f"Selection function of {', '.join(selection.subsamples)}")
            steps += [f"  Sky: {grid.sky}, from {place.origin}"] if place else []
            steps += [*(f"  Axis {axis}" for axis in grid.axes), f"  Cells: {grid.size:,}"]
        return "\n".join(
            [
                f"Catalog: {catalog.root}",
                f"  {plural(catalog.rows, 'row')} in {plural(len(catalog.sources), 'file')}, "
                f"as {plural(len(catalog.chunks), 'chunk')}",
                f"  Columns read: {', '.join(columns_of(expressions)) or 'none'}",
                *([f"  Where: {self.job.where}"] if self.job.where else []),
                *steps,
                f"Passes over the catalog: {3 if self.sweights else 1}",
                f"Output: {self.output.path if self.output else 'not given'}",
            ]
        )


def make_plan(source: JobLike, output: PathLike | None = None) -> Plan:
    document = Document.of(source)
    job = document.validate(Job)
    if output is None and job.output:
        output = document.folder / Path(job.output).expanduser()
    folder = None if output is None else Folder(output)
    with document.at("catalog"):
        if not job.catalog:
            raise JobError("needs `catalog`: a folder, a file, a glob, or a list of them.")
        files = find(job.catalog, document.folder)
    catalog = Catalog.open(files)
    binder = Binder(document, catalog, job.columns)
    where = binder.expression(job.where, ("where",), condition) if job.where is not None else None
    sweights = bind_sweights(binder, job.sweights, where) if job.sweights else None
    selection = bind_selection(binder, job.selection, where) if job.selection else None
    if not catalog.rows:
        raise DataError(f"the catalog in {catalog.root} has no rows.")
    patterns = (os.path.abspath(document.folder / Path(one).expanduser()) for one in job.catalog)
    resolved = {"catalog": tuple(patterns), "output": folder and str(folder.path)}
    plan = Plan(job.model_copy(update=resolved), catalog, sweights, selection, folder)
    inside = folder and f"{folder.path}{os.sep}"
    if inside and (read := [f for f in plan.files if os.path.realpath(f.path).startswith(inside)]):
        raise JobError(f"the output holds the input {read[0].path}. Choose another output.")
    return plan
