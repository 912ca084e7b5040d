"""How much a task has read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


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
