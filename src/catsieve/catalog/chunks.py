"""Chunks: the units of work, the same for any number of workers."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from typing import Any

from catsieve.catalog.files import is_remote, patiently_each, reading
from catsieve.catalog.layout import HiveKeys, Layout
from catsieve.catalog.source import BATCH_ROWS, Source
from catsieve.catalog.traffic import ahead, count_traffic
from catsieve.errors import DataError
from catsieve.expression.bounds import rules_out
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import NULL

CHUNK_ROWS = 4_000_000
CHUNK_FILES = 100


_SHORTEST_SKIP = 20_000  # rows

_Verdict = tuple[int, int, bool]  # a run of rows, and whether `where` cuts them all


def _without_short_skips(verdicts: Sequence[_Verdict]) -> list[_Verdict]:
    """Read through a few cut rows between others, which is quicker than to stop and start again."""
    runs = [(next(alike)[0], is_cut) for is_cut, alike in groupby(verdicts, itemgetter(2))]
    stops = [start for start, _ in runs[1:]] + [verdicts[-1][1]]
    return [
        (start, stop, is_cut and (stop - start >= _SHORTEST_SKIP or len(runs) < 16))
        for (start, is_cut), stop in zip(runs, stops, strict=True)
    ]


@dataclass(frozen=True)
class Piece:
    """The rows `[start, stop)` of one file."""

    source: Source
    label: str  # what `source_file` calls it
    layout: Layout
    keys: HiveKeys
    start: int
    stop: int

    def _arrays(
        self, columns: Sequence[str], where: Expression | None, unseen: Mapping[str, int]
    ) -> Iterator[tuple[int, Mapping[str, Any]]]:
        verdicts = [(self.start, self.stop, False)]
        if where and self.source.counted and not self.source.is_guessed:
            runs = self.layout.bounds(self.source, self.keys, where.columns, self.start, self.stop)
            verdicts = [(start, stop, rules_out(bounds, where)) for start, stop, bounds in runs]
            verdicts = _without_short_skips(verdicts)
        for is_cut, alike in groupby(verdicts, itemgetter(2)):
            starts, stops, _ = zip(*alike, strict=True)
            if is_cut:
                for first in range(starts[0], stops[-1], BATCH_ROWS):
                    yield min(BATCH_ROWS, stops[-1] - first), dict.fromkeys(columns, NULL)
            else:
                run = range(starts[0], stops[-1])
                yield from self.layout.read(self.source, self.keys, columns, run, unseen)

    def batches(
        self,
        columns: Sequence[str],
        where: Expression | None = None,
        unseen: Mapping[str, int] | None = None,
    ) -> Generator[Rows, None, None]:
        """Yield every row. Those that `where` surely cuts are not read, and come as missing.

        A column's lowest `unseen` bits may be another row's.
        """
        file = self.source.file
        row = self.start

        def read() -> Iterator[tuple[int, Any]]:
            with reading(file.name):
                yield from self._arrays(columns, where, unseen or {})

        try:
            for length, arrays in patiently_each(read):
                yield Rows(arrays, length, self.label, row)
                row += length
        except Exception:
            file.check_unchanged()  # which would be the cause
            raise
        count_traffic(rows=row - self.start, bytes=self.source.cost(columns, self.start, self.stop))
        file.check_unchanged()
        if self.source.counted and row != self.stop:
            raise DataError(
                f"{file.name} is damaged: it gave {row - self.start:,} rows where it promised "
                f"{self.stop - self.start:,}."
            )


@dataclass(frozen=True)
class Chunk:
    index: int
    pieces: tuple[Piece, ...]

    @property
    def rows(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)

    def batches(
        self,
        columns: Sequence[str],
        where: Expression | None = None,
        unseen: Mapping[str, int] | None = None,
    ) -> Iterator[Rows]:
        readers = (piece.batches(columns, where, unseen) for piece in self.pieces)
        if not is_remote(self.pieces[0].source.file.path):
            yield from chain.from_iterable(readers)
            return
        # A remote file's first batch waits for several requests in turn.
        for first, rest in ahead(lambda reader: (list(islice(reader, 1)), reader), readers):
            yield from chain(first, rest)

    def __str__(self) -> str:
        first = self.pieces[0]
        more = len(self.pieces) - 1
        text = f"{first.source.file.name}, rows {first.start:,} to {first.stop:,}"
        return f"{text}, and the next {more} file(s)" if more else text


def spans(source: Source) -> list[tuple[int, int]]:
    """Split a file into nearly equal runs of rows, as far as its format allows."""
    target = source.rows / max(-(-source.rows // CHUNK_ROWS), 1)
    bounds = [0]
    for cut, following in pairwise([*source.cuts, source.rows]):
        if bounds[-1] < cut < source.rows and (cut + following) / 2 - bounds[-1] > target:
            bounds.append(cut)
    return list(pairwise([*bounds, source.rows]))


def group(pieces: Sequence[Piece]) -> list[Chunk]:
    """Gather consecutive small pieces into chunks."""
    groups: list[list[Piece]] = []
    rows = files = 0
    for piece in pieces:
        rows = rows + piece.stop - piece.start
        files = files + piece.source.heft
        if not groups or rows > CHUNK_ROWS or files > CHUNK_FILES:
            groups.append([])
            rows = piece.stop - piece.start
            files = piece.source.heft
        groups[-1].append(piece)
    return [Chunk(index, tuple(members)) for index, members in enumerate(groups)]
