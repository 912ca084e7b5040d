"""Many workers on one machine: the real scheduler and task graph, with chunks that only sleep."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from catsieve.arrays import Floats
from catsieve.catalog import chunks
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.catalog.source import Source
from catsieve.engine import engine
from catsieve.engine.launch.placement import Placement, placed
from catsieve.engine.reduction import Partial, Summation
from catsieve.storage.folder import Folder


class Blank(Source):
    def read(self, columns, start, stop):
        yield stop - start, {}


@dataclass(frozen=True)
class Slept(Partial):
    seconds: float
    load: Floats  # as large as a real pass' sums


@dataclass(frozen=True)
class Sleep(Summation[Slept]):
    seconds: float
    numbers: int

    partial_type = Slept
    expressions = ()

    def zero(self):
        return Slept(0.0, np.zeros(self.numbers))

    def add(self, sums, rows):
        time.sleep(self.seconds)
        return Slept(self.seconds, sums.load)

    def merge(self, left, right):
        return Slept(left.seconds + right.seconds, left.load + right.load)


@dataclass(frozen=True)
class Simulated:
    seconds: float
    busy: float  # the share of the workers' time that they slept
    own_cpu: float  # seconds, in the run's process


def simulate(work: Path, rows: float, workers: int, passes: list[Sleep]) -> Simulated:
    (path := work / "blank").write_text("-")
    source = Blank(File.at(str(path)), pa.schema([]), chunks.CHUNK_ROWS)
    catalog = Catalog([source] * math.ceil(rows / chunks.CHUNK_ROWS))
    with (
        placed(Placement(workers, progress=False), [__name__]) as placement,
        Folder(work / "simulated").staging(None, overwrite=True, local=True) as staging,
        engine.start(placement, staging, catalog.chunks) as running,
    ):
        running._executor.client.wait_for_workers(workers)
        # A worker's first task is slow. Real workers take it side by side, but these in turn.
        running.reduce("", Sleep(workers / 100, 1), catalog.chunks[:workers])
        start, cpu = time.perf_counter(), time.process_time()
        slept = sum(running.reduce("", sleep, catalog.chunks).seconds for sleep in passes)
        seconds = time.perf_counter() - start
        return Simulated(seconds, slept / workers / seconds, time.process_time() - cpu)
