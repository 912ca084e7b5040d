"""Parsed expressions, and the batch of rows that evaluates them."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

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
    signature = ""  # equal for trees that are written alike

    def evaluate(self, rows: "Rows") -> Values:
        raise NotImplementedError


class Literal(Expression):
    def __init__(self, value: bool | float | str | None) -> None:
        self.value = value
        self.signature = repr(value)

    def evaluate(self, rows: "Rows") -> Values:
        return Values(self.value)


class Column(Expression):
    def __init__(self, name: str) -> None:
        self.name = name
        self.columns = frozenset([name])
        self.signature = f"[{name}]"

    def evaluate(self, rows: "Rows") -> Values:
        if rows.parent is None:
            stored = rows.arrays[self.name]
            return stored if isinstance(stored, Values) else from_arrow(stored)
        return rows.parent.value(self).take(rows.picked)


class Supplied(Expression):
    """Floats that one pass gives the batch for those after it, such as sWeights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.signature = f"<{name}>"

    def evaluate(self, rows: "Rows") -> Values:
        if rows.parent is None:
            given = rows.supplied.get(self.name)
            return Values(np.full(rows.length, np.nan) if given is None else given)
        return rows.parent.value(self).take(rows.picked)


class Call(Expression):
    def __init__(self, name: str, *arguments: Expression) -> None:
        self.name = name
        self.arguments = arguments
        self.columns = frozenset().union(*(argument.columns for argument in arguments))
        self.depth = 1 + max((argument.depth for argument in arguments), default=0)
        words = [name, *(argument.signature for argument in arguments)]
        self.signature = hashlib.sha256(repr(words).encode()).hexdigest()
        if self.depth > MAX_DEPTH:
            raise JobError(f"the expression is nested deeper than the limit of {MAX_DEPTH}.")

    def evaluate(self, rows: "Rows") -> Values:
        operation = OPERATORS.get(self.name) or FUNCTIONS[self.name]
        return operation(self.name, [rows.value(argument) for argument in self.arguments])


def walk(expression: Expression, skip: Collection[str] = ()) -> Iterator[Expression]:
    """Yield each node once, but not what is inside the functions to `skip`."""
    seen, waiting = set(), [expression]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Call) and node.name not in skip:
                waiting += node.arguments


@dataclass(frozen=True)
class Function:
    """An expression as a function of named numbers or arrays."""

    expression: Expression

    def __call__(self, known: Mapping[str, Any]) -> Any:
        given = {name: Values(known[name]) for name in self.expression.columns}
        return Rows(given, 0).value(self.expression).floats()[()]


@dataclass(eq=False)
class Rows:
    """A batch of consecutive rows of one file. It evaluates each expression once."""

    arrays: Mapping[str, pa.Array | Values]
    length: int
    file: str = ""
    start: int = 0  # the first row's number in its file
    parent: "Rows | None" = None  # set on a subset, with the parent's rows that were `picked`
    picked: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    supplied: dict[str, Any] = field(default_factory=dict)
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
        return self if condition is None else self.subset(self.true(condition))

    def subset(self, kept: Bools) -> "Rows":
        if kept.all():
            return self
        picked = np.flatnonzero(kept)
        return Rows({}, len(picked), self.file, self.start, self, picked)
