"""A stored cube, read a shard at a time, and the estimators of its subsamples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sparse import Cube
from catsieve.selection.columns import stored_names
from catsieve.selection.doubt import FitDoubt, by_part
from catsieve.selection.estimators import Estimator, FixedPrior, LearntPrior, Weighted
from catsieve.selection.record import SelectionRecord, ShardRecord
from catsieve.selection.spec import SelectionSection, prior_shapes
from catsieve.storage.record import CheckedFile

if TYPE_CHECKING:
    from catsieve.selection.prior.counts import Counts
    from catsieve.selection.prior.hierarchy import Hierarchy


class StoredCube(ShardedCube):
    def __init__(self, grid: Grid, folder: Path, shards: Sequence[ShardRecord]) -> None:
        super().__init__(grid, [shard.start for shard in shards])
        self.folder, self._shards = folder, shards

    def load(self, index: int) -> Cube:
        data = pa.BufferReader(self._shards[index].read(self.folder))
        return Cube.from_arrow(pq.ParquetFile(data).read(use_threads=False))


def _read_prior(folder: Path, file: CheckedFile, counts: "Counts") -> "Hierarchy":
    from catsieve.selection.prior.hierarchy import Hierarchy

    return Hierarchy.from_bytes(counts, file.read(folder))


def learnt_estimator(cube: StoredCube, subsample: str, file: CheckedFile | None) -> LearntPrior:
    """Return the estimator of a stored prior. If none was stored, it is learnt when needed."""
    estimator = LearntPrior(cube, stored_names(subsample, weighted=False))
    return replace(estimator, obtain=partial(_read_prior, cube.folder, file)) if file else estimator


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
        elif shapes := prior_shapes(section.prior):
            yield name, FixedPrior(cube, stored_names(name, weighted=False), *shapes)
        else:
            yield name, learnt_estimator(cube, name, record.priors.get(name))
