"""Where workers put files, so that a task may run twice, or be cut off, and do no harm."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catsieve.errors import JobError, RunError
from catsieve.storage.record import CheckedFile


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the path in a failure to write, such as a full disk."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise RunError(f"cannot write {path}: {reason}.") from error


def variation_folder(name: str) -> str:
    return f"variations/{name}"


@dataclass(frozen=True)
class Staging:
    """The folders of one piece of work, which a later attempt at it takes up again.

    Every file starts as a draft in the attempt's own folder. That goes when the attempt ends, so
    a task that outlives it can neither begin a file nor finish one.

    A file must be on the disk before a checkpoint or a result counts on it. A worker that is
    `local` waits for that as it writes the checkpoint, while it goes on to its next chunk.
    """

    root: Path
    attempt: Path
    local: bool = False
    variation: str = ""  # whose own files lie in folders within the job's

    def of_variation(self, name: str) -> "Staging":
        own = replace(self, variation=name)
        with writing(own.result):
            own.result.mkdir(parents=True, exist_ok=True)
            own.scratch.mkdir(exist_ok=True)
        return own

    @property
    def result(self) -> Path:
        """What is published whole."""
        return self.root / "result" / (self.variation and variation_folder(self.variation))

    @property
    def scratch(self) -> Path:
        return self.root / "scratch" / (self.variation and f"variation-{self.variation}")

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def not_guessed(self) -> Path:
        """A mark that the checkpoints are of an attempt which guessed nothing of its files."""
        return self.scratch / "not-guessed"

    def make(self, folder: str) -> None:
        """Make a folder of the result. Workers never do, so a late one cannot bring it back."""
        with writing(self.result / folder):
            (self.result / folder).mkdir(parents=True, exist_ok=True)

    def name_of(self, path: Path) -> str:
        """Return a path as a reduction lists it among its `files`, for a checkpoint to look for."""
        return str(path.relative_to(self.root))

    def draft(self) -> Path:
        """Return a name that no other task, or other try of this task, will use."""
        return self.attempt / f"{os.urandom(16).hex()}.draft"

    @contextmanager
    def write(self, path: Path) -> Iterator[Path]:
        """Yield a draft to write, which becomes `path` once it is complete."""
        draft = self.draft()
        with writing(path):
            yield draft
            self.settle(draft, path)

    def store(self, name: str, data: bytes | memoryview, root: Path | None = None) -> CheckedFile:
        """Write a file of the result, or below another root, and return its entry for a record."""
        with self.write((root or self.result) / name) as draft:
            draft.write_bytes(data)
        return CheckedFile(file=name, crc32=zlib.crc32(data))

    def save(self, path: Path, array: NDArray[Any]) -> None:
        with self.write(path) as draft, draft.open("wb") as file:
            np.save(file, array)

    def settle(self, draft: Path, path: Path) -> None:
        """Give a complete draft its name."""
        if not self.local:
            _sync(draft)
        draft.replace(path)

    def secure(self, paths: Iterable[Path]) -> None:
        """Wait until these files are on the disk, unless `settle` does."""
        for path in paths if self.local else ():
            with writing(path):
                _sync(path)


def start_flush(draft: Path) -> None:
    """Have the disk take what is written so far, so that less is left to wait for."""
    if hasattr(os, "posix_fadvise"):
        with draft.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a draft of the same name beside a single file, which it becomes once complete."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise JobError(f"{path} exists. Choose another name, or replace a file with --overwrite.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".catsieve-", dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            _sync(draft)
            draft.replace(path)
