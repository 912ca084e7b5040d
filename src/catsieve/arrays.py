"""The arrays that every layer passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Singles = NDArray[np.float32]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array as Arrow's buffers come, so that numba compiles a loop for one form only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
