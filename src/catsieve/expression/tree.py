"""Parsed expressions, and the batch of rows that evaluates them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from catsieve.errors import JobError
from catsieve.expression.operations import FUNCTIONS, OPERATORS
from catsieve.expression.values import Bools, Ints, Values, from_arrow

MAX_DEPTH = 100


class Expression:
    """A node of the tree. It knows the catalog columns that it reads."""

    columns: frozenset[str] = frozenset()
    depth = 0

    def evaluate(self, rows: "Rows") -> Values:
        raise NotImplementedError


class Literal(Expression):
    def __init__(self, value: bool | float | str | None) -> None:
        self.value = value

    def evaluate(self, rows: "Rows") -> Values:
        return Values(self.value)


class Column(Expression):
    def __init__(self, name: str) -> None:
        self.name = name
        self.columns = frozenset([name])

    def evaluate(self, rows: "Rows") -> Values:
        if rows.parent is None:
            return from_arrow(rows.arrays[self.name])
        return rows.parent.value(self).take(rows.picked)


class Call(Expression):
    def __init__(self, name: str, *arguments: Expression) -> None:
        self.name = name
        self.arguments = arguments
        self.columns = frozenset().union(*(argument.columns for argument in arguments))
        self.depth = 1 + max((argument.depth for argument in arguments), default=0)
        if self.depth > MAX_DEPTH:
            raise JobError(f"the expression is nested deeper than the limit of {MAX_DEPTH}.")

    def evaluate(self, rows: "Rows") -> Values:
        operation = OPERATORS.get(self.name) or FUNCTIONS[self.name]
        return operation(self.name, [rows.value(argument) for argument in self.arguments])


@dataclass(eq=False)
class Rows:
    """A batch of consecutive rows of one file. It evaluates each expression once."""

    arrays: Mapping[str, pa.Array]
    length: int
    file: str = ""
    start: int = 0  # the first row's number in its file
    parent: "Rows | None" = None  # set on a subset, with the parent's rows that were `picked`
    picked: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    _values: dict[Expression, Values] = field(default_factory=dict)

    def value(self, expression: Expression) -> Values:
        """Return the expression's values; a constant stays a single value."""
        if expression not in self._values:
            self._values[expression] = expression.evaluate(self)
        return self._values[expression]

    def __getitem__(self, expression: Expression) -> Values:
        """Return the expression's value for each row."""
        return self.value(expression).spread(self.length)

    def true(self, condition: Expression) -> Bools:
        true = self.value(condition).true()
        return true if np.ndim(true) else np.full(self.length, true)

    def where(self, condition: Expression | None) -> "Rows":
        """Return the rows for which the condition holds; all of them if there is none."""
        if condition is None:
            return self
        picked = np.flatnonzero(self.true(condition))
        return Rows({}, len(picked), self.file, self.start, self, picked)
