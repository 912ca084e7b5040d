"""The sums of finished chunks, kept so that the same command can go on from them."""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from catsieve.engine.reduction import Reduction
from catsieve.errors import DataError
from catsieve.storage.record import CheckedFile
from catsieve.storage.staging import Staging, writing

_T = TypeVar("_T")


@cache
def _reader(partial_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(partial_type)


@dataclass(frozen=True)
class Step:
    """The checkpoints of one scan: each a JSON outline with NumPy arrays, and never a pickle."""

    staging: Staging
    folder: Path
    reductions: Sequence[Reduction[Any]]

    def _path(self, chunks: range) -> Path:
        stem = f"{chunks.start}+{len(chunks)}" if len(chunks) > 1 else str(chunks.start)
        return self.folder / f"{stem}.npz"

    def has(self, chunk: int) -> bool:
        return self._path(range(chunk, chunk + 1)).exists()

    def count(self) -> int:
        """Return how many single chunks have a checkpoint."""
        return sum("+" not in name for name in os.listdir(self.folder) if name.endswith(".npz"))

    def files(self, sums: Sequence[Any]) -> list[Path]:
        """Return the files that some chunks' reductions wrote."""
        return [
            self.staging.root / name
            for reduction, written in zip(self.reductions, sums, strict=True)
            for name in reduction.files(written)
        ]

    def save(self, chunks: range, sums: Sequence[Any]) -> None:
        if len(chunks) == 1:  # those of a subtree are on the disk by then
            self.staging.secure(self.files(sums))
        arrays: list[Any] = []

        def encode(value: Any) -> Any:
            if not isinstance(value, np.ndarray | np.generic):
                return vars(value)  # a dataclass
            arrays.append(value)
            return {"#": len(arrays) - 1}

        outline = np.array(json.dumps(sums, default=encode))
        draft = self.staging.draft()
        path = self._path(chunks)
        # No fsync: a file that a power cut tears fails its checksum, and is made again.
        with writing(path):
            with draft.open("wb") as file:
                np.savez(file, *arrays, outline=outline, allow_pickle=False)
            draft.replace(path)

    def load(self, chunks: range) -> list[Any] | None:
        """Return some chunks' sums, if they and the files that they wrote are all there."""
        try:
            with self._path(chunks).open("rb") as file, np.load(file) as stored:

                def decode(fields: dict[str, Any]) -> Any:
                    return stored[f"arr_{fields['#']}"][()] if "#" in fields else fields

                outlines = json.loads(stored["outline"].item(), object_hook=decode)
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return None
        types: list[Any] = [reduction.partial_type for reduction in self.reductions]
        sums = [
            _reader(partial_type).validate_python(outline)
            for partial_type, outline in zip(types, outlines, strict=True)
        ]
        return sums if all(path.exists() for path in self.files(sums)) else None


@dataclass(frozen=True)
class Memo:
    """Keeps what is worked out from the last scan's sums, such as a merged shard."""

    staging: Staging
    folder: Path

    def __call__(
        self,
        name: str,
        kind: Any,  # the type of what it computes
        compute: Callable[[], _T],
        files: Callable[[_T], Iterable[CheckedFile]],
    ) -> _T:
        """Return what an earlier attempt computed, if its files are whole, or else compute it."""
        path = (
            self.folder / f"{name}{self.staging.variation and '-in-'}{self.staging.variation}.json"
        )
        with suppress(OSError, ValueError, DataError):
            known: _T = _reader(kind).validate_json(path.read_bytes())
            for file in files(known):
                file.read(self.staging.result)
            return known
        computed = compute()
        draft = self.staging.draft()
        with writing(path):
            draft.write_bytes(_reader(kind).dump_json(computed))
            draft.replace(path)
        return computed


class Checkpoints:
    """The staging folder stands for the job and its inputs; a step adds what was found so far."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._digest = hashlib.sha256()
        self._steps = 0
        self.memo = Memo(staging, staging.checkpoints)

    def depend_on(self, *arrays: Any) -> None:
        """Tie all later steps to these numbers, which another machine may round differently."""
        for array in arrays:
            self._digest.update(np.asarray(array).tobytes())

    def next_step(self, reductions: Sequence[Reduction[Any]]) -> Step:
        self._steps += 1
        home = self._staging.checkpoints
        folder = home / f"{self._steps}-{self._digest.hexdigest()[:16]}"
        if not folder.exists():
            with writing(folder):
                # Another form of this step, or of a later one, is about to lose its files.
                for other in home.iterdir():
                    if int(other.name.partition("-")[0]) >= self._steps:
                        shutil.rmtree(other)
                folder.mkdir()
        self.memo = Memo(self._staging, folder)
        return Step(self._staging, folder, reductions)
