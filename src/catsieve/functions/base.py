"""What every function offers. Queries, `apply`, exports and figures use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.runs import Runs
from catsieve.cube.sparse import Cube
from catsieve.functions import regrid
from catsieve.functions.estimators import Columns
from catsieve.functions.footprint import Footprint
from catsieve.functions.points import Points, Signature, cell_points, locate_bin
from catsieve.functions.recipe import Recipe
from catsieve.storage.record import RowCounts


@dataclass(frozen=True)
class Recognition:
    """What a function can tell of some chosen rows."""

    could_be_counted: bool  # no cell has more of them than it has successes
    are_all_counted: bool


class Function(ABC):
    name: str
    grid: Grid
    units: Mapping[str, str]  # of the axes whose files state one
    footprint: Footprint | None
    counts: RowCounts | None  # None if no one scan gave them

    @property
    def signature(self) -> Signature:
        return Signature(self.grid, self.units, looked_up=self.looked_up)

    @property
    @abstractmethod
    def looked_up(self) -> Mapping[str, frozenset[str]]:
        """The axes that it finds in maps, each with the folded names that give it its meaning."""

    @abstractmethod
    def completed(self, points: Points) -> Points:
        """Return the points with a value on each axis that it can look up."""

    @property
    @abstractmethod
    def quantity(self) -> str:
        """What a figure calls the estimate."""

    @property
    def is_probability(self) -> bool:
        return self.quantity != "scale factor"

    @property
    @abstractmethod
    def recipes(self) -> list[Recipe]:
        """How each job behind it turned a catalog's columns into its axes."""

    @property
    @abstractmethod
    def takes_pixels(self) -> bool:
        """Whether the pixel of its own grid is all that it needs of a position."""

    @property
    @abstractmethod
    def can_be_summed(self) -> bool:
        """Whether `onto` has a meaning."""

    @property
    @abstractmethod
    def fills_empty_cells(self) -> bool: ...

    @property
    @abstractmethod
    def unreachable(self) -> float:
        """The share of the parent that the weights do not bring back, or NaN if it is unknown."""

    @property
    @abstractmethod
    def variation_names(self) -> list[str]: ...

    @abstractmethod
    def varied(self, name: str) -> "Function | None":
        """Return it under a variation: itself if it has no such one, None if that failed."""

    @abstractmethod
    def estimates(self, points: Points, level: float | None, interpolate: bool) -> Columns:
        """Return n, k, mean, variance, low, high and status. With no level, no interval."""

    def describe(self, points: Points, level: float | None, interpolate: bool = False) -> Columns:
        """Return the `estimates` and, given a level and any variations, `syst`."""
        columns = self.estimates(points, level, interpolate)
        if level is None:
            return columns
        return self._with_syst(columns, lambda other: other.mean(points, interpolate))

    def _with_syst(self, columns: Columns, mean_of: Callable[["Function"], Floats]) -> Columns:
        if not self.variation_names:
            return columns
        varied = map(self.varied, self.variation_names)
        shifts = [
            (np.nan if other is None else mean_of(other)) - columns["mean"] for other in varied
        ]
        return columns | {"syst": np.sqrt(np.sum(np.square(shifts), axis=0))}

    @abstractmethod
    def clamped(self) -> "Function":
        """Return the function in which each axis' outer bins go on for ever."""

    def mean(self, points: Points, interpolate: bool = False) -> Floats:
        return self.describe(points, None, interpolate)["mean"]

    def in_cells(self, keys: Ints, level: float | None) -> Columns:
        """Return the columns of `describe` for cells of its grid."""
        return self.describe(cell_points(self.grid, keys), level)

    @abstractmethod
    def draw(self, points: Points, noise: Noise) -> Floats:
        """Return draws of the whole function, points by draws."""

    @abstractmethod
    def weights(self, points: Points, *, counted: bool, flat: bool = False) -> Floats:
        """Return the parent rows that a chosen row stands for: at its point, or `flat` by cell."""

    @abstractmethod
    def recognise(self, points: Points) -> Recognition: ...

    @abstractmethod
    def labels(self, points: Points) -> list[NDArray[Any]]:
        """Return columns in all of which two points agree only if they have the same draws."""

    @abstractmethod
    def occupied(self) -> Iterator[Cube]:
        """Yield the cells that have rows, in order and in parts, with n and k if known."""

    @abstractmethod
    def reach(self) -> Runs:
        """Return the sky, in its grid's frame, beyond which it has no value."""

    @abstractmethod
    def renamed(self, names: Mapping[str, str]) -> "Function":
        """Return the same function with new names for some axes."""

    @abstractmethod
    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> "Function":
        """Return the function on a coarser grid, given the new number of each axis' bins."""

    @abstractmethod
    def prepared(self) -> "Function":
        """Return the function with any slow work done, so that no worker repeats it."""

    def only(self, *names: str, sky: bool = False) -> "Function":
        """Return the function of these axes alone, and of the sky if that is kept."""
        kept = [self.grid.place_of(name) for name in names]
        others = [axis.name for at, axis in enumerate(self.grid.axes) if at not in kept]
        if self.grid.sky and not sky:
            others.append("sky")
        return self.onto(*regrid.drop(self.grid, others)) if others else self

    def bin_of(self, values: Mapping[str, Any]) -> int:
        """Return the number, within a pixel, of the bin that holds one value of each axis."""
        return locate_bin(self.grid, values, self.units)

    def coverage(self, pixels: Ints) -> Floats:
        """Return the share of each pixel that lies within the footprint."""
        if self.footprint and self.grid.sky:
            return self.footprint.coverage(self.grid.sky, pixels)
        return np.ones(np.shape(pixels))

    def grouped(self, points: Points) -> tuple[Points, Ints]:
        """Return one point for each set that has the same draws, and the set of every point."""
        groups = np.zeros(points.length, np.int64)
        for labels in self.labels(points):
            distinct, places = np.unique(labels, return_inverse=True)
            _, groups = np.unique(groups * len(distinct) + places, return_inverse=True)
        _, firsts = np.unique(groups, return_index=True)
        return points.take(firsts), groups
