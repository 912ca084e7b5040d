"""The `read` section: what a file leaves open about how to read it."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from catsieve.spec.base import Section, Texts, Whole, problem
from catsieve.spec.document import Document

Line = Annotated[Whole, Field(ge=1)]


class ReadSection(Section):
    format: Literal["parquet", "csv", "fits", "votable", "root", "hdf5", "feather"] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: Line | None = None
    units: Line | None = None
    encoding: str | None = None
    missing: Texts | None = None  # further cells that stand for no value
    text: Texts | None = None  # columns that are text, whatever they look like
    comments: bool | None = None  # whether a row that starts with # is one

    def check(self) -> None:
        if self.delimiter is not None and not (
            len(self.delimiter) == 1 and self.delimiter.isascii()
        ):
            raise problem("needs one character in quotes, `tab` or `space`.", "separator")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise problem("needs an encoding such as utf-16 or cp1252.", "encoding") from None

    @property
    def delimiter(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)


def read_section(settings: Mapping[str, Any] | None) -> ReadSection | None:
    """Return the section for settings that a command or a call was given."""
    return Document.of(settings, "--read").validate(ReadSection) if settings else None
