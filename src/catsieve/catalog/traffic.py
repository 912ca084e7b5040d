"""How much a task has read, and reading ahead of what it decodes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")
_Fetched = TypeVar("_Fetched")


@dataclass
class Traffic:
    rows: int = 0
    bytes: int = 0  # as stored


_CURRENT: ContextVar[Traffic] = ContextVar("traffic")


@contextmanager
def metered() -> Iterator[Traffic]:
    token = _CURRENT.set(traffic := Traffic())
    try:
        yield traffic
    finally:
        _CURRENT.reset(token)


def count_traffic(*, rows: int = 0, bytes: int = 0) -> None:
    if traffic := _CURRENT.get(None):
        traffic.rows += rows
        traffic.bytes += bytes


def ahead(fetch: Callable[[_Item], _Fetched], items: Iterable[_Item]) -> Iterator[_Fetched]:
    """Yield what is fetched for each item, while that for the next one is under way."""
    pool = ThreadPoolExecutor(2)
    waiting = []
    try:
        for item in items:
            waiting.append(pool.submit(copy_context().run, fetch, item))
            if len(waiting) > 1:
                yield waiting.pop(0).result()
        yield from (last.result() for last in waiting)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
