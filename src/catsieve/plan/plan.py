"""The plan of a whole job."""

import os
from dataclasses import dataclass
from typing import Any

from catsieve.catalog import memory
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File, absolute
from catsieve.catalog.find import find
from catsieve.errors import JobError
from catsieve.expression.tree import Expression
from catsieve.job.document import Document, JobLike
from catsieve.job.job import Job
from catsieve.job.read import ReadSection
from catsieve.plan.binder import Binder, columns_of
from catsieve.plan.checks import AgreementPlan, IndependencePlan, bind_agreement, bind_independence
from catsieve.plan.selection import SelectionPlan, bind_selection
from catsieve.plan.sweights import SWeightsPlan, bind_sweights
from catsieve.results.folder import Folder, fingerprint
from catsieve.results.summary import plural

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Plan:
    document: Document
    job: Job
    catalog: Catalog
    table: Any  # the catalog, if it is in memory
    where: Expression | None
    sweights: SWeightsPlan | None
    selection: SelectionPlan | None
    agreement: AgreementPlan | None
    independence: IndependencePlan | None
    output: Folder | None

    @property
    def files(self) -> list[File]:
        """Every file that the result depends on."""
        others = [
            file
            for part in (self.sweights, self.selection, self.agreement)
            if part
            for file in part.files
        ]
        return [source.file for source in self.catalog.sources] + others

    @property
    def fingerprint(self) -> str | None:
        """What tells that a stored result is up to date; None for a table in memory."""
        job = self.job.to_json() | {"catalog": None, "output": None}
        job["tables"] = self.sweights and self.sweights.tables  # a function has no other identity
        return fingerprint(job, self.files) if self.table is None else None

    @property
    def columns(self) -> list[str]:
        """The catalog's columns that the job reads."""
        parts = (self.sweights, self.selection, self.agreement, self.independence)
        return columns_of(one for part in parts if part for one in part.expressions)

    def inputs(self) -> dict[str, Any]:
        return describe_inputs(self.catalog, in_memory=self.table is not None)

    def __repr__(self) -> str:
        catalog, steps = self.catalog, []
        about = "" if catalog.counted else "~"
        if sweights := self.sweights:
            steps.append(f"sWeights for {', '.join(sweights.section.components)}")
            steps.append(f"  Fitted: {', '.join(sweights.section.model({}).free) or 'nothing'}")
        if selection := self.selection and self.selection.selection:
            grid, place = selection.locator.grid, selection.locator.place
            kind = "Efficiency map" if selection.weight else "Selection function"
            steps.append(f"{kind} of {', '.join(selection.subsamples)}")
            steps += [f"  Sky: {grid.sky}, from {place.origin}"] if place else []
            steps += [*(f"  Axis {axis}" for axis in grid.axes), f"  Cells: {grid.size:,}"]
        if self.agreement:
            steps.append(f"Agreement of {', '.join(self.agreement.variables)}")
        if self.independence:
            steps.append(f"Independence of {', '.join(self.independence.variables)}")
        more = " or more" if self.sweights or self.agreement or self.independence else ""
        return "\n".join(
            [
                f"Catalog: {catalog.root or memory.NAME}",
                f"  {about}{plural(catalog.rows, 'row')} in {plural(len(catalog.sources), 'file')},"
                f" as {plural(len(catalog.chunks), 'chunk')}",
                f"  Columns read: {', '.join(self.columns) or 'none'}",
                *([f"  Where: {self.job.where}"] if self.job.where else []),
                *steps,
                f"Passes over the catalog: {3 if self.sweights else 1}{more}",
                f"Output: {self.output.path if self.output else 'not given'}",
            ]
        )


def describe_inputs(catalog: Catalog, *, in_memory: bool) -> dict[str, Any]:
    """Return what a result records of its catalog."""
    files = [
        {"name": catalog.label(one.file), "size": one.file.size, "modified": one.file.modified}
        for one in catalog.sources
    ]
    return {"root": None, "files": []} if in_memory else {"root": catalog.root, "files": files}


def open_catalog(
    document: Document, given: Any, read: ReadSection | None
) -> tuple[Catalog, tuple[str, ...]]:
    """Return a catalog and its absolute patterns; for a table in memory, its outline and none."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if not isinstance(given, list | tuple):
        return Catalog([memory.outline(given)]), ()
    with document.at("catalog"):
        if not given:
            raise JobError("needs `catalog`: a folder, a file, a glob, or a list of them.")
        patterns = tuple(absolute(os.fspath(one), document.folder) for one in given)
        files = find(patterns, document.folder, read.format if read else None)
    return Catalog.open(files, read), patterns


def make_plan(source: JobLike, output: PathLike | None = None, catalog: Any = None) -> Plan:
    """Bind a job to its own catalog, or to the paths or the table given in its place."""
    document = Document.of(source)
    job = document.validate(Job)
    if output is None and job.output:
        output = absolute(job.output, document.folder)
    folder = None if output is None else Folder(output)
    if catalog is None:
        opened, patterns = open_catalog(document, job.catalog, job.read)
    else:
        opened, patterns = open_catalog(Document.of({}), catalog, job.read)
    job = job.model_copy(update={"catalog": patterns, "output": folder and str(folder.path)})
    plan = bind(document, job, opened, folder, None if patterns else catalog)
    if folder:
        folder.refuse_inputs(plan.files)
    return plan


def bind(document: Document, job: Job, catalog: Catalog, output: Folder | None, table: Any) -> Plan:
    binder = Binder(document, catalog, job.columns)
    where = binder.where(job.where, ("where",))
    sweights = bind_sweights(binder, job.sweights, where, job.columns) if job.sweights else None
    selection = bind_selection(binder, job.selection, where) if job.selection else None
    agreement = bind_agreement(binder, job, job.agreement, where) if job.agreement else None
    independence = (
        bind_independence(binder, job.independence, where, sweights) if job.independence else None
    )
    catalog.refuse_empty()
    return Plan(
        document, job, catalog, table, where, sweights, selection, agreement, independence, output
    )
