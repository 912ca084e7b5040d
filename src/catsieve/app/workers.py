"""Starting local workers early. This module loads no large library."""

from contextlib import AbstractContextManager

from catsieve.engine.launch.placement import Placement, placed

# What the workers load while the job is planned. Anything else loads with its first task.
_PRELOAD = (
    "catsieve.catalog.formats.parquet",
    "catsieve.engine.task",
    "catsieve.selection.run",
    "catsieve.sweights.run",
)


def ready(placement: Placement) -> AbstractContextManager[Placement]:
    return placed(placement, _PRELOAD)
