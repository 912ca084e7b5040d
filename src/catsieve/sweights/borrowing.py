"""Parameters that a job takes `from` another result, such as a fit to simulation."""

from collections.abc import Iterator
from typing import Any

from catsieve.catalog.files import absolute
from catsieve.errors import JobError, suggestion
from catsieve.fit.spec import Borrowed
from catsieve.spec.base import Keys
from catsieve.spec.document import Document
from catsieve.storage.folder import Folder
from catsieve.sweights.spec import SWeightsSection


def with_borrowed_values(section: SWeightsSection, document: Document) -> SWeightsSection:
    """Return the section with each such value written in, so that it is part of the job."""
    if not (borrowed := list(_borrowed(section))):
        return section
    content: Any = section.model_dump(exclude_none=True, mode="python")
    for name, keys in borrowed:
        entry = content
        for key in keys:
            entry = entry[key]
        with document.at("sweights", *keys):
            entry["value"] = _value(
                absolute(entry["from"], document.folder), entry.get("name", name)
            )
    return Document.of(content, f"{document.name}, sweights").validate(SWeightsSection)


def _borrowed(section: SWeightsSection) -> Iterator[tuple[str, Keys]]:
    for name, given in (section.parameters or {}).items():
        if isinstance(given, Borrowed):
            yield name, ("parameters", name)
    for piece in section.pieces():
        for key, given in piece.component.given.items():
            if isinstance(given, Borrowed):
                yield f"{piece.name}.{key}", (*piece.keys, key)


def _value(path: str, name: str) -> float:
    if not (fit := (Folder(path).read() or {}).get("sweights")):
        raise JobError(f"{path} is no result with a fit. Run its job first.")
    if name not in (values := fit["parameters"]):
        raise JobError(
            f'{path} has no parameter "{name}". {suggestion(name, values)} '
            "Give its name there as `name:`, beside `from`."
        )
    return float(values[name])
