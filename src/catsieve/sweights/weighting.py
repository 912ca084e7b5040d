"""A weight that is made from sWeights, such as `sw_signal * prescale`, under one fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.expression.tree import Expression, Rows, Supplied, supplied_in, walk
from catsieve.expression.values import Values
from catsieve.sweights.fitting import FittedWeights
from catsieve.sweights.influence import Influence, terms_by_part
from catsieve.sweights.loadings import Loadings
from catsieve.sweights.supplier import WeightSupplier

_NUDGE = 1e-6


@dataclass(frozen=True)
class Weighting:
    weight: Expression
    supplier: WeightSupplier
    influence: Influence

    @classmethod
    def of(cls, weight: Expression, fitted: FittedWeights) -> Self:
        used = supplied_in([weight])
        components = [at for at, name in enumerate(fitted.supplier.columns) if name in used]
        return cls(weight, fitted.supplier, Influence.of(fitted, components))

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.weight, *self.supplier.expressions]

    def weights(self, rows: Rows, nudged: str = "", nudge: Floats | float = 0.0) -> Floats:
        """Return each row's weight, or what it would be if one `sw_` column were `nudged`."""
        columns = rows.supplied_by(self.supplier).columns
        given: dict[Expression, Values] = {
            node: Values(columns[node.name] + nudge * (node.name == nudged))
            for node in walk(self.weight)
            if isinstance(node, Supplied)
        }
        return rows.take(np.arange(rows.length), given).weights(self.weight)

    def noise(self, rows: Rows) -> Floats:
        """Return the factor that turns the square of each row's weight into its variance."""
        used = rows.supplied_by(self.supplier).rows
        factors = np.ones(rows.length)
        factors[used.used] = used.own_noise
        return factors

    def loadings(self, rows: Rows, binnings: Sequence[Ints]) -> list[Loadings]:
        """Return the loadings of the sums of the weight, for each way of binning the rows."""
        batch = rows.supplied_by(self.supplier)
        weights = self.weights(rows)
        slopes = []
        for name in (self.supplier.columns[at] for at in self.influence.components):
            nudge = _NUDGE * (1 + np.abs(batch.columns[name]))
            slopes.append((self.weights(rows, name, nudge) - weights) / nudge)
        used = batch.rows.used
        return self.influence.loadings(
            terms_by_part(self.supplier.weighers, batch.rows),
            np.nan_to_num(np.array(slopes)[:, used]) * batch.rows.weights,
            np.nan_to_num(weights[used]) * batch.rows.weights * batch.rows.noise,
            [bins[used] for bins in binnings],
        )
