"""Worker processes on this machine, reachable from it alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

from catsieve.engine.launch.memory import memory_limit
from catsieve.engine.launch.nursery import Nursery
from catsieve.engine.launch.placement import Placement
from catsieve.engine.launch.remote import OnCluster, OwnKeeper
from catsieve.engine.launch.scheduler import own_scheduler
from catsieve.errors import JobError, RunError

_RESTARTS = 20  # for each worker, within `_RESTART_SECONDS`
_RESTART_SECONDS = 600
_FROZEN_SECONDS = 3
_STARTING_SECONDS = 1


@dataclass
class _Worker:
    pid: int
    awake: float = field(default_factory=time.monotonic)


class _Local(OwnKeeper):
    def __init__(self, nursery: Nursery, address: str, count: int, limit: int) -> None:
        self._nursery = nursery
        self._address = address
        self._limit = limit
        self._workers = [_Worker(nursery.fork(address)) for _ in range(count)]
        self._restarts: list[float] = []
        self._overflowed = False
        self._tended = 0.0
        self.expected_workers = count

    def _is_well(self, worker: _Worker) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(worker.pid)
            status = process.status()
            too_large = process.memory_info().rss > self._limit
            if status != psutil.STATUS_STOPPED:
                worker.awake = time.monotonic()
            frozen = time.monotonic() > worker.awake + _FROZEN_SECONDS
            if not (too_large or frozen or status == psutil.STATUS_ZOMBIE):
                return True
            self._overflowed |= too_large
            process.kill()
        return False

    def tend(self) -> None:
        if (now := time.monotonic()) < self._tended + 0.19:
            return
        self._tended = now
        for index, worker in enumerate(self._workers):
            if not self._is_well(worker):
                self._restarts = [now, *(t for t in self._restarts if t > now - _RESTART_SECONDS)]
                if len(self._restarts) > _RESTARTS * len(self._workers):
                    raise RunError(f"the local workers keep dying. {self.death(None)}")
                self._workers[index] = _Worker(self._nursery.fork(self._address))

    def absence(self) -> str:
        return self._nursery.last_words()

    def death(self, limit: int | None) -> str:
        size = format_bytes(self._limit)
        if self._overflowed:
            return f"It ran out of memory: the limit is {size}. --memory-limit changes that."
        return f"Something else killed them, such as a lack of memory below their limit of {size}."


@contextmanager
def local_cluster(placement: Placement, tasks: int, *, waits: bool = False) -> Iterator[OnCluster]:
    """Yield workers for so many tasks. If each `waits` for a network, they share the cores."""
    assert placement.nursery
    most = CPU_COUNT + waits * -(-CPU_COUNT // 2)
    count = placement.workers or min(most, tasks or most)
    try:
        limit = parse_bytes(placement.memory_limit or max(memory_limit() // count, 2 << 30))
    except ValueError as error:
        raise JobError(
            f"a memory limit looks like 4GB, but got {placement.memory_limit}."
        ) from error
    with own_scheduler(placement.nursery.folder, dashboard=placement.dashboard) as client:
        try:
            keeper = _Local(placement.nursery, client.scheduler.address, count, limit)
            # They start together, and the first to connect would get the tasks of all.
            deadline = time.monotonic() + _STARTING_SECONDS
            while len(client.cluster.scheduler.workers) < count and time.monotonic() < deadline:
                time.sleep(0.002)
            yield OnCluster(client, keeper, placement.wait)
        finally:
            placement.nursery.stop()  # first, or the scheduler waits for their tasks
