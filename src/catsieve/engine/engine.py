"""The one way to run reductions and other tasks, wherever that is."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from catsieve.catalog.chunks import Chunk
from catsieve.catalog.files import File, is_remote
from catsieve.engine import task
from catsieve.engine.checkpoints import Checkpoints, Step
from catsieve.engine.launch.placement import Placement
from catsieve.engine.progress import Meter
from catsieve.engine.reduction import Reduction, Totals
from catsieve.engine.spool import Spool
from catsieve.engine.subtree import Scanning, Subtree
from catsieve.engine.tree import reduce_tree, subtrees
from catsieve.errors import RunError
from catsieve.expression.tree import Supplier, supply_key
from catsieve.storage.record import PassRecord
from catsieve.storage.staging import Staging

_T = TypeVar("_T")

_FEW_TASKS = 2  # which are done before workers could start
_REPORTS_A_SECOND = 20  # of progress, from all the workers together

Report = Callable[[int, int], None]  # an item's index, and how much of it is done


class Executor(Protocol):
    workers: int  # that it has, or expects

    def map(
        self, function: Callable[[Any], _T], items: Sequence[Any], report: Report
    ) -> Iterator[tuple[int, _T]]:
        """Yield each item's index with its result, in any order."""

    def compute(self, delayed: Sequence[Any]) -> None:
        """Run the tasks of a user's Dask collection."""


class _InProcess:
    workers = 1

    def map(
        self, function: Callable[[Any], _T], items: Sequence[Any], report: Report
    ) -> Iterator[tuple[int, _T]]:
        for index, item in enumerate(items):
            task.REPORT_ROWS.set(partial(report, index))
            try:
                result = function(item)
            except MemoryError as error:
                raise RunError(f"this process ran out of memory on {item}.") from error
            yield index, result

    def compute(self, delayed: Sequence[Any]) -> None:
        from dask.base import compute

        compute(*delayed, scheduler="synchronous")


