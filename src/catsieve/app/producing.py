"""The frame around all work that writes a folder."""

from collections.abc import Callable, Sequence

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.chunks import Chunk
from catsieve.engine import engine as engines
from catsieve.engine.engine import Engine
from catsieve.engine.launch.placement import Placement
from catsieve.errors import WrongGuessError
from catsieve.storage.folder import Folder
from catsieve.storage.record import Record
from catsieve.storage.staging import Staging, writing

UP_TO_DATE = "It is up to date, so nothing was run. --overwrite recomputes it."


def produce(
    folder: Folder,
    fingerprint: str | None,
    chunks: Sequence[Chunk] | None,
    work: Callable[[Engine, Staging], Record],
    placement: Placement,
    *,
    overwrite: bool,
    task_count: int = 0,  # about how many tasks a scan will have, if the chunks do not show it
) -> bool:
    """Do the work and publish it, unless the folder is up to date. Return whether it was done."""
    if not overwrite and folder.holds(fingerprint):
        folder.tidy()
        return False
    with folder.staging(fingerprint, overwrite=overwrite, local=bool(placement.nursery)) as staging:
        with engines.start(placement, staging, chunks, task_count) as engine:
            record = work(engine, staging)
        folder.publish(staging, record, fingerprint)
    return True


def note_guesses(catalog: Catalog, engine: Engine, staging: Staging) -> None:
    """Keep the checkpoints of a catalog whose types were guessed apart from those of a survey."""
    # An attempt that guessed would throw away the checkpoints of an earlier one that did not.
    if not catalog.is_guessed:
        with writing(staging.not_guessed):
            staging.not_guessed.touch()
    elif staging.not_guessed.exists():
        raise WrongGuessError(catalog.root)
    engine.checkpoints.depend_on(catalog.is_guessed)  # which decides the chunks
