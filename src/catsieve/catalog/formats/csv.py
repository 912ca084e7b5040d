"""Text tables.

A plain table declares no types, so it is read once to find them: a column may be empty or whole
for its first million rows. A run may instead go by a sample, which `csv_spans` checks as it reads.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catsieve.arrays import Bools, Ints
from catsieve.catalog.files import File
from catsieve.catalog.formats import csv_header, csv_spans, journal
from catsieve.catalog.formats.compression import is_compressed
from catsieve.catalog.formats.csv_blocks import BLOCK, Blocks, Text, not_text
from catsieve.catalog.formats.csv_cells import TEXT, Reading, Survey, new_surveys, settle
from catsieve.catalog.source import Batch, Source
from catsieve.errors import DataError, JobError, suggestion
from catsieve.spec.read import ReadSection

_TOP = BLOCK // 4
_COMMENT = r"^#([^A-Z]|$|[A-Z/0]*[^A-Z/0!?])"  # which a spreadsheet's #N/A or #VALUE! is not


def _top(text: Text) -> tuple[list[str], bool]:
    """Return the first lines, and whether those are all."""
    with text.open() as stream:
        top = stream.read(_TOP)
    try:
        decoded = codecs.getincrementaldecoder(text.encoding)().decode(top).removeprefix("\ufeff")
    except UnicodeError as error:
        raise not_text(text.file.path, text.encoding) from error
    return re.split("\r\n|\r|\n", decoded), len(top) < _TOP


def describe(file: File, settings: ReadSection, *, may_guess: bool = False) -> Source:
    text = Text(file, settings.encoding or "utf-8")
    lines, is_whole = _top(text)
    is_plain = settings.header or settings.separator
    if not is_plain and (source := journal.describe(file, lines, text.encoding)):
        return source
    if file.table or any(re.match(r"#RESOURCE=|#Table\t", line) for line in lines):
        text = text.chosen_table()
        lines, is_whole = _top(text)
    header = csv_header.parse(file.path, lines, settings)
    if unknown := set(settings.text or ()) - set(header.names):
        name = min(unknown)
        raise JobError(f'{file.path} has no column "{name}". {suggestion(name, header.names)}')
    blocks = Blocks(text, header, settings.missing or ())
    if may_guess and (source := csv_spans.describe(blocks, settings)):
        return source
    data = [line for line in lines[header.skip :] if line]
    surveys = new_surveys(header.names, settings)
    rows = 0
    skipped = np.empty(0, np.int64)
    warning = ""
    if header.types:
        size = file.size * (3 if is_compressed(file) else 1)
        rows = len(data) if is_whole else 1 + size * len(data) // max(sum(map(len, data)), 1)
        for survey, declared in zip(surveys, header.types, strict=True):
            survey.reading = _declared(declared)
    elif data:
        rows, skipped, warning = _survey(blocks, surveys, settings)
    facts = [{"note": s.note, "odd": s.odd, "padded": s.padded} for s in surveys]
    return Csv(
        file,
        header.schema([survey.reading.type for survey in surveys], facts),
        rows,
        counted=not header.types,
        warning=warning,
        hint=f"The names were read from line {header.line} of {file.path}; "
        "`read: {header: N, separator: ...}` changes that.",
        blocks=blocks,
        readings=[survey.reading for survey in surveys],
        skipped=skipped,
        comments=settings.comments,
    )


def _declared(name: str) -> Reading:
    known = re.fullmatch(r"(bool|u?int(?:8|16|32|64)|float(?:16|32|64))(\[.*\])?", name)
    if not known:
        return TEXT
    kind = pa.type_for_alias(known[1])
    for _ in known[2].split(",") if known[2] else ():
        kind = pa.list_(kind)
    return Reading(kind)


def _flags(condition: pa.Array) -> Bools:
    return np.asarray(condition.fill_null(False))


def _comments(first_cells: pa.Array) -> Bools:
    marked = _flags(pc.starts_with(first_cells, "#"))
    return _flags(pc.match_substring_regex(first_cells, _COMMENT)) if marked.any() else marked


def _repeated_names(block: Sequence[pa.Array], names: Sequence[str]) -> Bools:
    """Return the rows that are the names again, as where files were joined."""
    first = _flags(pc.is_in(block[0], pa.array([names[0], f"\ufeff{names[0]}"])))
    others = (
        _flags(pc.equal(cells, name)) for cells, name in zip(block[1:], names[1:], strict=False)
    )
    return reduce(np.logical_and, others, first) if first.any() else first


def _survey(blocks: Blocks, surveys: list[Survey], settings: ReadSection) -> tuple[int, Ints, str]:
    """Read every cell. Return the number of rows, the places of what are none, and a warning."""
    header = blocks.header
    path = blocks.text.file.path
    seen = 0
    places = [np.empty(0, np.int64)]
    counts = dict.fromkeys(("of empty cells", "that start with #", "that repeat the names"), 0)
    for block in blocks.cells(range(len(surveys))):
        empty = comments = np.zeros(len(block[0]), np.bool_)
        if len(block) == 1:
            empty = _flags(block[0].is_null())
        elif header.by_hand:
            empty = _flags(reduce(pc.and_, (pc.equal(cells, "") for cells in block)))
        block = [blocks.blanked(cells) for cells in block]
        if settings.comments is not False and (comments := _comments(block[0])).any():
            _refuse_reordered([cells.filter(comments) for cells in block], header, path)
        strays = (empty, comments, _repeated_names(block, header.names))
        for kind, flags in zip(counts, strays, strict=True):
            counts[kind] += int(flags.sum())
        is_stray = np.any(strays, axis=0)
        for survey, cells in zip(surveys, block, strict=True):
            survey.add(cells.filter(~is_stray) if is_stray.any() else cells, seen)
            if survey.reading == TEXT:
                _refuse_open_quote(cells, header, path)
        places.append(seen + np.flatnonzero(is_stray))
        seen += len(is_stray)
    settle(surveys)
    is_text = surveys[0].reading in (TEXT, Reading(pa.null())) and header.by_hand
    if counts["that start with #"] and is_text and settings.comments is None:
        raise _comments_or_text(path)
    kinds = " and ".join(f"{count:,} row(s) {kind}" for kind, count in counts.items() if count)
    skipped = np.concatenate(places)
    return seen - len(skipped), skipped, kinds and f"{kinds} in {path} were skipped."


def _comments_or_text(path: str) -> DataError:
    return DataError(
        f"{path} has rows that start with #, which may be comments or text. "
        "Set `read: {comments: true}` to skip them, or `false` to keep them."
    )


def _refuse_reordered(comments: list[pa.Array], header: csv_header.Header, path: str) -> None:
    first = pc.utf8_ltrim(comments[0], "# ")
    is_named = pc.is_in(first, pa.array(header.names))
    columns = (cells.filter(is_named).to_pylist() for cells in (first, *comments[1:]))
    for row in zip(*columns, strict=True):
        header.refuse_reordered(list(row), path)


def _refuse_open_quote(cells: pa.Array, header: csv_header.Header, path: str) -> None:
    """A quote that is not closed takes in the rows below, with no other sign."""
    separator = re.escape(header.separator)
    swallowed = f"([^{separator}]*{separator}){{{min(len(header.names) - 1, 999)}}}"
    broken = cells.filter(pc.match_substring_regex(cells, "[\r\n]"))
    if pc.any(pc.match_substring_regex(broken, swallowed)).as_py():
        raise DataError(f"{path} has a quote that is not closed on its line.")


@dataclass(kw_only=True)
class Csv(Source):
    blocks: Blocks
    readings: list[Reading]
    skipped: Ints
    comments: bool | None  # as the job's `read` has it

    def _declared_comments(self, first_cells: pa.Array) -> Bools:
        """Return the comments among the rows of an ECSV, such as the header of a second one."""
        comments = _comments(first_cells) & (self.comments is not False)
        is_header = _flags(pc.match_substring_regex(first_cells.filter(comments), "^#( |$)"))
        if self.comments is None and self.readings[0] == TEXT and not is_header.all():
            raise _comments_or_text(self.file.path)
        return comments

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        names = self.blocks.header.names
        places = [names.index(name) for name in columns]
        first = 0
        # A table that declares its types was not surveyed, so its first cells are looked at now.
        leading = range(0 if self.counted and places else min(len(names), 2))
        parsed = list(dict.fromkeys([*leading, *places]))
        for block in self.blocks.cells(parsed) if self.rows else ():
            kept = ~np.isin(np.arange(first, first + len(block[0])), self.skipped)
            first += len(kept)
            if not self.counted:
                kept &= ~self._declared_comments(self.blocks.blanked(block[0]))
                kept &= ~_repeated_names(block[: len(leading)], names)
            arrays = {}
            for name, place in zip(columns, places, strict=True):
                cells = self.blocks.blanked(block[parsed.index(place)])
                try:
                    arrays[name] = self.readings[place].convert(
                        cells if kept.all() else cells.filter(kept)
                    )
                except pa.ArrowInvalid as error:
                    raise DataError(f'{self.file.path}, column "{name}": {error}.') from error
            yield int(kept.sum()), arrays
