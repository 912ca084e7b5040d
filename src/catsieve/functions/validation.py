"""Scoring orders and priors on counts that they have not seen.

Splitting each cell's successes and failures at random is the same as splitting the rows, so this
needs no scan.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.sharded import WholeCube
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.errors import JobError
from catsieve.functions import regrid
from catsieve.functions.counted import Counted
from catsieve.functions.estimators import FixedPrior
from catsieve.functions.learnt import LearntPrior
from catsieve.prior.beta import FIXED_PRIORS

if TYPE_CHECKING:
    import pandas as pd

_FOLDS = 5
_FEW_ROWS = 20_000  # up to which every fold is held out in turn, and not just one
_SAMPLE_TIMES = 5  # as many cells as the prior's settings are learnt from
_SIGMAS = 3  # by which one score must beat another
_WORTHWHILE = 0.005  # and by this share of itself


@dataclass(frozen=True)
class Prediction:
    """What one order and prior predict for the held-out rows."""

    order: int | None
    prior: str
    p: Floats


@dataclass(frozen=True)
class Validation:
    keys: Ints  # of the cells with held-out rows; one may come once for each fold
    n: Ints
    k: Ints
    predictions: list[Prediction]  # the first has the function's own order and prior
    is_whole: bool  # false if the cube was sampled

    @classmethod
    def of(cls, function: Counted, seed: Any, orders: int) -> Self:
        """Score a function's own order, and as many in all as `orders`, under each prior."""
        from catsieve.prior.counts import Counts
        from catsieve.prior.slots import Slots

        estimator = function.estimator.plain_counts("validation")
        grid = function.grid
        counts = Counts(estimator.cube, estimator.names["k"])
        census = counts.census()
        if census.rows < 2 * _FOLDS:
            raise JobError(f"validation takes {2 * _FOLDS} rows, and there are {census.rows}.")
        sample = counts.sample(census, Slots.of(grid, census.marginals), times=_SAMPLE_TIMES).cube
        n = sample.sums["n"]
        k = sample.sums["k"]
        random = np.random.default_rng(seed)
        shares = [1 / _FOLDS] * _FOLDS
        hits, misses = (random.multinomial(rows, shares).T for rows in (k, n - k))

        priors: dict[str, tuple[float, float] | None] = {"hierarchical": None, **FIXED_PRIORS}
        ours = (estimator.alpha, estimator.beta) if isinstance(estimator, FixedPrior) else None
        our_name = next((name for name, shapes in priors.items() if shapes == ours), f"Beta{ours}")
        priors = {our_name: ours} | priors
        tried = (
            list(range(grid.sky.order, -1, -1))[:orders] if isinstance(grid.sky, Sky) else [None]
        )

        held = []
        predicted = []
        for fold in range(_FOLDS if n.sum() <= _FEW_ROWS else 1):
            held_n = hits[fold] + misses[fold]
            held_k = hits[fold]
            rest = n > held_n
            tested = held_n > 0
            training = Cube(sample.keys[rest], {"n": (n - held_n)[rest], "k": (k - held_k)[rest]})
            held.append((sample.keys[tested], held_n[tested], held_k[tested]))
            predicted.append(
                [
                    _predict(WholeCube(grid, training), order, shapes, sample.keys[tested])
                    for order in tried
                    for shapes in priors.values()
                ]
            )
        labels = [(order, prior) for order in tried for prior in priors]
        predictions = [
            Prediction(order, prior, np.concatenate(folds))
            for (order, prior), *folds in zip(labels, *predicted, strict=True)
        ]
        keys, held_n, held_k = map(np.concatenate, zip(*held, strict=True))
        return cls(keys, held_n, held_k, predictions, len(sample) == census.cells)

    def _mean_and_error(self, if_chosen: Floats, if_not: Floats) -> tuple[float, float]:
        """Average an amount over the held-out rows."""
        rows = max(self.n.sum(), 1)
        failures = self.n - self.k
        mean = np.sum(self.k * if_chosen + failures * if_not) / rows
        spread = np.sum(self.k * (if_chosen - mean) ** 2 + failures * (if_not - mean) ** 2)
        return float(mean), math.sqrt(spread) / rows

    def score(self, prediction: Prediction) -> tuple[float, float]:
        """Return the log loss of a row, and its error."""
        return self._mean_and_error(-np.log(prediction.p), -np.log1p(-prediction.p))

    def beats(self, first: Prediction, second: Prediction) -> bool:
        """Say whether the first is clearly better. Their difference has less noise than either."""
        gain, error = self._mean_and_error(
            np.log(first.p / second.p), np.log((1 - first.p) / (1 - second.p))
        )
        return gain > max(_SIGMAS * error, _WORTHWHILE * self.score(second)[0])

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [(tried.order, tried.prior, *self.score(tried)) for tried in self.predictions]
        table = pd.DataFrame(rows, columns=["order", "prior", "log_loss", "error"])
        return table.sort_values("log_loss", kind="stable", ignore_index=True)

    def advice(self) -> tuple[bool, str]:
        """Return whether the function's own order and prior hold up, and a sentence on that."""
        ours = self.predictions[0]
        best = min(self.predictions, key=self.score)
        loss = f"a held-out log loss of {self.score(ours)[0]:.4f}"
        if self.beats(best, ours):
            # Of those that are as good as the best, the finest order changes the least.
            best = next(tried for tried in self.predictions if not self.beats(best, tried))
            order = "" if best.order is None else f"order {best.order} with "
            better = f"{order}the {best.prior} prior gives {self.score(best)[0]:.4f}"
            return False, f"has {loss}, and {better}. Use that."
        coarser = [tried for tried in self.predictions[1:] if tried.prior == ours.prior]
        if coarser and self.beats(ours, coarser[0]):
            return True, (
                f"has {loss}, and is clearly better at order {ours.order} than at "
                f"{coarser[0].order}. A higher order may be better still."
            )
        others = "other prior" if ours.order is None else "lower order or other prior"
        return True, f"has {loss}. No {others} is clearly better."


def _predict(
    training: WholeCube, order: int | None, prior: tuple[float, float] | None, keys: Ints
) -> Floats:
    """Return p for some keys of the training cube's grid. Where it has none, that is the mean."""
    grid = training.grid
    totals = training.shard(0).sums
    names = {"n": "n", "k": "k"}
    estimator = FixedPrior(training, names, *prior) if prior else LearntPrior(training, names)
    if order is not None and grid.sky and order < grid.sky.order:
        estimator = estimator.onto(*regrid.lower_order(grid, order))
        pixels, bins = np.divmod(keys, grid.bins)
        keys = (pixels >> 2 * (grid.sky.order - order)) * grid.bins + bins
    overall = (totals["k"].sum() + 1) / (totals["n"].sum() + 2)
    return np.clip(np.nan_to_num(estimator.mean(keys), nan=overall), 1e-12, 1 - 1e-12)
