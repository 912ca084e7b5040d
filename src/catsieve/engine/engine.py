"""The one way to run reductions and other tasks, wherever that is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from catsieve.catalog.chunks import Chunk
from catsieve.catalog.files import File
from catsieve.engine import task
from catsieve.engine.checkpoints import Checkpoints
from catsieve.engine.launch.placement import Placement
from catsieve.engine.progress import Meter
from catsieve.engine.reduction import Reduction, Totals
from catsieve.engine.tree import reduce_tree
from catsieve.errors import RunError
from catsieve.expression.tree import Supplier
from catsieve.storage.staging import Staging

_T = TypeVar("_T")

Report = Callable[[int, int], None]  # an item's index, and how much of it is done


class Executor(Protocol):
    def map(
        self, function: Callable[[Any], _T], items: Sequence[Any], report: Report
    ) -> Iterator[tuple[int, _T]]:
        """Yield each item's index with its result, in any order."""

    def compute(self, delayed: Sequence[Any]) -> None:
        """Run the tasks of a user's Dask collection."""


class _InProcess:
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
        self._executor, self._staging, self._progress = executor, staging, progress
        self._suppliers: dict[str, Supplier[Any]] = {}
        self.checkpoints = Checkpoints(staging)

    def provide(self, supplier: Supplier[Any]) -> None:
        """Give a supplier's columns to every later reduction that uses them."""
        self._suppliers |= dict.fromkeys(supplier.names, supplier)

    def reduce(self, title: str, reduction: Reduction[_T], chunks: Sequence[Chunk]) -> _T:
        """Return the sums of one reduction over all the chunks."""
        return self.scan(title, [reduction], chunks)[reduction]

    def scan(
        self, title: str, reductions: Sequence[Reduction[Any]], chunks: Sequence[Chunk]
    ) -> Totals:
        """Run several reductions in one pass, over every chunk that has no checkpoint yet."""
        scan = task.Scan.of(reductions, self._suppliers, self._staging)
        sums = reduce_tree(self._partials(title, scan, chunks), len(chunks), scan.merge)
        return Totals(reductions, sums)

    def _partials(
        self, title: str, scan: task.Scan, chunks: Sequence[Chunk]
    ) -> Iterator[tuple[int, list[Any]]]:
        step, left = self.checkpoints.next_step(scan.reductions), []
        for chunk in chunks:
            if (sums := step.load(chunk.index)) is None:
                left.append(chunk)
            else:
                yield chunk.index, sums
        with closing(
            Meter(title, [chunk.rows for chunk in left], "rows", show=self._progress)
        ) as meter:
            if len(left) < len(chunks):
                done = len(chunks) - len(left)
                meter.say(f"{title}: {done:,} of {len(chunks):,} chunks were done before.")
            for at, sums in self._executor.map(scan, left, meter.report):
                step.save(left[at].index, sums)
                meter.finish(at)
                yield left[at].index, sums

    def each(self, title: str, function: Callable[[Any], _T], items: Sequence[Any]) -> list[_T]:
        """Return the function of each item, in order, computed on the workers."""
        results = {}
        with closing(Meter(title, [1] * len(items), "parts", show=self._progress)) as meter:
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
    placement: Placement, staging: Staging, chunks: Sequence[Chunk] | None
) -> Iterator[Engine]:
    """Yield an engine for these chunks, if they are known, and then stop what was started."""
    with ExitStack() as stack:
        executor: Executor
        if placement.workers == 0:
            executor = _InProcess()
        elif placement.nursery:
            from catsieve.engine.launch.local import local_cluster

            executor = stack.enter_context(
                local_cluster(placement, len(chunks) if chunks else None)
            )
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
