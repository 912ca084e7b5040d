"""The whole job: its catalog, and a section for each analysis that it asks for."""

import math
from functools import cache
from typing import Annotated, Any, Self

from pydantic import Field, create_model

from catsieve.analysis.base import Analysis
from catsieve.app.analyses import ANALYSES
from catsieve.errors import quoted
from catsieve.fit.spec import is_function
from catsieve.spec.base import Name, Section, Sql, Texts, problem
from catsieve.spec.document import Document
from catsieve.spec.read import ReadSection

MAX_CANDIDATES = 100


class Job(Section):
    """The keys that every job has. `job_type` adds the sections."""

    catalog: Texts = ()
    read: ReadSection | None = None
    candidates: (
        Annotated[list[dict[str, Sql]], Field(min_length=2, max_length=MAX_CANDIDATES)] | None
    ) = None
    columns: dict[str, Sql] = Field(default_factory=dict)
    where: Sql | None = None
    variations: dict[Name, dict[str, Any]] | None = None
    output: str | None = None

    @property
    def sections(self) -> dict[str, Section]:
        """The sections that the job has, by name."""
        given = {analysis.name: getattr(self, analysis.name) for analysis in ANALYSES}
        return {name: section for name, section in given.items() if section is not None}

    @property
    def analyses(self) -> list[Analysis[Any, Any]]:
        return [analysis for analysis in ANALYSES if analysis.name in self.sections]

    def check(self) -> None:
        if all(analysis.gives_columns for analysis in self.analyses):
            *others, last = (f"`{a.name}`" for a in ANALYSES if not a.gives_columns)
            raise problem(f"a job needs {', '.join(others)} or {last}.")
        for at, candidate in enumerate(self.candidates or ()):
            if self.candidates and (odd := candidate.keys() ^ self.candidates[0].keys()):
                message = (
                    f"all must define the same names, but only some have {quoted(sorted(odd))}."
                )
                raise problem(message, "candidates", at)
        if len({name.casefold() for name in self.variations or ()}) < len(self.variations or ()):
            raise problem("two names differ only in letter case.", "variations")
        for analysis in self.analyses:
            analysis.check(self.sections[analysis.name], self.sections)

    def resolved(self) -> Self:
        """Return the job with its defaults written out, so that no later release can move them."""
        sections = self.sections
        return self.model_copy(
            update={a.name: a.resolved(sections[a.name], sections) for a in self.analyses}
        )

    def to_json(self) -> dict[str, Any]:
        """Return the job as strict JSON, which reads back as the same job."""
        plain = _strict(self.model_dump(exclude_none=True))
        return dict(sorted(plain.items(), key=lambda item: item[0] == "output"))


@cache
def job_type() -> type[Job]:
    sections: dict[str, Any] = {
        analysis.name: (analysis.section_type | None, None) for analysis in ANALYSES
    }
    return create_model("Job", __base__=Job, __doc__="A job for catsieve.", **sections)


def completed_job(document: Document) -> Job:
    """Return a document's job, with whatever it takes from other results."""
    job = document.validate(job_type())
    completed = {a.name: a.completed(job.sections[a.name], document) for a in job.analyses}
    return job.model_copy(update=completed)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_strict(item) for item in value]
    if is_function(value):
        return "function"  # whose points the result holds
    return str(value) if isinstance(value, float) and math.isinf(value) else value
