"""The cells of a text table, as Arrow's parser splits them."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from catsieve.catalog.files import File
from catsieve.catalog.formats.compression import unpacked
from catsieve.catalog.formats.csv_header import Header
from catsieve.catalog.formats.tables import refuse_large_file
from catsieve.catalog.source import choose_table, distinct
from catsieve.errors import DataError

BLOCK = 2 << 20  # bytes; the lines above the data, and each row, must fit in one


def not_text(path: str, encoding: str) -> DataError:
    return DataError(
        f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, as in "
        "`read: {encoding: cp1252}` or `utf-16`."
    )


@dataclass(frozen=True)
class Text:
    """A file, or the bytes of one of the tables in it."""

    file: File
    encoding: str
    span: tuple[int, int] | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with unpacked(self.file, seekable=bool(self.span)) as stream:
            if self.span:
                stream.seek(self.span[0])
            yield io.BytesIO(stream.read(self.span[1] - self.span[0])) if self.span else stream

    def chosen_table(self) -> "Text":
        """Return the table that is meant. VizieR puts several in one file, each after `#Table`."""
        starts = []
        names = []
        size = 0
        rest = b""
        with self.open() as stream:
            while block := stream.read(BLOCK):
                text, _, later = (rest + block).rpartition(b"\n")
                for title in re.finditer(rb"\n#Table\s+([^\s:]*)", text):
                    starts.append(size - len(rest) + title.start() + 1)
                    names.append(title[1].decode(errors="replace"))
                size = size + len(block)
                rest = b"\n" + later
        at = choose_table(self.file, distinct(names or [""]))
        spans = list(zip(starts, [*starts[1:], size], strict=False))
        return Text(self.file, self.encoding, spans[at]) if len(spans) > 1 else self


@dataclass(frozen=True)
class Blocks:
    text: Text
    header: Header
    missing: Sequence[str]  # cells to take for empty ones

    def cells(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield blocks of the trimmed cells of the columns at these places."""
        blocks = self._aligned(places) if self.header.is_aligned else self._delimited(places)
        for block in blocks:
            yield [trimmed(cells) for cells in block]

    def blanked(self, cells: pa.Array) -> pa.Array:
        """Return the cells with those that the job calls `missing` made empty."""
        if not self.missing:
            return cells
        return pc.if_else(pc.is_in(cells, pa.array(self.missing)), "", cells)

    def _aligned(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        from astropy.io import ascii

        refuse_large_file(self.text.file)
        with self.text.open() as stream:
            lines = stream.read().decode(self.text.encoding).splitlines()[self.header.skip :]
        names = [str(place) for place in range(len(self.header.names))]
        for line in lines:
            if line.startswith("#"):
                self.header.refuse_reordered(line.lstrip("#").split(), self.text.file.path)
        layout: dict[str, Any] = {"format": "no_header"}
        if self.header.starts:
            layout = {"format": "fixed_width_no_header", "col_starts": self.header.starts}
        table = ascii.read(
            [line.replace("\t", " ") for line in lines],
            **layout,
            names=names,
            converters={"*": str},
            fill_values=None,
            guess=False,
            fast_reader=False,
        )
        yield [pa.array(table[names[place]].tolist(), pa.string()) for place in places]

    def _delimited(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        header = self.header
        ragged = []
        path = self.text.file.path

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f" \t{header.separator}") or row.text.startswith("#"):
                return "skip"
            ragged.append(row)
            return "error"

        names = [str(place) for place in range(len(header.names))]
        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK,
                skip_rows=header.skip,
                column_names=names,
                encoding=self.text.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                quote_char='"' if header.has_quotes else False,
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
            with self.text.open() as stream, pyarrow.csv.open_csv(stream, *options) as blocks:
                yield from (block.columns for block in blocks)
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise not_text(path, self.text.encoding) from error
            if not ragged:
                raise
            raise DataError(
                f"{path}: the row `{ragged[0].text[:60]}` has {ragged[0].actual_columns} cells, "
                f"but the names on line {header.line} are {len(names)}. Fix the row; or, if those "
                "are not the names, set `read: {header: N}` to their line."
            ) from error


def trimmed(cells: pa.Array) -> pa.Array:
    bare = pc.utf8_trim_whitespace(cells)
    # After `, ` the parser takes quotes for part of the text.
    if bare.nbytes != cells.nbytes and pc.any(pc.starts_with(bare, '"')).as_py():
        return pc.replace_substring_regex(bare, '^"(.*)"$', r"\1")
    return bare
