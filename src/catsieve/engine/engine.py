"""The one way to run passes and other tasks, wherever that is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from catsieve.catalog.chunks import Chunk
from catsieve.catalog.files import File
from catsieve.engine import task
from catsieve.engine.checkpoints import Checkpoints
from catsieve.engine.placement import Placement
from catsieve.engine.progress import Meter
from catsieve.engine.tree import reduce_tree
from catsieve.errors import RunError
from catsieve.expression.tree import Expression
from catsieve.passes.base import Starter, Sums, merge
from catsieve.passes.scratch import Staging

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
            task.REPORT.set(partial(report, index))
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
        self.checkpoints = Checkpoints(staging)

    def scan(
        self,
        title: str,
        passes: dict[str, Starter],
        columns: Sequence[str],
        chunks: Sequence[Chunk],
        where: Expression | None = None,
    ) -> Sums:
        """Run the passes over every chunk not yet done, and return the merged sums of each."""
        return reduce_tree(
            self._partials(title, task.Scan(passes, columns, where, self._staging), chunks),
            len(chunks),
            merge,
        )

    def _partials(
        self, title: str, scan: task.Scan, chunks: Sequence[Chunk]
    ) -> Iterator[tuple[int, Sums]]:
        step, left = self.checkpoints.next_step(), []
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

    def scan_one(
        self,
        title: str,
        start: Starter,
        columns: Sequence[str],
        chunks: Sequence[Chunk],
        where: Expression | None = None,
    ) -> Sums:
        return self.scan(title, {"it": start}, columns, chunks, where)["it"]

    def each(self, title: str, function: Callable[[Any], _T], items: Sequence[Any]) -> list[_T]:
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
            from catsieve.engine.local import local_cluster

            executor = stack.enter_context(
                local_cluster(placement, len(chunks) if chunks else None)
            )
        else:
            from catsieve.engine import batch, remote

            if placement.cluster is None:
                executor = stack.enter_context(remote.existing_cluster(placement))
            else:
                executor = stack.enter_context(batch.batch_cluster(placement, staging))
            ends: list[File] = (
                [chunks[at].pieces[at].source.file for at in (0, -1)] if chunks else []
            )
            executor.check_workers(partial(task.check_reach, ends, staging))
        yield Engine(executor, staging, progress=placement.progress)
