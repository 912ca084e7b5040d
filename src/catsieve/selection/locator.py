"""From rows to the cells of a grid."""

from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Ints
from catsieve.binding.positions import Position
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Expression, Literal, Rows
from catsieve.expression.values import Values
from catsieve.selection.footprint import Footprint

GAIA_BITS = 59  # below a Gaia id's order-0 pixel


@dataclass(frozen=True)
class FromPosition:
    position: Position
    footprint: Footprint | None

    @property
    def origin(self) -> str:
        return self.position.origin + ", within the footprint" * bool(self.footprint)

    @property
    def expressions(self) -> list[Expression]:
        return self.position.expressions

    def pixels(self, sky: Sky, rows: Rows) -> Ints:
        if self.position.frame == sky.frame:
            pixels = sky.from_own_frame(*self.position.stored(rows))
        else:
            pixels = sky.from_icrs(*self.position.icrs(rows))
        if self.footprint:
            pixels[self.footprint.excludes(*self.position.icrs(rows))] = OUTSIDE
        return pixels


@dataclass(frozen=True)
class FromIndex:
    """An integer that holds an order-0 pixel above its lowest `bits`."""

    index: Expression
    origin: str
    bits: int = GAIA_BITS

    @property
    def expressions(self) -> list[Expression]:
        return [self.index]

    @staticmethod
    def check(values: Values) -> None:
        if values.kind == "f":
            raise JobError(
                "the ids are floats, which have lost their last digits. "
                "Export them again as integers, or use `ra` and `dec`."
            )
        values.require("iu", "`source_id`")

    def pixels(self, sky: Sky, rows: Rows) -> Ints:
        index = rows[self.index]
        if index.data is None:
            return np.full(rows.length, MISSING)
        return sky.from_index(index, self.bits)


@dataclass(frozen=True)
class Locator:
    grid: Grid
    place: FromPosition | FromIndex | None
    axes: tuple[Expression, ...]

    @property
    def expressions(self) -> list[Expression]:
        if isinstance(self.place, FromIndex) and self.grid.sky:
            # Written so, the engine sees which of the index's bits matter.
            below = Literal(self.place.bits - 2 * self.grid.sky.order)
            return [*self.axes, Call(">>", self.place.index, below)]
        return [*self.axes, *(self.place.expressions if self.place else ())]

    def keys(self, rows: Rows) -> Ints:
        """Return each row's cell, `MISSING` or `OUTSIDE`."""
        if self.place and self.grid.sky:
            pixels = self.place.pixels(self.grid.sky, rows)
        else:
            pixels = np.zeros(rows.length, np.int64)
        return self.grid.locate(pixels, [rows[axis] for axis in self.axes])
