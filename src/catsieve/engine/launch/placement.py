"""Where a job runs, which is no part of the job. This module loads no large library."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from catsieve.engine.launch.nursery import Nursery
from catsieve.errors import JobError

_PLACES = ("workers", "scheduler", "cluster", "client")


Scheduler = str | os.PathLike[str]
Cluster = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Placement:
    """The arguments of `catsieve.run` that say where to run."""

    workers: int | None = None
    client: Any = None
    scheduler: Scheduler | None = None
    cluster: Cluster | None = None
    memory_limit: str | int | None = None
    wait: float | None = None
    dashboard: bool = False
    progress: bool = True
    nursery: Nursery | None = field(default=None, repr=False)  # of local workers, once `placed`

    @property
    def is_unasked(self) -> bool:
        """Whether the call said nothing about local workers."""
        return self.workers is None and self.memory_limit is None and not self.dashboard


@contextmanager
def placed(placement: Placement, preload: Sequence[str] = ()) -> Iterator[Placement]:
    """Check a placement, and yield it ready for use.

    Local workers start loading the modules in `preload` at once, while this process plans the job.
    """
    given = [name for name in _PLACES if getattr(placement, name) is not None]
    if len(given) > 1:
        raise JobError(f"give only one of {' and '.join(given)}.")
    workers = placement.workers
    if workers is not None and (not isinstance(workers, int) or workers < 0):
        raise JobError(f"workers must be a whole number, 0 or more, but got {workers!r}.")
    if not given and (client := _current_client()):
        given = ["client"]
        placement = replace(placement, client=client)
    is_local = given in ([], ["workers"]) and workers != 0
    if placement.memory_limit is not None and not is_local:
        raise JobError("a memory limit is for the local workers that catsieve starts.")
    if placement.dashboard and not (is_local or given == ["cluster"]):
        raise JobError("a dashboard is for a cluster that catsieve starts.")
    with ExitStack() as stack:
        stack.enter_context(_ending_tidily())
        if is_local:
            placement = replace(placement, nursery=stack.enter_context(Nursery(preload)))
        yield placement


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """Turn the signals that would skip `finally` into an exit that runs it."""
    ours = []
    if threading.current_thread() is threading.main_thread():
        ours = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]

    def end(number: int, frame: object) -> None:
        for caught in ours:
            signal.signal(caught, signal.SIG_IGN)  # a second must not cut the cleaning short
        sys.exit(128 + number)

    for caught in ours:
        signal.signal(caught, end)
    try:
        yield
    finally:
        for caught in ours:
            signal.signal(caught, signal.SIG_DFL)


def _current_client() -> Any:
    """Return the client that a notebook or script already has, if any."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None
