"""Adding the counts of two catalogs that share no row."""

import os
from collections.abc import Mapping
from dataclasses import replace

from catsieve.catalog.files import is_remote, without_table
from catsieve.catalog.units import conflict
from catsieve.cube.sharded import DerivedCube
from catsieve.errors import JobError
from catsieve.expression.parse import parse
from catsieve.expression.tree import Column, Expression
from catsieve.selection import regrid
from catsieve.selection.cellmap import CellMap
from catsieve.selection.estimators import Estimator, FixedPrior
from catsieve.selection.spec import SelectionSection
from catsieve.storage.record import Inputs


def added(first: CellMap, second: CellMap) -> CellMap:
    refuse_unlike(first, second)
    terms = [cells.term(regrid.same_bins(first.grid)) for cells in (first, second)]
    if _method(first.estimator) != _method(second.estimator):
        raise JobError("the two differ in their prior or weighting. Use `with_prior` on one.")
    if first.definition and second.definition and first.definition != second.definition:
        raise JobError(
            f'"{first.name}" and "{second.name}" are not defined alike, so their successes do not '
            "add. Write the subsample, and any weight, in the same way in both jobs."
        )
    if first.origins & second.origins:
        raise JobError(
            "the two read the same file, whose rows may be counted twice. To join two cuts on one "
            "catalog, run one job with `where: (one cut) OR (the other)`."
        )
    ours, theirs = first.estimator, second.estimator
    estimator = replace(
        ours.on_cube(DerivedCube(first.grid, terms)),
        doubts=[*ours.doubts, *theirs.doubts],
        within={
            name: ours.within[name] + theirs.within[name]
            for name in ours.within.keys() & theirs.within.keys()
        },
    )
    return CellMap(
        first.name,
        estimator,
        first.counts and second.counts and first.counts + second.counts,
        second.units | first.units,
        first.origins | second.origins,
        first.definition or second.definition,
        first.footprint,
    )


def _method(estimator: Estimator) -> object:
    return (
        (estimator.alpha, estimator.beta) if isinstance(estimator, FixedPrior) else type(estimator)
    )


def refuse_unlike(first: CellMap, second: CellMap) -> None:
    if first.grid != second.grid:
        raise JobError(
            f"the grids differ, in frame, order or edges: ({first.grid}) and ({second.grid})."
        )
    if first.footprint != second.footprint:
        raise JobError("the two have different footprints.")
    for name in first.units.keys() & second.units.keys():
        if conflict(ours := first.units[name], theirs := second.units[name]):
            raise JobError(f'"{name}" is in {ours} in one, and {theirs} in the other.')


def origins_of(inputs: Inputs) -> set[str]:
    """Return marks that two catalogs share if they have a file in common, by any path."""
    marks = set()
    for name, file in zip(inputs.paths, inputs.files, strict=True):
        path = without_table(name)
        marks.add(path if is_remote(path) else os.path.realpath(path))
        # A hard link, or a file that has since moved, keeps its inode, size and time.
        if inode := file.inode or (os.path.exists(path) and os.stat(path).st_ino):
            marks.add(f"{inode} {file.size} {file.modified}")
    return marks


def definition_of(section: SelectionSection, subsample: str, columns: Mapping[str, str]) -> str:
    """Return a text that is the same for subsamples which are surely alike.

    Spacing and letter case do not count. The job's `columns` are written out, but for one that
    only renames a catalog's, since that is how two catalogs are brought to the same names.
    """
    defined: dict[str, Expression] = {}

    def meaning(text: str) -> Expression:
        try:
            return parse(text, lambda name: defined.get(name.casefold(), Column(name.casefold())))
        except JobError:  # the name of a column, with signs or spaces
            return Column(text.casefold())

    for name, text in columns.items():
        if not isinstance(expression := meaning(text), Column):
            defined[name.casefold()] = expression
    given = section.subsamples[subsample]
    success = meaning(given).signature if isinstance(given, str) else f"{given.ids} {given.column}"
    return f"{success} {section.weight and meaning(section.weight).signature}"
