"""`apply`: a stored result's values for each row of any catalog."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from catsieve.analysis.base import Annotator, Application, LeftOut
from catsieve.app.annotate import Annotate, annotation_expressions
from catsieve.app.copying import copied
from catsieve.app.plan import Input
from catsieve.app.record import TableRecord
from catsieve.app.result import Result, StoredResult, as_result
from catsieve.app.tables import WrittenTable, write_table
from catsieve.binding.binder import Binder
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.units import conflict
from catsieve.engine.engine import Engine
from catsieve.engine.launch.placement import Cluster, Placement, Scheduler
from catsieve.errors import JobError, quoted
from catsieve.expression.tree import columns_of
from catsieve.prior.beta import ONE_SIGMA
from catsieve.selection.dense import checked_level
from catsieve.spec.base import listed
from catsieve.spec.document import Document
from catsieve.storage.folder import PathLike
from catsieve.storage.parts import ORIGIN, Kept
from catsieve.storage.staging import Staging


def apply(
    result: Result | PathLike,
    catalog: Any,
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    where: str | None = None,
    read: Mapping[str, Any] | None = None,
    level: float = ONE_SIGMA,
    interpolate: bool = False,
    draw: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    client: Any = None,
    scheduler: Scheduler | None = None,
    cluster: Cluster | None = None,
    memory_limit: str | int | None = None,
    wait: float | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> WrittenTable:
    """Write a result's probabilities and sWeights for each row of a catalog, as Parquet.

    Args:
        result: A result, or its folder.
        catalog: As for `run`. It needs only the columns that the values depend on.
        output: The folder to write.
        keep: Columns to copy beside the values.
        columns: Expressions for names that the job uses and this catalog lacks.
        where: A condition that replaces the job's. Rows that fail it get no values.
        read: The settings of a job's `read` section.
        level: The probability within each interval.
        interpolate: Whether to smooth the probabilities between the centres of bins.
        draw: A seed, with which `<subsample>_drawn` is true for each row with its probability.
        overwrite: Whether to compute again, and replace earlier output.
        workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress: As for `run`.

    Returns:
        An object whose `path` is the folder. Print it for a summary.

    >>> import catsieve, pandas as pd
    >>> job = {"selection": {"axes": {"g": {"edges": [0, 9]}}, "subsamples": {"faint": "g > 2"}}}
    >>> result = catsieve.run(job, catalog={"g": [1, 3, 4]}, output="faint", workers=0)
    >>> applied = catsieve.apply(result, {"g": [5, 10]}, "mock", workers=0)
    >>> pd.read_parquet(applied.path)[["faint_p", "faint_status"]]
       faint_p faint_status
    0      0.6           ok
    1      NaN      outside
    """
    stored, keep = as_result(result).stored, list(listed(keep))
    source = Input.of_command("apply", catalog, read)
    source.catalog.refuse_empty()
    request = _Request(columns or {}, keep, where, checked_level(level), interpolate, draw)
    if draw is not None and (not isinstance(draw, int) or draw < 0):
        raise JobError(f"`draw` takes a seed, a whole number from 0, but got {draw!r}.")
    bind = partial(_bind, stored, request)
    bound = bind(source.catalog)

    def annotate(engine: Engine, staging: Staging) -> TableRecord:
        (annotators, kept), rows = bound, source.catalog
        if source.in_memory:
            rows = copied(source.table, columns_of(annotation_expressions(*bound)), engine, staging)
            annotators, kept = bind(rows)
        for annotator in annotators:
            for supplier in annotator.suppliers:
                engine.provide(supplier)
        written = engine.reduce("Applying", Annotate(annotators, kept, staging), rows.chunks)
        counted = zip(annotators, written.counts, strict=False)
        notes = [note for annotator, counts in counted for note in annotator.notes(counts)]
        return TableRecord(rows=written.rows, notes=notes, result=str(stored.path), level=level)

    placement = Placement(
        workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress
    )
    settings = ["apply", stored.content, asdict(request), read]
    return write_table(output, source, settings, annotate, placement, overwrite=overwrite)


@dataclass(frozen=True)
class _Request:
    columns: Mapping[str, str]
    keep: Sequence[str]
    where: str | None
    level: float
    interpolate: bool
    draw: int | None


def _annotators(stored: StoredResult, application: Application) -> list[Annotator]:
    """Return those for which the catalog has the columns. If that is none, the first says why."""
    annotators: list[Annotator] = []
    left_out = []
    for analysis in stored.job.analyses:
        part = stored.part(analysis)
        needs = analysis.needs(part, application)
        if lacking := [text for text in needs if not application.binder.knows(text)]:
            left_out.append((analysis, LeftOut(analysis.name, lacking)))
        elif annotator := analysis.annotator(part, application):
            annotators.insert(0, annotator)
    if annotators:
        return [*annotators, *(note for _, note in left_out)]
    tried = (analysis.annotator(stored.part(analysis), application) for analysis, _ in left_out)
    return [annotator for annotator in tried if annotator]


def _bind(
    stored: StoredResult, request: _Request, catalog: Catalog
) -> tuple[list[Annotator], dict[str, Kept]]:
    """Return the annotators in the order of their columns, and the columns to copy."""
    job, columns = stored.job, request.columns
    binder = Binder(Document.of({}, "--column"), catalog, columns)
    binder.scope.hint = "To supply it from another, add --column NAME=EXPRESSION."
    binder.define_if_possible(
        {name: text for name, text in job.columns.items() if name not in columns}
    )
    binder.document = Document.of({}, "--where")
    where = binder.where(request.where, ())
    binder.document = Document.of(job.to_json(), f"the job of {stored.path}")
    application = Application(
        binder, columns.keys(), where, request.level, request.interpolate, request.draw
    )
    annotators = _annotators(stored, application)
    names = Counter(name for annotator in annotators for name in annotator.names)
    if twice := [name for name, count in names.items() if count > 1]:
        raise JobError(
            f"two sections of the job would both write {quoted(twice)}. "
            "Rename a subsample or a component, and run the job again."
        )
    kept = binder.kept(request.keep, (), [*ORIGIN, *names])

    any_unit = {*columns, *(name for annotator in annotators for name in annotator.any_unit)}
    for name in columns_of(annotation_expressions(annotators, kept)):
        before, now = stored.record.units.get(name.casefold()), catalog.unit(name)
        if name not in any_unit and conflict(before, now):
            raise JobError(
                f'"{name}" was in {before}, but is in {now} here. Convert it with --column.'
            )
    return annotators, kept
