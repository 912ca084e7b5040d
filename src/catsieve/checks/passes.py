"""The passes behind `agreement` and `independence`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.checks.distances import KeyBins, to_keys
from catsieve.engine.reduction import Partial, Reduction, Summation, Tally
from catsieve.expression.candidates import events_of, multiplicities
from catsieve.expression.tree import Expression, Rows
from catsieve.sweights.loadings import Loadings
from catsieve.sweights.observable import Observable
from catsieve.sweights.weighting import Weighting


@dataclass(frozen=True)
class Side:
    """One of the two samples that are compared."""

    where: Expression | None
    weight: Expression | None
    variables: Mapping[str, Expression]
    count: Expression | None = None  # of the identical rows whose weights a row's is the sum of

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.where, self.weight, self.count, *self.variables.values()]


@dataclass(frozen=True)
class Distributions(Partial):
    variables: list[KeyBins]


@dataclass(frozen=True)
class Distribution(Summation[Distributions]):
    """Bins some of a side's variables, each between its own edges."""

    side: Side
    edges: Mapping[str, Ints]

    partial_type = Distributions

    @property
    def expressions(self) -> list[Expression | None]:
        return self.side.expressions

    @property
    def cut(self) -> Expression | None:
        return self.side.where

    def zero(self) -> Distributions:
        return Distributions([KeyBins.empty(len(edges)) for edges in self.edges.values()])

    def add(self, sums: Distributions, rows: Rows) -> Distributions:
        rows = rows.where(self.side.where)
        weights = rows.weights(self.side.weight)
        squares = weights**2 / np.fmax(rows.weights(self.side.count), 1)
        if (events := events_of(rows)) is not None:
            squares *= multiplicities(events)  # as if an event's candidates had one value
        for (name, edges), bins in zip(self.edges.items(), sums.variables, strict=True):
            x = rows.floats(self.side.variables[name])
            usable = ~np.isnan(x) & ~np.isnan(weights)
            bins.add(edges, x[usable], weights[usable], squares[usable])
        return sums

    def merge(self, left: Distributions, right: Distributions) -> Distributions:
        pairs = zip(left.variables, right.variables, strict=True)
        return Distributions([earlier + later for earlier, later in pairs])


@dataclass(frozen=True)
class LoadingsByVariable(Partial):
    variables: list[Loadings]


@dataclass(frozen=True)
class SegmentLoadings(Summation[LoadingsByVariable]):
    """Sums what the fit's errors need, in the segments of each variable of an sWeighted side."""

    side: Side
    weighting: Weighting
    edges: Mapping[str, Ints]

    partial_type = LoadingsByVariable

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self.side.expressions, *self.weighting.expressions]

    @property
    def cut(self) -> Expression | None:
        return self.side.where

    def zero(self) -> LoadingsByVariable:
        return LoadingsByVariable([self.weighting.influence.layout.nothing()] * len(self.edges))

    def add(self, sums: LoadingsByVariable, rows: Rows) -> LoadingsByVariable:
        rows = rows.where(self.side.where)
        binnings = []
        for name, edges in self.edges.items():
            x = rows.floats(self.side.variables[name])
            binnings.append(
                np.where(np.isnan(x), -1, np.searchsorted(edges, to_keys(x), "right") - 1)
            )
        return self.merge(sums, LoadingsByVariable(self.weighting.loadings(rows, binnings)))

    def merge(self, left: LoadingsByVariable, right: LoadingsByVariable) -> LoadingsByVariable:
        pairs = zip(left.variables, right.variables, strict=True)
        return LoadingsByVariable([earlier + later for earlier, later in pairs])


@dataclass(frozen=True)
class Drawn(Partial):
    rows: int  # that might have been drawn
    tables: list[Floats]  # by rows: the observables, the input weight, the part, the variables

    def columns(self, variables: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Return those four, given how many variables there are."""
        x, (u, parts), rest = np.split(np.hstack(self.tables), [-variables - 2, -variables])
        return x, u, parts, rest


@dataclass(frozen=True)
class Draw(Reduction[Drawn]):
    """Keeps a seeded share of the rows that an observable selects."""

    observable: Observable
    variables: Sequence[Expression]
    share: float

    partial_type = Drawn

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self.observable.expressions, *self.variables]

    @property
    def cut(self) -> Expression | None:
        return self.observable.where

    def start(self, chunk: int) -> Tally[Drawn]:
        return _Drawing(self, chunk)

    def merge(self, left: Drawn, right: Drawn) -> Drawn:
        return Drawn(left.rows + right.rows, left.tables + right.tables)


class _Drawing:
    def __init__(self, draw: Draw, chunk: int) -> None:
        self._draw = draw
        self._random = np.random.default_rng(chunk)
        self._rows = 0
        columns = len(draw.observable.each) + 2 + len(draw.variables)
        self._tables: list[Floats] = [np.empty((columns, 0))]

    def add(self, rows: Rows) -> None:
        selected = self._draw.observable.select(rows)
        u = selected.weights
        if selected.repeats is None:
            drawn = np.flatnonzero(self._random.random(selected.counts.used) < self._draw.share)
        else:
            times = self._random.binomial(selected.repeats.astype(int), min(self._draw.share, 1))
            drawn = np.repeat(np.arange(len(times)), times)
            u = u / np.maximum(selected.repeats, 1)
        if selected.events is not None:
            # The tests take their rows for independent, so each event gives one at the most.
            chosen = self._random.integers(rows.candidates, size=rows.length // rows.candidates)
            numbers = np.flatnonzero(selected.used)[drawn] % rows.candidates
            drawn = drawn[numbers == chosen[selected.events[drawn]]]
        picked = rows.take(np.flatnonzero(selected.used)[drawn])
        parts = np.zeros(len(drawn)) if selected.parts is None else selected.parts[drawn]
        columns = [*np.atleast_2d(selected.x)[:, drawn], u[drawn], parts]
        self._tables.append(np.array([*columns, *map(picked.floats, self._draw.variables)]))
        self._rows += int(
            selected.counts.used if selected.repeats is None else selected.repeats.sum()
        )

    def finish(self) -> Drawn:
        return Drawn(self._rows, [np.hstack(self._tables)])
