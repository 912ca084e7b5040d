"""The prior's part of a run: how far a fixed one pulls, and learning the hierarchical one."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from catsieve.analysis.base import Run
from catsieve.arrays import Ints
from catsieve.functions.learnt import occupied_posteriors, prior_record, read_model
from catsieve.functions.stored import PriorRecord, ShardRecord, StoredCube, store_shard
from catsieve.prior.posteriors import Audit
from catsieve.selection.columns import successes_name
from catsieve.storage.record import CheckedFile
from catsieve.storage.staging import Staging

_Learnt = tuple[PriorRecord, float] | None


@dataclass(frozen=True)
class Pull:
    """How much a fixed prior matters in some cells."""

    dominated: int = 0  # the rows in cells where it outweighs them
    predicted: float = 0.0  # Σ n · mean, which should be near Σ k

    @classmethod
    def of(cls, n: Ints, k: Ints, alpha: float, beta: float) -> Self:
        predicted = np.sum(n * (k + alpha) / (n + alpha + beta))
        return cls(int(n[n < alpha + beta].sum()), float(predicted))

    def __add__(self, other: "Pull") -> "Pull":
        return Pull(self.dominated + other.dominated, self.predicted + other.predicted)


def learn_and_store(run: Run, cube: StoredCube, subsample: str) -> _Learnt:
    """Return a subsample's stored prior and its Σ n · mean, if there is enough to learn from."""
    learn = partial(_learn, run, cube, subsample)
    return run.memo(f"prior-{subsample}", _Learnt, learn, _files)


def _files(learnt: _Learnt) -> list[CheckedFile]:
    return [learnt[0].model, *learnt[0].posteriors] if learnt else []


def _learn(run: Run, cube: StoredCube, subsample: str) -> _Learnt:
    from catsieve.prior.counts import Counts
    from catsieve.prior.learn import learn
    from catsieve.prior.stored import to_bytes

    # One shard is done sooner here than sent away.
    each = map if len(cube) == 1 else partial(run.engine.each, "Learning the prior")
    successes = successes_name(subsample)
    model = learn(Counts(cube, successes), each)
    if model is None:
        return None
    for folder in ("priors", f"posteriors/{subsample}"):
        run.staging.make(folder)
    file = run.staging.store(f"priors/{subsample}.npz", to_bytes(model))
    store = partial(_store_posteriors, run.staging, cube, subsample, file)
    entries, audits = zip(*each(store, range(len(cube))), strict=True)
    audit = sum(audits[1:], audits[0])
    return prior_record(file, list(entries), audit.balance()), audit.predicted


def _store_posteriors(
    staging: Staging, cube: StoredCube, subsample: str, file: CheckedFile, shard: int
) -> tuple[ShardRecord, Audit]:
    from catsieve.prior.counts import Counts

    counts = Counts(cube, successes_name(subsample))
    posteriors, audit = occupied_posteriors(read_model(cube.read, file, counts), shard)
    start = int(cube.bounds[shard])
    return store_shard(staging.store, f"posteriors/{subsample}", shard, start, posteriors), audit
