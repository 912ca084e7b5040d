"""The type of a column of text cells, decided by all of them, and their conversion to it."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from catsieve.spec.read import ReadSection

_NO_TEXT = pa.array(["", "null", "NULL", "nan", "NaN"])
MISSING_NUMBERS = [*_NO_TEXT.to_pylist(), "NAN", "NA", "N/A", "n/a", "#N/A", "None", "--", "\\N"]
_NO_NUMBER = pa.array(MISSING_NUMBERS)
_FEW_WORDS = 5  # distinct ones, which may all be marks for no value however often they come
_NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"
# Whole numbers with a mark for thousands, such as 1,234, which could also be a decimal mark.
_GROUPED = "^[-+]?([0-9]+|[1-9][0-9]{0,2}[.,][0-9]{3})$"


@dataclass(frozen=True)
class Reading:
    """A way to read cells."""

    type: pa.DataType
    decimal: str = "."

    def convert(self, cells: pa.Array) -> pa.Array:
        """Return the values of trimmed cells, or raise `ArrowInvalid`."""
        is_text = pa.types.is_string(self.type)
        cells = pc.if_else(pc.is_in(cells, _NO_TEXT if is_text else _NO_NUMBER), None, cells)
        if pa.types.is_null(self.type):
            if cells.null_count < len(cells):
                raise pa.ArrowInvalid("there are values")
            return pa.nulls(len(cells))
        if pa.types.is_list(self.type):  # ECSV writes arrays as JSON
            arrays = [json.loads(cell) if cell else None for cell in cells.to_pylist()]
            return pa.array(arrays, self.type)
        if pa.types.is_integer(self.type):
            cells = pc.ascii_ltrim(cells, "+")
            if pc.any(pc.ends_with(cells, ".0")).as_py():  # ids must not pass through floats
                cells = pc.replace_substring_regex(cells, r"\.0$", "")
        elif self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return cells.cast(self.type)

    def fits(self, cells: pa.Array) -> bool:
        try:
            # Arrow is slow to fail on many cells, so a few go first.
            self.convert(cells[:16])
            self.convert(cells)
        except pa.ArrowInvalid:
            return False
        return True


TEXT = Reading(pa.string())
_POINT = Reading(pa.float64())
_COMMA = Reading(pa.float64(), ",")
_WHOLE = (Reading(pa.null()), Reading(pa.int64()), Reading(pa.uint64()))


@dataclass
class Survey:
    """The narrowest reading that fits every cell of a column so far."""

    decimal: str | None
    reading: Reading = _WHOLE[0]
    grouped: bool = True
    note: str = ""
    _witnesses: list[pa.Array] = field(default_factory=list)
    _numbers: int = 0  # cells that are one, or that stand for a missing one
    _words: int = 0  # other cells with a letter in them
    _distinct_words: set[str] = field(default_factory=set)  # until they are more than a few
    _shortest: float = math.inf  # of the whole numbers, and the longest that starts with a zero
    _longest_padded: int = 0

    @property
    def odd(self) -> str:
        """Why it is unclear which cells are missing, if a few odd ones made a column text."""
        has_few_words = len(self._distinct_words) <= _FEW_WORDS or self._words <= self._numbers
        return self.note if self.reading == TEXT and self._numbers and has_few_words else ""

    @property
    def padded(self) -> str:
        """Why cells that differ may have become one number."""
        is_padded = self.reading in _WHOLE and self._longest_padded > self._shortest
        return "its cells have leading zeros, and differ in length" if is_padded else ""

    def add(self, cells: pa.Array, first_row: int) -> None:
        if self.reading != TEXT:
            self._narrow(cells, first_row)
        if self.reading in _WHOLE[1:]:
            digits = cells.filter(pc.utf8_is_digit(cells))
            lengths = pc.binary_length(digits)
            padded = lengths.filter(pc.starts_with(digits, "0"))
            self._shortest = min(self._shortest, pc.min(lengths).as_py() or math.inf)
            self._longest_padded = max(self._longest_padded, pc.max(padded).as_py() or 0)
        if self.reading != TEXT:
            self._numbers += len(cells) - (pc.sum(pc.is_in(cells, _NO_TEXT)).as_py() or 0)
        elif self.note and not self._is_surely_text:
            self._count_words(cells)

    @property
    def _is_surely_text(self) -> bool:
        return len(self._distinct_words) > _FEW_WORDS and self._words > self._numbers + 10_000

    def _count_words(self, cells: pa.Array) -> None:
        texts, counts = pc.value_counts(
            cells.filter(pc.invert(pc.is_in(cells, _NO_TEXT)))
        ).flatten()
        is_number = pc.or_(pc.match_substring_regex(texts, _NUMBER), pc.is_in(texts, _NO_NUMBER))
        is_word = pc.and_not(pc.match_substring_regex(texts, r"^[^#]*\pL"), is_number)
        self._numbers += pc.sum(counts.filter(is_number)).as_py() or 0
        self._words += pc.sum(counts.filter(is_word)).as_py() or 0
        if len(self._distinct_words) <= _FEW_WORDS:
            self._distinct_words.update(texts.filter(is_word)[: _FEW_WORDS + 1].to_pylist())

    def _narrow(self, cells: pa.Array, first_row: int) -> None:
        if not self.reading.fits(cells):
            floats = [
                option for option in (_POINT, _COMMA) if self.decimal in (None, option.decimal)
            ]
            options = [*_WHOLE, *floats, Reading(pa.bool_())]
            before = self.reading
            everything = [*self._witnesses, cells]
            self.reading = next(
                (option for option in options if all(map(option.fits, everything))), TEXT
            )
            if self.reading == TEXT:
                self.note = _oddity(cells, first_row, before if before == _COMMA else floats[0])
                return
            self._witnesses.append(cells)
        if self.reading == _WHOLE[1]:
            # The extremes tell whether these cells would also fit a later reading.
            ends = pc.min_max(self.reading.convert(pa.concat_arrays([*self._witnesses, cells])))
            self._witnesses = [pa.array(ends.as_py().values(), pa.int64()).cast(pa.string())]
        if self.grouped and self.reading in (_POINT, _COMMA):
            numbers = cells.filter(pc.invert(pc.is_in(cells, _NO_NUMBER)))
            self.grouped = pc.all(pc.match_substring_regex(numbers, _GROUPED), min_count=0).as_py()


def new_surveys(names: Sequence[str], settings: ReadSection) -> list[Survey]:
    """Return a survey of no cells for each column. Those that the job calls text stay so."""
    texts = settings.text or ()
    return [Survey(settings.decimal, TEXT if name in texts else _WHOLE[0]) for name in names]


def _oddity(cells: pa.Array, first_row: int, numbers: Reading) -> str:
    low = 0
    high = len(cells) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if numbers.fits(cells[: middle + 1]) else (low, middle)
    note = f'Its row {first_row + low + 1:,} holds "{str(cells[low])[:40]}".'
    if first_row + low == 0:
        note += " If that is a unit or a name, set `read: {units: N}` or `{header: N}` to its line."
    return note + (
        " If that stands for no value, list it under `read: {missing: [...]}`. Numbers take one "
        "decimal mark (`read: {decimal: ...}`), and no other marks."
    )


def settle(surveys: list[Survey]) -> None:
    """Leave as text the columns in which a mark may be for decimals or for thousands."""
    comma_is_decimal = any(survey.reading == _COMMA and not survey.grouped for survey in surveys)
    ambiguous = _POINT if comma_is_decimal else _COMMA
    for survey in surveys:
        if survey.reading == ambiguous and survey.grouped and survey.decimal is None:
            survey.reading = TEXT
            survey.note = (
                f"A number like 1{ambiguous.decimal}234 may have a mark for thousands. Remove such "
                f'marks or, if it is for decimals, set `read: {{decimal: "{ambiguous.decimal}"}}`.'
            )
