"""The sums of finished chunks, kept so that the same command can go on from them."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from catsieve.engine.reduction import Reduction
from catsieve.storage.staging import Staging, writing


@cache
def _reader(partial_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(partial_type)


@dataclass(frozen=True)
class Step:
    """The checkpoints of one scan: each a JSON outline with NumPy arrays, and never a pickle."""

    staging: Staging
    folder: Path
    reductions: Sequence[Reduction[Any]]

    def files(self, sums: Sequence[Any]) -> list[Path]:
        """Return the files that a chunk's reductions wrote."""
        return [
            self.staging.root / name
            for reduction, written in zip(self.reductions, sums, strict=True)
            for name in reduction.files(written)
        ]

    def save(self, index: int, sums: Sequence[Any]) -> None:
        self.staging.secure(self.files(sums))
        arrays: list[Any] = []

        def encode(value: Any) -> Any:
            if not isinstance(value, np.ndarray | np.generic):
                return vars(value)  # a dataclass
            arrays.append(value)
            return {"#": len(arrays) - 1}

        outline = np.array(json.dumps(sums, default=encode))
        draft, path = self.staging.draft(), self.folder / f"{index}.npz"
        # No fsync: a file that a power cut tears fails its checksum, and is made again.
        with writing(path):
            with draft.open("wb") as file:
                np.savez(file, *arrays, outline=outline, allow_pickle=False)
            draft.replace(path)

    def load(self, index: int) -> list[Any] | None:
        """Return a chunk's sums, if they and the files that it wrote are all there."""
        try:
            with (self.folder / f"{index}.npz").open("rb") as file, np.load(file) as stored:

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


class Checkpoints:
    """The staging folder stands for the job and its inputs; a step adds what was found so far."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._digest, self._steps = hashlib.sha256(), 0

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
        return Step(self._staging, folder, reductions)