class Engine:
    def __init__(self, executor: Executor, staging: Staging, *, progress: bool) -> None:
        self._executor = executor
        self._staging = staging
        self._progress = progress
        self._suppliers: dict[str, Supplier[Any]] = {}
        self.checkpoints = Checkpoints(staging)
        self.passes: list[PassRecord] = []
        self._spooled: Sequence[Chunk] | None = None
        self._spool: Spool | None = None
        self._summed: dict[int, tuple[Sequence[Chunk], dict[Hashable, Any]]] = {}

    @property
    def workers(self) -> int:
        return self._executor.workers

    def provide(self, supplier: Supplier[Any], variation: str = "") -> None:
        """Give a supplier's columns to every later reduction that uses them."""
        self._suppliers |= {supply_key(name, variation): supplier for name in supplier.names}

    def keep_columns(self, chunks: Sequence[Chunk], columns: Sequence[str]) -> None:
        """Have the first scan of these chunks copy what later ones need from any slow source."""
        if any(piece.source.is_slow for chunk in chunks for piece in chunk.pieces):
            self._spooled = chunks
            self._spool = Spool(columns, self._staging)

    def reduce(self, title: str, reduction: Reduction[_T], chunks: Sequence[Chunk]) -> _T:
        """Return the sums of one reduction over all the chunks."""
        return self.scan(title, [reduction], chunks)[reduction]

    def scan(
        self, title: str, reductions: Sequence[Reduction[Any]], chunks: Sequence[Chunk]
    ) -> Totals:
        """Run several reductions in one pass, but for those whose `key` has been summed before."""
        # The chunks are kept with the sums, so that their id is never another list's.
        _, known = self._summed.setdefault(id(chunks), (chunks, {}))
        keys = [reduction.key or id(reduction) for reduction in reductions]
        waiting = dict(zip(keys, reductions, strict=True))
        waiting = {key: reduction for key, reduction in waiting.items() if key not in known}
        sums = dict(known)
        if waiting:
            sums |= zip(waiting, self._scan(title, list(waiting.values()), chunks), strict=True)
        known |= {key: sums[key] for key, reduction in waiting.items() if reduction.key}
        return Totals(reductions, [sums[key] for key in keys])

    def _scan(
        self, title: str, reductions: Sequence[Reduction[Any]], chunks: Sequence[Chunk]
    ) -> list[Any]:
        """Make one pass, over every chunk that has no checkpoint yet."""
        scan = task.Scan.of(reductions, self._suppliers, self._staging)
        scan = replace(scan, spool=self._spool) if chunks is self._spooled else scan
        step = self.checkpoints.next_step(reductions)
        whole = range(len(chunks))
        if (sums := step.load(whole)) is None:
            sums = reduce_tree(self._partials(title, scan, step, chunks), len(chunks), scan.merge)
            if len(chunks) > 1:
                step.save(whole, sums)
        return sums

    def _partials(
        self, title: str, scan: task.Scan, step: Step, chunks: Sequence[Chunk]
    ) -> Iterator[tuple[range, list[Any]]]:
        workers = self._executor.workers
        bare = replace(step, reductions=())
        spans = list(subtrees(len(chunks), workers))
        tasks = [Subtree(chunks[span.start : span.stop], bare) for span in spans]
        sizes = [sum(chunk.rows for chunk in subtree.chunks) for subtree in tasks]
        scanning = Scanning(scan, step, report_seconds=max(1, workers / _REPORTS_A_SECOND))
        started = time.monotonic()
        rows = 0
        size = 0
        names = set()
        with closing(Meter(title, sizes, "rows", show=self._progress)) as meter:
            if done := step.count():
                meter.say(f"{title}: {done:,} of {len(chunks):,} chunks were done before.")
            for at, outcome in self._executor.map(scanning, tasks, meter.report):
                meter.finish(at)
                rows = rows + outcome.rows
                size = size + outcome.bytes
                names.add(outcome.worker)
                yield spans[at], outcome.sums
        seconds = time.monotonic() - started
        self.passes.append(
            PassRecord(title=title, seconds=seconds, rows=rows, bytes=size, workers=len(names))
        )

    @contextmanager
    def timed(self, title: str) -> Iterator[None]:
        """Record the time of a step that is no scan, in place of that of its own steps."""
        started = time.monotonic()
        before = len(self.passes)
        yield
        self.passes[before:] = [PassRecord(title=title, seconds=time.monotonic() - started)]

    def each(self, title: str, function: Callable[[Any], _T], items: Sequence[Any]) -> list[_T]:
        """Return the function of each item, in order, computed on the workers."""
        results = {}
        meter = Meter(title, [1] * len(items), "parts", show=self._progress)
        with self.timed(title), closing(meter):
            for index, results[index] in self._executor.map(function, items, meter.report):
                meter.finish(index)
        return [results[index] for index in range(len(items))]

    def each_partition(self, frame: Any, function: Callable[[int, Any], object]) -> None:
        """Call a function with the number and the content of each partition of a Dask DataFrame."""
        from dask.delayed import delayed

        job = delayed(function, pure=False)
        self._executor.compute([job(index, part) for index, part in enumerate(frame.to_delayed())])


@contextmanager
def start(
    placement: Placement, staging: Staging, chunks: Sequence[Chunk] | None, task_count: int = 0
) -> Iterator[Engine]:
    """Yield an engine for these chunks, if they are known, and then stop what was started."""
    tasks = task_count or len(chunks or ())
    with ExitStack() as stack:
        executor: Executor
        if placement.workers == 0:
            executor = _InProcess()
        elif placement.nursery and placement.is_unasked and 0 < tasks <= _FEW_TASKS:
            placement.nursery.stop()
            executor = _InProcess()
        elif placement.nursery:
            from catsieve.engine.launch.local import local_cluster

            is_far = bool(chunks and is_remote(chunks[0].pieces[0].source.file.path))
            executor = stack.enter_context(local_cluster(placement, tasks, waits=is_far))
        else:
            from catsieve.engine.launch import batch, remote

            if placement.cluster is None:
                executor = stack.enter_context(remote.existing_cluster(placement))
            else:
                executor = stack.enter_context(batch.batch_cluster(placement, staging))
            ends: list[File] = (
                [chunks[at].pieces[at].source.file for at in (0, -1)] if chunks else []
            )
            executor.check_workers(partial(task.check_reach, ends, staging))
        yield Engine(executor, staging, progress=placement.progress)
