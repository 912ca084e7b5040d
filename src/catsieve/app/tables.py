"""The folders of Parquet files that `apply` and `convert` write."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from catsieve.app.plan import Input
from catsieve.app.producing import UP_TO_DATE, note_guesses, produce
from catsieve.app.record import TableRecord
from catsieve.app.workers import ready
from catsieve.catalog.files import File
from catsieve.engine.engine import Engine
from catsieve.engine.launch.placement import Placement
from catsieve.errors import JobError
from catsieve.storage.folder import LISTING, Folder, PathLike, fingerprint
from catsieve.storage.record import Average, Manifest
from catsieve.storage.staging import Staging
from catsieve.text import plural

_OTHER_FORMATS = (".root", ".fits", ".fit", ".csv", ".tsv", ".ecsv", ".vot", ".h5", ".hdf5", ".nc")


@dataclass(frozen=True, repr=False)
class WrittenTable:
    """A folder of Parquet files that catsieve wrote. Pass `path` to any Parquet reader."""

    path: Path
    record: TableRecord
    files: list[str]
    computed: bool  # false if it was up to date

    @property
    def averages(self) -> dict[str, Average]:
        """With `tracks`, the average of each function's product."""
        return self.record.averages

    def __repr__(self) -> str:
        lines = [f"WARNING: {warning}" for warning in self.record.warnings]
        rows = plural(self.record.rows, "row")
        files = plural(len(self.files), "file")
        lines.append(f"{rows} in {files}: {self.path}")
        lines += [f"  {note}" for note in self.record.notes]
        return "\n".join(lines if self.computed else [*lines, UP_TO_DATE])


def _folder(path: PathLike, source: Input) -> Folder:
    folder = Folder(path, LISTING)
    if folder.path.suffix.lower() in _OTHER_FORMATS and not folder.path.is_dir():
        raise JobError(
            f"the output is a folder of Parquet files, and {folder.path.name} names a file of "
            "another format. Leave the suffix out."
        )
    folder.refuse_inputs(source.catalog.files)
    for pattern in source.patterns:
        reached = Path(os.path.realpath(pattern.partition("**")[0]))
        if any(
            path == reached or path.match(str(reached))
            for path in (folder.path, *folder.path.parents)
        ):
            raise JobError(
                f"{folder.path} would become part of {pattern}. Choose a folder outside it."
            )
    return folder


def write_table(
    output: PathLike,
    source: Input,
    settings: object,
    work: Callable[[Engine, Staging], TableRecord],
    placement: Placement,
    *,
    overwrite: bool,
    further_files: Sequence[File] = (),
) -> WrittenTable:
    """Do the work, unless the output is up to date with the files and the settings.

    With no settings, nothing can show that it is.
    """
    folder = _folder(output, source)
    folder.refuse_inputs(further_files)
    digest = None
    if settings is not None and not source.in_memory:
        digest = fingerprint(settings, [*source.catalog.dependencies, *further_files])

    def recorded(engine: Engine, staging: Staging) -> TableRecord:
        note_guesses(source.catalog, engine, staging)
        record = work(engine, staging)
        warnings = record.warnings + source.catalog.warnings[:10]
        return record.model_copy(update={"warnings": warnings, "inputs": source.record()})

    with ready(placement) as placement:
        computed = produce(folder, digest, source.chunks, recorded, placement, overwrite=overwrite)
    content = folder.read()
    files = list(folder.parse(Manifest, content).files)
    return WrittenTable(folder.path, folder.parse(TableRecord, content), files, computed)
