"""A compiled histogram of one population under many shifts."""

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.compiler import compiled


@compiled
def add_shifted(
    values: Floats,
    fixed: Ints,
    weights: Floats,
    shifts: Floats,
    edges: Floats,
    sizes: Ints,
    strides: Ints,
    sums: Floats,
) -> None:
    """Add each member's weight to its bin, in each row of `sums` after that row of `shifts`.

    `values` is axes by members. A search starts from the bin of the member before, so it is
    shortest if they are sorted.
    """
    keys = np.empty(len(fixed), np.int64)
    for row in range(len(shifts)):
        for member in range(len(keys)):
            keys[member] = fixed[member]
        for axis in range(len(sizes)):
            own = edges[axis]
            at = 0
            for member in range(len(keys)):
                value = values[axis, member] + shifts[row, axis]
                if not own[0] <= value < own[sizes[axis]]:
                    keys[member] = -sums.shape[1]  # which no later axis can make up for
                    continue
                while value < own[at]:
                    at -= 1
                while value >= own[at + 1]:
                    at += 1
                keys[member] += at * strides[axis]
        for member in range(len(keys)):
            if keys[member] >= 0:
                sums[row, keys[member]] += weights[member]
