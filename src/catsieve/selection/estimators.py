"""From a cube's sums to probabilities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Floats, Ints
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.sharded import ShardedCube
from catsieve.errors import JobError
from catsieve.selection import beta, efficiency
from catsieve.selection.columns import WEIGHT_SUMS
from catsieve.selection.doubt import ADDED, FitDoubt
from catsieve.selection.spec import NO_POSTERIOR

if TYPE_CHECKING:
    from catsieve.selection.prior.counts import Counts
    from catsieve.selection.prior.hierarchy import Hierarchy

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

    def describe_with_weights(self, keys: Ints, level: float) -> Columns:
        return self.describe(keys, level) | {"weight": self.weights(keys)}

    def refuse_counting(self, action: str) -> None:
        """Raise unless the sums are plain counts of rows."""

    def refuse_summing(self, action: str) -> None:
        """Raise unless the sums of cells can be added."""

    def on(self, cube: ShardedCube, doubts: Sequence[FitDoubt]) -> "Estimator":
        """Return the same estimator for a derived cube, whose sums have the plain names."""
        return replace(self, cube=cube, names={name: name for name in self.names}, doubts=doubts)

    def prepared(self) -> "Estimator":
        """Return the estimator with any slow work done, so that no worker repeats it."""
        return self

    def weights(self, keys: Ints) -> Floats:
        """Return how many parent rows a row of the subsample stands for."""
        mean = self.mean(keys)
        return 1 / np.where(mean > 0, mean, np.nan)

    @cached_property
    def unreachable(self) -> float:
        """The share of the parent that the weights of the whole subsample do not bring back."""
        return math.nan

    def may_have_counted(self, keys: Ints, rows: Ints) -> bool:
        """Say whether so many rows in these cells could be among the function's own successes."""
        return False

    def relative_errors(self, keys: Ints, draws: int, random: np.random.Generator) -> Floats:
        """Return draws of δp/p at distinct, sorted keys, as keys by draws."""
        spread = np.sqrt(self.describe(keys, None)["variance"]) * self.weights(keys)
        return spread[:, None] * random.standard_normal((len(keys), draws))

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        self.refuse_counting("a posterior")
        raise NotImplementedError

    def draw(self, keys: Ints, draws: int, random: np.random.Generator) -> Floats:
        """Return draws of the function at distinct, sorted keys, as keys by draws."""
        alpha, beta = self.posterior(keys)
        known, drawn = ~np.isnan(alpha), np.full((len(keys), draws), np.nan)
        drawn[known] = random.beta(alpha[known], beta[known], (draws, known.sum())).T
        return drawn


@dataclass(frozen=True)
class Bayesian(Estimator):
    """An estimator that gives each cell a Beta posterior."""

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Columns:
        """Return `alpha`, `beta` and `weight` for sorted keys of one shard; NaN if unknown."""
        raise NotImplementedError

    def _interval(self, a: Floats, b: Floats, level: float) -> tuple[Floats, Floats]:
        return beta.interval(a, b, level)

    def _columns(self, keys: Ints, *names: str) -> list[NDArray[Any]]:
        """Return some of `n`, `k` and the columns of `_posteriors`, for any keys."""

        def answer(shard: int, part: Ints) -> Columns:
            n, k = self.cube.shard(shard).at(part, [self.names["n"], self.names["k"]]).values()
            columns = {"n": n, "k": k} | self._posteriors(shard, part, n, k)
            return {name: columns[name] for name in names}

        return list(self.cube.gather(keys, answer).values())

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        a, b = self._columns(keys, "alpha", "beta")
        return a, b

    def mean(self, keys: Ints) -> Floats:
        return beta.mean(*self.posterior(keys))

    def weights(self, keys: Ints) -> Floats:
        return self._columns(keys, "weight")[0]

    @cached_property
    def unreachable(self) -> float:
        parent = recovered = 0.0
        for shard in self.cube:
            k = shard.sums[self.names["k"]]
            parent += shard.sums[self.names["n"]].sum()
            recovered += np.sum(k[k > 0] * self.weights(shard.keys[k > 0]))
        return float(max(1 - recovered / parent, 0)) if parent else math.nan

    def may_have_counted(self, keys: Ints, rows: Ints) -> bool:
        # A few rows on a border may have changed cell, as between a Gaia id and its position.
        return bool(np.maximum(rows - self.sums(keys)["k"], 0).sum() <= 1e-3 * rows.sum())

    def relative_errors(self, keys: Ints, draws: int, random: np.random.Generator) -> Floats:
        return self.draw(keys, draws, random) / self.mean(keys)[:, None] - 1

    def describe(self, keys: Ints, level: float | None) -> Columns:
        return self._described(keys, level, *self._columns(keys, "n", "k", "alpha", "beta"))

    def _described(
        self, keys: Ints, level: float | None, n: Ints, k: Ints, a: Floats, b: Floats
    ) -> Columns:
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

    def describe_with_weights(self, keys: Ints, level: float) -> Columns:
        n, k, a, b, weight = self._columns(keys, "n", "k", "alpha", "beta", "weight")
        return self._described(keys, level, n, k, a, b) | {"weight": weight}

    def pull(self, shard: int) -> beta.Pull:
        """Return the prior's pull on a shard."""
        cube = self.cube.shard(shard)
        n, k = cube.sums[self.names["n"]], cube.sums[self.names["k"]]
        columns = self._posteriors(shard, cube.keys, n, k)
        return beta.Pull.of(n, columns["alpha"], columns["beta"])


