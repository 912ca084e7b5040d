"""Templates: histograms of another catalog, which follow the parts of a fit where they can."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catsieve.analysis.base import Binding, FirstScan
from catsieve.arrays import Floats, sum_by
from catsieve.binding.binder import Binder, number
from catsieve.catalog.catalog import Catalog
from catsieve.cube.axes import Bins, even_edges
from catsieve.engine.engine import Engine
from catsieve.engine.reduction import Partial
from catsieve.errors import FitError
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values
from catsieve.fit.spec import TEMPLATE_BINS, Curve, Piece
from catsieve.spec.base import Keys
from catsieve.sweights.fit_passes import OverUsedRows
from catsieve.sweights.observable import Observable
from catsieve.sweights.split import Parting, Split

# The effective rows for each bin up to which a template is filled from a wider one.
_ROWS_OF_A_SIDE = 1
_ROWS_OF_A_PART = 4


@dataclass(frozen=True)
class TemplateSums(Partial):
    """Each is parts by bins."""

    weights: Floats
    squares: Floats


@dataclass(frozen=True)
class Histogramming(OverUsedRows[TemplateSums]):
    """Sums the weights of another catalog in bins of the observable."""

    bins: Bins

    partial_type = TemplateSums

    @property
    def key(self) -> Hashable:
        return "template", self.observable.signature, self.bins

    def zero(self) -> TemplateSums:
        return TemplateSums(*np.zeros((2, self.observable.part_count, len(self.bins))))

    def add(self, sums: TemplateSums, rows: Rows) -> TemplateSums:
        used = self.observable.select(rows)
        count = len(self.bins)
        # The range is closed, so its upper end, which is `OUTSIDE` the bins, joins the last.
        places = self.bins.locate(Values(used.x)) % count
        places = places if used.parts is None else places + used.parts * count
        for total, amounts in ((sums.weights, used.weights), (sums.squares, used.squares)):
            total += sum_by(places, amounts, total.size).reshape(total.shape)
        return sums

    def merge(self, left: TemplateSums, right: TemplateSums) -> TemplateSums:
        return TemplateSums(left.weights + right.weights, left.squares + right.squares)


@dataclass(frozen=True)
class _Shares:
    """Each bin's share of a template, and that share's variance."""

    values: Floats
    variances: Floats
    source: str

    def filling(self, weights: Floats, squares: Floats, least: float, source: str) -> "_Shares":
        """Return the shares of some rows, with these making up for what they lack of `least`."""
        total = weights.sum()
        if total <= 0:
            return self
        rows = total**2 / squares.sum()
        own = min(rows / least, 1)
        values = own * weights / total + (1 - own) * self.values
        variances = own**2 * squares / total**2 + (1 - own) * np.abs(self.values) / least
        return _Shares(values, variances, source)


@dataclass(frozen=True)
class Templates:
    """One component's, in all the parts."""

    name: str
    bins: Bins
    pooled: TemplateSums
    by_part: TemplateSums | None
    parting: Parting  # of the fit
    followed: Parting  # what the template's catalog has of that

    def lacks(self, side: int) -> bool:
        """Say whether it was to follow the sides, but has no rows on this one."""
        if self.by_part is None or not self.followed.subsample:
            return False
        return not self.by_part.weights.reshape(-1, 2, len(self.bins))[:, side].any()

    def curve(self, cell: int | None, side: int | None) -> Curve:
        """Return that of a part, or with None that of all the cells or both sides."""
        (weights,), (squares,) = vars(self.pooled).values()
        total = weights.sum()
        shares = _Shares(weights / total, squares / total**2, self.name)
        if self.by_part is None:
            return self._steps(shares)
        grid = self.followed.grid
        count = len(self.bins)
        sums = np.reshape([self.by_part.weights, self.by_part.squares], (2, grid.size, -1, count))
        label = self.name
        if side is not None and self.followed.subsample:
            label = f"{label}, side {side}"
            sums = sums[:, :, side : side + 1]
            weights, squares = sums.sum(axis=(1, 2))
            shares = shares.filling(weights, squares, _ROWS_OF_A_SIDE * count, label)
        if cell is not None and grid.axes:
            own_cell = self.parting.cell_within(grid, cell)
            weights, squares = sums[:, own_cell].sum(axis=1)
            label = f"{label}, cell {own_cell}"
            shares = shares.filling(weights, squares, _ROWS_OF_A_PART * count, label)
        return self._steps(shares)

    def _steps(self, shares: _Shares) -> Curve:
        corners = np.repeat(self.bins.edges, 2)[1:-1]
        heights = np.repeat(_without_negatives(shares.values), 2)
        errors = np.sqrt(shares.variances)
        return Curve(corners.tolist(), heights.tolist(), errors.tolist(), shares.source)


