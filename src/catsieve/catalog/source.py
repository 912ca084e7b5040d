"""One file of a catalog, and what every format's reader must do with it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from catsieve.errors import CatsieveError, DataError

BATCH_ROWS = 65_536

Arrays = dict[str, pa.Array]
Batch = tuple[int, Arrays]  # with the number of rows, since a job may need no column at all


@dataclass(frozen=True)
class File:
    """A file, as it was when it was found."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str) -> "File":
        with reading(path):
            status = os.stat(path)
        return cls(path, status.st_size, status.st_mtime_ns)

    def check_unchanged(self) -> None:
        now = File.at(self.path)
        if (now.size, now.modified) != (self.size, self.modified):
            raise DataError(f"{self.path} changed during the run. Run again once it is complete.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in whatever a reading library raises."""
    try:
        yield
    except (CatsieveError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise DataError(
            f"{name} cannot be read: {reason.rstrip('.')}. Mend the file, or leave it out."
        ) from error


@dataclass
class Source:
    """A file whose header has been read."""

    file: File
    schema: pa.Schema
    rows: int
    cuts: Sequence[int] = ()  # the rows, other than 0, at which reading can start

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        """Yield the rows `[start, stop)`, each of which is a cut or an end of the file."""
        raise NotImplementedError
