"""A job bound to its catalog, with everything checked that needs no scan."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from catsieve.analysis.base import Binding, Findings, Work
from catsieve.app.analyses import ANALYSES
from catsieve.app.job import Job, completed_job
from catsieve.app.variations import Variation, variations_of
from catsieve.binding.binder import Binder
from catsieve.catalog import memory
from catsieve.catalog.catalog import Catalog, describe_files
from catsieve.catalog.chunks import Chunk
from catsieve.catalog.files import File, absolute
from catsieve.catalog.find import find
from catsieve.errors import CatsieveError, JobError, OutputError
from catsieve.expression.candidates import for_each_candidate
from catsieve.expression.tree import columns_of
from catsieve.spec.document import Document, JobLike
from catsieve.spec.read import ReadSection, read_section
from catsieve.storage.folder import Folder, PathLike, fingerprint
from catsieve.storage.record import Inputs
from catsieve.text import plural

_T = TypeVar("_T")

_FEW_FILES = 8
MOST_FILES_TO_PLAN = 400  # of a run; its workers read the headers of more


@dataclass(frozen=True)
class Input:
    """The catalog that a call was given: files, or a table in memory."""

    catalog: Catalog  # of a table, only an outline with its columns' names
    patterns: tuple[str, ...] = ()  # absolute
    table: Any = None
    unopened: Sequence[File] = ()  # all the files, if `catalog` is of only the first and the last

    @classmethod
    def open(
        cls,
        document: Document,
        given: Any,
        read: ReadSection | None,
        *,
        lazily: bool = False,
        may_guess: bool = False,
    ) -> Self:
        """Open a catalog. If `lazily`, leave to the workers what would take long here."""
        if isinstance(given, str | os.PathLike):
            given = [given]
        if not isinstance(given, list | tuple):
            given = memory.without_wrapper(given)
            return cls(Catalog([memory.outline(given)]), table=given)
        with document.at("catalog"):
            if not given:
                raise JobError("needs `catalog`: a folder, a file, a glob, or a list of them.")
            patterns = tuple(absolute(os.fspath(path), document.folder) for path in given)
            files = find(patterns, document.folder, read.format if read else None)
        describe = partial(describe_files, read=read, may_guess=lazily or may_guess)
        if not lazily or len(files) <= _FEW_FILES:
            return cls(Catalog(describe(files)), patterns)
        first, last = describe([files[0], files[-1]])
        if len(files) * first.heft > MOST_FILES_TO_PLAN:
            return cls(Catalog([first, last]), patterns, unopened=files)
        return cls(Catalog([first, *describe(files[1:-1]), last]), patterns)

    @classmethod
    def of_command(cls, command: str, given: Any, read: Mapping[str, Any] | None) -> Self:
        """Open the catalog of a command that has no job file."""
        return cls.open(Document.of({}, command), given, read_section(read))

    @classmethod
    def tried(
        cls, command: str, given: Any, read: Mapping[str, Any] | None, work: Callable[[Self], _T]
    ) -> _T:
        """Do a command's work with the types of a large text table guessed, and else without."""
        guessed = cls.open(Document.of({}, command), given, read_section(read), may_guess=True)
        try:
            return work(guessed)
        except JobError as error:
            # What was left unread may fix a fault, or explain it.
            if isinstance(error, OutputError) or not guessed.catalog.is_guessed:
                raise
        return work(cls.of_command(command, given, read))

    @property
    def in_memory(self) -> bool:
        return self.table is not None

    @property
    def chunks(self) -> list[Chunk] | None:
        """The chunks, unless those of a table's copy are not yet known."""
        return None if self.in_memory else self.catalog.chunks

    @property
    def files(self) -> Sequence[File]:
        return self.unopened or self.catalog.files

    def record(self) -> Inputs:
        return Inputs() if self.in_memory else Inputs.of(self.catalog)


@dataclass(frozen=True)
class BoundJob:
    """A job or one of its variations, on its catalog."""

    job: Job
    catalog: Catalog
    works: Mapping[str, Work[Any]]  # by the name of each analysis


