"""A map's sums from the bins that its fits were made on, which saves going over the rows again.

That serves if each cell is made of whole parts, and the weight is one `sw_` column as it is.
"""

from collections.abc import Mapping

import numpy as np

from catsieve.arrays import Ints
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.sparse import Cube
from catsieve.efficiency import fit_errors
from catsieve.efficiency.fitting import MapFit
from catsieve.fit.binned_fit import merge_for
from catsieve.fit.shapes.base import BINS
from catsieve.fit.sides import Part
from catsieve.functions.points import cell_points
from catsieve.selection import shards
from catsieve.selection.columns import WEIGHT_SUMS, stored_names
from catsieve.sweights.influence import RowTerms
from catsieve.sweights.loadings import Loadings
from catsieve.sweights.weighting import Weighting

_BINS_IN_A_WIDTH = 32  # that are used
_FEWEST_IN_A_WIDTH = 4  # that will do


def is_made_of_parts(grid: Grid, of_parts: Grid) -> bool:
    """Say whether each cell of a map is made of whole cells of its fits."""
    fitted = {axis.name: axis for axis in of_parts.axes}
    for axis in grid.axes:
        other = fitted.get(axis.name)
        is_finer = (
            isinstance(axis, Bins) and isinstance(other, Bins) and {*other.edges} >= {*axis.edges}
        )
        if not (is_finer or other == axis):
            return False
    return grid.sky is None


def are_fine_enough(fit: MapFit) -> bool:
    return all(
        len(sample.binned.ranges) == 1
        and merge_for(sample.model, free, _FEWEST_IN_A_WIDTH) >= BINS // sample.binned.bins
        for _, sample, free in fit.linked.maximum.each()
    )


def cubes(
    grid: Grid, fits: Mapping[str, MapFit], weightings: Mapping[str, Weighting]
) -> dict[str, Cube]:
    """Return the counts and the loadings, by the folder that each goes to."""
    sums = {}
    loadings = {}
    for name, fit in fits.items():
        cells = cell_points(fit.grid, np.arange(fit.grid.size)).keys(grid)
        by_side, loadings[name] = _of_subsample(fit, weightings[name], cells, grid.size)
        (failed, passed), (failed_squares, passed_squares), rows = by_side
        names = stored_names(name, weighted=True)
        amounts = (rows[1].astype(np.int64), passed, failed, passed_squares, failed_squares)
        sums["n"] = rows.sum(axis=0).astype(np.int64)
        sums |= {names[kind]: own for kind, own in zip(("k", *WEIGHT_SUMS), amounts, strict=True)}
    keys = np.flatnonzero(sums["n"])
    counts = Cube(keys, {name: own[keys] for name, own in sums.items()})
    return {shards.FOLDER: counts, fit_errors.FOLDER: fit_errors.as_cube(loadings)}


def _of_subsample(
    fit: MapFit, weighting: Weighting, cells: Ints, size: int
) -> tuple[np.ndarray, list[Loadings]]:
    """Return Σw, Σw² and the rows, each as sides by cells, and the loadings of `SIDES`."""
    influence = weighting.influence
    (component,) = influence.components
    sums = np.zeros((3, 2, size))
    loadings = [[influence.layout.nothing()] for _ in range(2)]
    for number, sample, free in fit.linked.maximum.each():
        part = Part.numbered(number)
        cell = cells[part.cell]
        merge = merge_for(sample.model, free, _BINS_IN_A_WIDTH)
        rows = sample.binned.points(merge)
        squares = sample.binned.squares(merge)
        # The two kinds of point go together, each with no share in the other's sums.
        x = np.append(rows.x, squares.x)
        u = np.append(rows.weights, 0 * squares.weights)
        u_squared = np.append(0 * rows.weights, squares.weights)
        terms = RowTerms.at(weighting.supplier.weighers.parts[number], x)
        weights = terms.weights[component]
        sums[:, part.side, cell] += (
            np.sum(u * weights),
            np.sum(u_squared * weights**2),
            sample.binned.rows,
        )
        everything = [(number, slice(None), terms)]
        places = [np.full(len(x), cell)]
        loadings[part.side] += influence.loadings(
            list(everything), u[None], u_squared * weights, places
        )
    return sums, [Loadings.total(own) for own in reversed(loadings)]
