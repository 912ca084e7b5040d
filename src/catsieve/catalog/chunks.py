"""Chunks: the units of work, the same for any number of workers."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from catsieve.catalog.files import reading
from catsieve.catalog.layout import Keys, Layout
from catsieve.catalog.source import Source
from catsieve.errors import DataError
from catsieve.expression.tree import Rows

CHUNK_ROWS = 4_000_000
CHUNK_FILES = 100


@dataclass(frozen=True)
class Piece:
    """The rows `[start, stop)` of one file."""

    source: Source
    label: str  # what `source_file` calls it
    layout: Layout
    keys: Keys
    start: int
    stop: int

    def batches(self, columns: Sequence[str]) -> Generator[Rows, None, None]:
        file, row = self.source.file, self.start
        file.check_unchanged()
        with reading(file.name):
            for length, arrays in self.layout.read(self.source, self.keys, columns, row, self.stop):
                yield Rows(arrays, length, self.label, row)
                row += length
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

    def batches(self, columns: Sequence[str]) -> Iterator[Rows]:
        for piece in self.pieces:
            yield from piece.batches(columns)

    def __str__(self) -> str:
        first, more = self.pieces[0], len(self.pieces) - 1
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
    rows = 0
    for piece in pieces:
        rows += piece.stop - piece.start
        if not groups or rows > CHUNK_ROWS or len(groups[-1]) == CHUNK_FILES:
            groups.append([])
            rows = piece.stop - piece.start
        groups[-1].append(piece)
    return [Chunk(index, tuple(members)) for index, members in enumerate(groups)]
