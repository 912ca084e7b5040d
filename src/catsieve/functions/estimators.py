"""From a cube's sums to probabilities."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.codes import MISSING, OUTSIDE
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.sharded import DerivedCube, ShardedCube, Term
from catsieve.cube.within import Within
from catsieve.errors import JobError
from catsieve.functions import regrid
from catsieve.functions.pairs import Pairs, design_effects
from catsieve.functions.stored import StoredCube
from catsieve.prior import beta
from catsieve.prior.posteriors import Posteriors
from catsieve.storage.record import Writer

Columns = dict[str, NDArray[Any]]

STATUSES = ("ok", "empty", "outside", "missing", "unphysical")


def status_of(keys: Ints, is_empty: Any, is_unphysical: Any = False) -> NDArray[np.int8]:
    """Return each key's place in `STATUSES`."""
    tests = np.broadcast_arrays(keys == MISSING, keys == OUTSIDE, is_empty, is_unphysical)
    return np.select(tests, [3, 2, 1, 4]).astype(np.int8)


def no_interval(keys: Ints) -> Floats:
    return np.full((2, len(keys)), np.nan)


@dataclass(frozen=True)
class Estimator(ABC):
    """One subsample of a cube. `names` gives the cube's name for each sum that it uses."""

    cube: ShardedCube
    names: dict[str, str]
    within: Sequence[Within | None] = field(default=(), kw_only=True)  # by axis, or empty
    pairs: Sequence[Pairs] = field(default=(), kw_only=True)  # for each catalog of candidates

    kind: ClassVar[str]  # as a saved function names it
    quantity: ClassVar[str] = "probability"  # what a figure calls the estimate
    has_counts: ClassVar[bool] = True
    fills_empty_cells: ClassVar[bool] = False

    @abstractmethod
    def __str__(self) -> str:
        """Say how the estimates are made."""

    @abstractmethod
    def describe(self, keys: Ints, level: float | None) -> Columns:
        """Return n, k, mean, variance, low, high and status. With no level, no interval."""

    @abstractmethod
    def draw(self, keys: Ints, noise: Noise) -> Floats:
        """Return draws of the function at distinct, sorted keys, as keys by draws."""

    @abstractmethod
    def plain_counts(self, action: str) -> "Bayesian":
        """Return itself if the sums are plain counts of rows, and otherwise refuse the action."""

    def sums(self, keys: Ints) -> Columns:
        by_stored_name = self.cube.at(keys, list(self.names.values()))
        return {name: by_stored_name[stored] for name, stored in self.names.items()}

    def is_occupied(self, keys: Ints) -> Bools:
        return self.sums(keys)["n"] > 0

    def mean(self, keys: Ints) -> Floats:
        return self.describe(keys, None)["mean"]

    def weights(self, keys: Ints, *, counted: bool = True) -> Floats:
        """Return how many parent rows a row of the subsample stands for."""
        mean = self.mean(keys)
        return 1 / np.where(mean > 0, mean, np.nan)

    def filled_order(self, order: int) -> int:
        """Return the order of the pixels that it fills about its data, given the cube's own."""
        return order

    @cached_property
    def unreachable(self) -> float:
        """The share of the parent that the weights of the whole subsample do not bring back."""
        return math.nan

    @cached_property
    def successes(self) -> int | None:
        """How many there are in all, or None if they are no plain count of rows."""
        return None

    @cached_property
    def digest(self) -> str:
        """Of the method and the sums, however those are sharded."""
        digests = {name: hashlib.blake2b() for name in ("cell", *self.names)}
        for shard in self.cube:
            digests["cell"].update(shard.keys.tobytes())
            for name, stored in self.names.items():
                digests[name].update(shard.sums[stored].tobytes())
        return " ".join([str(self), *(digest.hexdigest() for digest in digests.values())])

    def prepare(self) -> None:  # noqa: B027
        """Do any slow work now, so that no worker repeats it."""

    def on_cube(self, cube: ShardedCube, within: Sequence[Within | None]) -> Self:
        """Return the same estimator for a derived cube, whose sums have the plain names."""
        return replace(self, cube=cube, names={name: name for name in self.names}, within=within)

    def _term(self, bins: Sequence[Ints | None]) -> Term:
        return Term(self.cube, {stored: name for name, stored in self.names.items()}, bins)

    def onto(self, grid: Grid, bins: Sequence[Ints | None]) -> Self:
        """Return the estimator of the sums on a coarser grid."""
        new_axes = iter(grid.axes)
        merged: list[Within | None] = []
        for old, within, new_bins in zip(self.cube.grid.axes, self.within, bins, strict=False):
            if new_bins is None:
                continue
            new = next(new_axes)
            if within and isinstance(old, Bins) and isinstance(new, Bins):
                within = within.merged(old, new, new_bins)
            merged.append(within)
        coarser = self.on_cube(DerivedCube(grid, [self._term(bins)]), merged)
        return replace(coarser, pairs=[own.onto(grid, bins) for own in self.pairs])

    def plus(self, other: "Estimator") -> Self:
        """Return the estimator of both cubes' sums."""
        if str(self) != str(other):
            raise JobError("the two differ in their prior or weighting. Use `with_prior` on one.")
        bins = regrid.same_bins(self.cube.grid)
        cube = DerivedCube(self.cube.grid, [self._term(bins), other._term(bins)])
        both = zip(self.within, other.within, strict=False)
        total = self.on_cube(cube, [ours and theirs and ours + theirs for ours, theirs in both])
        return replace(total, pairs=[*self.pairs, *other.pairs])

    def store(self, write: Writer, folder: str) -> dict[str, Any]:
        """Write what it needs beside the sums, and return the settings that `load` takes."""
        return {}

    @classmethod
    def load(
        cls,
        cube: StoredCube,
        names: dict[str, str],
        settings: Mapping[str, Any],
        within: Sequence[Within | None],
    ) -> Self:
        return cls(cube, names, **settings, within=within)


