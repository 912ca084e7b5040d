"""The estimator under the hierarchical prior, which is stored or else learnt when needed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints, look_up
from catsieve.cube.noise import Noise
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.cube.within import Within
from catsieve.functions.estimators import Bayesian, FixedPrior, NoPrior
from catsieve.functions.spec import Prior, prior_shapes
from catsieve.functions.stored import PriorRecord, ShardRecord, StoredCube, store_cube
from catsieve.prior.beta import FIXED_PRIORS
from catsieve.prior.posteriors import Audit, Balance, Posteriors
from catsieve.storage.record import CheckedFile, Reader, Writer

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


def read_model(read: Reader, file: CheckedFile, counts: "Counts") -> "Model":
    from catsieve.prior.stored import from_bytes

    return from_bytes(counts, read(file))


def prior_record(
    model: CheckedFile, posteriors: list[ShardRecord], balance: Balance
) -> PriorRecord:
    cap = balance.weight_cap if math.isfinite(balance.weight_cap) else None
    return PriorRecord(
        model=model, posteriors=posteriors, weight_cap=cap, unreachable=balance.unreachable
    )


@dataclass(frozen=True)
class LearntPrior(Bayesian):
    """With nothing to learn from, this is the uniform prior."""

    stored: PriorRecord | None = None  # if so, the cube is a `StoredCube`

    kind = "learnt"
    fills_empty_cells = True

    def __str__(self) -> str:
        return "the hierarchical prior"

    @property
    def _read(self) -> Reader:
        assert isinstance(self.cube, StoredCube)
        return self.cube.read

    @cached_property
    def model(self) -> "Model | None":
        """What was learnt. Occupied cells of a stored prior do not need it."""
        from catsieve.prior.counts import Counts
        from catsieve.prior.learn import learn

        counts = Counts(self.cube, self.names["k"])
        return read_model(self._read, self.stored.model, counts) if self.stored else learn(counts)

    @cached_property
    def _occupied(self) -> ShardedCube | None:
        """The posteriors of the occupied cells."""
        if self.stored:
            return StoredCube(self.cube.grid, self._read, self.stored.posteriors)
        return _ComputedPosteriors(self.model) if self.model else None

    @cached_property
    def _balance(self) -> Balance | None:
        if self.stored:
            return Balance(self.stored.weight_cap or math.inf, self.stored.unreachable)
        return self._occupied.balance() if isinstance(self._occupied, _ComputedPosteriors) else None

    def prepare(self) -> None:
        _ = self._balance

    def filled_order(self, order: int) -> int:
        return self.model.learnt.settings.footprint_order if self.model else order

    def on_cube(self, cube: ShardedCube, within: Sequence[Within | None]) -> Self:
        return replace(super().on_cube(cube, within), stored=None)

    def store(self, write: Writer, folder: str) -> dict[str, Any]:
        from catsieve.prior.stored import to_bytes

        if self.model is None or self._occupied is None:
            return {}
        file = write(f"{folder}/prior.npz", to_bytes(self.model))
        posteriors = store_cube(write, f"{folder}/posteriors", self._occupied)
        assert self._balance
        return prior_record(file, posteriors, self._balance).model_dump()

    @classmethod
    def load(
        cls,
        cube: StoredCube,
        names: dict[str, str],
        settings: Mapping[str, Any],
        within: Sequence[Within | None],
    ) -> Self:
        return cls(cube, names, PriorRecord(**settings) if settings else None, within=within)

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        if not len(keys) or self._occupied is None:
            return Posteriors.under_fixed_prior(n, k, *FIXED_PRIORS["uniform"])
        occupied = self._occupied.shard(shard)
        places = look_up(occupied.keys, keys[n > 0])
        is_empty = (n == 0) & (keys >= 0)
        columns = {name: np.full(len(keys), np.nan) for name in occupied.sums}
        for name, column in columns.items():
            column[n > 0] = occupied.sums[name][places]
        if is_empty.any() and self.model:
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

    def draw(self, keys: Ints, noise: Noise) -> Floats:
        if not len(keys) or self.model is None:
            return super().draw(keys, noise)
        from catsieve.prior.draws import Drawing

        drawing = Drawing(self.model, noise)
        sums = self.sums(keys)
        drawn = np.empty((len(keys), noise.draws))
        for shard, part in self.cube.parts(keys):
            drawn[part] = drawing.rates(shard, keys[part], sums["n"][part], sums["k"][part])
        return drawn


def under_prior(
    cube: ShardedCube, names: dict[str, str], prior: Prior, within: Sequence[Within | None] = ()
) -> Bayesian:
    if shapes := prior_shapes(prior):
        return FixedPrior(cube, names, *shapes, within=within)
    return (NoPrior if prior == "none" else LearntPrior)(cube, names, within=within)
