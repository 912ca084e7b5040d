"""The sPlots: each component's sum of weights in the bins of a variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints, sum_by
from catsieve.cube.axes import Axis
from catsieve.cube.codes import MISSING
from catsieve.engine.reduction import Tally
from catsieve.expression.candidates import pairs_of
from catsieve.expression.tree import Expression, Rows
from catsieve.fit.moments import bins_of
from catsieve.sweights.fitting import FittedWeights
from catsieve.sweights.influence import Influence, RowTerms, terms_by_part
from catsieve.sweights.loadings import Loadings
from catsieve.sweights.record import HistogramRecord
from catsieve.sweights.supplier import WeightSupplier

_CELLS_IN_A_WIDTH = 20
_FEWEST_CELLS = 512
_MOST_CELLS = 400_000


@dataclass(frozen=True)
class BinnedVariable:
    axis: Axis
    variable: Expression

    def bins(self, rows: Rows) -> Ints:
        if (values := rows[self.variable]).data is None:
            return np.full(rows.length, MISSING)
        return self.axis.locate(values).astype(np.int64, copy=False)


@dataclass(frozen=True)
class HistogramSums:
    """Each is first by component."""

    contents: Floats  # Σ u w
    squares: Floats  # Σ u² w²
    loadings: list[Loadings]
    pairs: Loadings  # Σ u w u′ w′ over two candidates of an event, by the bins of both

    def __add__(self, other: "HistogramSums") -> "HistogramSums":
        loadings = [
            ours + theirs for ours, theirs in zip(self.loadings, other.loadings, strict=True)
        ]
        contents = self.contents + other.contents
        return HistogramSums(
            contents, self.squares + other.squares, loadings, self.pairs + other.pairs
        )


def _pair_sums(
    pairs: tuple[Ints, Ints] | None, bins: Ints, amounts: Floats, count: int
) -> Loadings:
    if pairs is None:
        return _no_pairs(len(amounts))
    first, second = (places[(bins[pairs[0]] >= 0) & (bins[pairs[1]] >= 0)] for places in pairs)
    keys = bins[first] * count + bins[second]
    return Loadings.total([Loadings(keys, amounts[:, first] * amounts[:, second])])


def _no_pairs(components: int) -> Loadings:
    return Loadings(np.empty(0, np.int64), np.empty((components, 0)))


@dataclass(frozen=True)
class Histograms:
    variables: Sequence[BinnedVariable]
    supplier: WeightSupplier
    influences: Sequence[Influence]  # by component

    @classmethod
    def of(cls, variables: Sequence[BinnedVariable], fitted: FittedWeights) -> Self:
        components = range(len(fitted.supplier.columns) if variables else 0)
        return cls(variables, fitted.supplier, [Influence.of(fitted, [at]) for at in components])

    def zero(self) -> list[HistogramSums]:
        nothing = [influence.layout.nothing() for influence in self.influences]
        zeros = (np.zeros((len(nothing), len(binned.axis))) for binned in self.variables)
        return [HistogramSums(zero, zero, nothing, _no_pairs(len(nothing))) for zero in zeros]

    def start(self) -> Tally[list[HistogramSums]]:
        basis = self.supplier.weighers.first.basis
        observable = self.supplier.observable
        if self.variables and basis.is_tabled and not (observable.split or observable.is_weighted):
            widths = [peak.width for _, peak in basis.mixture.peaks(basis.values)]
            wanted = (
                _CELLS_IN_A_WIDTH * (observable.high - observable.low) / min(widths, default=np.inf)
            )
            cells = max(int(wanted), _FEWEST_CELLS)
            if cells * sum(len(binned.axis) for binned in self.variables) <= _MOST_CELLS:
                return _ByCell(self, cells)
        return _ByRow(self)

    def sums(self, rows: Rows) -> list[HistogramSums]:
        if not self.variables:
            return []
        batch = rows.supplied_by(self.supplier)
        used = rows.subset(batch.rows.used)
        u = batch.rows.weights
        noise = batch.rows.own_noise
        pairs = None if batch.rows.events is None else pairs_of(batch.rows.events)
        binnings = [binned.bins(used) for binned in self.variables]
        amounts = [column[batch.rows.used] for column in batch.columns.values()]
        terms = terms_by_part(self.supplier.weighers, batch.rows)
        by_component = [
            influence.loadings(terms, u[None], u * amount * batch.rows.noise, binnings)
            for influence, amount in zip(self.influences, amounts, strict=True)
        ]
        sums = []
        for binned, bins, *loadings in zip(self.variables, binnings, *by_component, strict=True):
            places = np.maximum(bins, -1) + 1
            count = len(binned.axis) + 1
            contents = np.array([sum_by(places, amount, count)[1:] for amount in amounts])
            squares = np.array([sum_by(places, amount**2 * noise, count)[1:] for amount in amounts])
            shared = _pair_sums(pairs, bins, np.array(amounts), len(binned.axis))
            sums.append(HistogramSums(contents, squares, loadings, shared))
        return sums

    def record(self, sums: HistogramSums) -> HistogramRecord:
        pairs = zip(self.influences, sums.loadings, strict=True)
        from_fit = [by.layout.variance(loadings, sums.squares.shape[1]) for by, loadings in pairs]
        variances = sums.squares + from_fit
        first, second = np.divmod(sums.pairs.keys, sums.squares.shape[1])
        variances[:, first[first == second]] += sums.pairs.values[:, first == second]
        errors = np.sqrt(np.maximum(variances, 0))
        return HistogramRecord(contents=sums.contents.tolist(), errors=errors.tolist())

    def covariances(self, sums: HistogramSums) -> Floats:
        """Return those between the bins, for each component."""
        count = sums.squares.shape[1]
        pairs = zip(self.influences, sums.loadings, strict=True)
        matrices = np.array([own.layout.matrix(loadings, count) for own, loadings in pairs])
        matrices[:, np.arange(count), np.arange(count)] += sums.squares
        matrices.reshape(len(matrices), -1)[:, sums.pairs.keys] += sums.pairs.values
        return matrices


class _ByRow:
    def __init__(self, histograms: Histograms) -> None:
        self._histograms = histograms
        self._sums = histograms.zero()

    def add(self, rows: Rows) -> None:
        for at, sums in enumerate(self._histograms.sums(rows)):
            self._sums[at] += sums

    def finish(self) -> list[HistogramSums]:
        return self._sums


class _ByCell:
    """For many rows with no input weights. Σw and Σw² are still summed row by row.

    For the fit's share of the errors, each row is put in the middle of a narrow cell of the
    observable.
    """

    def __init__(self, histograms: Histograms, cells: int) -> None:
        self._histograms = histograms
        self._cells = cells
        shapes = [(len(histograms.influences), len(binned.axis)) for binned in histograms.variables]
        self._sums = [(*np.zeros((2, *shape)), np.zeros((shape[1], cells))) for shape in shapes]

    def add(self, rows: Rows) -> None:
        from catsieve.sweights import kernels

        supplier = self._histograms.supplier
        batch = rows.supplied_by(supplier)
        observable = supplier.observable
        cells, _ = bins_of(batch.rows.x, observable.low, observable.high, self._cells)
        used = rows.subset(batch.rows.used)
        for binned, sums in zip(self._histograms.variables, self._sums, strict=True):
            kernels.add_to_histogram(binned.bins(used), cells, batch.weights, *sums)

    def finish(self) -> list[HistogramSums]:
        supplier = self._histograms.supplier
        done = []
        low = supplier.observable.low
        high = supplier.observable.high
        for contents, squares, rows in self._sums:
            bins, cells = np.nonzero(rows)
            terms = RowTerms.at(
                supplier.weighers.first, low + (cells + 0.5) * (high - low) / self._cells
            )
            everything = [(0, slice(None), terms)]
            counts = rows[bins, cells]
            loadings = [
                influence.loadings(list(everything), counts[None], counts * weights, [bins])[0]
                for influence, weights in zip(
                    self._histograms.influences, terms.weights, strict=True
                )
            ]
            done.append(HistogramSums(contents, squares, loadings, _no_pairs(len(loadings))))
        return done
