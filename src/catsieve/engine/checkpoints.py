"""The sums of finished chunks, kept so that the same command can go on from them."""

import hashlib
import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from catsieve.passes.base import Sums
from catsieve.passes.scratch import Staging, writing


@dataclass(frozen=True)
class Step:
    """The checkpoints of one pass: each a JSON outline with NumPy arrays, and never a pickle."""

    staging: Staging
    folder: Path

    def _files(self, sums: Sums) -> list[Path]:
        return [self.staging.root / name for own in sums.values() for name in own.get("files", ())]

    def save(self, index: int, sums: Sums) -> None:
        self.staging.secure(self._files(sums))
        arrays: list[Any] = []

        def encode(value: Any) -> Any:
            arrays.append(value)
            return {"#": len(arrays) - 1}

        outline = np.array(json.dumps(sums, default=encode))
        draft, path = self.staging.draft(), self.folder / f"{index}.npz"
        # No fsync: a file that a power cut tears fails its checksum, and is made again.
        with writing(path):
            with draft.open("wb") as file:
                np.savez(file, *arrays, outline=outline, allow_pickle=False)
            draft.replace(path)

    def load(self, index: int) -> Sums | None:
        """Return a chunk's sums, if they and the files that it wrote are all there."""
        try:
            with (self.folder / f"{index}.npz").open("rb") as file, np.load(file) as stored:
                sums = json.loads(
                    stored["outline"].item(),
                    object_hook=lambda one: stored[f"arr_{one['#']}"][()] if "#" in one else one,
                )
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return None
        return sums if all(path.exists() for path in self._files(sums)) else None


class Checkpoints:
    """The staging folder stands for the job and its inputs; a step adds what was found so far."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._digest, self._steps = hashlib.sha256(), 0

    def depend_on(self, *arrays: Any) -> None:
        """Tie all later steps to these numbers, which another machine may round differently."""
        for array in arrays:
            self._digest.update(np.asarray(array).tobytes())

    def next_step(self) -> Step:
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
        return Step(self._staging, folder)
