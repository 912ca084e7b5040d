"""A large, plain text table that is split among the workers and parsed once.

Its types are guessed from a sample of its rows. Whatever would make a survey of every cell read it
otherwise raises `WrongGuessError`, and the run then starts again with that survey.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from catsieve.catalog.files import is_remote
from catsieve.catalog.formats.compression import is_compressed
from catsieve.catalog.formats.csv_blocks import BLOCK, Blocks, trimmed
from catsieve.catalog.formats.csv_cells import (
    MISSING_NUMBERS,
    Reading,
    Survey,
    new_surveys,
    settle,
)
from catsieve.catalog.source import Batch, Source
from catsieve.errors import DataError, WrongGuessError
from catsieve.spec.read import ReadSection

SPAN_BYTES = 16 << 20  # between the places where reading can start; a smaller file is surveyed
_SAMPLES = 16
_SAMPLE_BYTES = 1 << 16
_IS_IN_A_NUMBER = np.isin(np.arange(256), list(b"0123456789.+-"))  # by byte
_COUNTED_BYTES = 1 << 18  # at a time, which stay in the processor's cache


def describe(blocks: Blocks, settings: ReadSection) -> Source | None:
    """Return the table with guessed types, unless it is small or in any way unusual."""
    header = blocks.header
    text = blocks.text
    file = blocks.text.file
    is_plain = len(header.names) > 1 and not (header.types or header.is_aligned or text.span)
    is_plain &= not (settings.encoding or settings.missing or is_remote(file.path))
    if file.size < SPAN_BYTES or not is_plain or is_compressed(file):
        return None
    with file.open() as stream:
        if any(b"\r" in stream.readline(BLOCK).rstrip(b"\r\n") for _ in range(header.skip)):
            return None
        first = stream.tell()

        def next_line(offset: int) -> int:
            stream.seek(offset - 1)
            return offset - 1 + len(stream.readline())

        ends = sorted({*map(next_line, range(first, file.size, SPAN_BYTES)), file.size})
        places = range(first, file.size, -(-file.size // _SAMPLES))
        samples = [(next_line(at), next_line(min(at + _SAMPLE_BYTES, file.size))) for at in places]
    surveys = new_surveys(header.names, settings)
    try:
        for span in samples:
            sample = Blocks(replace(text, span=span), replace(header, skip=0), ())
            for block in sample.cells(range(len(surveys))):
                for survey, cells in zip(surveys, block, strict=True):
                    survey.add(cells, 0)
    except (DataError, pa.ArrowInvalid):
        return None
    # A stray row in the sample would turn numbers into text.
    if any(survey.odd or survey.reading.decimal == "," for survey in surveys):
        return None
    settle(surveys)
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        counts = list(pool.map(partial(_count_lines, file.path), pairwise(ends)))
    if any(quotes % 2 for _, quotes in counts):  # a span may end within a cell
        return None
    *cuts, rows = accumulate(lines for lines, _ in counts)
    facts = [{"unsure": _unsure(survey)} for survey in surveys]
    return Spans(
        file,
        header.schema([survey.reading.type for survey in surveys], facts),
        rows,
        cuts,
        is_guessed=True,
        blocks=blocks,
        readings=[survey.reading for survey in surveys],
        offsets=dict(zip([0, *cuts, rows], ends, strict=True)),
    )


def _unsure(survey: Survey) -> str:
    """Return the fact about a column that only a survey of every cell could state."""
    if pa.types.is_integer(survey.reading.type):
        return "padded"
    return "odd" if survey.note else ""


def _count_lines(path: str, span: tuple[int, int]) -> tuple[int, int]:
    """Return the number of lines and of quotes in some whole lines of a file."""
    lines, quotes, block = 0, 0, b""
    with open(path, "rb", buffering=0) as stream:
        stream.seek(span[0])
        for start in range(*span, _COUNTED_BYTES):
            block = stream.read(min(_COUNTED_BYTES, span[1] - start))
            codes = np.frombuffer(block, np.uint8)  # NumPy counts many times faster than `bytes`
            lines += int(np.count_nonzero(codes == ord("\n")))
            quotes += int(np.count_nonzero(codes == ord('"'))) if b'"' in block else 0
    # Blank lines at the end of a file are no rows, and its last row need not end in a line break.
    return lines + 1 - block[len(block.rstrip(b"\r\n")) :].count(b"\n"), quotes


def _has_leading_zeros(path: str, span: tuple[int, int]) -> bool:
    """Say whether a cell in some whole lines may be digits that start with a zero, as 007 is."""
    lines = np.fromfile(path, np.uint8, span[1] - span[0] + 1, offset=span[0] - 1)
    zeros = np.flatnonzero(lines[1:-1] == ord("0")) + 1
    zeros = zeros[~_IS_IN_A_NUMBER[lines[zeros - 1]]]
    return bool(np.any(lines[zeros + 1] - ord("0") < 10))


@dataclass(kw_only=True)
class Spans(Source):
    blocks: Blocks
    readings: list[Reading]
    offsets: dict[int, int]  # the byte at which each cut's row starts

    def rules_out(self, fact: str) -> bool:
        return fact == "padded" and not self._has_leading_zeros

    @cached_property
    def _has_leading_zeros(self) -> bool:
        spans = pairwise(self.offsets.values())
        with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
            return any(pool.map(partial(_has_leading_zeros, self.file.path), spans))

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        names = self.blocks.header.names
        row = start
        # The first cell shows a comment, or the names again.
        places = list(dict.fromkeys([0, *map(names.index, columns)]))
        try:
            for batch in self._parsed(places, start, stop):
                arrays = {at: self._values(at, batch[str(at)]) for at in places}
                row += len(batch)
                if row > stop or _may_have_strays(list(arrays.values()), names[0]):
                    raise WrongGuessError(self.file.path)
                yield len(batch), {name: arrays[names.index(name)] for name in columns}
        except pa.ArrowInvalid as error:
            raise WrongGuessError(self.file.path) from error
        if row != stop:
            raise WrongGuessError(self.file.path)

    def _is_parsed_by_arrow(self, place: int) -> bool:
        kind = self.readings[place].type
        return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))

    def _values(self, place: int, parsed: pa.Array) -> pa.Array:
        if self._is_parsed_by_arrow(place):
            return parsed
        return self.readings[place].convert(trimmed(parsed))

    def _parsed(self, places: Sequence[int], start: int, stop: int) -> Iterator[pa.RecordBatch]:
        header = self.blocks.header
        types = {
            str(at): self.readings[at].type if self._is_parsed_by_arrow(at) else pa.string()
            for at in places
        }
        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK,
                column_names=[str(place) for place in range(len(header.names))],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator, quote_char='"' if header.has_quotes else False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING_NUMBERS
            ),
        )
        with pa.OSFile(self.file.path) as file:
            span = file.get_stream(self.offsets[start], self.offsets[stop] - self.offsets[start])
            with pyarrow.csv.open_csv(span, *options) as batches:
                yield from batches


def _may_have_strays(arrays: Sequence[pa.Array], first_name: str) -> bool:
    """Say whether some row may be one of empty cells, a comment, or the names again."""
    first = arrays[0]
    if all(array.null_count for array in arrays):
        is_empty = reduce(pc.and_, (array.is_null() for array in arrays))
        if pc.any(is_empty).as_py():
            return True
    if not pa.types.is_string(first.type):
        return False
    is_name = pc.equal(pc.utf8_ltrim(first, "\ufeff"), first_name)
    return bool(pc.any(pc.or_(pc.starts_with(first, "#"), is_name)).as_py())
