"""What every stored record shares."""

import mmap
import os
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, RootModel

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import reading
from catsieve.errors import DataError
from catsieve.text import plural

FORMAT = 3


class Record(BaseModel):
    """A part of `result.json`, in today's format."""

    model_config = ConfigDict(frozen=True, defer_build=True)


_Entry = TypeVar("_Entry", bound=Record)


class ByName(RootModel[dict[str, _Entry]]):
    """A part of `result.json` whose keys are a user's own names."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Manifest(Record):
    """The keys that a record has in every format. They say what the folder holds, and of what."""

    catsieve_format: int
    fingerprint: str | None  # of the work and its inputs; None if nothing identifies those
    files: dict[str, int]  # the size of every other file


class PassRecord(Record):
    """Where the time of one step of a run went. Rows and bytes are 0 if it read no catalog."""

    title: str
    seconds: float
    rows: int = 0
    bytes: int = 0
    workers: int = 0  # that took part in a scan


class CheckedFile(Record):
    """A file of a result that is read whole, and verified as it is."""

    file: str
    crc32: int

    def read(self, folder: Path) -> bytes:
        path = folder / self.file
        with reading(str(path)):
            data = path.read_bytes()
        if zlib.crc32(data) != self.crc32:
            raise DataError(
                f"{path} is damaged, or was replaced after the result was opened. "
                "Open it again, or rerun the job with --overwrite."
            )
        return data


# A result's files lie in its folder, or within an exported FITS file.
Reader = Callable[[CheckedFile], bytes]
Writer = Callable[[str, bytes], CheckedFile]  # which takes the file's name


@dataclass(frozen=True)
class FolderReader:
    folder: Path
    is_verified: bool = False  # true of files that this run has just written

    def __call__(self, file: CheckedFile) -> bytes:
        return file.read(self.folder)

    def mapped(self, file: CheckedFile) -> mmap.mmap:
        """Return a file of which only the pages that are used are read, once it is verified."""
        path = self.folder / file.file
        with reading(str(path)), path.open("rb") as stream:
            if not self.is_verified:
                _verify(file, self.folder, os.fstat(stream.fileno()).st_mtime_ns)
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


@cache
def _verify(file: CheckedFile, folder: Path, modified: int) -> None:
    file.read(folder)


class InputFile(Record):
    name: str  # below the root
    size: int
    modified: int | str
    inode: int = 0  # 0 if it is not known


class Inputs(Record):
    """The files of a catalog. A table in memory has none."""

    root: str | None = None
    files: list[InputFile] = Field(default_factory=list)

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        files = [
            InputFile(
                name=catalog.label(file), size=file.size, modified=file.modified, inode=file.inode
            )
            for file in catalog.files
        ]
        return cls(root=catalog.root, files=files)

    @property
    def paths(self) -> list[str]:
        return [f"{self.root}/{file.name}" for file in self.files]

    def __str__(self) -> str:
        if not self.files:
            return "a table in memory"
        if len(self.files) == 1:
            return self.paths[0]
        return f"{self.root} ({plural(len(self.files), 'file')})"


@dataclass(frozen=True)
class RowCounts:
    """Where the rows went. Each row read is in the first of the other four that applies."""

    read: int = 0
    cut: int = 0
    missing: int = 0
    outside: int = 0
    used: int = 0

    @classmethod
    def of(cls, *, read: int, kept: int, missing: int, used: int) -> Self:
        """Return the counts, given how many rows `where` kept."""
        return cls(*map(int, (read, read - kept, missing, kept - missing - used, used)))

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.read + other.read,
            self.cut + other.cut,
            self.missing + other.missing,
            self.outside + other.outside,
            self.used + other.used,
        )

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in asdict(self).items())


@dataclass(frozen=True)
class Average:
    """The mean over the rows that have a value. `left_out` is the number of the others."""

    mean: float
    error: float
    rows: int
    left_out: int
    syst: float | None = None  # None if the function has no variations, or one of them failed

    def __str__(self) -> str:
        syst = "" if self.syst is None else f" ± {self.syst:.2g} (syst)"
        return f"{self.mean:.6g} ± {self.error:.2g}{syst}, over {self.rows:,} rows"


class MapOrigin(Record):
    section: dict[str, JsonValue]  # as in the job, with an absolute path
    digest: str | None  # of its values, if they were stored


class Definitions(Record):
    """How a job came from a catalog's columns to its own, as it wrote that."""

    candidates: list[dict[str, str]] = Field(default_factory=list)
    columns: dict[str, str] = Field(default_factory=dict)
    join: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)  # that can be read again
    maps: dict[str, MapOrigin] = Field(default_factory=dict)
    where: str | None = None
    sky: dict[str, JsonValue] | None = None
    units: dict[str, str] = Field(default_factory=dict)  # of the columns read, by folded names
