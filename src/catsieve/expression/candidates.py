"""Candidates: each row of a file, an event, gives several rows of the job."""

from collections.abc import Iterable, Sequence

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.expression.tree import Call, Expression, Literal, Rows, nodes_of
from catsieve.expression.values import Values


class CandidateNumber(Expression):
    """Which of its event's candidates a row is. A pass that uses it gets a row for each."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.signature = f"<candidate of {count}>"

    def evaluate(self, rows: Rows) -> Values:
        if rows.parent is not None and not rows.candidates:
            return rows.parent.value(self).take(rows.picked)
        return Values(np.arange(rows.length) % self.count)


class ByCandidate(Call):
    """A name that each candidate defines in its own way."""

    def __init__(self, options: Sequence[Expression]) -> None:
        self.options = options
        number = CandidateNumber(len(options))
        tests = [Call("=", number, Literal(at)) for at in range(len(options) - 1)]
        cases = (part for case in zip(tests, options, strict=False) for part in case)
        super().__init__("CASE", *cases, options[-1])


def for_each_candidate(where: Expression | None, count: int) -> Expression:
    """Return the same condition, but one that asks for a row for each candidate."""
    always = Call(">=", CandidateNumber(count), Literal(0))
    return always if where is None else Call("AND", always, where)


def candidates_in(expressions: Iterable[Expression | None]) -> int:
    """Return how many candidates an event has, or 0 if the expressions are of whole events."""
    numbers = (node for node in nodes_of(expressions) if isinstance(node, CandidateNumber))
    return max((number.count for number in numbers), default=0)


def as_candidates(events: Rows, count: int) -> Rows:
    picked = np.repeat(np.arange(events.length), count)
    return Rows({}, len(picked), events.file, events.start, events, picked, candidates=count)


def events_of(rows: Rows) -> Ints | None:
    """Return each row's event in its batch, or None if the rows are no candidates."""
    if rows.candidates:
        return rows.picked
    events = None if rows.parent is None else events_of(rows.parent)
    return None if events is None else events[rows.picked]


def pairs_of(events: Ints) -> tuple[Ints, Ints]:
    """Return the places of each two rows of one event, both ways round. The events are in order."""
    earlier = [np.empty(0, np.int64)]
    later = [np.empty(0, np.int64)]
    gap = 1
    while len(places := np.flatnonzero(events[gap:] == events[:-gap])):
        earlier.append(places)
        later.append(places + gap)
        gap += 1
    return np.concatenate(earlier + later), np.concatenate(later + earlier)


def multiplicities(events: Ints, groups: Ints | None = None) -> Floats:
    """Return how many rows of each row's event there are, or how many of those in its group."""
    first, second = pairs_of(events)
    if groups is not None:
        first = first[groups[first] == groups[second]]
    return 1 + np.bincount(first, minlength=len(events)).astype(np.float64)
