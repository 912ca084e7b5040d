"""`apply`: a stored result's values for each row of any catalog."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.units import conflict
from catsieve.engine.engine import Engine
from catsieve.errors import JobError
from catsieve.job.document import Document
from catsieve.job.read import read_section
from catsieve.passes.annotate import SUFFIXES, Annotate, Annotation
from catsieve.passes.scratch import Staging
from catsieve.passes.table import ORIGIN
from catsieve.pipeline.copying import copied
from catsieve.pipeline.tables import Table, write_table
from catsieve.plan.binder import Binder, columns_of
from catsieve.plan.plan import PathLike, open_catalog
from catsieve.plan.selection import bind_locator
from catsieve.plan.sweights import bind_observable
from catsieve.results import result as results
from catsieve.results.dense import checked_level
from catsieve.results.estimators import STATUSES
from catsieve.results.folder import Record
from catsieve.results.result import Result
from catsieve.stats.beta import ONE_SIGMA


def _bind(
    result: Result, catalog: Catalog, columns: Mapping[str, str], keep: Sequence[str], level: float
) -> Annotation:
    job = result.job
    document = Document.of(job.to_json(), f"the job of {result.path}")
    binder = Binder(Document.of({}, "--column"), catalog, dict(columns))
    binder.document = document
    binder.scope.hint = "To supply it from another, add --column NAME=EXPRESSION."
    binder.define_if_possible(
        {name: text for name, text in job.columns.items() if name not in columns}
    )
    locator = sweights = None
    subsamples, taken = {}, [*ORIGIN]
    if section := job.selection:
        ids = section.sky and section.sky.source_id
        if section.sky and ids and (columns.keys() & {"ra", "dec"} or not binder.knows(ids)):
            by_position = section.sky.model_copy(update={"source_id": None})
            section = section.model_copy(update={"sky": by_position})
        locator = bind_locator(binder, section)
        for name, sf in result.selection.items():
            subsamples[name] = partial(sf.estimator.describe, level=level)
            taken += [f"{name}_{suffix}" for suffix in SUFFIXES]
    if job.sweights:
        where = binder.where(job.where, ("where",))
        sweights = bind_observable(binder, job.sweights, where), result.sweights.weigher
        taken += sweights[1].columns
    annotation = Annotation(locator, subsamples, STATUSES, sweights, binder.kept(keep, (), taken))
    converted = columns_of(locator.place.expressions) if locator and locator.place else []
    for name in columns_of(annotation.expressions):
        before, now = result.record["units"].get(name.casefold()), catalog.unit(name)
        if name not in {*converted, *columns} and conflict(before, now):
            raise JobError(
                f'"{name}" was in {before}, but is in {now} here. Convert it with --column.'
            )
    return annotation


def apply(
    result: Result | PathLike,
    catalog: Any,
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    read: dict[str, Any] | None = None,
    level: float = ONE_SIGMA,
    overwrite: bool = False,
    **where: Any,
) -> Table:
    """Write a result's probabilities and sWeights for each row of a catalog, as Parquet.

    `catalog` is as for `run`. `keep` names columns to copy. `columns` defines, by expressions,
    names that the job uses and this catalog lacks. The other arguments are those of `run`.
    """
    keep = [keep] if isinstance(keep, str) else list(keep)
    stored = result if isinstance(result, Result) else results.open(result)
    opened, patterns = open_catalog(Document.of({}, "apply"), catalog, read_section(read))
    opened.refuse_empty()
    bind = partial(_bind, stored, columns=columns or {}, keep=keep, level=checked_level(level))
    bound = bind(opened)
    needed = columns_of(bound.expressions)

    def annotate(engine: Engine, staging: Staging) -> Record:
        source = opened if patterns else copied(catalog, needed, engine, staging)
        annotation = bound if patterns else bind(source)
        sums = engine.scan_one(
            "Applying", partial(Annotate, annotation, staging), needed, source.chunks
        )
        place = annotation.locator and annotation.locator.place
        notes = [f"Pixels from {place.origin}"] if place else []
        for name, counts in sums["statuses"].items():
            found = (f"{n:,} {status}" for n, status in zip(counts, STATUSES, strict=True) if n)
            notes.append(f"{name}: {', '.join(found)}")
        if annotation.sweights:
            notes.append(f"sWeights: {sums['weighed']:,} rows have them, and the rest are null")
        return {"rows": sums["rows"], "notes": notes, "result": str(stored.path), "level": level}

    settings = ["apply", stored.record, keep, columns, read, level]
    return write_table(output, opened, patterns, settings, annotate, where, overwrite=overwrite)
