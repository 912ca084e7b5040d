"""What the nursery loads once, so that no worker has to."""

from collections.abc import Sequence
from importlib import import_module

import numpy as np
from distributed.versions import get_versions

from catsieve.cube.sparse import Accumulator
from catsieve.version import identity


def modules(names: Sequence[str]) -> None:
    identity()
    get_versions()  # which each worker tells the scheduler
    for name in names:
        import_module(name)


def kernels() -> None:
    """Run one loop, since numba's runtime loads only then."""
    Accumulator({"k": np.int64}).add(np.zeros(1, np.int64), {"k": np.ones(1, np.bool_)})