def _without_negatives(shares: Floats) -> Floats:
    """Fill each negative bin from its neighbours. Setting it to 0 would add to the tails."""
    from scipy.optimize import isotonic_regression

    if shares.min() >= 0:
        return shares
    below = np.clip(isotonic_regression(np.cumsum(shares)[:-1]).x, 0, 1)
    return np.diff(below, prepend=0, append=1)


@dataclass(frozen=True)
class BoundTemplate:
    name: str
    catalog: Catalog
    pooled: Histogramming
    by_part: Histogramming | None
    parting: Parting
    followed: Parting

    @classmethod
    def of(
        cls, piece: Piece, span: tuple[float, float], binding: Binding, keys: Keys, parting: Parting
    ) -> Self:
        given = piece.component
        binder = binding.binder
        catalog = binder.find(given.catalog or (), given.read, keys)
        other = binder.on(catalog, binding.columns)
        text = given.observable or piece.observable
        value = other.expression(text, (*keys, "observable"), number)
        if text == piece.observable and binder.knows(text):
            with binder.document.at(*keys):
                binder.refuse_other_units(binder.scope.parse(text), other, value)
        where = other.where(given.where, (*keys, "where"))
        weight = other.weight(given.weight, (*keys, "weight"))
        observable = Observable(where, value, *span, weight)
        bins = Bins("", even_edges(*span, given.bins or TEMPLATE_BINS))

        followed = Parting() if given.pooled else parting.known_to(other)
        by_part = None
        if followed.grid.axes or followed.subsample:
            split = _split(binder, other, followed, keys)
            by_part = Histogramming(replace(observable, split=split), bins)
        name = " ".join(map(str, keys))
        return cls(name, catalog, Histogramming(observable, bins), by_part, parting, followed)

    @property
    def scans(self) -> list[FirstScan]:
        return [FirstScan(self.catalog, each) for each in (self.pooled, self.by_part) if each]

    @property
    def expressions(self) -> list[Expression | None]:
        return [used for scan in self.scans for used in scan.reduction.expressions]

    def scanned(self, engine: Engine, piece: str) -> Templates:
        reductions = [scan.reduction for scan in self.scans]
        totals = engine.scan(f"Binning {piece}", reductions, self.catalog.chunks)
        pooled = totals[self.pooled]
        if pooled.weights.sum() <= 0:
            raise FitError(
                f'the template of "{piece}" has no row in the range, or its weights sum to zero '
                "or less."
            )
        by_part = totals[self.by_part] if self.by_part else None
        return Templates(self.name, self.pooled.bins, pooled, by_part, self.parting, self.followed)


def _split(binder: Binder, other: Binder, followed: Parting, keys: Keys) -> Split:
    variables = []
    for axis in followed.grid.axes:
        variables.append(other.column(axis.name, keys, axis.check))
        with binder.document.at(*keys):
            binder.refuse_other_units(binder.scope.resolve(axis.name), other, variables[-1])
    return Split(followed.grid, tuple(variables), other.where(followed.condition, keys))
