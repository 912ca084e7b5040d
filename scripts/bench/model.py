"""A model of a job's time on more workers than this machine has, from costs measured on it."""

import math
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq

import catsieve
from bench.catalogs import FILE_ROWS
from catsieve.catalog import chunks
from catsieve.engine.engine import Engine

_TINY_TASKS = 1_000


@dataclass(frozen=True)
class Costs:
    """Seconds. Those of a chunk are for all of the job's passes together."""

    fixed: float  # to start and stop, and to fit
    file: float  # to plan one
    chunk: float  # on a worker
    task: float  # for a chunk, in the one process that schedules, checkpoints and adds sums
    shard: float  # to merge one, on a worker
    shards_per_row: float

    def seconds(self, rows: int, workers: int) -> float:
        """The workers or the run's own process, whichever is slower, set the pace of a scan."""
        count, shards = math.ceil(rows / chunks.CHUNK_ROWS), math.ceil(rows * self.shards_per_row)
        scan = max(math.ceil(count / workers) * self.chunk, count * self.task + self.chunk)
        merging = max(math.ceil(shards / workers) * self.shard, shards * self.task)
        return self.fixed + rows / FILE_ROWS * self.file + scan + merging

    def __str__(self) -> str:
        each = (
            f"{1e3 * getattr(self, name):.1f} ms a {name}"
            for name in ("file", "chunk", "task", "shard")
        )
        return f"{self.fixed:.1f} s fixed, {', '.join(each)}"


def _run(job: dict, work: Path) -> tuple[catsieve.Result, Counter]:
    """Return the result, and the seconds of the whole run, its own CPU, its scans and merging."""
    spent = Counter()

    def timed(name):
        plain = getattr(Engine, name)

        def call(*arguments, **options):
            start = time.perf_counter()
            found = plain(*arguments, **options)
            spent[name] += time.perf_counter() - start
            return found

        return patch.object(Engine, name, call)

    start, cpu = time.perf_counter(), time.process_time()
    with timed("scan"), timed("each"):
        result = catsieve.run(job, output=work / "model", workers=2, overwrite=True, progress=False)
    spent.update(whole=time.perf_counter() - start, cpu=time.process_time() - cpu)
    return result, spent


def measure(job: dict, work: Path) -> Costs:
    # The same rows as one task and as many, so that the difference is the tasks' own cost.
    rows = pq.read_table(job["catalog"] / "part.0.parquet")[: 100 * _TINY_TASKS]
    pq.write_table(rows, tiny := work / "tiny.parquet", row_group_size=100)
    small = job | {"catalog": tiny}
    _run(small, work)  # which loads the libraries
    _, one = _run(small, work)
    with patch.object(chunks, "CHUNK_ROWS", 100):
        _, many = _run(small, work)

    start = time.perf_counter()
    catalog = catsieve.check(job).catalog
    planning = time.perf_counter() - start
    result, spent = _run(job, work)
    shards = len(result.record.get("selection", {}).get("shards", ()))
    return Costs(
        one["whole"],
        planning / len(catalog.sources),
        2 * spent["scan"] / len(catalog.chunks),
        (many["cpu"] - one["cpu"]) / (_TINY_TASKS - 1),
        shards and spent["each"] / math.ceil(shards / 2),
        shards / catalog.rows,
    )
