"""From rows to the points of a function, and to the cells of its grid."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from catsieve.binding.positions import Position
from catsieve.catalog.frames import GALACTIC
from catsieve.cube.codes import MISSING
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Expression, Literal, Rows
from catsieve.expression.values import Values
from catsieve.functions.points import Pixels, Points, Positions

GAIA_BITS = 59  # below a Gaia id's order-0 pixel


@dataclass(frozen=True)
class FromPosition:
    position: Position

    @property
    def origin(self) -> str:
        return self.position.origin

    @property
    def expressions(self) -> list[Expression]:
        return self.position.expressions

    def of(self, rows: Rows) -> Positions:
        if self.position.frame == GALACTIC:
            return Positions(*self.position.stored(rows), GALACTIC)
        return Positions(*self.position.icrs(rows), "icrs")


@dataclass(frozen=True)
class FromIndex:
    """An integer that holds an order-0 pixel above its lowest `bits`."""

    index: Expression
    sky: Sky
    origin: str
    bits: int = GAIA_BITS

    @property
    def expressions(self) -> list[Expression]:
        # Written so, the engine sees which of the index's bits matter.
        return [Call(">>", self.index, Literal(self.bits - 2 * self.sky.order))]

    @staticmethod
    def check(values: Values) -> None:
        if values.kind == "f":
            raise JobError(
                "the ids are floats, which have lost their last digits. "
                "Export them again as integers, or use `ra` and `dec`."
            )
        values.require("iu", "`source_id`")

    def of(self, rows: Rows) -> Pixels:
        index = rows[self.index]
        if index.data is None:
            return Pixels(np.full(rows.length, MISSING), self.sky)
        return Pixels(self.sky.from_index(index, self.bits), self.sky)


@dataclass(frozen=True)
class Locator:
    grid: Grid
    place: FromPosition | FromIndex | None
    axes: Mapping[str, Expression]  # by name

    @property
    def expressions(self) -> list[Expression]:
        return [*self.axes.values(), *(self.place.expressions if self.place else ())]

    def points(self, rows: Rows) -> Points:
        values = {name: rows[expression] for name, expression in self.axes.items()}
        return Points(rows.length, self.place.of(rows) if self.place else None, values)
