"""Text tables, streamed by Arrow's parser.

A plain table declares no types, so it is read once to find them: a column may be empty or whole
for its first million rows.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from catsieve.arrays import Ints
from catsieve.catalog.files import File
from catsieve.catalog.formats import csv_header
from catsieve.catalog.formats.compression import is_compressed, unpacked
from catsieve.catalog.formats.csv_cells import TEXT, Reading, Survey, settle
from catsieve.catalog.source import Batch, Source, field
from catsieve.errors import DataError
from catsieve.spec.read import ReadSection

_BLOCK = 2 << 20  # bytes; the lines above the data, and each row, must fit in one


def _not_text(path: str, encoding: str) -> DataError:
    return DataError(
        f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, as in "
        "`read: {encoding: cp1252}` or `utf-16`."
    )


@dataclass(frozen=True)
class _Table:
    file: File
    header: csv_header.Header
    encoding: str

    def cells(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield blocks of the trimmed cells of the columns at these places."""
        header, ragged = self.header, []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f" \t{header.separator}") or row.text.startswith("#"):
                return "skip"
            ragged.append(row)
            return "error"

        names = [str(place) for place in range(len(header.names))]
        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK,
                skip_rows=header.skip,
                column_names=names,
                encoding=self.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                # In a table of one column, an empty line is then null, and "" an empty cell.
                strings_can_be_null=len(names) == 1,
                quoted_strings_can_be_null=False,
                null_values=[""],
                include_columns=[names[place] for place in places],
            ),
        )
        try:
            with unpacked(self.file) as stream, pyarrow.csv.open_csv(stream, *options) as blocks:
                for block in blocks:
                    yield [_trimmed(column) for column in block.columns]
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise _not_text(self.file.path, self.encoding) from error
            if not ragged:
                raise
            raise DataError(
                f"{self.file.path}: the row `{ragged[0].text[:60]}` has {ragged[0].actual_columns} "
                f"cells, but the names on line {header.line} are {len(names)}. Mend the row; or, "
                "if those are not the names, set `read: {header: N}` to their line."
            ) from error


def _trimmed(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    if trimmed.nbytes == cells.nbytes:
        return trimmed
    # After `, ` the parser takes quotes for part of the text.
    return (
        pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1")
        if pc.any(pc.starts_with(trimmed, '"')).as_py()
        else trimmed
    )


def describe(file: File, settings: ReadSection) -> Source:
    encoding = settings.encoding or "utf-8"
    with unpacked(file) as stream:
        top = stream.read(_BLOCK // 4)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(top).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _not_text(file.path, encoding) from error
    lines = re.split("\r\n|\r|\n", text)
    header = csv_header.parse(file.path, lines, settings)
    table, data = _Table(file, header, encoding), [line for line in lines[header.skip :] if line]
    units = dict(enumerate(header.units))
    blank, notes = np.empty(0, np.int64), dict[int, str]()
    if header.types:
        readings = [_declared(name) for name in header.types]
        whole = len(top) < _BLOCK // 4
        size = file.size * (3 if is_compressed(file.path) else 1)
        rows = len(data) if whole else 1 + size * len(data) // max(sum(map(len, data)), 1)
    else:
        surveys = [Survey(settings.decimal) for _ in header.names]
        rows, blank = _survey(table, surveys) if data else (0, blank)
        readings, notes = (
            [survey.reading for survey in surveys],
            dict(enumerate(survey.note for survey in surveys)),
        )
    named = {at: name for at, name in enumerate(header.names) if name}
    fields = [
        field(n, readings[at].type, units.get(at), notes.get(at, "")) for at, n in named.items()
    ]
    return Csv(
        file,
        pa.schema(fields),
        rows,
        counted=not header.types,
        warning=f"{len(blank):,} row(s) of empty cells in {file.path} were skipped."
        if len(blank)
        else "",
        hint=f"The names were read from line {header.line} of {file.path}; "
        "`read: {header: N, separator: ...}` changes that.",
        table=table,
        readings=readings,
        blank=blank,
    )


def _declared(name: str) -> Reading:
    known = name == "bool" or re.fullmatch("u?int(8|16|32|64)|float(16|32|64)", name)
    return Reading(pa.type_for_alias(name)) if known else TEXT


def _survey(table: _Table, surveys: list[Survey]) -> tuple[int, Ints]:
    """Read every cell. Return the number of rows, and the places of blank ones."""
    rows, blanks = 0, [np.empty(0, np.int64)]
    separator = re.escape(table.header.separator)
    swallowed = f"[\r\n]([^{separator}]*{separator}){{{min(len(surveys) - 1, 999)}}}"
    for block in table.cells(range(len(surveys))):
        for survey, cells in zip(surveys, block, strict=True):
            survey.add(cells, rows)
        # An unclosed quote in the last column takes in the rows below, with no other sign.
        if (
            surveys[-1].reading == TEXT
            and pc.any(pc.match_substring_regex(block[-1], swallowed)).as_py()
        ):
            raise DataError(f"{table.file.path} has a quote that is not closed on its line.")
        if len(block) == 1:
            blanks.append(rows + np.flatnonzero(block[0].is_null()))
        elif table.header.by_hand:
            empty = reduce(pc.and_, (pc.equal(cells, "") for cells in block))
            blanks.append(rows + np.flatnonzero(empty))
        rows += len(block[0])
    settle(surveys)
    blank = np.concatenate(blanks)
    return rows - len(blank), blank


@dataclass(kw_only=True)
class Csv(Source):
    table: _Table
    readings: list[Reading]
    blank: Ints

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        places, first = [self.table.header.names.index(name) for name in columns], 0
        for block in self.table.cells(places or [0]) if self.rows else ():
            filled = ~np.isin(np.arange(first, first + len(block[0])), self.blank)
            first += len(filled)
            arrays = {}
            for name, place, cells in zip(columns, places, block, strict=False):
                try:
                    values = self.readings[place].convert(cells)
                except pa.ArrowInvalid as error:
                    raise DataError(f'{self.file.path}, column "{name}": {error}.') from error
                arrays[name] = values if filled.all() else values.filter(filled)
            yield int(filled.sum()), arrays
