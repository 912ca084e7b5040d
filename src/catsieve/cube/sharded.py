"""A cube that is held a shard at a time, and cubes derived from such cubes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Ints
from catsieve.cube.grid import Grid
from catsieve.cube.sparse import Cube

_HELD_VALUES = 1 << 25  # of recently used shards, at eight bytes each


class ShardedCube:
    """Shards of consecutive keys, which never split a pixel."""

    def __init__(self, grid: Grid, starts: Sequence[int]) -> None:
        self.grid = grid
        self.bounds = np.array([*starts, grid.size])
        self._held: dict[int, Cube] = {}

    def load(self, index: int) -> Cube:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Cube]:
        return map(self.shard, range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_held": {}}

    def shard(self, index: int) -> Cube:
        cube = self._held.pop(index, None) or self.load(index)
        while sum(len(c) * (len(c.sums) + 1) for c in self._held.values()) > _HELD_VALUES:
            del self._held[next(iter(self._held))]
        self._held[index] = cube
        return cube

    def parts(self, keys: Ints) -> list[tuple[int, slice]]:
        """Return the shards that some sorted keys lie in, each with its run of them."""
        bounds = [0, *np.searchsorted(keys, self.bounds[1:-1]).tolist(), len(keys)]
        runs = enumerate(pairwise(bounds))
        return [(index, slice(start, stop)) for index, (start, stop) in runs if start < stop]

    def gather(
        self, keys: Ints, answer: Callable[[int, Ints], dict[str, NDArray[Any]]]
    ) -> dict[str, NDArray[Any]]:
        """Return columns for any keys, given `answer` for the sorted keys of one shard."""
        order = None if np.all(keys[:-1] <= keys[1:]) else np.argsort(keys)
        ordered = keys if order is None else keys[order]
        columns: dict[str, NDArray[Any]] = {}
        for index, part in self.parts(ordered) or [(0, slice(0))]:
            for name, column in answer(index, ordered[part]).items():
                whole = columns.setdefault(name, np.zeros(len(keys), column.dtype))
                whole[part if order is None else order[part]] = column
        return columns

    def at(self, keys: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return the named sums at each key, and zero where there is no occupied cell."""
        return self.gather(keys, lambda index, part: self.shard(index).at(part, names))


class WholeCube(ShardedCube):
    def __init__(self, grid: Grid, cube: Cube) -> None:
        super().__init__(grid, [0])
        self._cube = cube

    def load(self, index: int) -> Cube:
        return self._cube


@dataclass(frozen=True)
class Term:
    """A cube on its way into another: which of its sums, by what names, and into which bins."""

    cube: ShardedCube
    names: dict[str, str]  # the new name of each sum that is taken
    bins: Sequence[Ints | None]  # for each axis, each bin's new number; None to sum it out


class DerivedCube(ShardedCube):
    """The sum of cubes on a grid as coarse as theirs or coarser, worked out as it is needed."""

    def __init__(self, grid: Grid, terms: Sequence[Term]) -> None:
        self._terms = terms
        starts = np.concatenate(
            [self._first_keys(grid, term.cube.bounds[:-1], term) for term in terms]
        )
        super().__init__(grid, np.unique(starts).tolist())

    @staticmethod
    def _ratio(grid: Grid, term: Term) -> int:
        """Return how many of the term's pixels make one of the grid's."""
        return term.cube.grid.pixels // grid.pixels

    def _first_keys(self, grid: Grid, keys: Ints, term: Term) -> Ints:
        return keys // term.cube.grid.bins // self._ratio(grid, term) * grid.bins

    def load(self, index: int) -> Cube:
        parts: list[Cube] = []
        for term in self._terms:
            source = term.cube
            ratio = self._ratio(self.grid, term)
            start, stop = (
                self.bounds[index : index + 2] // self.grid.bins * ratio * source.grid.bins
            )
            for shard in np.flatnonzero((source.bounds[:-1] < stop) & (source.bounds[1:] > start)):
                cube = source.shard(int(shard)).between(start, stop)
                pixels, old_bins = source.grid.split(cube.keys)
                keys = pixels // ratio
                axes = iter(self.grid.axes)
                for old, new in zip(old_bins, term.bins, strict=True):
                    keys = keys if new is None else keys * len(next(axes)) + new[old]
                sums = {new: cube.sums[old] for old, new in term.names.items()}
                parts = [Cube.total([*parts, Cube(keys, sums)])]
        return parts[0]
