"""Parameters that a job takes `from` another result, such as a fit to simulation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.catalog.files import absolute
from catsieve.cube.axes import Axis, Bins, Categories
from catsieve.cube.grid import Grid
from catsieve.errors import JobError, suggestion
from catsieve.fit.section import ModelSection
from catsieve.fit.sides import Part
from catsieve.fit.spec import Borrowed, Piece
from catsieve.spec.axis import axes_from
from catsieve.spec.base import Keys, Section
from catsieve.spec.document import Document
from catsieve.storage.folder import Folder
from catsieve.sweights.split import Parting

_Section = TypeVar("_Section", bound=Section)
_Json = Mapping[str, Any]


@dataclass(frozen=True)
class Borrowing:
    name: str  # of the parameter
    given: Borrowed
    keys: Keys  # within its section


def borrowed_by(pieces: Iterator[Piece]) -> Iterator[Borrowing]:
    for piece in pieces:
        for key, given in piece.component.given.items():
            if isinstance(given, Borrowed):
                yield Borrowing(f"{piece.name}.{key}", given, (*piece.keys, key))


def borrowings(section: ModelSection) -> Iterator[Borrowing]:
    for name, given in (section.parameters or {}).items():
        if isinstance(given, Borrowed):
            yield Borrowing(name, given, ("parameters", name))
    yield from borrowed_by(section.pieces())


def with_borrowed_values(
    section: _Section, key: str, borrowed: list[Borrowing], document: Document
) -> _Section:
    """Return a job's section with each such value written in, so that it is part of the job."""
    if not borrowed:
        return section
    content: Any = section.model_dump(exclude_none=True, mode="python")
    for borrowing in borrowed:
        entry = content
        for step in borrowing.keys:
            entry = entry[step]
        with document.at(key, *borrowing.keys):
            entry["value"] = _pooled_value(borrowing, document)
    return Document.of(content, f"{document.name}, {key}").validate(type(section))


def _lender(borrowing: Borrowing, document: Document) -> _Json:
    path = absolute(borrowing.given.result, document.folder)
    if not (record := Folder(path).read() or {}).get("sweights"):
        raise JobError(f"{path} is no result with a fit. Run its job first.")
    return record


def _pooled_value(borrowing: Borrowing, document: Document) -> float:
    record = _lender(borrowing, document)
    name = borrowing.given.name or borrowing.name
    fit = record["sweights"]
    if name in fit["parameters"]:
        return float(fit["parameters"][name])
    if by_part := Loan.of_split(record, name):
        return float(np.average(by_part.values, weights=by_part.rows))
    known = [*fit["parameters"], *(n for p in _parts(fit).values() for n in p["parameters"])]
    raise JobError(
        f'{borrowing.given.result} has no parameter "{name}". {suggestion(name, set(known))} '
        "Give its name there as `name:`, beside `from`."
    )


def _parts(fit: _Json) -> _Json:
    return dict((fit.get("split") or {}).get("parts", {}))


@dataclass(frozen=True)
class Loan:
    """A parameter's value in each part of another result."""

    grid: Grid
    cells: Ints
    sides: Ints | None
    values: Floats
    rows: Floats

    @classmethod
    def of(cls, borrowing: Borrowing, document: Document, parting: Parting) -> Self | None:
        """Return None if one value is to serve, or is all that there is."""
        if borrowing.given.pooled:
            return None
        record = _lender(borrowing, document)
        name = borrowing.given.name or borrowing.name
        if parting.subsample and (loan := cls._of_map(record, name, parting)):
            return loan
        return cls.of_split(record, name) if parting.grid.axes else None

    @classmethod
    def of_split(cls, record: _Json, name: str) -> Self | None:
        fit = record["sweights"]
        parts = {int(n): part for n, part in _parts(fit).items() if name in part["parameters"]}
        if not parts:
            return None
        grid = Grid(None, axes_from(record["job"]["sweights"]["split"]))
        values = np.array([part["parameters"][name] for part in parts.values()])
        cells = np.array(list(parts))
        return cls(grid, cells, None, values, np.array(fit["split"]["rows"], float)[cells])

    @classmethod
    def _of_map(cls, record: _Json, name: str, parting: Parting) -> Self | None:
        fits = (record.get("selection") or {}).get("fits") or {}
        conditions = record["job"].get("selection", {}).get("subsamples", {})
        alike = [own for own in fits if _is_alike(own, conditions[own], parting)]
        if fits and not alike:
            raise JobError(
                f'that result has fitted the sides of other subsamples than "{parting.subsample}". '
                "Write its condition in the same way in both jobs, through `columns` if their "
                "names differ. Or, for one value on both sides, add `pooled: true`."
            )
        fit = fits[alike[0]] if alike else None
        by_number = fit["parts"] if fit else {}
        parts = {int(n): part for n, part in by_number.items() if name in part["parameters"]}
        if not (fit and parts):
            return None
        values = np.array([part["parameters"][name] for part in parts.values()])
        rows = np.array([part["rows"] + 1e-9 for part in parts.values()])
        cells, sides = Part.numbered(np.array(list(parts)))
        return cls(Grid(None, axes_from(fit["axes"])), cells, sides, values, rows)

    def followed(self, parting: Parting) -> list[str]:
        """Return what it follows of a fit's parts."""
        ours = {axis.name for axis in parting.grid.axes}
        axes = [axis.name for axis in self.grid.axes if axis.name in ours]
        return axes if self.sides is None else [*axes, "side"]

    def value(self, grid: Grid, cell: int | None, side: int | None) -> float:
        """Return the mean over the lender's parts that overlap one of ours, or else are nearest."""
        is_chosen = np.ones(len(self.values), np.bool_)
        if side is not None and self.sides is not None and np.any(self.sides == side):
            is_chosen = self.sides == side
        ours = zip(grid.axes, grid.split(np.array([cell or 0]))[1], strict=True)
        by_name = {axis.name: (axis, int(at[0])) for axis, at in ours if cell is not None}
        for axis, bins in zip(self.grid.axes, self.grid.split(self.cells)[1], strict=True):
            if axis.name in by_name:
                overlapping = is_chosen & _overlaps(axis, *by_name[axis.name])[bins]
                is_chosen = overlapping if overlapping.any() else is_chosen
        return float(np.average(self.values[is_chosen], weights=self.rows[is_chosen]))


def _is_alike(name: str, condition: Any, ours: Parting) -> bool:
    """Say whether a lender's subsample is ours. A list of ids is known only by its name."""
    if ours.condition is None or not isinstance(condition, str):
        return name == ours.subsample
    return "".join(condition.casefold().split()) == "".join(ours.condition.casefold().split())


def _overlaps(theirs: Axis, ours: Axis, at: int) -> Bools:
    """Return which of their bins have anything in common with one of ours."""
    if isinstance(theirs, Bins) and isinstance(ours, Bins):
        edges = np.array([-np.inf, *theirs.edges[1:-1], np.inf])
        return (edges[:-1] < ours.edges[at + 1]) & (edges[1:] > ours.edges[at])
    if isinstance(theirs, Categories) and isinstance(ours, Categories):
        return np.array([value == ours.values[at] for value in theirs.values])
    return np.ones(len(theirs), np.bool_)
