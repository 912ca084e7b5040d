"""Parts of a remote file, asked for together, that then read like the file itself."""

import io
from bisect import bisect_right
from collections.abc import Sequence

from catsieve.catalog.files import File, Remote

_GAP = 4 << 10  # bytes between two parts that are not worth a request of their own
_MOST = 256 << 20  # held at once; beyond that, parts are fetched as they are read
_STEP = 8 << 20


class Fetched(io.RawIOBase):
    def __init__(self, file: File, spans: Sequence[tuple[int, int]]) -> None:
        self._file = file
        self._store = Remote(file.path)
        self._place = 0
        self._spans: list[tuple[int, int]] = []
        is_small = sum(stop - start for start, stop in spans) <= _MOST
        for start, stop in sorted(spans):
            if is_small and self._spans and start <= self._spans[-1][1] + _GAP:
                start = self._spans.pop()[0]
            self._spans.append((start, stop))
        first = self._spans if is_small else [(a, min(a + _STEP, b)) for a, b in self._spans]
        blocks = self._store.ranges(file, first)
        self._held = [(start, block) for (start, _), block in zip(first, blocks, strict=True)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._file.size)[whence]
        return self._place

    def read(self, size: int = -1) -> bytes:
        start = self._place
        stop = min(self._place + size, self._file.size)
        at = max(bisect_right(self._spans, (start, self._file.size)) - 1, 0)
        first, block = self._held[at]
        if not first <= start <= stop <= first + len(block):
            end = max(stop, min(start + _STEP, self._spans[at][1]))
            first, block = self._held[at] = (
                start,
                self._store.ranges(self._file, [(start, end)])[0],
            )
        self._place = stop
        return block[start - first : stop - first]
