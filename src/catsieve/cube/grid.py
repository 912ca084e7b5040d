"""A grid gives each cell one integer key, with the pixel most significant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints
from catsieve.cube.axes import Axis
from catsieve.cube.codes import MISSING
from catsieve.cube.fields import Fields
from catsieve.cube.sky import Sky
from catsieve.errors import JobError, suggestion
from catsieve.expression.values import Values

_BLOCK_CELLS = 2**18


def refuse_large(cells: int) -> None:
    if cells >= 2**63:
        raise JobError(
            f"the grid has {Decimal(cells):.3g} cells, and a 64-bit key holds {2**63:.3g}. "
            "Lower the order, or use fewer bins."
        )


@dataclass(frozen=True)
class Grid:
    sky: Sky | Fields | None
    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        refuse_large(self.size)

    @property
    def bins(self) -> int:
        """The number of cells in one pixel."""
        return math.prod(map(len, self.axes))

    @property
    def pixels(self) -> int:
        return len(self.sky) if self.sky else 1

    @property
    def size(self) -> int:
        return self.bins * self.pixels

    @property
    def block(self) -> int:
        """The number of cells in a coarse pixel, which no shard of the cube splits."""
        if self.sky is None:
            return 1
        blocks = (self.bins * 4**up for up in range(self.sky.order + 1))
        return max((block for block in blocks if block <= _BLOCK_CELLS), default=self.bins)

    def place_of(self, name: str) -> int:
        """Return the position of the axis with this name."""
        names = [axis.name for axis in self.axes]
        if name not in names:
            raise JobError(f'there is no axis "{name}". {suggestion(name, names)}')
        return names.index(name)

    def locate(self, pixels: Ints, values: Sequence[Values]) -> Ints:
        """Return each row's key, `MISSING` or `OUTSIDE`. With no sky, `pixels` are zeros.

        The keys take the place of the pixels.
        """
        from catsieve.cube import kernels

        keys = pixels
        for axis, column in zip(self.axes, values, strict=True):
            if column.data is None:
                keys[:] = MISSING
            else:
                kernels.fold(keys, axis.locate(column).astype(np.int32, copy=False), len(axis))
        return keys

    def split(self, keys: Ints) -> tuple[Ints, list[Ints]]:
        """Return the pixel of each key, and its bin on each axis."""
        bins: list[Ints] = []
        for axis in reversed(self.axes):
            keys, on_axis = np.divmod(keys, len(axis))
            bins.insert(0, on_axis)
        return keys, bins

    def labels(self, keys: Ints) -> dict[str, NDArray[Any]]:
        """Return the columns that name these cells in a table."""
        pixels, bins = self.split(keys)
        columns = self.sky.labels(pixels) if self.sky else {}
        for axis, on_axis in zip(self.axes, bins, strict=True):
            columns |= axis.labels(on_axis)
        return columns

    def describe(self, cell: int) -> str:
        """Return the bins of a cell, in words."""
        _, bins = self.split(np.array([cell]))
        return ", ".join(
            axis.describe(int(at[0])) for axis, at in zip(self.axes, bins, strict=True)
        )

    def __str__(self) -> str:
        return "; ".join(str(part) for part in (self.sky, *self.axes) if part) or "one cell"
