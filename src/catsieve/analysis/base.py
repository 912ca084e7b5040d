"""An analysis is one section of a job, from its YAML to its part of the report."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from catsieve.analysis.page import Page
from catsieve.arrays import Floats
from catsieve.binding.binder import Binder, condition
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.engine.checkpoints import Memo
from catsieve.engine.engine import Engine
from catsieve.engine.reduction import Reduction, Totals
from catsieve.errors import quoted
from catsieve.expression.tree import Expression, Rows, Supplier
from catsieve.spec.base import Section
from catsieve.spec.document import Document
from catsieve.storage.record import Average, Definitions, Inputs
from catsieve.storage.sky_map import SkyMap
from catsieve.storage.staging import Staging

S = TypeVar("S", bound=Section)
R = TypeVar("R", bound=BaseModel)  # a `Record`, or a `ByName` of them
_T = TypeVar("_T")


class Findings:
    """What the earlier analyses of a job have made, for the later ones to look up by type."""

    def __init__(self) -> None:
        self._items: list[object] = []

    def add(self, item: object) -> None:
        self._items.append(item)

    def get(self, kind: type[_T]) -> _T | None:
        return next((item for item in self._items if isinstance(item, kind)), None)


@dataclass(frozen=True)
class Binding:
    """What a section is bound to."""

    binder: Binder
    where: Expression | None  # the job's
    columns: Mapping[str, str]  # the job's, which another catalog inherits
    earlier: Findings  # the `Work` of the sections before this one
    sections: Mapping[str, Section]  # all of the job's
    variation: str = ""  # its name, if the job is one


@dataclass(frozen=True)
class Run:
    """What the analyses of a job share while it runs."""

    engine: Engine
    staging: Staging
    catalog: Catalog
    warnings: list[str]  # to add to
    earlier: Findings  # to add to
    expressions: Sequence[Expression | None]  # all that it evaluates, on any catalog
    lasting: Sequence[Expression | None] = ()  # of all its works
    trusts_bins: bool = True  # false once the rows have contradicted a V⁻¹ from bins

    @property
    def memo(self) -> Memo:
        return replace(self.engine.checkpoints.memo, staging=self.staging)


@dataclass(frozen=True)
class Pending(Generic[R]):
    """An analysis that waits for the scan which all of a job's analyses share."""

    reductions: Sequence[Reduction[Any]]
    finish: Callable[[Totals], R]  # which may scan again


@dataclass(frozen=True)
class FirstScan:
    """A reduction with a `key`, which `start` will ask for, and which needs nothing from it."""

    catalog: Catalog
    reduction: Reduction[Any]


class Work(ABC, Generic[R]):
    """A section that is bound to its catalog, and so is known to be able to run."""

    scans_before = 0  # the fewest that `start` makes
    may_scan_more = False
    scan_title = "Counting"  # for the progress of the shared scan
    uses_compiled_loops = False  # if so, local workers load them early

    @property
    @abstractmethod
    def expressions(self) -> Sequence[Expression | None]:
        """All that it evaluates on the job's catalog."""

    @property
    def elsewhere(self) -> Sequence[Expression | None]:
        """All that it evaluates on other catalogs."""
        return ()

    @property
    def lasting(self) -> Sequence[Expression | None]:
        """What its function needs later: the axes and the cut. The result stores their maps."""
        return ()

    @property
    def files(self) -> Sequence[File]:
        """The other files that its result depends on."""
        return ()

    @property
    def tables(self) -> Mapping[str, object] | None:
        """Numbers that its result depends on, and that the job's text does not hold."""
        return None

    @abstractmethod
    def describe(self) -> list[str]:
        """Return its lines in the plan that `check` prints."""

    def first_scans(self, run: Run) -> Sequence[FirstScan]:
        """Return those that can share a pass with other sections' before any of them starts."""
        return ()

    @abstractmethod
    def start(self, run: Run) -> Pending[R]:
        """Do whatever must come before the shared scan, such as a fit."""


@dataclass(frozen=True)
class Stored(Generic[S, R]):
    """One analysis' part of a stored result."""

    section: S
    record: R
    folder: Path
    inputs: Inputs
    definitions: Definitions  # the job's
    part_of: Callable[["Analysis[Any, Any]"], "Stored[Any, Any]"]  # another analysis' part
    variations: Mapping[str, "Stored[Any, Any] | None"]  # its part of each; None if that failed
    maps: Mapping[str, SkyMap]  # those that were stored
    shows_all: bool = False  # whether the summary is to have the details too


