"""What the job's `where` leaves of the observable's range."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.errors import JobError
from catsieve.expression.tree import Call, Expression, Rows, is_made_of, terms_of, walk
from catsieve.expression.values import Values
from catsieve.fit.support import Support

_PROBES = 2**17 + 1  # across the range; a narrower window than their spacing is not seen


def _given(expression: Expression, known: Mapping[str, Floats], length: int) -> Rows:
    """Return rows in which the nodes of these signatures have these values."""
    nodes = (node for node in walk(expression) if node.signature in known)
    values = {node: Values(known[node.signature]) for node in nodes}
    return Rows({}, length).take(np.arange(length), values)


@dataclass(frozen=True)
class _Line:
    """The observable as `offset + slope * base`, which is the same quantity in other units."""

    base: Expression
    offset: float = 0
    slope: float = 1

    @classmethod
    def of(cls, value: Expression) -> Self:
        line = cls(value)
        node = value
        probes = np.array([0, 1, -3.7, 1234.5])
        while isinstance(node, Call):
            varying = [argument for argument in node.arguments if not is_made_of(argument)]
            if len(varying) != 1:
                break
            node = varying[0]
            with suppress(JobError), np.errstate(all="ignore"):
                x = _given(value, {node.signature: probes}, len(probes)).floats(value)
                offset = x[0]
                slope = x[1] - x[0]
                if slope and np.allclose(x, offset + slope * probes, rtol=1e-9, atol=0):
                    line = cls(node, float(offset), float(slope))
        return line

    def inverse(self, x: Floats) -> Floats:
        """Return the base, without the noise that would put 5.35 GeV below 5350 MeV."""
        if (self.offset, self.slope) == (0, 1):
            return x
        base = (x - self.offset) / self.slope
        return np.round(base, 11 - int(np.log10(np.abs(base).max(initial=1e-99))))


@dataclass(frozen=True)
class Reach:
    """The terms of a `where` that depend on the observable alone."""

    value: Expression
    cuts: list[Expression]
    line: _Line

    @classmethod
    def of(cls, where: Expression | None, value: Expression) -> Self:
        line = _Line.of(value)
        terms = (term for term in terms_of(where) if not is_made_of(term))
        return cls(value, [term for term in terms if _is_of(term, line.base)], line)

    def allows(self, x: Floats) -> Bools:
        allowed = np.ones(len(x), np.bool_)
        known = {self.line.base.signature: self.line.inverse(x), self.value.signature: x}
        for cut in self.cuts:
            with suppress(JobError):  # a cut on the bits of an integer
                allowed &= _given(cut, known, len(x)).true(cut)
        return allowed

    def support(self, low: float, high: float) -> Support:
        x = np.linspace(low, high, _PROBES if self.cuts else 2)
        allowed = self.allows(x)
        allowed[[0, -1]] = allowed[[1, -2]]  # `mass > low` cuts nothing that has a width
        if allowed.all() or not allowed.any():
            return Support.whole(low, high)
        changes = np.flatnonzero(np.diff(allowed))
        left = x[changes]
        right = x[changes + 1]
        for _ in range(50):
            middle = (left + right) / 2
            is_left = self.allows(middle) == allowed[changes]
            left = np.where(is_left, middle, left)
            right = np.where(is_left, right, middle)
        ends = [low] * int(allowed[0]) + right.tolist() + [high] * int(allowed[-1])
        return Support(low, high, tuple(zip(ends[::2], ends[1::2], strict=True)))


def _is_of(node: Expression, value: Expression) -> bool:
    """Say whether an expression reads the catalog only by way of the observable."""
    if node.signature == value.signature or is_made_of(node):
        return True
    return isinstance(node, Call) and all(_is_of(argument, value) for argument in node.arguments)
