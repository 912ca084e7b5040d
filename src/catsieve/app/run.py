"""`check` and `run`."""

import platform
from functools import cache, partial
from importlib import metadata
from typing import Any

from catsieve.app import result
from catsieve.app.copying import copied
from catsieve.app.plan import Plan, bind, make_plan
from catsieve.app.producing import note_guesses, produce
from catsieve.app.record import ResultRecord, VariationRecord
from catsieve.app.result import Result
from catsieve.app.together import run_together
from catsieve.app.workers import ready
from catsieve.catalog.catalog import Catalog, describe_files
from catsieve.engine.engine import Engine
from catsieve.engine.launch.placement import Cluster, Placement, Scheduler
from catsieve.errors import JobError, WrongGuessError
from catsieve.spec.document import JobLike
from catsieve.storage.folder import PathLike
from catsieve.storage.record import Inputs
from catsieve.storage.staging import Staging
from catsieve.version import VERSION

_HEADER_TASKS = 2  # for each worker
_LIBRARIES = ("numpy", "scipy", "pyarrow", "numba", "healpy", "astropy", "iminuit", "distributed")


def check(job: JobLike, *, catalog: Any = None) -> Plan:
    """Validate a job against its catalog, and compute nothing.

    This reads the files' headers. A text table that declares no types, a VOTable and an ASCII FITS
    table are read whole, since their headers do not say enough.

    Args:
        job: The path of a YAML file, or a dict.
        catalog: As for `run`.

    Returns:
        The plan. Print it to read it.

    Raises:
        JobError: If the job is wrong, or does not fit the catalog.

    >>> import catsieve
    >>> job = {"selection": {"subsamples": {"bright": "g < 13"}}}
    >>> catsieve.check(job, catalog={"g": [12.5, 14.0], "ra": [1.0, 2.0]}).columns
    ['g']
    """
    return make_plan(job, catalog=catalog)


def run(
    job: JobLike,
    *,
    catalog: Any = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    client: Any = None,
    scheduler: Scheduler | None = None,
    cluster: Cluster | None = None,
    memory_limit: str | int | None = None,
    wait: float | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> Result:
    """Run a job, and store its result. One that is up to date is returned as it is.

    Give at most one of `workers`, `client`, `scheduler` and `cluster`. With none, it uses the
    current Dask client, or else starts a worker for each core, unless the catalog is small.

    Args:
        job: The path of a YAML file, or a dict.
        catalog: Replaces the job's own. It is a path, a list of paths, a dict of arrays, a pandas,
            Arrow or astropy table, or a Dask DataFrame.
        output: Replaces the job's own folder for the result.
        overwrite: Whether to compute again, and replace an earlier result.
        workers: The number of local worker processes. 0 stays in this process.
        client: A `distributed.Client`, which is left open.
        scheduler: The address or the scheduler file of a running Dask cluster.
        cluster: A YAML file or a dict that describes workers on a batch system.
        memory_limit: For each local worker, such as "4GB".
        wait: The seconds to go on with no worker.
        dashboard: Whether to serve Dask's dashboard on loopback.
        progress: Whether a long pass shows its progress on stderr.

    Returns:
        The stored result.

    Raises:
        CatsieveError: A `JobError`, `DataError`, `FitError` or `RunError`.

    >>> import catsieve
    >>> job = {"selection": {"subsamples": {"heads": "toss < 7"}}}
    >>> coin = catsieve.run(job, catalog={"toss": list(range(10))}, output="coin", workers=0)
    >>> coin.subsample().estimate()[["n", "k"]]
        n  k
    0  10  7
    """
    placement = Placement(
        workers, client, scheduler, cluster, memory_limit, wait, dashboard, progress
    )
    with ready(placement) as placement:
        plan = make_plan(job, output, catalog, lazily=True)
        return execute(plan, placement, overwrite=overwrite)[0]


def execute(plan: Plan, placement: Placement, *, overwrite: bool) -> tuple[Result, bool]:
    """Return the plan's result, and whether it had to be computed."""
    if plan.output is None:
        raise JobError("the job needs `output`, the folder for its result; or pass --output.")
    if placement.nursery and any(work.uses_compiled_loops for work in plan.works):
        placement.nursery.load_kernels()
    try:
        computed = produce(
            plan.output,
            plan.fingerprint,
            plan.input.chunks,
            partial(_compute, plan),
            placement,
            overwrite=overwrite,
            task_count=len(plan.input.unopened),
        )
    except WrongGuessError:
        surveyed = plan.on(Catalog.open(plan.input.files, plan.job.read))
        return execute(surveyed, placement, overwrite=overwrite)
    return result.open(plan.output.path), computed


def _opened(plan: Plan, engine: Engine) -> Plan:
    """Return the plan for the whole catalog, whose headers the workers read."""
    files = plan.input.unopened
    describe = partial(describe_files, read=plan.job.read)
    size = -(-len(files) // (_HEADER_TASKS * engine.workers))
    groups = [files[start : start + size] for start in range(0, len(files), size)]
    described = engine.each("Opening the files", partial(describe, may_guess=True), groups)
    catalog = Catalog([source for sources in described for source in sources])
    try:
        return plan.on(catalog)
    except JobError as error:
        if catalog.is_guessed:
            raise WrongGuessError(catalog.root) from error
        raise


def _compute(plan: Plan, engine: Engine, staging: Staging) -> ResultRecord:
    plan = _opened(plan, engine) if plan.input.unopened else plan
    catalog = plan.catalog
    note_guesses(catalog, engine, staging)
    bound = plan.bound
    if plan.input.in_memory:
        catalog = copied(plan.input.table, plan.columns, engine, staging)
        bound = bind(plan.document, plan.job, plan.variations, catalog)
    if any(work.scans_before or work.may_scan_more for work in plan.works):
        engine.keep_columns(catalog.chunks, plan.columns)

    outcomes = run_together(bound, engine, staging)
    own = outcomes.pop("")
    warnings = catalog.warnings[:10] + own.warnings
    variations = {}
    for name, outcome in outcomes.items():
        variations[name] = VariationRecord(
            job=bound[name].job.resolved().to_json(),
            warnings=outcome.warnings,
            failure=outcome.failure,
            inputs=None if bound[name].catalog is catalog else Inputs.of(bound[name].catalog),
            **outcome.records,
        )
        if outcome.failure:
            warnings.append(
                f'the variation "{name}" failed, so `syst` has no value: {outcome.failure}'
            )
    return ResultRecord(
        job=plan.job.resolved().to_json(),
        warnings=warnings,
        versions=_versions(),
        units={name.casefold(): unit for name in plan.columns if (unit := catalog.unit(name))},
        inputs=plan.input.record(),
        passes=engine.passes,
        variations=variations,
        **own.records,
    )


@cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"catsieve": VERSION, "python": platform.python_version(), **libraries}
