"""One task of a scan: a worker reads some chunks, merges their sums, and keeps the checkpoints."""

import os
import socket
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from catsieve.catalog.chunks import Chunk
from catsieve.catalog.traffic import metered
from catsieve.engine.checkpoints import Step
from catsieve.engine.task import REPORT_ROWS, Scan


@dataclass(frozen=True)
class Subtree:
    chunks: Sequence[Chunk]  # a power of two of them
    step: Step  # with no reductions, which the task has already

    @property
    def span(self) -> range:
        return range(self.chunks[0].index, self.chunks[-1].index + 1)

    def __str__(self) -> str:
        """Name the chunk that is in hand."""
        left = (chunk for chunk in self.chunks if not self.step.has(chunk.index))
        return str(next(left, self.chunks[-1]))


@dataclass(frozen=True)
class Outcome:
    sums: list[Any]
    rows: int  # this and the next are of what was read now, and not taken from checkpoints
    bytes: int
    worker: str


@dataclass(frozen=True)
class Scanning:
    scan: Scan
    step: Step
    report_seconds: float  # between a worker's words on its progress

    def __call__(self, subtree: Subtree) -> Outcome:
        with ThreadPoolExecutor(1) as saver, metered() as traffic:
            walk = _Walk(self, self.step, saver)
            sums = walk.sums(subtree.chunks)
            if len(subtree.chunks) > 1:
                walk.save(subtree.span, sums)
            walk.wait()
        return Outcome(sums, traffic.rows, traffic.bytes, f"{socket.gethostname()}:{os.getpid()}")


class _Walk:
    def __init__(self, scanning: Scanning, step: Step, saver: ThreadPoolExecutor) -> None:
        self._scanning = scanning
        self._step = step
        self._saver = saver
        self._saving: Future[None] | None = None
        self._done = 0
        self._reported = time.monotonic()

    def sums(self, chunks: Sequence[Chunk]) -> list[Any]:
        span = range(chunks[0].index, chunks[-1].index + 1)
        scan = self._scanning.scan
        if (sums := self._step.load(span)) is None:
            if len(chunks) > 1:
                half = len(chunks) // 2
                return scan.merge(self.sums(chunks[:half]), self.sums(chunks[half:]))
            self.save(span, sums := scan(chunks[0], self._report))
        self._done += sum(chunk.rows for chunk in chunks)
        return sums

    def save(self, span: range, sums: list[Any]) -> None:
        """Write a checkpoint. If that waits for the disk, the next chunk is read meanwhile."""
        self.wait()
        self._saving = self._saver.submit(self._step.save, span, sums)
        if not self._step.staging.local:
            self.wait()

    def wait(self) -> None:
        if self._saving:
            self._saving.result()

    def _report(self, rows_of_chunk: int) -> None:
        if time.monotonic() > self._reported + self._scanning.report_seconds:
            REPORT_ROWS.get()(self._done + rows_of_chunk)
            self._reported = time.monotonic()
