"""The estimator under the hierarchical prior, which is stored or else learnt when needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from catsieve.arrays import Floats, Ints, look_up
from catsieve.cube.noise import Noise
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.prior.beta import FIXED_PRIORS
from catsieve.prior.posteriors import Audit, Balance, Posteriors
from catsieve.selection.estimators import Bayesian, Estimator, FixedPrior

if TYPE_CHECKING:
    from catsieve.prior.counts import Counts
    from catsieve.prior.model import Model


def occupied_posteriors(model: "Model", shard: int) -> tuple[Cube, Audit]:
    """Return a shard's posteriors as they are stored, in single precision, and check them."""
    keys, n, k = model.counts.read(shard)
    posteriors = model.posteriors(shard, keys, n, k)
    cube = Cube(
        keys, {name: values.astype(np.float32) for name, values in vars(posteriors).items()}
    )
    return cube, Audit.of(n, k, _as_posteriors(cube))


def _as_posteriors(cube: Cube) -> Posteriors:
    return Posteriors(**{name: values.astype(np.float64) for name, values in cube.sums.items()})


class _ComputedPosteriors(ShardedCube):
    def __init__(self, model: "Model") -> None:
        super().__init__(model.counts.grid, model.counts.cube.bounds[:-1].tolist())
        self._model = model
        self._audits: dict[int, Audit] = {}

    def load(self, index: int) -> Cube:
        cube, self._audits[index] = occupied_posteriors(self._model, index)
        return cube

    def balance(self) -> Balance:
        for index in set(range(len(self))) - self._audits.keys():
            self.shard(index)
        first, *others = (self._audits[index] for index in range(len(self)))
        return sum(others, first).balance()


@dataclass(frozen=True)
class Solution:
    """What learning gives. Occupied cells need only their posteriors, and others the model."""

    posteriors: ShardedCube
    balance: Callable[[], Balance]
    model: "Callable[[Counts], Model]"


def _constant(value: "Model", _: "Counts") -> "Model":
    return value


@dataclass(frozen=True)
class LearntPrior(Bayesian):
    """With nothing to learn from, this is the uniform prior."""

    stored: Solution | None = None

    fills_empty_cells = True

    @property
    def _counts(self) -> "Counts":
        from catsieve.prior.counts import Counts

        return Counts(self.cube, self.names["k"])

    @cached_property
    def _solution(self) -> Solution | None:
        if self.stored:
            return self.stored
        from catsieve.prior.learn import learn

        model = learn(self._counts)
        if model is None:
            return None
        posteriors = _ComputedPosteriors(model)
        return Solution(posteriors, posteriors.balance, partial(_constant, model))

    @cached_property
    def model(self) -> "Model":
        assert self._solution
        return self._solution.model(self._counts)

    @cached_property
    def _balance(self) -> Balance | None:
        return self._solution.balance() if self._solution else None

    def prepared(self) -> Estimator:
        _ = self._balance
        return self

    def on_cube(self, cube: ShardedCube) -> Estimator:
        return replace(super().on_cube(cube), stored=None)  # type: ignore[call-arg]

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        if not len(keys) or self._solution is None:
            return Posteriors.under_fixed_prior(n, k, *FIXED_PRIORS["uniform"])
        occupied = self._solution.posteriors.shard(shard)
        places = look_up(occupied.keys, keys[n > 0])
        is_empty = (n == 0) & (keys >= 0)
        columns = {name: np.full(len(keys), np.nan) for name in occupied.sums}
        for name, column in columns.items():
            column[n > 0] = occupied.sums[name][places]
        if is_empty.any():
            predicted = self.model.posteriors(shard, keys[is_empty], n[is_empty], k[is_empty])
            for name, column in columns.items():
                column[is_empty] = getattr(predicted, name)
        return Posteriors(**columns)

    def weights(self, keys: Ints, *, counted: bool = True) -> Floats:
        weights = super().weights(keys, counted=counted)
        return (
            np.minimum(weights, self._balance.weight_cap) if self._balance and counted else weights
        )

    @cached_property
    def unreachable(self) -> float:
        return self._balance.unreachable if self._balance else super().unreachable

    def _interval(self, alpha: Floats, beta: Floats, level: float) -> tuple[Floats, Floats]:
        from catsieve.prior import quantiles

        return quantiles.interval(alpha, beta, level)

    def _draw(self, keys: Ints, noise: Noise) -> Floats:
        if not len(keys) or self._solution is None:
            return super()._draw(keys, noise)
        from catsieve.prior.draws import Drawing

        drawing = Drawing(self.model, noise)
        sums = self.sums(keys)
        drawn = np.empty((len(keys), noise.draws))
        for shard, part in self.cube.parts(keys):
            drawn[part] = drawing.rates(shard, keys[part], sums["n"][part], sums["k"][part])
        return drawn


def bayesian(
    cube: ShardedCube, names: dict[str, str], prior: tuple[float, float] | None
) -> Bayesian:
    """Return the estimator for a fixed prior's α and β, or with None the hierarchical one."""
    return FixedPrior(cube, names, *prior) if prior else LearntPrior(cube, names)
