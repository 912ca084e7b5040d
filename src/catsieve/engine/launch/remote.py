"""Tasks on the workers of a Dask cluster, with a bound on every wait for them."""

import logging
import os
import pickle
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from dask.utils import format_bytes
from distributed import Client, KilledWorker
from distributed.utils import silence_logging_cmgr

from catsieve.engine.launch.placement import Placement
from catsieve.errors import CatsieveError, JobError, RunError
from catsieve.version import identity

_T = TypeVar("_T")

WAIT = 120.0  # seconds without a worker, unless the call says otherwise
_IN_FLIGHT = 4_000
_FETCHED_AT_ONCE = 32
_POLL_SECONDS = 1.0
_SCHEDULER_SECONDS = 60.0


def _portable() -> Callable[..., Any]:
    """Return the function of every task.

    Being nested, it travels by value, and its work as bytes. So the scheduler needs no catsieve,
    and a worker that lacks this one says so and does not fail to unpack the task.
    """

    def run(expected: str, work: bytes, item: bytes, topic: str, index: int) -> Any:
        import pickle
        import socket
        import sys

        try:
            from catsieve.version import identity

            installed = f"catsieve {identity()}"
        except ImportError:
            installed = "no catsieve"
        if installed != f"catsieve {expected}":
            return False, f"the worker on {socket.gethostname()} has {installed} in {sys.prefix}"
        from distributed import get_worker

        from catsieve.engine.task import REPORT_ROWS

        REPORT_ROWS.set(lambda done: get_worker().log_event(topic, (index, done)))
        return True, pickle.loads(work)(pickle.loads(item))

    return run


def _unwrapped(answer: tuple[bool, Any]) -> Any:
    if not answer[0]:
        raise RunError(f"{answer[1]}, but this is {identity()}. Install the same one there.")
    return answer[1]


class Keeper:
    """Whoever keeps the workers alive: for an existing cluster, someone else."""

    expected_workers = 100  # how many there may come to be, which an existing cluster does not say

    @property
    def in_flight(self) -> int:
        """How many tasks to hand to the scheduler at once."""
        return _IN_FLIGHT

    def tend(self) -> None:
        """Replace lost workers, or raise if that is hopeless."""

    def absence(self) -> str:
        """Return what is known of why there are no workers."""
        return "They may have died, paused for lack of memory, or never started."

    def death(self, limit: int | None) -> str:
        """Return what is known of why a task's workers died."""
        size = f"its limit of {format_bytes(limit)}" if limit else "memory"
        return f"The usual cause is that it needs more than {size}."


class OwnKeeper(Keeper):
    @property
    def in_flight(self) -> int:
        """One for each worker. Dask would queue a long task behind another while a worker idles."""
        return self.expected_workers