def _under_fixed_prior(n: Ints, k: Ints, alpha: float, beta: float) -> Columns:
    informed = np.where(n > 0, 1.0, np.nan)
    a, b = k + informed * alpha, n - k + informed * beta
    # n/k brings back a cell's rows exactly. A row of another sample may lie where k is 0.
    return {"alpha": a, "beta": b, "weight": np.where(k > 0, n / np.maximum(k, 1), (a + b) / a)}


@dataclass(frozen=True)
class FixedPrior(Bayesian):
    alpha: float
    beta: float

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Columns:
        return _under_fixed_prior(n, k, self.alpha, self.beta)


def _learn(counts: "Counts") -> "Hierarchy | None":
    from catsieve.selection.prior.learn import learn

    return learn(counts)


@dataclass(frozen=True)
class LearntPrior(Bayesian):
    """The hierarchical prior. With nothing to learn from, it is the uniform one."""

    obtain: "Callable[[Counts], Hierarchy | None]" = _learn

    fills_empty_cells = True

    @cached_property
    def hierarchy(self) -> "Hierarchy | None":
        from catsieve.selection.prior.counts import Counts

        return self.obtain(Counts(self.cube, self.names["k"]))

    def prepared(self) -> Estimator:
        if self.obtain is _learn:
            _ = self.hierarchy
        return self

    def on(self, cube: ShardedCube, doubts: Sequence[FitDoubt]) -> "Estimator":
        return LearntPrior(cube, {name: name for name in self.names})

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Columns:
        if self.hierarchy is None or not len(keys):
            return _under_fixed_prior(n, k, *beta.FIXED_PRIORS["uniform"])
        return vars(self.hierarchy.posteriors(shard, keys, n, k))

    def _interval(self, a: Floats, b: Floats, level: float) -> tuple[Floats, Floats]:
        from catsieve.selection.prior import quantiles

        return quantiles.interval(a, b, level)

    def draw(self, keys: Ints, draws: int, random: np.random.Generator) -> Floats:
        if self.hierarchy is None or not len(keys):
            return super().draw(keys, draws, random)
        n, k, outliers = self._columns(keys, "n", "k", "outlier")
        known, drawn = ~np.isnan(outliers), np.full((len(keys), draws), np.nan)
        counts = self.hierarchy.counts
        cells = counts.cells(counts.whole_sky, keys[known], n[known], k[known])
        drawn[known] = self.hierarchy.draw(cells, outliers[known], draws, random)
        return drawn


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


def bayesian(
    cube: ShardedCube, names: dict[str, str], prior: tuple[float, float] | None
) -> Bayesian:
    """Return the estimator for a fixed prior's α and β, or with None the hierarchical one."""
    return FixedPrior(cube, names, *prior) if prior else LearntPrior(cube, names)
