"""Parsed expressions, and the batch of rows that evaluates them."""

import hashlib
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints
from catsieve.errors import DataError, JobError
from catsieve.expression.operations import FUNCTIONS, OPERATORS
from catsieve.expression.values import Values, from_arrow, masked

MAX_DEPTH = 100


class Expression:
    """A node of the tree. It knows the catalog columns that it reads."""

    columns: frozenset[str] = frozenset()
    depth = 0
    signature = ""  # equal for trees that are written alike
    arguments: Sequence["Expression"] = ()

    def evaluate(self, rows: "Rows") -> Values:
        raise NotImplementedError


class Literal(Expression):
    def __init__(self, value: bool | float | str | None) -> None:
        self.value = value
        self.signature = repr(value)

    def evaluate(self, rows: "Rows") -> Values:
        return Values(self.value)


class TableColumn(Expression):
    """A column as a file stores it: the catalog's own, or a joined table's."""

    name: str  # in its own table

    def stored(self, rows: "Rows") -> pa.Array | Values:
        """Return its array for a whole batch. It is `Values` if it was not read."""
        raise NotImplementedError

    def evaluate(self, rows: "Rows") -> Values:
        if rows.parent is not None:
            return rows.parent.value(self).take(rows.picked)
        stored = self.stored(rows)
        return stored if isinstance(stored, Values) else from_arrow(stored)


class Column(TableColumn):
    """One of the catalog's own."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.columns = frozenset([name])
        self.signature = f"[{name}]"

    def stored(self, rows: "Rows") -> pa.Array | Values:
        return rows.arrays[self.name]


class Supplied(Expression):
    """A column of floats that no file holds, such as an sWeight. A `Supplier` computes it."""

    def __init__(self, name: str, variation: str = "") -> None:
        self.name = name
        self.signature = supply_key(name, variation)

    def evaluate(self, rows: "Rows") -> Values:
        if rows.parent is not None and not rows.candidates:
            return rows.parent.value(self).take(rows.picked)
        if not rows.length:  # a job's expressions are tried on no rows, before anything is fitted
            return Values(np.empty(0))
        if self.signature not in rows.suppliers:
            raise LookupError(f'nothing supplies the column "{self.name}".')
        return Values(rows.supplied_by(rows.suppliers[self.signature]).column(self.name))


def supply_key(name: str, variation: str) -> str:
    """Each variation of a job has its own supplier of a column."""
    return f"<{name}{variation and ' in '}{variation}>"


class SuppliedBatch(Protocol):
    def column(self, name: str) -> NDArray[Any]: ...


_Batch = TypeVar("_Batch", bound=SuppliedBatch, covariant=True)


class Supplier(Protocol[_Batch]):
    """Computes some `Supplied` columns from a batch's own."""

    @property
    def names(self) -> Collection[str]:
        """The columns that it supplies."""

    @property
    def expressions(self) -> Sequence[Expression | None]:
        """What it evaluates to do so."""

    def supply(self, rows: "Rows") -> _Batch: ...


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


class Listed(Call):
    """`IN` a list that is all texts or all integers, which costs little more for being long."""

    def __init__(self, x: Expression, options: Sequence[Any]) -> None:
        super().__init__("IN", x, Literal(options[0]))
        self._sorted = sorted(options)
        self._set = frozenset(options)
        self.signature = hashlib.sha256(repr([x.signature, self._sorted]).encode()).hexdigest()

    def has_between(self, low: int, high: int) -> bool:
        at = bisect_left(self._sorted, low)
        return at < len(self._sorted) and self._sorted[at] <= high

    def evaluate(self, rows: "Rows") -> Values:
        x = rows.value(self.arguments[0])
        is_text = isinstance(self._sorted[0], str)
        if x.kind == "i" and not is_text:
            return masked(np.isin(x.data, self._sorted), x.present())
        if x.kind == "U" and is_text and np.ndim(x.data):
            is_in = np.fromiter(map(self._set.__contains__, x.data.tolist()), np.bool_, len(x.data))
            return masked(is_in, x.present())
        return OPERATORS["IN"]("IN", [x, *map(Values, self._sorted)])


