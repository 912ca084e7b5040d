"""A stored cube, read a shard at a time, and the estimators of its subsamples."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.prior.posteriors import Balance
from catsieve.selection.columns import stored_names
from catsieve.selection.doubt import FitDoubt, by_part
from catsieve.selection.estimators import Estimator, FixedPrior, Weighted
from catsieve.selection.learnt import LearntPrior, Solution
from catsieve.selection.record import PriorRecord, SelectionRecord, ShardRecord
from catsieve.selection.spec import SelectionSection, prior_shapes
from catsieve.storage.record import CheckedFile

if TYPE_CHECKING:
    from catsieve.prior.counts import Counts
    from catsieve.prior.model import Model


class StoredCube(ShardedCube):
    def __init__(self, grid: Grid, folder: Path, shards: Sequence[ShardRecord]) -> None:
        super().__init__(grid, [shard.start for shard in shards])
        self.folder, self._shards = folder, shards

    def load(self, index: int) -> Cube:
        data = pa.BufferReader(self._shards[index].read(self.folder))
        return Cube.from_arrow(pq.ParquetFile(data).read(use_threads=False))


def read_model(folder: Path, file: CheckedFile, counts: "Counts") -> "Model":
    from catsieve.prior.stored import from_bytes

    return from_bytes(counts, file.read(folder))


def _solution(cube: StoredCube, prior: PriorRecord) -> Solution:
    return Solution(
        StoredCube(cube.grid, cube.folder, prior.posteriors),
        partial(Balance, prior.weight_cap or math.inf, prior.unreachable),
        partial(read_model, cube.folder, prior.model),
    )


def stored_estimators(
    section: SelectionSection, record: SelectionRecord, folder: Path
) -> Iterator[tuple[str, Estimator]]:
    cube = StoredCube(section.grid(), folder, record.shards)
    for name in section.subsamples:
        if section.prior is None:
            doubts = []
            if loadings := record.loadings:
                layout = loadings.layouts[name]
                stored = StoredCube(by_part(cube.grid, layout.parts), folder, loadings.shards)
                doubts.append(FitDoubt(stored, name, layout))
            names = stored_names(name, weighted=True)
            yield name, Weighted(cube, names, record.efficiencies is None, doubts=doubts)
            continue
        names = stored_names(name, weighted=False)
        within = record.within.get(name, {})
        if shapes := prior_shapes(section.prior):
            yield name, FixedPrior(cube, names, *shapes, within=within)
        else:
            stored_prior = record.priors.get(name)
            solution = _solution(cube, stored_prior) if stored_prior else None
            yield name, LearntPrior(cube, names, solution, within=within)
