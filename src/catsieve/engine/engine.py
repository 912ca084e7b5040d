"""Where tasks run, and the one way to run them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from catsieve.catalog.chunks import Chunk
from catsieve.engine.progress import bar
from catsieve.engine.tree import reduce_tree
from catsieve.errors import JobError
from catsieve.passes import base

_T = TypeVar("_T")


@dataclass(frozen=True)
class Placement:
    """Where a job runs, which is no part of the job."""

    workers: int | None = None
    scheduler: str | None = None
    client: Any = None
    progress: bool = True

    def __post_init__(self) -> None:
        given = [
            key for key in ("workers", "scheduler", "client") if getattr(self, key) is not None
        ]
        if len(given) > 1:
            raise JobError(f"give only one of {' and '.join(given)}.")
        if self.workers is not None and (not isinstance(self.workers, int) or self.workers < 0):
            raise JobError(f"workers must be a whole number, 0 or more, but got {self.workers!r}.")


class Executor(Protocol):
    def map(self, function: Callable[[Any], _T], items: Sequence[Any]) -> Iterator[tuple[int, _T]]:
        """Yield each item's index with its result, in any order."""

    def compute(self, delayed: Sequence[Any]) -> None:
        """Run the tasks of a user's Dask collection."""


class _InProcess:
    def map(self, function: Callable[[Any], _T], items: Sequence[Any]) -> Iterator[tuple[int, _T]]:
        for index, item in enumerate(items):
            yield index, function(item)

    def compute(self, delayed: Sequence[Any]) -> None:
        from dask.base import compute

        compute(*delayed, scheduler="synchronous")


@dataclass(frozen=True)
class Engine:
    executor: Executor
    progress: bool

    def scan(
        self,
        title: str,
        passes: dict[str, base.Starter],
        columns: Sequence[str],
        chunks: Sequence[Chunk],
    ) -> base.Sums:
        """Run the passes over every chunk, and return the merged sums of each."""
        task = partial(base.scan, passes, columns)
        partials = self._tracked(title, task, chunks, [chunk.rows for chunk in chunks], "rows")
        return reduce_tree(partials, len(chunks), base.merge)

    def scan_one(
        self, title: str, start: base.Starter, columns: Sequence[str], chunks: Sequence[Chunk]
    ) -> base.Sums:
        return self.scan(title, {"it": start}, columns, chunks)["it"]

    def each(self, title: str, function: Callable[[Any], _T], items: Sequence[Any]) -> list[_T]:
        results = dict(self._tracked(title, function, items, [1] * len(items), "parts"))
        return [results[index] for index in range(len(items))]

    def each_partition(self, frame: Any, function: Callable[[int, Any], object]) -> None:
        """Call a function with the number and the content of each partition of a Dask DataFrame."""
        from dask.delayed import delayed

        task = delayed(function, pure=False)
        self.executor.compute([task(index, part) for index, part in enumerate(frame.to_delayed())])

    def _tracked(
        self,
        title: str,
        function: Callable[[Any], _T],
        items: Sequence[Any],
        sizes: Sequence[int],
        unit: str,
    ) -> Iterator[tuple[int, _T]]:
        with closing(bar(title, sum(sizes), unit, show=self.progress)) as meter:
            for index, result in self.executor.map(function, items):
                meter.update(sizes[index])
                yield index, result


@contextmanager
def start(placement: Placement, tasks: int | None) -> Iterator[Engine]:
    """Yield an engine, and afterwards stop whatever was started for it."""
    client = placement.client
    if client is None and placement.workers is None and placement.scheduler is None:
        client = _current_client()
    with ExitStack() as stack:
        executor: Executor
        if placement.workers == 0:
            executor = _InProcess()
        elif client is not None or placement.scheduler is not None:
            from catsieve.engine import remote

            client = client or stack.enter_context(remote.connect(str(placement.scheduler)))
            executor = remote.OnCluster(client)
        else:
            from catsieve.engine.local import local_cluster

            count = placement.workers or min(_usable_cores(), tasks or sys.maxsize)
            executor = stack.enter_context(local_cluster(count))
        yield Engine(executor, placement.progress)


def _current_client() -> Any:
    """Return the client that a notebook or script already has, if any."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _usable_cores() -> int:
    from dask.system import CPU_COUNT

    return CPU_COUNT  # heeds affinity and cgroup quotas
