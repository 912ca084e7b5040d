"""The `catsieve` command. Libraries load inside each command, so that `--help` is instant."""

import functools
import gc
import itertools
import json
import logging
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from catsieve.errors import CatsieveError, JobError
from catsieve.version import VERSION

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _say(text: str, *, err: bool = False) -> None:
    """Print text whose names come from users' files, and so must not steer the terminal."""
    click.echo(_CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text), err=err)


_debug = click.option("--debug", is_flag=True, help="Show tracebacks, and the libraries' logs.")
_workers = click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="Local worker processes; 0 stays in this process.  [default: one per usable core]",
)


_PLACEMENT = [
    _workers,
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Use a running Dask cluster: its address or scheduler file.",
    ),
    click.option(
        "--cluster", metavar="FILE", help="Start workers on SLURM, PBS, HTCondor, LSF or SGE."
    ),
    click.option(
        "--memory-limit", metavar="SIZE", help="For each local worker.  [default: an equal share]"
    ),
    click.option(
        "--wait",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="Give up after this long with no worker.",
    ),
    click.option(
        "--dashboard",
        is_flag=True,
        help="Serve Dask's dashboard on loopback, and print its address.",
    ),
]


def _placement(command: Any) -> Any:
    return functools.reduce(lambda inner, option: option(inner), reversed(_PLACEMENT), command)


_overwrite = click.option(
    "--overwrite", is_flag=True, help="Recompute, and replace earlier output."
)


_level = click.option(
    "--level",
    type=float,
    default=math.erf(1 / math.sqrt(2)),
    help="The probability within each interval.  [default: 0.6827]",
)


_clamp = click.option("--clamp", is_flag=True, help="Beyond an axis, take the nearest bin.")


