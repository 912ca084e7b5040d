"""Adding the counts of two catalogs that share no row."""

from collections.abc import Set

from catsieve.catalog.units import conflict
from catsieve.cube.sharded import DerivedCube
from catsieve.errors import JobError
from catsieve.selection import regrid
from catsieve.selection.cellmap import CellMap
from catsieve.selection.estimators import Estimator, FixedPrior


def added(first: CellMap, second: CellMap) -> CellMap:
    _refuse_unlike(first, second)
    terms = [cells.term(regrid.same_bins(first.grid)) for cells in (first, second)]
    if _method(first.estimator) != _method(second.estimator):
        raise JobError("the two differ in their prior or weighting. Use `with_prior` on one.")
    if _overlap(first.origins, second.origins):
        raise JobError("the two count rows of the same file, which would be counted twice.")
    return CellMap(
        first.name,
        first.estimator.on(DerivedCube(first.grid, terms)),
        first.counts and second.counts and first.counts + second.counts,
        second.units | first.units,
        first.origins | second.origins,
    )


def _method(estimator: Estimator) -> object:
    return (
        (estimator.alpha, estimator.beta) if isinstance(estimator, FixedPrior) else type(estimator)
    )


def _refuse_unlike(first: CellMap, second: CellMap) -> None:
    if first.grid != second.grid:
        raise JobError(
            f"the grids differ, in frame, order or edges: ({first.grid}) and ({second.grid})."
        )
    for name in first.units.keys() & second.units.keys():
        if conflict(ours := first.units[name], theirs := second.units[name]):
            raise JobError(f'"{name}" is in {ours} in one, and {theirs} in the other.')


def _overlap(first: Set[tuple[str, str | None]], second: Set[tuple[str, str | None]]) -> bool:
    """Say whether two sets of files, each with its cut, surely share rows."""
    return bool(first & second) or any(
        {path for path, cut in whole if cut is None} & {path for path, _ in rest}
        for whole, rest in ((first, second), (second, first))
    )
