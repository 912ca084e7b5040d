"""The two sides of a condition: the rows that fail it, and those that pass."""

from typing import Any, NamedTuple, Self

SIDE_NAMES = ("fail", "pass")


class Part(NamedTuple):
    """One side of a cell of a grid. Either field may be an array."""

    cell: Any
    side: Any  # 0 for the rows that fail, and 1 for those that pass

    @classmethod
    def numbered(cls, number: Any) -> Self:
        return cls(*divmod(number, 2))

    @property
    def number(self) -> Any:
        return 2 * self.cell + self.side
