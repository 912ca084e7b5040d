"""Tasks on the workers of a Dask cluster."""

import queue
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from catsieve.errors import JobError, RunError

_T = TypeVar("_T")


@contextmanager
def connect(address: str) -> Iterator[Client]:
    try:
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise JobError(f'"{address}" is not a scheduler\'s address: {error}.') from error
    except OSError as error:
        raise RunError(f"no Dask scheduler answers at {address}: {error}.") from error
    try:
        yield client
    finally:
        client.close()


@dataclass(frozen=True)
class OnCluster:
    client: Client
    supervise: Callable[[], None] = lambda: None  # called while waiting; raises to give up

    def map(self, function: Callable[[Any], _T], items: Sequence[Any]) -> Iterator[tuple[int, _T]]:
        # A key that repeats can be answered from an earlier run, on files since rewritten.
        token = uuid.uuid4().hex
        keys = [f"catsieve-{token}-{index}" for index in range(len(items))]
        return self._gather(dict(enumerate(self.client.map(function, items, key=keys))), items)

    def compute(self, delayed: Sequence[Any]) -> None:
        names = [f"partition {index}" for index in range(len(delayed))]
        list(self._gather(dict(enumerate(self.client.compute(list(delayed)))), names))

    def _gather(self, pending: dict[int, Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        done: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index, future in pending.items():
            future.add_done_callback(lambda _, index=index: done.put(index))
        try:
            while pending:
                self.supervise()
                try:
                    index = done.get(timeout=0.2)
                except queue.Empty:
                    continue
                future = pending.pop(index)
                try:
                    result = future.result()
                except KilledWorker as error:
                    raise RunError(f"every worker died that tried {items[index]}.") from error
                future.release()
                yield index, result
        finally:
            if pending and self.client.status == "running":
                self.client.cancel(list(pending.values()))
