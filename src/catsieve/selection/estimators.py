"""From a cube's sums to probabilities."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.noise import Noise
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.within import Within
from catsieve.errors import JobError
from catsieve.prior import beta
from catsieve.prior.posteriors import Posteriors
from catsieve.selection import efficiency
from catsieve.selection.columns import WEIGHT_SUMS
from catsieve.selection.doubt import ADDED, FitDoubt
from catsieve.selection.spec import NO_POSTERIOR

Columns = dict[str, NDArray[Any]]

STATUSES = ("ok", "empty", "outside", "missing", "unphysical")


def _status(keys: Ints, empty: Any, unphysical: Any = False) -> NDArray[np.int8]:
    """Return each key's place in `STATUSES`."""
    tests = np.broadcast_arrays(keys == MISSING, keys == OUTSIDE, empty, unphysical)
    return np.select(tests, [3, 2, 1, 4]).astype(np.int8)


def _unknown(keys: Ints) -> Floats:
    return np.full((2, len(keys)), np.nan)


@dataclass(frozen=True)
class Estimator:
    """One subsample of a cube. `names` gives the cube's name for each sum that it uses."""

    cube: ShardedCube
    names: dict[str, str]
    doubts: Sequence[FitDoubt] = field(default=(), kw_only=True)  # of the fits behind its weights
    within: Mapping[str, Within] = field(default_factory=dict, kw_only=True)  # by axis

    quantity: ClassVar[str] = "probability"  # what a figure calls the estimate
    has_counts: ClassVar[bool] = True
    fills_empty_cells: ClassVar[bool] = False

    def sums(self, keys: Ints) -> Columns:
        by_stored_name = self.cube.at(keys, list(self.names.values()))
        return {name: by_stored_name[stored] for name, stored in self.names.items()}

    def mean(self, keys: Ints) -> Floats:
        raise NotImplementedError

    def describe(self, keys: Ints, level: float | None) -> Columns:
        """Return n, k, mean, variance, low, high and status. With no level, no interval."""
        raise NotImplementedError

    def refuse_counting(self, action: str) -> None:
        """Raise unless the sums are plain counts of rows."""

    def refuse_summing(self, action: str) -> None:
        """Raise unless the sums of cells can be added."""

    def on_cube(self, cube: ShardedCube) -> "Estimator":
        """Return the same estimator for a derived cube, whose sums have the plain names."""
        return replace(self, cube=cube, names={name: name for name in self.names})

    def prepared(self) -> "Estimator":
        """Return the estimator with any slow work done, so that no worker repeats it."""
        return self

    def weights(self, keys: Ints, *, counted: bool = True) -> Floats:
        """Return how many parent rows a row of the subsample stands for."""
        mean = self.mean(keys)
        return 1 / np.where(mean > 0, mean, np.nan)

    @cached_property
    def unreachable(self) -> float:
        """The share of the parent that the weights of the whole subsample do not bring back."""
        return math.nan

    @cached_property
    def successes(self) -> int | None:
        """How many there are in all, or None if they are no plain count of rows."""
        return None

    def relative_errors(self, keys: Ints, noise: Noise) -> Floats:
        """Return draws of δp/p at distinct, sorted keys, as keys by draws."""
        spread = np.sqrt(self.describe(keys, None)["variance"]) * self.weights(keys)
        return spread[:, None] * noise.normal(keys)

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        self.refuse_counting("a posterior")
        raise NotImplementedError

    def draw(self, keys: Ints, noise: Noise) -> Floats:
        """Return draws of the function at distinct, sorted keys, as keys by draws."""
        self.refuse_counting("a posterior")
        return self._draw(keys, noise.of(self._identity))

    def _draw(self, keys: Ints, noise: Noise) -> Floats:
        alpha, beta = self.posterior(keys)
        return noise.beta(keys, alpha[:, None], beta[:, None])

    @cached_property
    def _identity(self) -> str:
        """A digest of the sums, so that different functions draw apart under one seed."""
        digests = {name: hashlib.blake2b() for name in ("cell", *self.names)}
        for shard in self.cube:
            digests["cell"].update(shard.keys.tobytes())
            for name, stored in self.names.items():
                digests[name].update(shard.sums[stored].tobytes())
        return " ".join([type(self).__name__, *(d.hexdigest() for d in digests.values())])


