"""`check` and `run`."""

import platform
from functools import cache, partial
from importlib import metadata
from typing import Any

from catsieve.engine.engine import Engine
from catsieve.engine.placement import Placement, placed
from catsieve.errors import JobError
from catsieve.job.document import JobLike
from catsieve.passes.base import Starter
from catsieve.passes.count import Count
from catsieve.passes.scratch import Staging
from catsieve.pipeline import checks
from catsieve.pipeline.copying import copied
from catsieve.pipeline.counting import finish_selection, prepare_lists
from catsieve.pipeline.fitting import fit_sweights
from catsieve.pipeline.producing import produce
from catsieve.plan.plan import PathLike, Plan, bind, make_plan
from catsieve.results import result
from catsieve.results.folder import Record
from catsieve.results.result import Result
from catsieve.version import VERSION

_LIBRARIES = ("numpy", "scipy", "pyarrow", "numba", "healpy", "astropy", "iminuit", "distributed")


@cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"catsieve": VERSION, "python": platform.python_version(), **libraries}


def check(job: JobLike, *, catalog: Any = None) -> Plan:
    """Validate a job against its catalog, without a scan. Print the plan to read it."""
    return make_plan(job, catalog=catalog)


def run(
    job: JobLike,
    *,
    catalog: Any = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    **where: Any,
) -> Result:
    """Run a job, given as the path of a YAML file or as a dict, and return its stored result.

    `catalog` replaces the job's own: a path, a pandas, Arrow or astropy table, or a Dask DataFrame.
    A result that is up to date is returned as it is, unless `overwrite` is set.

    It runs on a number of local `workers` (0 stays in this process), on a Dask `client`, at a
    `scheduler`, or on the batch system that a `cluster` file describes. With none of these, it
    uses the current Dask client or else starts a worker for each core. `memory_limit`, `wait` and
    `dashboard` are as on the command line, and `progress=False` keeps it silent.
    """
    with placed(**where) as placement:
        return execute(make_plan(job, output, catalog), placement, overwrite=overwrite)[0]


def execute(plan: Plan, placement: Placement, *, overwrite: bool) -> tuple[Result, bool]:
    """Return the plan's result, and whether it had to be computed."""
    if plan.output is None:
        raise JobError("the job needs `output`, the folder for its result; or pass --output.")
    if plan.selection and placement.nursery:
        placement.nursery.load_kernels()
    chunks = plan.catalog.chunks if plan.table is None else None
    computed = produce(
        plan.output,
        plan.fingerprint,
        chunks,
        partial(_record, plan),
        placement,
        overwrite=overwrite,
    )
    return result.open(plan.output.path), computed


def _record(plan: Plan, engine: Engine, staging: Staging) -> Record:
    if plan.table is not None:
        copy = copied(plan.table, plan.columns, engine, staging)
        plan = bind(plan.document, plan.job, copy, plan.output, plan.table)
    return {
        "job": plan.job.to_json(),
        **_compute(plan, engine, staging),
        "versions": _versions(),
        "units": {
            name.casefold(): unit for name in plan.columns if (unit := plan.catalog.unit(name))
        },
        "inputs": plan.inputs(),
    }


def _compute(plan: Plan, engine: Engine, staging: Staging) -> Record:
    """Run the passes. All that can share the one that writes the weights do so."""
    chunks, sweights, selection = plan.catalog.chunks, plan.sweights, plan.selection
    warnings = plan.catalog.warnings[:10]
    record: Record = {"warnings": warnings}
    lists = prepare_lists(selection, staging) if selection else {}
    fitted = fit_sweights(engine, sweights, chunks) if sweights else None
    passes: dict[str, Starter] = {}
    if fitted:
        staging.make("weights")
        passes |= fitted.passes(staging)
    if selection:
        passes["count"] = partial(Count, selection.selection, staging)
    if plan.agreement:
        passes["agreement"] = checks.first_tally(plan.agreement)
    if plan.independence:
        passes["independence"] = checks.sampler(engine, plan.independence, plan.catalog, fitted)

    where = None if sweights and sweights.keep else plan.where  # cut rows have kept columns too
    sums = engine.scan("Weighing" if sweights else "Counting", passes, plan.columns, chunks, where)

    if fitted:
        record["sweights"] = fitted.record(sums, warnings)
    if selection:
        record["selection"] = finish_selection(
            selection, sums["count"], lists, engine, staging, warnings
        )
    if plan.agreement:
        record["agreement"] = checks.agreement(
            engine, plan.agreement, chunks, sums["agreement"], fitted
        )
    if plan.independence:
        record["independence"] = checks.independence(
            plan.independence, sums["independence"], fitted, warnings
        )
    return record
