"""The lines above the data in a text table: plain, ECSV, or from VizieR."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from catsieve.catalog import source
from catsieve.catalog.formats.compression import without_compression
from catsieve.catalog.formats.csv_cells import MISSING_NUMBERS
from catsieve.catalog.formats.tables import astropy_header
from catsieve.catalog.frames import saved_frames
from catsieve.errors import DataError
from catsieve.spec.read import ReadSection

_NUMBER = re.compile(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?")
_SMALL_WORDS = {"and", "are", "by", "for", "from", "in", "is", "of", "the", "to", "with"}
_DASHES = re.compile("-+")


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    units: list[str]
    line: int  # of the names, from 1
    skip: int  # lines above the data
    types: list[str] | None = None  # as an ECSV declares them
    by_hand: bool = True  # a program writes a row of empty cells only where it means a row
    has_quotes: bool = True  # in VizieR's files, " is a ditto mark
    is_aligned: bool = False  # by runs of spaces
    frames: Mapping[str, str] = field(default_factory=dict)
    starts: Sequence[int] = ()  # of aligned columns, if a rule of dashes shows them

    def schema(self, types: Sequence[pa.DataType], facts: Sequence[Mapping[str, str]]) -> pa.Schema:
        """Return the columns that have names, given each column's type and what is known of it."""
        units = dict(zip(self.names, self.units, strict=False))
        return pa.schema(
            source.field(name, kind, units.get(name), frame=self.frames.get(name, ""), **known)
            for name, kind, known in zip(self.names, types, facts, strict=True)
            if name
        )

    def refuse_reordered(self, comment: list[str], path: str) -> None:
        """Raise if a comment has the names in another order, as where unlike files were joined."""
        if comment != self.names and sorted(comment) == sorted(self.names):
            raise DataError(
                f"{path} names its columns again further down, in another order "
                f"({', '.join(comment)}). Keep the two tables in files of their own."
            )


def _cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _separator(line: str) -> str | None:
    """Return the separator of a line of names. The rows are no guide: they may hold 1,5."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]
    try:
        return sniffer.sniff(line, "\t;|,").delimiter
    except csv.Error:
        return None


def _are_names(cells: list[str]) -> bool:
    """A title fills one cell, and names fill more, but for one name after pandas' blank index."""
    return sum(map(bool, cells)) > 1 or list(map(bool, cells)) == [False, True]


def parse(path: str, lines: list[str], settings: ReadSection) -> Header:
    content = {n: line for n, line in enumerate(lines, 1) if line.strip() and line[0] != "#"}
    if not content:
        raise DataError(f"{path} has no line of column names.")
    if lines[0].startswith("# %ECSV"):
        return _ecsv(lines, min(content))
    if max(settings.header or 0, settings.units or 0) > len(lines):
        raise DataError(f"{path} has no line {settings.header or settings.units}.")
    if not settings.header and (commented := _commented_names(path, lines, content, settings)):
        settings = settings.model_copy(update={"header": commented})
    candidates = (
        {settings.header: lines[settings.header - 1].lstrip("# ")} if settings.header else content
    )

    by_spaces = _is_by_spaces(path, list(content.values()), settings)

    def split(line: int) -> tuple[str, list[str]]:
        separator = " " if by_spaces else settings.delimiter or _separator(candidates[line]) or ","
        return separator, _cells(candidates[line], separator)

    line = next((n for n in candidates if _are_names(split(n)[1])), min(candidates))
    separator, names = split(line)
    if not settings.header and all(_NUMBER.fullmatch(name) for name in names if name):
        raise DataError(
            f"{path}, line {line}: found numbers where the column names should be. Add a line of "
            "names; or set `read: {header: N}` to their line, and `separator` if it is unusual."
        )
    below = [_cells(text, separator) for text in lines[line : line + 2]]
    rules = [bool(cells) and all(map(_DASHES.fullmatch, cells)) for cells in below]
    if True in rules and (lines[0].startswith("#") or "---" in lines[line + rules.index(True)]):
        units = below[0] if rules.index(True) else []
        skip = line + 1 + rules.index(True)
        is_vizier = lines[0].startswith("#") and not by_spaces
        starts = [dashes.start() for dashes in _DASHES.finditer(lines[skip - 1])]
        return Header(
            separator,
            names,
            units,
            line,
            skip,
            by_hand=False,
            has_quotes=not is_vizier,
            is_aligned=by_spaces,
            starts=starts if by_spaces and _fills(lines[skip - 1], lines[skip:-1]) else (),
        )
    if _has_row_names([lines[line - 1], *lines[line : line + 3]], separator):
        names = ["", *names]
    units = _cells(lines[settings.units - 1].lstrip("#"), separator) if settings.units else []
    units = [unit.strip("[]()") for unit in units]
    has_runs = any(re.search(r"^\s|\s\s\S.*\s\s", text) for text in content.values())
    is_aligned = by_spaces and (has_runs or settings.delimiter is None)
    return Header(
        separator, names, units, line, max(line, settings.units or 0), is_aligned=is_aligned
    )