@dataclass(frozen=True, repr=False)
class Plan:
    """What a job would do. Print it to read it."""

    document: Document
    job: Job
    input: Input
    variations: Mapping[str, Variation]
    bound: Mapping[str, BoundJob]  # by the name of each variation. The job's own is ""
    output: Folder | None

    @property
    def works(self) -> list[Work[Any]]:
        return [work for own in self.bound.values() for work in own.works.values()]

    @property
    def catalog(self) -> Catalog:
        return self.input.catalog

    @property
    def files(self) -> list[File]:
        """Every file that the result depends on."""
        own = self.input.unopened or self.catalog.dependencies
        others = {bound.catalog for bound in self.bound.values()} - {self.catalog}
        elsewhere = sorted(
            (file for other in others for file in other.dependencies), key=lambda file: file.name
        )
        return [*own, *elsewhere, *(file for work in self.works for file in work.files)]

    def on(self, catalog: Catalog) -> Self:
        """Return the plan for its whole catalog, once that has been opened."""
        given = replace(self.input, catalog=catalog, unopened=())
        return replace(
            self, input=given, bound=bind(self.document, self.job, self.variations, catalog)
        )

    @property
    def fingerprint(self) -> str | None:
        """What tells that a stored result is up to date; None for a table in memory."""
        if self.input.in_memory:
            return None
        tables = [work.tables for work in self.bound[""].works.values() if work.tables is not None]
        merged = {name: points for table in tables for name, points in table.items()}
        unplaced: dict[str, object] = {
            "catalog": None,
            "output": None,
            "tables": merged if tables else None,
        }
        for name in self.variations:
            varied = self.bound[name]
            unplaced[f"in {name}"] = [
                varied.job.to_json(),
                *(w.tables for w in varied.works.values()),
            ]
        return fingerprint(self.job.to_json() | unplaced, self.files)

    @property
    def columns(self) -> list[str]:
        """The catalog's columns that the job reads."""
        here = (own for own in self.bound.values() if own.catalog is self.catalog)
        return columns_of(
            used for own in here for work in own.works.values() for used in work.expressions
        )

    def __repr__(self) -> str:
        catalog = self.catalog
        works = self.bound[""].works.values()
        rows = f"{'' if catalog.counted else '~'}{plural(catalog.rows, 'row')}"
        files = plural(len(catalog.files), "file")
        chunks = plural(len(catalog.chunks), "chunk")
        scans = 1 + sum(work.scans_before for work in works)
        more = " or more" if any(work.may_scan_more for work in works) else ""
        return "\n".join(
            [
                f"Catalog: {catalog.root or memory.NAME}",
                f"  {rows} in {files}, as {chunks}",
                f"  Columns read: {', '.join(self.columns) or 'none'}",
                *([f"  Where: {self.job.where}"] if self.job.where else []),
                *(
                    [f"  Candidates in each row: {len(self.job.candidates)}"]
                    if self.job.candidates
                    else []
                ),
                *(line for work in works for line in work.describe()),
                *([f"Variations: {', '.join(self.variations)}"] if self.variations else []),
                f"Passes over the catalog: {scans}{more}",
                f"Output: {self.output.path if self.output else 'not given'}",
            ]
        )


def make_plan(
    source: JobLike, output: PathLike | None = None, catalog: Any = None, *, lazily: bool = False
) -> Plan:
    """Bind a job to its own catalog, or to the paths or the table given in its place."""
    document = Document.of(source)
    job = completed_job(document)
    variations = variations_of(document, job)
    if output is None and job.output:
        output = absolute(job.output, document.folder)
    folder = None if output is None else Folder(output)
    if catalog is None:
        given = Input.open(document, job.catalog, job.read, lazily=lazily)
    else:
        given = Input.open(Document.of({}), catalog, job.read, lazily=lazily)
    job = job.model_copy(update={"catalog": given.patterns, "output": folder and str(folder.path)})
    try:
        bound = bind(document, job, variations, given.catalog)
    except CatsieveError:
        if not (given.unopened or given.catalog.is_guessed):
            raise
        # What was left unread may fix the fault, or explain it.
        given = replace(given, catalog=Catalog.open(given.files, job.read), unopened=())
        bound = bind(document, job, variations, given.catalog)
    plan = Plan(document, job, given, variations, bound, folder)
    if folder:
        folder.refuse_inputs(plan.files)
    return plan


def bind(
    document: Document, job: Job, variations: Mapping[str, Variation], catalog: Catalog
) -> dict[str, BoundJob]:
    """Bind a job, under the name "", and each of its variations."""
    binder = Binder(document, catalog, {})
    bound = {"": BoundJob(job, catalog, _works(binder, job, ""))}
    for name, variation in variations.items():
        own = variation.job
        is_elsewhere = variation.document.content.get("catalog") is not document.content.get(
            "catalog"
        )
        other = Binder(variation.document, catalog, {})
        other.found = binder.found
        if is_elsewhere or (own.read != job.read and job.catalog):
            patterns = own.catalog if is_elsewhere else job.catalog
            other = Binder(variation.document, other.find(patterns, own.read, ("catalog",)), {})
            other.found = binder.found
        other.candidates = own.candidates or ()
        # A table that is joined as in the job is matched only once, and a map is read only once.
        for section, tables in binder.tables.items():
            if own.sections.get(section) == job.sections[section] and _sky(own) == _sky(job):
                tables.offer(other, own.columns)
                other.tables[section] = tables
        bound[name] = BoundJob(own, other.catalog, _works(other, own, name))
    return bound


def _sky(job: Job) -> object:
    return getattr(job.sections.get("selection"), "sky", None)


def _works(binder: Binder, job: Job, variation: str) -> dict[str, Work[Any]]:
    binding = Binding(binder, None, job.columns, Findings(), job.sections, variation)
    binder.candidates = job.candidates or ()
    works = {}
    for analysis in (analysis for analysis in job.analyses if analysis.gives_columns):
        if analysis.name not in binder.tables:
            works[analysis.name] = analysis.bind(job.sections[analysis.name], binding)
    binder.define_candidates(job.candidates or ())
    binder.define(job.columns)
    where = binder.where(job.where, ("where",))
    if job.candidates:
        where = for_each_candidate(where, len(job.candidates))
    binding = replace(binding, where=where)
    for analysis in (analysis for analysis in ANALYSES if not analysis.gives_columns):
        is_called_for = not variation and analysis.is_called_for(binding.earlier)
        if analysis.name in job.sections or is_called_for:
            section = job.sections.get(analysis.name, analysis.unasked)
            works[analysis.name] = analysis.bind(section, binding)
            binding.earlier.add(works[analysis.name])
    binder.catalog.refuse_empty()
    return works
