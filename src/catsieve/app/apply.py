"""`apply`: a stored result's values for each row of any catalog."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from catsieve.analysis.base import Findings, Run
from catsieve.app.annotate import Annotate
from catsieve.app.applying import Bound, Request
from catsieve.app.copying import copied
from catsieve.app.plan import Input
from catsieve.app.record import TableRecord
from catsieve.app.result import LoneFunction, Result, as_result
from catsieve.app.tables import WrittenTable, write_table
from catsieve.engine.engine import Engine
from catsieve.engine.launch.placement import Cluster, Placement, Scheduler
from catsieve.errors import JobError
from catsieve.expression.tree import columns_of
from catsieve.functions import saved
from catsieve.functions.dense import checked_level
from catsieve.functions.selection_function import SelectionFunction
from catsieve.join.joins import files_of, prepare
from catsieve.prior.beta import ONE_SIGMA
from catsieve.spec.base import listed
from catsieve.storage.folder import PathLike
from catsieve.storage.friend import refuse_unwritable, write_friend
from catsieve.storage.record import Average
from catsieve.storage.staging import Staging, replacing


def apply(
    result: Result | SelectionFunction | PathLike,
    catalog: Any,
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    where: str | None = None,
    tracks: Mapping[str, Mapping[str, str]] | None = None,
    read: Mapping[str, Any] | None = None,
    level: float = ONE_SIGMA,
    interpolate: bool = False,
    clamp: bool = False,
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
        result: A result, its folder, or any function.
        catalog: As for `run`. It needs only the columns that the values depend on.
        output: The folder to write. A name that ends in `.root` gives a friend tree instead.
        keep: Columns to copy beside the values.
        columns: Expressions for names that the job uses and this catalog lacks.
        where: A condition that replaces the job's. Rows that fail it get no values.
        tracks: The columns of each track, as in `{"K1": {"P": "K1_P"}, "K2": {"P": "K2_P"}}`. The
            function is written for each, and then their product, whose average is in `averages`.
        read: The settings of a job's `read` section.
        level: The probability within each interval.
        interpolate: Whether to smooth the probabilities between the centres of bins.
        clamp: Whether a row beyond an axis takes the value of the nearest bin.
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
    if draw is not None and (not isinstance(draw, int) or draw < 0):
        raise JobError(f"`draw` takes a seed, a whole number from 0, but got {draw!r}.")
    opened = as_result(result)
    request = Request(
        columns or {},
        _checked(tracks or {}),
        list(listed(keep)),
        where,
        checked_level(level),
        interpolate,
        clamp,
        draw,
    )
    placement = Placement(
        workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress
    )
    work = partial(_apply, opened, request, output, read, placement, overwrite=overwrite)
    return Input.tried("apply", catalog, read, work)


def _apply(
    opened: Result,
    request: Request,
    output: PathLike,
    read: Mapping[str, Any] | None,
    placement: Placement,
    source: Input,
    *,
    overwrite: bool,
) -> WrittenTable:
    source.catalog.refuse_empty()
    bound = Bound(opened, request, source.catalog)

    def annotate(engine: Engine, staging: Staging) -> TableRecord:
        if not source.in_memory:
            return _annotate(bound, engine, staging)
        copy = copied(source.table, columns_of(bound.expressions), engine, staging)
        return _annotate(Bound(opened, request, copy), engine, staging)

    content = (
        saved.digest(opened.subsample().function)
        if isinstance(opened, LoneFunction)
        else opened.record
    )
    settings = content and ["apply", content, asdict(request), read]
    files = [*files_of(bound.tables), *(map.source.file for map in bound.maps if map.source)]
    write = partial(
        write_table,
        source=source,
        settings=settings,
        work=annotate,
        placement=placement,
        further_files=files,
    )
    target = Path(output).expanduser()
    if target.suffix.lower() != ".root" or target.is_dir():
        return write(output, overwrite=overwrite)
    refuse_unwritable([kept.field for kept in bound.kept.values()])
    if any(os.path.realpath(file.path) == os.path.realpath(target) for file in source.files):
        raise JobError(f"{target} is one of the catalog's files. Choose another output.")
    with replacing(target, overwrite=overwrite) as draft:
        written = write(draft.with_name("rows"), overwrite=True)
        names = [*(name for own in bound.annotators for name in own.names), *bound.kept]
        labels = {name: known for own in bound.annotators for name, known in own.labels.items()}
        advice = write_friend(written.path, draft, "catsieve", names, overwrite=True, labels=labels)
    record = written.record.model_copy(update={"notes": [*written.record.notes, advice]})
    return WrittenTable(target.resolve(), record, [target.name], computed=True)


def _checked(tracks: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, str]]:
    for name, columns in tracks.items():
        is_whole = isinstance(columns, Mapping) and columns and all(columns.values())
        if not (str(name).isidentifier() and is_whole):
            raise JobError("a track has a name and its own columns, as in K1:P=K1_P,ETA=K1_ETA.")
    return {name: dict(columns) for name, columns in tracks.items()}


def _annotate(bound: Bound, engine: Engine, staging: Staging) -> TableRecord:
    catalog = bound.catalog
    prepare(bound.tables, Run(engine, staging, catalog, [], Findings(), bound.expressions))
    for at, map in enumerate(bound.maps):
        map.prepare(staging, staging.scratch / f"map-{at}")
    for annotator in bound.annotators:
        for supplier in annotator.suppliers:
            engine.provide(supplier)
    written = engine.reduce(
        "Applying", Annotate(bound.annotators, bound.kept, staging), catalog.chunks
    )
    notes = [f"Joined {table.name}: {', '.join(table.patterns)}" for table in bound.tables]
    averages: dict[str, Average] = {}
    for annotator, sums in zip(bound.annotators, written.sums, strict=False):
        notes += annotator.notes(sums)
        averages |= annotator.averages(sums)
    return TableRecord(
        rows=written.rows,
        notes=notes,
        averages=averages,
        result=str(bound.result.path),
        level=bound.request.level,
    )