@dataclass(frozen=True)
class Bayesian(Estimator):
    """An estimator that gives each cell a Beta posterior."""

    @abstractmethod
    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        """Return those of sorted keys of one shard."""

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
        n, k, a, b = self._columns(keys, "n", "k", "alpha", "beta")
        widening = design_effects(self.pairs, keys, n, k)
        return a / widening, b / widening

    def mean(self, keys: Ints) -> Floats:
        return beta.mean(*self._columns(keys, "alpha", "beta"))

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

    def draw(self, keys: Ints, noise: Noise) -> Floats:
        alpha, beta = self.posterior(keys)
        return noise.beta(keys, alpha[:, None], beta[:, None])

    def plain_counts(self, action: str) -> "Bayesian":
        return self

    def describe(self, keys: Ints, level: float | None) -> Columns:
        n, k, a, b = self._columns(keys, "n", "k", "alpha", "beta")
        if self.pairs:
            a, b = self.posterior(keys)
        low, high = self._interval(a, b, level) if level else no_interval(keys)
        return {
            "n": n,
            "k": k,
            "mean": beta.mean(a, b),
            "variance": beta.variance(a, b),
            "low": low,
            "high": high,
            "status": status_of(keys, n == 0),
        }


@dataclass(frozen=True)
class FixedPrior(Bayesian):
    alpha: float
    beta: float

    kind = "fixed"

    def __str__(self) -> str:
        return f"the prior Beta({self.alpha:g}, {self.beta:g})"

    def store(self, write: Writer, folder: str) -> dict[str, Any]:
        return {"alpha": self.alpha, "beta": self.beta}

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        return Posteriors.under_fixed_prior(n, k, self.alpha, self.beta)


@dataclass(frozen=True)
class NoPrior(Bayesian):
    """k/n with Clopper and Pearson's interval. Its counts can be given a prior afterwards."""

    kind = "none"
    quantity = "efficiency"

    def __str__(self) -> str:
        return "k/n, with Clopper-Pearson intervals"

    def _posteriors(self, shard: int, keys: Ints, n: Ints, k: Ints) -> Posteriors:
        """Only the weights are of use, and those of a fixed prior do not depend on it."""
        return Posteriors.under_fixed_prior(n, k, *beta.FIXED_PRIORS["uniform"])

    def posterior(self, keys: Ints) -> tuple[Floats, Floats]:
        raise JobError('with `prior: none` there is no posterior. Use with_prior("jeffreys").')

    def mean(self, keys: Ints) -> Floats:
        return self.describe(keys, None)["mean"]

    def describe(self, keys: Ints, level: float | None) -> Columns:
        n, k = self._columns(keys, "n", "k")
        trials = np.where(n > 0, n, np.nan)
        rate = k / trials
        widening = design_effects(self.pairs, keys, n, k)
        low, high = (
            beta.clopper_pearson(n / widening, k / widening, level) if level else no_interval(keys)
        )
        return {
            "n": n,
            "k": k,
            "mean": rate,
            "variance": rate * (1 - rate) * widening / trials,
            "low": low,
            "high": high,
            "status": status_of(keys, n == 0),
        }

    def draw(self, keys: Ints, noise: Noise) -> Floats:
        return draws_of_rates(noise.normal(keys), self.describe(keys, beta.ONE_SIGMA))


def draws_of_rates(normal: Floats, cells: Columns) -> Floats:
    """Turn standard normal numbers into draws that have each cell's mean and variance.

    They follow a Beta, or a normal where no distribution between 0 and 1 has those moments.
    """
    from scipy.special import betaincinv, ndtr

    # Where every row passes, or none, the variance is 0 and only the 68% interval has the error.
    is_sharp = cells["variance"] == 0
    means = np.where(is_sharp, (cells["low"] + cells["high"]) / 2, cells["mean"])
    variances = np.where(is_sharp, (cells["high"] - cells["low"]) ** 2 / 4, cells["variance"])
    drawn = means[:, None] + np.sqrt(variances)[:, None] * normal
    is_bounded = (variances > 0) & (variances < means * (1 - means))
    means = means[is_bounded, None]
    strengths = means * (1 - means) / variances[is_bounded, None] - 1
    shares = ndtr(normal[is_bounded])
    drawn[is_bounded] = betaincinv(strengths * means, strengths * (1 - means), shares)
    return drawn


@dataclass(frozen=True)
class Tabulated(Estimator):
    """Probabilities that were published without their counts, and so with no errors."""

    kind = "tabulated"
    has_counts = False

    def __str__(self) -> str:
        return "probabilities without their counts"

    def is_occupied(self, keys: Ints) -> Bools:
        return self.sums(keys)["known"] > 0

    def describe(self, keys: Ints, level: float | None) -> Columns:
        sums = self.sums(keys)
        mean = np.where(sums["known"] > 0, sums["p"], np.nan)
        unknown = np.full(len(keys), np.nan)
        columns = dict.fromkeys(("n", "k", "mean", "variance", "low", "high"), unknown)
        return columns | {"mean": mean, "status": status_of(keys, np.isnan(mean))}

    def draw(self, keys: Ints, noise: Noise) -> Floats:
        return self.plain_counts("a draw or an error").draw(keys, noise)

    def plain_counts(self, action: str) -> Bayesian:
        raise JobError(f"{action} needs counts, and this file holds only probabilities.")

    def _term(self, bins: Sequence[Ints | None]) -> Term:
        return self.plain_counts("adding cells")._term(bins)
