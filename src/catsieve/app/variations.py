"""A job's variations: each is the whole job, with some keys changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from catsieve.app.job import Job, completed_job
from catsieve.errors import JobError
from catsieve.functions.spec import RESERVED_VARIATIONS
from catsieve.selection.spec import SelectionSection
from catsieve.spec.base import Keys
from catsieve.spec.document import Document

MAX_VARIATIONS = 100

_NOT_VARIED = ("variations", "output", "agreement", "independence")
# What is below these keys is replaced whole, since its keys depend on each other.
_WHOLE = (
    ("sweights", "components"),
    ("sweights", "split"),
    ("sweights", "histograms"),
    ("selection", "failing"),
    ("selection", "axes"),
    ("maps",),
)


@dataclass(frozen=True)
class Variation:
    document: Document
    job: Job


def variations_of(document: Document, job: Job) -> dict[str, Variation]:
    """Return the jobs of the variations, or refuse one that cannot be compared with the job."""
    if len(job.variations or ()) > MAX_VARIATIONS:
        place = document.place("variations", named=True)
        raise JobError(f"{place}: they are past the limit of {MAX_VARIATIONS}.")
    return {name: _variation(document, job, name) for name in job.variations or ()}


def _variation(document: Document, job: Job, name: str) -> Variation:
    keys = "variations", name
    changes = next(own for key, own in document.content["variations"].items() if str(key) == name)

    def refusal(message: str, *below: str) -> JobError:
        return JobError(f"{document.place(*keys, *below, named=True)}: {message}")

    if name in RESERVED_VARIATIONS:
        raise refusal("exports use this name. Choose another.")
    if fixed := changes.keys() & set(_NOT_VARIED):
        raise refusal("a variation changes a fit, a map or a selection function.", min(fixed))
    kept = {key: own for key, own in document.content.items() if key not in _NOT_VARIED}
    varied = document.changed(_merged(kept, changes, ()), keys)
    other = completed_job(varied)

    ours, theirs = (own.sections.get("selection") for own in (job, other))
    if isinstance(ours, SelectionSection):
        if not isinstance(theirs, SelectionSection) or _cells(theirs) != _cells(ours):
            raise refusal("the grid must stay, so that cells can be compared.", "selection")
        if theirs.subsamples.keys() != ours.subsamples.keys():
            raise refusal("the names of the subsamples must stay.", "selection", "subsamples")
    elif theirs or not {"sweights"} <= job.sections.keys() & other.sections.keys():
        raise refusal("it needs the job's `sweights` or `selection`, to be compared with.")
    if _meaning(other) == _meaning(job):
        raise refusal("it changes nothing, and so would add a shift of 0.")
    return Variation(varied, other)


def _cells(section: SelectionSection) -> object:
    return section.grid(), section.sky and (section.sky.fields, section.sky.radius)


def _merged(original: Mapping[Any, Any], changes: Mapping[Any, Any], keys: Keys) -> dict[str, Any]:
    merged = {str(key): own for key, own in original.items()}
    for key, change in ((str(key), change) for key, change in changes.items()):
        before = merged.get(key)
        if change is None and key in merged:
            del merged[key]
        elif isinstance(change, Mapping) and isinstance(before, Mapping) and keys not in _WHOLE:
            merged[key] = _merged(before, change, (*keys, key))
        else:
            merged[key] = change
    return merged


def _meaning(job: Job) -> dict[str, Any]:
    content = job.resolved().to_json()
    content.get("sweights", {}).pop("keep", None)  # since a variation stores no weights
    return {key: own for key, own in content.items() if key not in _NOT_VARIED}
