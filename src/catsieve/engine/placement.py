"""Where a job runs, which is no part of the job. This module loads no large library."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from catsieve.engine.nursery import Nursery
from catsieve.errors import JobError, suggestion

_PLACES = ("workers", "scheduler", "cluster", "client")


@dataclass(frozen=True)
class Placement:
    workers: int | None = None
    scheduler: str | os.PathLike[str] | None = None
    cluster: str | os.PathLike[str] | Mapping[str, Any] | None = None
    client: Any = None
    memory_limit: str | int | None = None
    wait: float | None = None
    dashboard: bool = False
    progress: bool = True
    nursery: Nursery | None = field(default=None, repr=False)


@contextmanager
def placed(**where: Any) -> Iterator[Placement]:
    """Yield the placement for these options.

    Local workers start loading their libraries at once, while this process plans the job.
    """
    known = [one.name for one in fields(Placement) if one.repr]
    for name in where.keys() - known:
        raise JobError(f'there is no argument "{name}". {suggestion(name, known)}')
    options = Placement(**where)
    given = [name for name in _PLACES if getattr(options, name) is not None]
    if len(given) > 1:
        raise JobError(f"give only one of {' and '.join(given)}.")
    if options.workers is not None and (
        not isinstance(options.workers, int) or options.workers < 0
    ):
        raise JobError(f"workers must be a whole number, 0 or more, but got {options.workers!r}.")
    if not given and (client := _current_client()):
        given, where = ["client"], where | {"client": client}
    is_local = given in ([], ["workers"]) and options.workers != 0
    if options.memory_limit is not None and not is_local:
        raise JobError("a memory limit is for the local workers that catsieve starts.")
    if options.dashboard and not (is_local or given == ["cluster"]):
        raise JobError("a dashboard is for a cluster that catsieve starts.")
    with ExitStack() as stack:
        stack.enter_context(_ending_tidily())
        yield Placement(**where, nursery=stack.enter_context(Nursery()) if is_local else None)


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """Turn the signals that would skip `finally` into an exit that runs it."""
    ours = []
    if threading.current_thread() is threading.main_thread():
        ours = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]

    def end(number: int, frame: object) -> None:
        for one in ours:
            signal.signal(one, signal.SIG_IGN)  # a second must not cut the cleaning short
        sys.exit(128 + number)

    for one in ours:
        signal.signal(one, end)
    try:
        yield
    finally:
        for one in ours:
            signal.signal(one, signal.SIG_DFL)


def _current_client() -> Any:
    """Return the client that a notebook or script already has, if any."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None
