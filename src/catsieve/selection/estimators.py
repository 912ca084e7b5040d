"""From a cube's sums to probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.sharded import ShardedCube
from catsieve.errors import JobError
from catsieve.selection import beta, efficiency
from catsieve.selection.columns import WEIGHT_SUMS
from catsieve.selection.prior.prior import Counts, Hierarchy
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

    def on(self, cube: ShardedCube) -> "Estimator":
        """Return the same estimator for a derived cube, whose sums have the plain names."""
        return replace(self, cube=cube, names={name: name for name in self.names})

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        self.refuse_counting("a posterior")
        raise NotImplementedError


@dataclass(frozen=True)
class Bayesian(Estimator):
    def _cells(self, index: int, keys: Ints) -> Columns:
        """Return n, k and the prior's alpha and beta for sorted keys of one shard."""
        n, k = self.cube.shard(index).at(keys, [self.names["n"], self.names["k"]]).values()
        return {"n": n, "k": k, **self._prior(index, keys, n)}

    def _prior(self, index: int, keys: Ints, n: Ints) -> dict[str, Floats]:
        raise NotImplementedError

    def _shapes(self, index: int, keys: Ints) -> dict[str, Floats]:
        cells = self._cells(index, keys)
        return {"a": cells["k"] + cells["alpha"], "b": cells["n"] - cells["k"] + cells["beta"]}

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        a, b = self.cube.gather(keys, self._shapes).values()
        return a, b

    def mean(self, keys: Ints) -> Floats:
        def answer(index: int, part: Ints) -> Columns:
            return {"mean": beta.mean(*self._shapes(index, part).values())}

        return self.cube.gather(keys, answer)["mean"]

    def describe(self, keys: Ints, level: float | None) -> Columns:
        n, k, alpha, prior_beta = self.cube.gather(keys, self._cells).values()
        a, b = k + alpha, n - k + prior_beta
        low, high = beta.interval(a, b, level) if level else _unknown(keys)
        moments = {"mean": beta.mean(a, b), "variance": beta.variance(a, b)}
        return {
            "n": n,
            "k": k,
            **moments,
            "low": low,
            "high": high,
            "status": _status(keys, n == 0),
        }

    def pull(self, index: int) -> beta.Pull:
        """Return the prior's pull on a shard."""
        return beta.Pull.of(**self._cells(index, self.cube.shard(index).keys))


@dataclass(frozen=True)
class FixedPrior(Bayesian):
    alpha: float
    beta: float

    def _prior(self, index: int, keys: Ints, n: Ints) -> dict[str, Floats]:
        informed = np.where(n > 0, 1.0, np.nan)
        return {"alpha": informed * self.alpha, "beta": informed * self.beta}


@dataclass(frozen=True)
class LearntPrior(Bayesian):
    obtain: Callable[[Counts], Hierarchy] = Hierarchy.learn

    fills_empty_cells = True

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return self.obtain(Counts(self.cube, self.names["k"]))

    def _prior(self, index: int, keys: Ints, n: Ints) -> dict[str, Floats]:
        return self.hierarchy.priors(index, keys)

    def on(self, cube: ShardedCube) -> "Estimator":
        return LearntPrior(cube, {name: name for name in self.names})


@dataclass(frozen=True)
class Weighted(Estimator):
    """An efficiency map: `n` and `k` still count rows, but the estimate is from their weights."""

    quantity = "efficiency"

    def mean(self, keys: Ints) -> Floats:
        return self.describe(keys, None)["mean"]

    def describe(self, keys: Ints, level: float | None) -> Columns:
        sums = self.sums(keys)
        weights = efficiency.WeightSums(*(sums[name] for name in WEIGHT_SUMS))
        mean = weights.estimate()
        low, high = weights.interval(level) if level else _unknown(keys)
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


def bayesian(
    cube: ShardedCube, names: dict[str, str], prior: tuple[float, float] | None
) -> Bayesian:
    """Return the estimator for a fixed prior's α and β, or with None the hierarchical one."""
    return FixedPrior(cube, names, *prior) if prior else LearntPrior(cube, names)
