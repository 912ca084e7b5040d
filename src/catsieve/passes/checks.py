"""The passes behind `agreement` and `independence`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from catsieve.expression.tree import Expression, Rows
from catsieve.passes.base import Sums
from catsieve.passes.observable import Observable, floats_of, weights_of
from catsieve.stats.arrays import Floats
from catsieve.stats.distances import Keys, Tally


@dataclass(frozen=True)
class Side:
    """One of the two samples that are compared."""

    where: Expression | None
    weight: Expression | None
    variables: Sequence[Expression]

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.where, self.weight, *self.variables]


class Distribution:
    """Tallies the variables at these places, each in its own bins."""

    def __init__(self, side: Side, edges: dict[int, Keys], index: int) -> None:
        self._side, self._tallies = side, {at: Tally(own) for at, own in edges.items()}

    def add(self, rows: Rows) -> None:
        rows = rows.where(self._side.where)
        w = weights_of(rows, self._side.weight)
        for at, tally in self._tallies.items():
            x = floats_of(rows, self._side.variables[at])
            usable = ~np.isnan(x) & ~np.isnan(w)
            tally.add(x[usable], w[usable])

    def finish(self) -> Sums:
        return {
            str(at): {"sums": t.sums, "max_keys": t.extremes} for at, t in self._tallies.items()
        }


class Draw:
    """Keeps a seeded share of the rows: the observable, the input weight, and the variables."""

    def __init__(
        self, observable: Observable, variables: Sequence[Expression], share: float, index: int
    ) -> None:
        self._observable, self._variables, self._share = observable, variables, share
        self._random = np.random.default_rng(index)
        self._rows = 0
        self._drawn: list[Floats] = [np.empty((2 + len(variables), 0))]

    def add(self, rows: Rows) -> None:
        sample = self._observable.sample(rows)
        used, drawn = rows.subset(sample.used), self._random.random(len(sample.x)) < self._share
        u = np.ones(len(sample.x)) if sample.u is None else sample.u
        columns = [sample.x, u, *(floats_of(used, variable) for variable in self._variables)]
        self._drawn.append(np.array([column[drawn] for column in columns]))
        self._rows += len(sample.x)

    def finish(self) -> Sums:
        return {"rows": self._rows, "drawn": [np.hstack(self._drawn)]}