@dataclass(frozen=True)
class Bayesian(Estimator):
    """An estimator that gives each cell a Beta posterior."""

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        """Return those of sorted keys of one shard."""
        raise NotImplementedError

    def _interval(self, a: Floats, b: Floats, level: float) -> tuple[Floats, Floats]:
        return beta.interval(a, b, level)

    def _columns(self, keys: Ints, *names: str) -> list[NDArray[Any]]:
        """Return some of `n`, `k` and the columns of `_posteriors`, for any keys."""

        def answer(shard: int, part: Ints) -> Columns:
            n, k = self.cube.shard(shard).at(part, [self.names["n"], self.names["k"]]).values()
            columns = {"n": n, "k": k} | vars(self._posteriors(shard, part, n, k))
            return {name: columns[name] for name in names}

        return list(self.cube.gather(keys, answer).values())

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        a, b = self._columns(keys, "alpha", "beta")
        return a, b

    def mean(self, keys: Ints) -> Floats:
        return beta.mean(*self.posterior(keys))

    def weights(self, keys: Ints, *, counted: bool = True) -> Floats:
        return self._columns(keys, "weight" if counted else "new_weight")[0]

    @cached_property
    def unreachable(self) -> float:
        parent = recovered = 0.0
        for shard in self.cube:
            k = shard.sums[self.names["k"]]
            parent += shard.sums[self.names["n"]].sum()
            recovered += np.sum(k[k > 0] * self.weights(shard.keys[k > 0]))
        return float(max(1 - recovered / parent, 0)) if parent else math.nan

    @cached_property
    def successes(self) -> int:
        return sum(int(shard.sums[self.names["k"]].sum()) for shard in self.cube)

    def relative_errors(self, keys: Ints, noise: Noise) -> Floats:
        return self.draw(keys, noise) / self.mean(keys)[:, None] - 1

    def describe(self, keys: Ints, level: float | None) -> Columns:
        n, k, a, b = self._columns(keys, "n", "k", "alpha", "beta")
        low, high = self._interval(a, b, level) if level else _unknown(keys)
        return {
            "n": n,
            "k": k,
            "mean": beta.mean(a, b),
            "variance": beta.variance(a, b),
            "low": low,
            "high": high,
            "status": _status(keys, n == 0),
        }


@dataclass(frozen=True)
class FixedPrior(Bayesian):
    alpha: float
    beta: float

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        return Posteriors.under_fixed_prior(n, k, self.alpha, self.beta)


@dataclass(frozen=True)
class Weighted(Estimator):
    """An efficiency map: `n` and `k` still count rows, but the estimate is from their weights."""

    is_format_1: bool = False

    quantity = "efficiency"

    def mean(self, keys: Ints) -> Floats:
        return self.describe(keys, None)["mean"]

    def describe(self, keys: Ints, level: float | None) -> Columns:
        sums = self.sums(keys)
        from_fits = np.zeros((len(ADDED), len(keys)))
        for doubt in self.doubts:
            from_fits += list(doubt.at(keys, ADDED).values())
        weights = efficiency.WeightSums(*(sums[name] for name in WEIGHT_SUMS), *from_fits)
        mean = weights.estimate()
        low, high = (
            weights.interval(level, may_collapse=self.is_format_1) if level else _unknown(keys)
        )
        return {
            "n": sums["n"],
            "k": sums["k"],
            "mean": mean,
            "variance": weights.variance(),
            "low": low,
            "high": high,
            "status": _status(keys, sums["n"] == 0, ~((mean >= 0) & (mean <= 1))),
        } | sums

    def refuse_counting(self, action: str) -> None:
        raise JobError(f"{action} cannot take this map: {NO_POSTERIOR} Use `estimate`.")


@dataclass(frozen=True)
class Tabulated(Estimator):
    """Probabilities that were published without their counts."""

    has_counts = False

    def mean(self, keys: Ints) -> Floats:
        sums = self.sums(keys)
        return np.where(sums["known"] > 0, sums["p"], np.nan)

    def describe(self, keys: Ints, level: float | None) -> Columns:
        mean, unknown = self.mean(keys), np.full(len(keys), np.nan)
        columns = dict.fromkeys(("n", "k", "mean", "variance", "low", "high"), unknown)
        return columns | {"mean": mean, "status": _status(keys, np.isnan(mean))}

    def refuse_counting(self, action: str) -> None:
        raise JobError(f"{action} needs counts, and this file holds only probabilities.")

    def refuse_summing(self, action: str) -> None:
        self.refuse_counting(action)
