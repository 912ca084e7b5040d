"""What the job's `where` leaves of the observable's range."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Column, Expression, Function, Rows, is_made_of, walk
from catsieve.expression.values import Values
from catsieve.fit.support import Support

_PROBES = 2**17 + 1  # across the range; a narrower window than their spacing is not seen


@dataclass(frozen=True)
class Reach:
    """The terms of a `where` that depend on the observable alone."""

    value: Expression
    cuts: list[Expression]
    line: tuple[float, float] | None  # the offset and slope, if it is one column in other units

    @classmethod
    def of(cls, where: Expression | None, value: Expression) -> Self:
        line = _line(value)
        cuts = [
            term
            for term in _terms(where)
            if not is_made_of(term)
            and (
                term.columns == value.columns and is_made_of(term, Column)
                if line
                else _is_of(term, value)
            )
        ]
        return cls(value, cuts, line)

    def allows(self, x: Floats) -> Bools:
        allowed = np.ones(len(x), np.bool_)
        for cut in self.cuts:
            nodes = [node for node in walk(cut) if node.signature == self.value.signature]
            columns = {}
            if self.line:
                columns = dict.fromkeys(cut.columns, Values((x - self.line[0]) / self.line[1]))
            rows = Rows(columns, len(x)).take(np.arange(len(x)), dict.fromkeys(nodes, Values(x)))
            with suppress(JobError):  # a cut on the bits of an integer
                allowed &= rows.true(cut)
        return allowed

    def support(self, low: float, high: float) -> Support:
        x = np.linspace(low, high, _PROBES if self.cuts else 2)
        allowed = self.allows(x)
        allowed[[0, -1]] = allowed[[1, -2]]  # `mass > low` cuts nothing that has a width
        if allowed.all() or not allowed.any():
            return Support.whole(low, high)
        changes = np.flatnonzero(np.diff(allowed))
        left, right = x[changes], x[changes + 1]
        for _ in range(50):
            middle = (left + right) / 2
            is_left = self.allows(middle) == allowed[changes]
            left, right = np.where(is_left, middle, left), np.where(is_left, right, middle)
        ends = [low] * int(allowed[0]) + right.tolist() + [high] * int(allowed[-1])
        return Support(low, high, tuple(zip(ends[::2], ends[1::2], strict=True)))


def _terms(where: Expression | None) -> list[Expression]:
    if isinstance(where, Call) and where.name == "AND":
        return [term for argument in where.arguments for term in _terms(argument)]
    return [where] if where else []


def _is_of(node: Expression, value: Expression) -> bool:
    """Say whether an expression reads the catalog only by way of the observable."""
    if node.signature == value.signature or is_made_of(node):
        return True
    return isinstance(node, Call) and all(_is_of(argument, value) for argument in node.arguments)


def _line(value: Expression) -> tuple[float, float] | None:
    if len(value.columns) != 1 or isinstance(value, Column) or not is_made_of(value, Column):
        return None
    probes = np.array([0, 1, -3.7, 1234.5])
    with suppress(JobError), np.errstate(all="ignore"):
        x = Function(value)(dict.fromkeys(value.columns, probes))
        offset, slope = x[0], x[1] - x[0]
        if slope and np.allclose(x, offset + slope * probes, rtol=1e-9, atol=0):
            return float(offset), float(slope)
    return None
