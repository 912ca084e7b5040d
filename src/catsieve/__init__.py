"""Selection functions, efficiency maps and sWeights for catalogs too large for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from catsieve.errors import CatsieveError, DataError, FitError, JobError, RunError
from catsieve.version import VERSION as __version__

if TYPE_CHECKING:
    from catsieve.app.apply import apply
    from catsieve.app.convert import convert
    from catsieve.app.result import Result, open
    from catsieve.app.run import check, run
    from catsieve.functions.selection_function import SelectionFunction, product
    from catsieve.reporting.report import report
    from catsieve.sweights.result import SWeights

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
    "product",
    "report",
    "run",
]

# Imported on first use, so that `catsieve --help` and each worker start quickly.
_HOMES = {
    "apply": "app.apply",
    "check": "app.run",
    "convert": "app.convert",
    "run": "app.run",
    "report": "reporting.report",
    "open": "app.result",
    "Result": "app.result",
    "SelectionFunction": "functions.selection_function",
    "product": "functions.selection_function",
    "SWeights": "sweights.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'catsieve' has no attribute {name!r}")
    return getattr(import_module(f"catsieve.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