def walk(expression: Expression, skip: Collection[str] = ()) -> Iterator[Expression]:
    """Yield each node once, but not what is inside the functions to `skip`."""
    seen = set()
    waiting = [expression]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            if not (isinstance(node, Call) and node.name in skip):
                waiting += node.arguments


def nodes_of(expressions: Iterable[Expression | None]) -> set[Expression]:
    return {node for expression in expressions if expression for node in walk(expression)}


def terms_of(condition: Expression | None) -> list[Expression]:
    """Return the distinct conditions that AND joins, at any depth."""
    terms: dict[Expression, None] = {}
    seen = set()
    waiting = [condition] if condition else []
    while waiting:
        node = waiting.pop()
        if not (isinstance(node, Call) and node.name == "AND"):
            terms[node] = None
        elif node not in seen:
            seen.add(node)
            waiting += reversed(node.arguments)
    return list(terms)


def is_made_of(expression: Expression, *kinds: type) -> bool:
    """Say whether it has only calls, literals and these kinds of node. With none, a constant."""
    return all(isinstance(node, (Call, Literal, *kinds)) for node in walk(expression))


def columns_of(expressions: Iterable[Expression | None]) -> list[str]:
    """Return the catalog's columns that these expressions read."""
    return sorted({name for expression in expressions if expression for name in expression.columns})


def supplied_in(expressions: Iterable[Expression | None]) -> set[str]:
    """Return the `Supplied` columns that these expressions use."""
    return {node.name for node in nodes_of(expressions) if isinstance(node, Supplied)}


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
    suppliers: Mapping[str, Supplier[Any]] = field(default_factory=dict)  # by each `supply_key`
    candidates: int = 0  # set on the rows that the parent's events give, to how many each does
    _supplied: dict[int, Any] = field(default_factory=dict)
    _values: dict[Expression, Values] = field(default_factory=dict)

    def value(self, expression: Expression) -> Values:
        """Return the expression's values; a constant stays a single value."""
        if expression not in self._values:
            self._values[expression] = expression.evaluate(self)
        return self._values[expression]

    def __getitem__(self, expression: Expression) -> Values:
        """Return the expression's value for each row."""
        return self.value(expression).spread(self.length)

    def supplied_by(self, supplier: Supplier[_Batch]) -> _Batch:
        """Return what a supplier computes for this batch. It is asked only once."""
        if id(supplier) not in self._supplied:
            self._supplied[id(supplier)] = supplier.supply(self)
        return self._supplied[id(supplier)]

    def floats(self, expression: Expression) -> Floats:
        """Return a float for each row, and NaN where the value is missing."""
        return np.broadcast_to(self[expression].floats(), self.length)

    def weights(self, weight: Expression | None) -> Floats:
        """Return each row's weight: NaN where it is missing, and 1 if the job gives none."""
        weights = np.ones(self.length) if weight is None else self.floats(weight)
        if np.isinf(weights).any():
            raise DataError("a weight is infinite. Cut such rows with `where`.")
        return weights

    def true(self, condition: Expression) -> Bools:
        true = self.value(condition).true()
        return true if np.ndim(true) else np.full(self.length, true)

    def where(self, condition: Expression | None) -> "Rows":
        """Return the rows for which the condition holds; all of them if there is none."""
        return self if condition is None else self.subset(self.true(condition))

    def subset(self, kept: Bools) -> "Rows":
        if kept.all():
            return self
        return self.take(np.flatnonzero(kept))

    def take(self, picked: Ints, given: Mapping[Expression, Values] | None = None) -> "Rows":
        """Return some rows, in which some expressions may be `given` other values."""
        return Rows({}, len(picked), self.file, self.start, self, picked, _values=dict(given or {}))
