"""One subsample's estimates by cell, from which queries, figures and exports are all made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from catsieve.arrays import Ints
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import DerivedCube, Term
from catsieve.selection import dense, regrid
from catsieve.selection.estimators import STATUSES, Columns, Estimator
from catsieve.selection.footprint import Footprint
from catsieve.selection.points import locate_bin
from catsieve.storage.record import RowCounts

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class CellMap:
    name: str
    estimator: Estimator
    counts: RowCounts | None = None  # None if a published file does not say
    units: dict[str, str] = field(default_factory=dict)  # of the axes whose files state one
    origins: frozenset[str] = frozenset()  # marks of the files that were counted
    definition: str = ""  # of a success, if that is known
    footprint: Footprint | None = None

    @property
    def grid(self) -> Grid:
        return self.estimator.cube.grid

    def bin_of(self, values: Mapping[str, Any]) -> int:
        """Return the number, within a pixel, of the bin that holds one value of each axis."""
        return locate_bin(self.grid, values, self.units)

    def frame(self, columns: Columns) -> "pd.DataFrame":
        """Return the columns of `Estimator.describe` as a table, with the status in words."""
        import pandas as pd

        return pd.DataFrame(columns | {"status": np.array(STATUSES, object)[columns["status"]]})

    def frames(self, level: float) -> Iterator["pd.DataFrame"]:
        """Yield the occupied cells, a shard at a time."""
        for shard in self.estimator.cube:
            described = self.estimator.describe(shard.keys, dense.checked_level(level))
            yield self.frame(self.grid.labels(shard.keys) | described)

    def term(self, bins: Sequence[Ints | None]) -> Term:
        """Return the cube as a term of another, with these new numbers for its bins."""
        self.estimator.refuse_summing("adding cells")
        plain_names = {stored: name for name, stored in self.estimator.names.items()}
        return Term(self.estimator.cube, plain_names, bins)

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> Self:
        """Return the sums on a coarser grid."""
        cube = DerivedCube(grid, [self.term(bins)])
        doubts = [doubt.onto(grid, bins) for doubt in self.estimator.doubts]
        within = {}
        for old, new_bins in zip(self.grid.axes, bins, strict=True):
            if new_bins is not None and old.name in self.estimator.within:
                new = grid.axes[grid.place_of(old.name)]
                assert isinstance(old, Bins)
                assert isinstance(new, Bins)
                within[old.name] = self.estimator.within[old.name].merged(old, new, new_bins)
        estimator = replace(self.estimator.on_cube(cube), doubts=doubts, within=within)
        return replace(self, estimator=estimator)

    def only(self, *names: str, sky: bool = False) -> Self:
        """Return the map of these axes alone, and of the sky if that is kept."""
        kept = [self.grid.place_of(name) for name in names]
        others = [axis.name for at, axis in enumerate(self.grid.axes) if at not in kept]
        others += ["sky"] if self.grid.sky and not sky else []
        return self.onto(*regrid.drop(self.grid, others)) if others else self
