"""An output folder, which appears whole or not at all.

A run works in a hidden folder beside the output, so that publishing is two renames on one file
system: the old result steps aside, and the new one takes its place.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from catsieve.catalog.files import File, is_remote
from catsieve.errors import (
    DataError,
    FitError,
    JobError,
    OutputError,
    RunError,
    WrongGuessError,
    quoted,
)
from catsieve.spec.base import STORED
from catsieve.storage.lock import HeldError, locked
from catsieve.storage.record import FORMAT, Manifest, Record
from catsieve.storage.staging import Staging, writing
from catsieve.version import VERSION, identity

PathLike = str | os.PathLike[str]

RECORD = "result.json"
REPORT = "report.html"
LISTING = "_catsieve.json"  # the record of a table's folder, which Parquet readers pass over


_LITTER = {".DS_Store"}  # which a file browser leaves in any folder that it shows


_Record = TypeVar("_Record", bound=BaseModel)


class _BusyError(JobError):
    pass


class Folder:
    """An output folder. `record` names the file in it that describes the rest."""

    def __init__(self, path: PathLike, record: str = RECORD) -> None:
        if is_remote(str(path)):
            raise OutputError("results are written to, and opened from, a folder on a file system.")
        self._record = record
        self.path = Path(path).expanduser().resolve()
        self._work = self.path.parent / f".{self.path.name}.catsieve"

    def read(self) -> dict[str, Any] | None:
        """Return the record's JSON, in the format that wrote it; None if catsieve wrote none."""
        self._finish_swap_elsewhere()
        path = self.path / self._record
        try:
            record = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise DataError(f"{path} cannot be read: {error}.") from error
        if not isinstance(record, dict) or "catsieve_format" not in record:
            return None
        return self.of_known_format(record)

    def of_known_format(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["catsieve_format"] not in range(1, FORMAT + 1):
            raise DataError(
                f"{self.path} has format {record['catsieve_format']}, and catsieve {VERSION} reads "
                f"formats up to {FORMAT}. Upgrade catsieve."
            )
        return record

    def parse(self, model: type[_Record], content: object) -> _Record:
        """Return the record's JSON as a typed record."""
        try:
            return model.model_validate(content, context=STORED)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise DataError(
                f"{self.path / self._record} is damaged at {place}: {first['msg']}."
            ) from error

    def manifest(self) -> Manifest | None:
        content = self.read()
        return None if content is None else self.parse(Manifest, content)

    def damaged(self, manifest: Manifest) -> list[str]:
        """Return the files that are absent, or not of the size that was written."""
        return [
            name
            for name, size in manifest.files.items()
            if not (path := self.path / name).is_file() or path.stat().st_size != size
        ]

    def holds(self, fingerprint: str | None) -> bool:
        """Say whether the folder holds the whole outcome of the work with this fingerprint."""
        manifest = self.manifest()
        if manifest is None or fingerprint is None:
            return False
        return manifest.fingerprint == fingerprint and not self.damaged(manifest)

    def refuse_inputs(self, files: Iterable[File]) -> None:
        for file in files if self.path.exists() else ():
            if os.path.realpath(file.path).startswith(f"{self.path}{os.sep}"):
                raise OutputError(f"the output holds the input {file.path}. Choose another output.")

    def refuse_to_replace(self, *, overwrite: bool) -> None:
        """Raise unless the folder is absent, empty, or wholly ours and meant to be replaced."""
        if self.path.exists() and not self.path.is_dir():
            raise OutputError(f"{self.path} is a file. Choose a folder for the output.")
        manifest = self.manifest()
        ours = {self._record, *manifest.files} if manifest else set()
        with suppress(OSError), (self.path / REPORT).open("rb") as page:
            ours |= {REPORT} if manifest and b'content="catsieve"' in page.read(100) else set()
        for folder, folders, files in os.walk(self.path):
            links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
            names = (
                os.path.relpath(os.path.join(folder, name), self.path) for name in files + links
            )
            foreign = [n for n in names if n not in ours and os.path.basename(n) not in _LITTER]
            if foreign:
                raise OutputError(
                    f"{self.path} holds files that catsieve did not write, such as "
                    f"{quoted(sorted(foreign)[:3])}. Move them, or choose another output."
                )
        if manifest and not overwrite:
            raise OutputError(
                f"{self.path} holds an earlier result, which is not up to date. "
                "Replace it with --overwrite (overwrite=True), or choose another output."
            )

    @contextmanager
    def staging(
        self, fingerprint: str | None, *, overwrite: bool, local: bool = False
    ) -> Iterator[Staging]:
        """Yield a place to build the result in, with what an earlier attempt finished.

        After a failure that another attempt may get past, the finished chunks stay.
        """
        key = hashlib.sha256(f"{identity()} {fingerprint or os.urandom(16).hex()}".encode())
        root = self._work / f"run-{key.hexdigest()[:24]}"
        staging = Staging(root, self._work / f"attempt-{os.urandom(8).hex()}", local)
        with self._locked():
            self._finish_swap()
            self.refuse_to_replace(overwrite=overwrite)
            self._clear(keep=root)
            keep = None
            try:
                with writing(self.path):
                    for folder in (
                        staging.result,
                        staging.scratch,
                        staging.checkpoints,
                        staging.attempt,
                    ):
                        folder.mkdir(parents=True, exist_ok=True)
                    (staging.result / self._record).unlink(missing_ok=True)
                yield staging
            except WrongGuessError:
                keep = root if staging.not_guessed.exists() else None
                raise
            except (JobError, FitError):
                raise
            except BaseException as error:
                if fingerprint and staging.result.exists() and any(staging.checkpoints.glob("*/*")):
                    keep = root
                    error.add_note(
                        f"Finished chunks stay in {self._work}: the same command goes on from them."
                    )
                raise
            finally:
                self._finish_swap()
                self._clear(keep)

    def publish(self, staging: Staging, record: Record, fingerprint: str | None) -> None:
        """Write the record beside the staged files, and put them all in the folder's place."""
        paths = sorted(path for path in staging.result.rglob("*") if path.is_file())
        files = {path.relative_to(staging.result).as_posix(): path.stat().st_size for path in paths}
        manifest = Manifest(catsieve_format=FORMAT, fingerprint=fingerprint, files=files)
        # The format goes first, where a search for catalog files looks for it.
        whole = {"catsieve_format": FORMAT} | record.model_dump() | manifest.model_dump()
        staging.secure(paths)
        with staging.write(staging.result / self._record) as draft:
            draft.write_text(json.dumps(whole, indent=1, allow_nan=False))
            staging.secure([draft])
        try:
            self.refuse_to_replace(overwrite=True)  # files may have been saved there meanwhile
        except JobError as error:
            raise RunError(str(error)) from error
        with writing(self.path):
            if self.path.exists():
                self.path.rename(self._work / "old")
            staging.result.rename(self.path)

    def _interrupted(self) -> bool:
        return not self.path.exists() and (self._work / "old").exists()

    def _finish_swap(self) -> None:
        if self._interrupted():
            # The record is written last, so a result that has one is whole.
            new = next(self._work.glob(f"run-*/result/{self._record}"), None)
            with writing(self.path):
                (new.parent if new else self._work / "old").rename(self.path)

    def _finish_swap_elsewhere(self) -> None:
        """Finish the swap of a run that was killed, or wait for one that is making it now."""
        for _ in range(100):
            if not self._interrupted() or self.tidy():
                return
            time.sleep(0.05)

    def tidy(self) -> bool:
        """Clear up after a run that was killed. Return False if one is at work, or we may not."""
        with suppress(_BusyError, RunError):
            if self._work.exists():
                with self._locked():
                    self._finish_swap()
                    self._clear()
            return True
        return False

    def _clear(self, keep: Path | None = None) -> None:
        if self._interrupted():
            return
        for entry in list(self._work.iterdir()):
            if entry.is_dir() and entry != keep:
                # Under another name, a half-deleted folder is never taken for a whole one.
                with suppress(OSError):
                    entry = entry.rename(self._work / f"gone-{os.urandom(8).hex()}")
                shutil.rmtree(entry, ignore_errors=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the output against other runs."""
        with writing(self.path):
            self._work.mkdir(parents=True, exist_ok=True)
        try:
            with locked(self._work / "lock"):
                yield
        except HeldError:
            message = f"another run is writing {self.path}. Wait, or choose another output."
            raise _BusyError(message) from None
        finally:
            with suppress(OSError):
                self._work.rmdir()


def fingerprint(work: object, files: Iterable[File]) -> str | None:
    """Return a digest that changes with the work, and with the path, size or time of any input.

    There is none if a store gives a file no time or tag, since nothing then shows a change.
    """
    identities = [(file.name, file.size, file.modified) for file in files]
    if any(modified == "" for _, _, modified in identities):
        return None
    return hashlib.sha256(json.dumps([work, identities]).encode()).hexdigest()