@dataclass(frozen=True)
class Application:
    """What `apply` was asked for."""

    catalog: Catalog  # to annotate
    bind: Callable[[Definitions, Mapping[str, str]], Binder]  # which also takes `columns`
    columns: Mapping[str, str]  # given with --column
    tracks: Mapping[str, Mapping[str, str]]  # the further columns of each
    where: str | None  # in place of the job's
    level: float
    interpolate: bool
    clamp: bool
    draw: int | None  # the seed

    def binder(self, job: Definitions) -> Binder:
        """Return a binder on the catalog that has a job's columns and joins."""
        return self.bind(job, self.columns)

    def cut(self, job: Definitions) -> Expression:
        """Return the condition that was given in place of the job's."""
        binder = self.binder(job)
        with Document.of({}, "--where").at():
            return binder.tried(binder.scope.parse(self.where or ""), condition)

    def with_columns(self, columns: Mapping[str, str]) -> Self:
        """Return the application with further definitions, which may use the present ones."""
        kept = {name: text for name, text in self.columns.items() if name not in columns}
        return replace(self, columns={**kept, **columns})


@dataclass(frozen=True)
class Annotations:
    """New columns for some rows, and any sums that the annotator's notes need. Those add up."""

    columns: Mapping[str, pa.Array]
    sums: Floats


class Annotator(ABC):
    """Gives the rows of any catalog their values from a stored analysis."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The columns that it writes."""

    @property
    @abstractmethod
    def expressions(self) -> Sequence[Expression | None]: ...

    @property
    def labels(self) -> Mapping[str, Sequence[str]]:
        """The values that each of its columns of text can have."""
        return {}

    @property
    def suppliers(self) -> Sequence[Supplier[Any]]:
        return ()

    @property
    def any_unit(self) -> Collection[str]:
        """The catalog's columns that it converts, and so takes in any unit."""
        return ()

    @abstractmethod
    def annotate(self, batches: Sequence[Rows]) -> Annotations:
        """Return the columns for one or more batches, end to end."""

    @abstractmethod
    def notes(self, sums: Floats) -> list[str]:
        """Return its lines in the summary of `apply`."""

    def averages(self, sums: Floats) -> dict[str, Average]:
        return {}


@dataclass(frozen=True)
class LeftOut(Annotator):
    """Writes nothing, and says why."""

    section: str
    lacking: Sequence[str]

    names = expressions = ()

    def annotate(self, batches: Sequence[Rows]) -> Annotations:
        return Annotations({}, np.zeros(1))

    def notes(self, sums: Floats) -> list[str]:
        return [
            f"Nothing from `{self.section}`: the catalog lacks columns for {quoted(self.lacking)}"
        ]


class Analysis(ABC, Generic[S, R]):
    """A kind of section. `app/analyses.py` lists them all."""

    name: str  # its key in a job, and in `result.json`
    section_type: type[S]
    record_type: type[R]
    gives_columns = False  # if so, it is bound before the job's `columns`, and is no job by itself
    summary_order = 2  # the lowest comes first. A function is what most jobs are for
    unasked: S | None = None  # the section that it has if it runs though the job names none

    def is_called_for(self, earlier: Findings) -> bool:
        """Say whether the work of the earlier sections makes it run `unasked`."""
        return False

    def check(self, section: S, others: Mapping[str, Section]) -> None:
        """Raise a `problem` if the section does not fit the job's other sections."""

    def completed(self, section: S, document: Document) -> S:
        """Return the section with whatever it takes from other results."""
        return section

    def resolved(self, section: S, others: Mapping[str, Section]) -> S:
        """Return the section as a result records it: with the defaults that it leaves out."""
        return section

    @abstractmethod
    def bind(self, section: S, binding: Binding) -> Work[R]:
        """Check the section against the catalog's columns, and raise a `JobError` if it fails."""

    @abstractmethod
    def summary(self, stored: Stored[S, R]) -> list[str]:
        """Return its lines in the summary that `run` and `show` print."""

    def page(self, stored: Stored[S, R], subsample: str | None) -> Page:
        """Return its verdicts and figures for the report, which may be of one `subsample`."""
        return Page()

    def needs(self, stored: Stored[S, R], application: Application) -> list[str]:
        """Return expressions without which `apply` leaves it out, if that leaves anything to do."""
        return []

    def annotators(self, stored: Stored[S, R], application: Application) -> list[Annotator]:
        """Return what gives another catalog's rows their values, if it has any to give."""
        return []
