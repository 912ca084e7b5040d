"""A cube's sums along each of its axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from catsieve.arrays import Floats, Ints, sum_by
from catsieve.cube.grid import Grid


@dataclass(frozen=True)
class Marginal:
    """The rows and the successes in each bin of one axis, with all else summed."""

    n: Floats
    k: Floats

    @classmethod
    def along_each(cls, grid: Grid, keys: Ints, n: Ints, k: Ints) -> list[Self]:
        _, bins_by_axis = grid.split(keys)
        return [
            cls(sum_by(bins, n, len(axis)), sum_by(bins, k, len(axis)))
            for axis, bins in zip(grid.axes, bins_by_axis, strict=True)
        ]


def added(first: Sequence[Marginal], second: Sequence[Marginal]) -> list[Marginal]:
    return [Marginal(a.n + b.n, a.k + b.k) for a, b in zip(first, second, strict=True)]