class OnCluster:
    def __init__(self, client: Client, keeper: Keeper, wait: float | None) -> None:
        self.client = client
        self._keeper = keeper
        self._wait = WAIT if wait is None else wait
        self._address = client.scheduler.address
        self._polled = 0.0
        self._seen = time.monotonic()
        self.workers = keeper.expected_workers

    def _watch(self) -> list[str] | None:
        """Give up on a cluster that is gone. Return its running workers, if it was time to ask."""
        self._keeper.tend()
        if time.monotonic() < self._polled + _POLL_SECONDS:
            return None
        workers = self._running()
        self._polled = time.monotonic()
        if workers:
            self._seen = self._polled
            self.workers = max(self.workers, len(workers))
        elif self._polled > self._seen + self._wait:
            raise RunError(
                f"the scheduler at {self._address} has had no running worker for {self._wait:g} s "
                f"(--wait changes that). {self._keeper.absence()}"
            )
        return workers

    def _running(self) -> list[str]:
        try:
            if self.client.status != "running":
                raise ConnectionError
            patience = min(max(self._wait, 5), _SCHEDULER_SECONDS)
            ask = self.client.scheduler.ncores_running
            return list(self.client.sync(ask, callback_timeout=patience))
        except (OSError, RuntimeError, AttributeError, CancelledError) as error:
            raise self._scheduler_lost() from error

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Name a lost scheduler, which Dask reports differently from each call that meets it."""
        try:
            yield
        except CatsieveError:
            raise
        except Exception:
            self._running()
            raise

    def _scheduler_lost(self) -> RunError:
        return RunError(f"the scheduler at {self._address} has died or cannot be reached.")

    def check_workers(self, check: Callable[[Any], None]) -> None:
        """Run a check for each worker. Any that it misses, or that join later, check their tasks.

        No check is tied to a worker, which may die, or waits for one: an adaptive cluster starts
        workers only when it has tasks.
        """
        list(self.map(check, self._watch() or ["the first check"], lambda index, done: None))

    def map(
        self,
        function: Callable[[Any], _T],
        items: Sequence[Any],
        report: Callable[[int, int], None],
    ) -> Iterator[tuple[int, _T]]:
        # A key that repeats can be answered from an earlier run, on files since rewritten.
        token = f"catsieve-{os.urandom(16).hex()}"
        work = pickle.dumps(function)
        run = _portable()

        def submit(index: int) -> Any:

            arguments = identity(), work, pickle.dumps(items[index]), token, index
            return self.client.submit(run, *arguments, key=f"{token}-{index}", priority=-index)

        if not items:
            return
        try:
            with self._talking():
                self.client.subscribe_topic(token, lambda event: report(*event[1]))
                for index, answer in self._gather(submit, items):
                    yield index, _unwrapped(answer)
        finally:
            with suppress(Exception):  # the scheduler may be gone
                self.client.unsubscribe_topic(token)

    def compute(self, delayed: Sequence[Any]) -> None:
        with self._talking():
            futures = self.client.compute(list(delayed))
            names = [f"partition {at}" for at in range(len(futures))]
            list(self._gather(futures.__getitem__, names))

    def _gather(
        self, submit: Callable[[int], Any], items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        done: queue.SimpleQueue[int] = queue.SimpleQueue()
        pending: dict[int, Any] = {}
        waiting = iter(range(len(items)))
        self._seen = time.monotonic()

        def send(index: int) -> None:
            self._watch()
            pending[index] = submit(index)
            pending[index].add_done_callback(lambda _: done.put(index))

        def fill(finished: int) -> None:
            for index in islice(waiting, max(self._keeper.in_flight - len(pending) + finished, 0)):
                send(index)

        try:
            fill(0)
            while pending:
                self._watch()
                with suppress(queue.Empty):
                    ready = [done.get(timeout=0.2)]
                    ready += [done.get() for _ in range(min(done.qsize(), _FETCHED_AT_ONCE))]
                    fill(len(ready))  # first, so that no worker waits for its result to be fetched
                    fetched = self._together([pending[index] for index in ready])
                    for at, index in enumerate(ready):
                        result = (
                            fetched[at] if fetched else self._result(pending[index], items[index])
                        )
                        pending.pop(index).release()
                        yield index, result
        finally:
            for future in pending.values():
                future.release()  # the scheduler cancels what no one wants

    def _together(self, futures: list[Any]) -> list[Any] | None:
        """Fetch several results at once, since each new connection to a worker takes 40 ms.

        After any failure, `_result` finds out which task it was and why.
        """
        if len(futures) > 1:
            with suppress(Exception):
                fetch = partial(self.client.gather, futures, asynchronous=True)
                return list(self.client.sync(fetch, callback_timeout=5))
        return None

    def _result(self, future: Any, item: object) -> Any:
        # Its worker may be lost before the result is fetched, and then the task runs again.
        try:
            while True:
                with suppress(TimeoutError):
                    return future.result(timeout=5)
                self._watch()
        except KilledWorker as error:
            why = self._keeper.death(getattr(error.last_worker, "memory_limit", None))
            raise RunError(f"every worker died that took {item}. {why}") from error
        except MemoryError as error:
            raise RunError(f"a worker ran out of memory on {item}: {error}") from error
        except CancelledError as error:
            raise self._scheduler_lost() from error


@contextmanager
def existing_cluster(placement: Placement) -> Iterator[OnCluster]:
    """Yield the user's client, which stays open, or one for their scheduler."""
    if placement.client is not None:
        if getattr(placement.client, "status", None) != "running":
            raise JobError("`client` must be a running distributed.Client.")
        yield OnCluster(placement.client, Keeper(), placement.wait)
        return
    name = os.fspath(placement.scheduler or "")
    is_file = os.path.isfile(name)
    if not is_file and ":" not in name:
        raise JobError(
            f'"{name}" is neither a scheduler file nor an address such as tls://host:8786.'
        )
    try:
        seconds = min(placement.wait or 30, 30)
        client = Client(
            **{"scheduler_file" if is_file else "address": name},
            set_as_default=False,
            timeout=seconds,
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise JobError(
            f"cannot use the scheduler {name}: {error}. Check Dask's TLS settings too."
        ) from error
    except OSError as error:
        raise RunError(
            f"no Dask scheduler answers at {name}: {error.__cause__ or error}."
        ) from error
    try:
        yield OnCluster(client, Keeper(), placement.wait)
    finally:
        # A client that lost its scheduler logs a traceback as it closes.
        with suppress(OSError), silence_logging_cmgr(logging.CRITICAL):
            client.close(timeout=3)