def _fills(rule: str, rows: list[str]) -> bool:
    """Say whether rows keep within the dashes of a rule, and leave its gaps empty."""
    gaps = [at for at, mark in enumerate(rule) if mark == " "]
    return all(not row[at : at + 1].strip() for row in rows[:50] for at in gaps)


def _has_row_names(lines: list[str], separator: str) -> bool:
    """R starts each row with a quoted label, and gives that column no name."""
    filled = [line for line in lines if line]
    names, *rows = (len(_cells(line, separator)) for line in filled)
    return set(rows) == {names + 1} and all(line.startswith('"') for line in filled)


def _is_by_spaces(path: str, content: list[str], settings: ReadSection) -> bool:
    """Say whether spaces part the cells. In a `.csv`, they are more likely within one cell."""
    if settings.delimiter:
        return settings.delimiter == " "
    if without_compression(path).lower().endswith((".csv", ".tsv")):
        return False
    top = content[:50][: -1 if len(content) > 2 else None]  # the last may be cut short
    rows = [_cells(line, " ") for line in top]
    # A comma below the first line is within a cell if that line is names, and no title.
    has_data_next = any(
        _NUMBER.fullmatch(cell.replace(",", "?")) for row in rows[1:2] for cell in row
    )
    if len(rows[0]) == 1 or any(map(_separator, top[: 1 if has_data_next else 3])):
        return False
    is_ruled = any(
        len(row) == len(rows[0]) and all(map(_DASHES.fullmatch, row)) for row in rows[1:3]
    )
    return is_ruled or len(set(map(len, rows))) == 1 or _has_row_names(top, " ")


def _commented_names(
    path: str, lines: list[str], content: dict[int, str], settings: ReadSection
) -> int | None:
    """Return the `#` line that has the names, if the first line without one is a row of data."""
    first = min(content)
    by_spaces = _is_by_spaces(path, list(content.values()), settings)
    separator = " " if by_spaces else settings.delimiter or _separator(content[first]) or ","
    row = _cells(content[first], separator)
    below = [_cells(line, separator) for line in list(content.values())[1:6]]
    heads_numbers = any(
        name.isidentifier() and name not in MISSING_NUMBERS and all(map(_NUMBER.fullmatch, cells))
        for name, *cells in zip(row, *below, strict=False)
        if cells and name not in (settings.missing or ())
    )
    if heads_numbers or not any(map(_NUMBER.fullmatch, row)):
        return None
    comments = {line: _cells(lines[line - 1].lstrip("# "), separator) for line in range(1, first)}
    fitting = {
        line: names
        for line, names in comments.items()
        if len(names) == len(row) and all(re.search(r"[^\W\d]", name) for name in names)
    }
    if not fitting:
        return None
    last, names = fitting.popitem()
    are_plain = all(name.isidentifier() and name not in _SMALL_WORDS for name in names)
    for line, others in fitting.items():
        # A sentence above plain names may use one or two of them. Anything else may be the header.
        shared = [at for at, name in enumerate(others) if name in names]
        is_remark = are_plain and 2 * len(shared) <= len(names)
        if not is_remark and any(names[at] != others[at] for at in shared):
            raise DataError(
                f"{path}: the names may be on line {line} or on line {last}. "
                "Set `read: {header: N}` to their line."
            )
    is_prose = len(names) == 1 and " " in names[0]
    return None if is_prose else last


def _ecsv(lines: list[str], line: int) -> Header:
    declared = astropy_header(
        "\n".join(text[2:] for text in lines[1 : line - 1] if text[:2] == "# ")
    )
    separator = declared.get("delimiter", " ")
    columns = declared["datatype"]
    names = [str(column["name"]) for column in columns]
    if names != _cells(lines[line - 1], separator):
        raise ValueError(f"the names on line {line} are not those that its header declares")
    units = [column.get("unit", "") for column in columns]
    types = [column.get("subtype", column["datatype"]) for column in columns]
    frames = saved_frames(declared)
    return Header(separator, names, units, line, line, types, by_hand=False, frames=frames)
