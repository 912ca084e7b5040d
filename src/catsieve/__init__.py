"""Selection functions, efficiency maps and sWeights for catalogs too large for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from catsieve.errors import CatsieveError, DataError, FitError, JobError, RunError
from catsieve.version import VERSION as __version__

if TYPE_CHECKING:
    from catsieve.pipeline.apply import apply
    from catsieve.pipeline.convert import convert
    from catsieve.pipeline.run import check, run
    from catsieve.reporting.report import report
    from catsieve.results.result import Result, open
    from catsieve.results.selection import SelectionFunction
    from catsieve.results.sweights import SWeights

__all__ = [
    "CatsieveError",
    "DataError",
    "FitError",
    "JobError",
    "Result",
    "RunError",
    "SWeights",
    "SelectionFunction",
    "__version__",
    "apply",
    "check",
    "convert",
    "open",
    "report",
    "run",
]

# Imported on first use, so that `catsieve --help` and each worker start quickly.
_HOMES = {
    "apply": "pipeline.apply",
    "check": "pipeline.run",
    "convert": "pipeline.convert",
    "run": "pipeline.run",
    "report": "reporting.report",
    "open": "results.result",
    "Result": "results.result",
    "SelectionFunction": "results.selection",
    "SWeights": "results.sweights",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'catsieve' has no attribute {name!r}")
    return getattr(import_module(f"catsieve.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