def _settings(context: object, option: object, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    split = (pair.partition("=") for pair in pairs)
    return {key: int(value) if value.isdecimal() else value for key, _, value in split} or None


_read = click.option(
    "--read",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_settings,
    help="A setting of a job's `read` section, such as header=3 or decimal=,",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="catsieve")
@_debug
def main(debug: bool) -> None:
    """Selection functions and sWeights for catalogs too large for one machine."""


def _command(function: Callable[..., None]) -> click.Command:
    """Register a command whose failures are a few lines and an exit status."""

    @functools.wraps(function)
    def guarded(debug: bool, **arguments: Any) -> None:
        debug = debug or click.get_current_context().find_root().params["debug"]
        try:
            function(**arguments)
        except BrokenPipeError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            if debug:
                raise
            if isinstance(error, CatsieveError):
                text = f"Error: {error}"
                status = error.exit_status
            elif isinstance(error, KeyboardInterrupt):
                text, status = "Interrupted.", 130
            else:
                text = f"Error: {type(error).__name__}: {error}\n--debug shows where."
                status = 1
            _say("\n".join([text, *getattr(error, "__notes__", ())]), err=True)
            sys.exit(status)

    return main.command()(_debug(guarded))


@_command
@click.argument("catalog", nargs=-1, required=True)
@_read
def inspect(catalog: tuple[str, ...], read: dict[str, Any] | None) -> None:
    """Print the files, rows, columns, types and units of CATALOG."""
    from catsieve.starter.inspect import inspect

    _say(inspect(catalog, read))


@_command
@click.argument("kind", type=click.Choice(["selection", "sweights", "efficiency"]))
@click.argument("catalog", nargs=-1, required=True)
@_read
def init(kind: str, catalog: tuple[str, ...], read: dict[str, Any] | None) -> None:
    """Print a commented starter job for CATALOG."""
    from catsieve.starter.jobs import starter

    _say(starter(kind, catalog, read))


@_command
@click.argument("source", nargs=-1, required=True)
@click.argument("folder", metavar="DIR")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy only these columns.")
@_read
@_placement
@_overwrite
def convert(source: tuple[str, ...], folder: str, **options: Any) -> None:
    """Copy the catalog SOURCE to checksummed, well-sized Parquet files in DIR."""
    from catsieve.app.convert import convert

    _say(str(convert(source, folder, **options)))


@_command
@click.argument("job")
def check(job: str) -> None:
    """Validate JOB against its catalog's columns, and print the plan."""
    from catsieve.app.plan import make_plan

    _say(str(make_plan(job)))


@_command
@click.argument("job")
@_placement
@click.option("--output", metavar="DIR", help="Write here, and not to the job's `output`.")
@_overwrite
def run(job: str, output: str | None, overwrite: bool, **options: Any) -> None:
    """Run JOB and print the summary of its result."""
    from catsieve.app.workers import ready
    from catsieve.engine.launch.placement import Placement

    with ready(Placement(**options)) as placement:
        from catsieve.app.plan import make_plan
        from catsieve.app.producing import UP_TO_DATE
        from catsieve.app.run import execute

        plan = make_plan(job, output, lazily=True)
        result, computed = execute(plan, placement, overwrite=overwrite)
    _say(result.summary())
    if not computed:
        _say(UP_TO_DATE)


@_command
@click.argument("result")
@click.option("--json", "as_json", is_flag=True, help="Print the whole record, as JSON.")
@click.option("--all", "everything", is_flag=True, help="Add V, and where the time went.")
def show(result: str, as_json: bool, everything: bool) -> None:
    """Print the summary of a stored RESULT."""
    from catsieve.app.result import open

    opened = open(result)
    _say(json.dumps(opened.record, indent=1) if as_json else opened.summary(all=everything))


def _tracks(context: object, option: object, texts: tuple[str, ...]) -> dict[str, dict[str, str]]:
    tracks = {}
    for text in texts:
        name, _, definitions = text.partition(":")
        # A comma within an expression is not followed by a name and one equals sign.
        pairs = (pair.partition("=") for pair in re.split(r",(?=\s*[\w.]+\s*=(?!=))", definitions))
        if name.strip() in tracks:
            raise click.BadParameter(f"two tracks are called {name}.")
        tracks[name.strip()] = {column.strip(): meaning for column, _, meaning in pairs}
    return tracks


@_command
@click.argument("result")
@click.argument("catalog", nargs=-1, required=True)
@click.option(
    "--output",
    metavar="DIR",
    required=True,
    help="For Parquet files; NAME.root gives a friend tree.",
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column too.")
@click.option(
    "--column",
    "definitions",
    multiple=True,
    metavar="NAME=EXPRESSION",
    help="Define a name that the job uses, such as g=Gmag.",
)
@click.option("--where", metavar="EXPRESSION", help="Use this cut in place of the job's.")
@click.option(
    "--track",
    "tracks",
    multiple=True,
    metavar="K1:P=K1_P,ETA=K1_ETA",
    callback=_tracks,
    help="One track's columns. Writes each track, their product, and its average.",
)
@click.option("--interpolate", is_flag=True, help="Smooth between the centres of bins.")
@_clamp
@click.option(
    "--draw", type=int, metavar="SEED", help="Thin the rows at random, as the survey would."
)
@_level
@_read
@_placement
@_overwrite
def apply(
    result: str, catalog: tuple[str, ...], definitions: tuple[str, ...], **options: Any
) -> None:
    """Write the probabilities and sWeights of RESULT for each row of CATALOG."""
    from catsieve.app.apply import apply

    columns = {name.strip(): text for name, _, text in (d.partition("=") for d in definitions)}
    _say(str(apply(result, catalog, columns=columns, **options)))


@_command
@click.argument("result")
@click.argument("file")
@click.option(
    "--format", help="nc, fits, csv, root, json or gaiaunlimited.  [default: by FILE's suffix]"
)
@click.option("--subsample", metavar="NAME", help="Which one, if there are several.")
@click.option(
    "--prior",
    metavar="NAME",
    help="uniform, jeffreys, hierarchical or none, in place of the job's.",
)
@click.option("--order", type=int, metavar="N", help="A lower HEALPix order.")
@click.option("--weights", is_flag=True, help="Write the sWeights instead, as a ROOT friend tree.")
@_clamp
@_level
@click.option("--overwrite", is_flag=True, help="Replace FILE.")
def export(
    result: str,
    file: str,
    subsample: str | None,
    prior: str | None,
    order: int | None,
    **options: Any,
) -> None:
    """Write a function of RESULT as NetCDF, FITS, CSV, ROOT or correctionlib; or its weights."""
    from catsieve.app.result import open

    if options.pop("weights"):
        _say(open(result).sweights.export(file, overwrite=options["overwrite"]))
        return
    sf = open(result).subsample(subsample)
    sf = sf if order is None else sf.with_order(order)
    sf = sf.with_prior(prior) if prior else sf
    _say((sf.clamp() if options.pop("clamp") else sf).export(file, **options))


_saved_to = click.option(
    "--output", metavar="DIR", required=True, help="The folder for the function."
)
_subsamples = click.option(
    "--subsample",
    "subsamples",
    multiple=True,
    metavar="NAME",
    help="Which one, if there are several: once for all the results, or once for each.",
)


def _functions(results: tuple[str, ...], subsamples: tuple[str, ...]) -> list[Any]:
    from catsieve.app.result import open

    if len(subsamples) not in (0, 1, len(results)):
        raise JobError("give --subsample once for all the results, or once for each.")
    names = itertools.cycle(subsamples or [None])
    return [open(result).subsample(next(names)) for result in results]


def _save(function: Any, output: str, overwrite: bool) -> None:
    from catsieve.app.result import open

    _say(open(function.save(output, overwrite=overwrite)).summary())


@_command
@click.argument("results", nargs=2, metavar="A B")
@_saved_to
@_subsamples
@_overwrite
def ratio(
    results: tuple[str, str], output: str, subsamples: tuple[str, ...], overwrite: bool
) -> None:
    """Save the function of A over that of B, such as data over simulation."""
    numerator, denominator = _functions(results, subsamples)
    _save(numerator.ratio(denominator), output, overwrite)


@_command
@click.argument("results", nargs=-1, required=True, metavar="A B ...")
@_saved_to
@_subsamples
@_overwrite
def product(
    results: tuple[str, ...], output: str, subsamples: tuple[str, ...], overwrite: bool
) -> None:
    """Save the product of the functions of several results."""
    from catsieve.functions.selection_function import product

    _save(product(*_functions(results, subsamples)), output, overwrite)


def _points(context: object, option: object, texts: tuple[str, ...]) -> list[dict[str, Any]]:
    def value(text: str) -> Any:
        try:
            return float(text)
        except ValueError:
            return text.strip()

    pairs = ([pair.partition("=") for pair in text.split(",")] for text in texts)
    return [{name.strip(): value(text) for name, _, text in point} for point in pairs]


@_command
@click.argument("result")
@click.option("--compare", metavar="OTHER", help="Show this selection function beside it.")
@click.option(
    "--at", multiple=True, metavar="g=13,c=1", callback=_points, help="Compare at these values."
)
@click.option("--subsample", metavar="NAME", help="Show only this one.")
@click.option("--output", metavar="FILE", help="[default: RESULT/report.html]")
@click.option("--overwrite", is_flag=True, help="Replace an earlier report.")
def report(result: str, **options: Any) -> None:
    """Write the figures of RESULT as one HTML file, and print its path."""
    from catsieve.reporting.report import report

    _say(str(report(result, **options)))


@_command
def schema() -> None:
    """Print the JSON Schema of a job file, for an editor."""
    from catsieve.app.job import job_type

    _say(json.dumps(job_type().model_json_schema(), indent=1))


@_command
@click.argument("folder", metavar="[DIR]", default="catsieve-demo", type=click.Path(path_type=Path))
@_workers
@click.option("--overwrite", is_flag=True, help="Replace the demo's files, even if edited.")
def demo(folder: Path, workers: int | None, overwrite: bool) -> None:
    """Make catalogs with a known truth in DIR, and run the example jobs on them."""
    from catsieve.demo.demo import run_demo

    for text in run_demo(folder, workers, overwrite=overwrite):
        _say(text)


def start() -> None:
    """Run the command as a process of its own."""
    # Loading the libraries makes a million objects that stay. The collector would walk them over
    # and over, and once more at the exit, for a third of a short job's time.
    gc.set_threshold(200_000)
    # When a connection breaks, Dask, Tornado and asyncio log tracebacks that would bury our error.
    if "--debug" not in sys.argv:
        logging.disable()
    try:
        main(prog_name="catsieve")
    finally:
        gc.freeze()
