"""How a shape parameter may differ between the parts of a map: a linear mixed model.

Let t be a parameter, in units of a change that would alter its shape markedly. In part p,

    t_p = Σ_k X_pk β_k + e_p

The columns of X come in terms: the mean, the side, and for each axis a smooth trend, the trend's
difference between the sides, and the single bins. e is what the part has for itself. The effects of
a term are Gaussian about 0, with a spread τ that is learnt: the mode in ln τ of the marginal
likelihood, under a half-Cauchy prior (Chung et al. 2013, Psychometrika 78, 685).

So many effects that the data cannot tell from 0 shrink until the parts share the parameter. An
effect that the data do show is hardly pulled at all, however large it is. And a part with many
rows needs no help: its e is left free, so that its fit is the one that it would have alone. So is
that of an odd part, such as a crack in a detector, whose rows object to the others' shapes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from catsieve.arrays import Bools, Floats, Ints
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.fit.goodness import tail
from catsieve.fit.sides import Part

SIDE_COLUMN = 1
SIDE = ""  # what the side's term is about. No axis can have this name

# The scale of the prior on each kind of τ.
OF_THE_SIDE = 0.7
_OF_A_TREND = 0.3
_OF_A_BIN = 0.1

_OF_THE_MEAN = 3.0  # its τ, which is not learnt
_ENOUGH = 30  # a part's e has a further spread: the square of its yield in this many errors
_MOST_FREEDOM = 0.3  # of that. With more, a clear peak would tell the other side nothing
_OF_AN_ODD_PART = 1.0
_NONE = 1e-4  # a τ that leaves no freedom
_DEGREE = 3  # of a trend
_MOST_BINS = 24  # of an axis whose bins each get an effect. Beyond that, e takes their place


@dataclass(frozen=True)
class Term:
    about: str | None  # `SIDE`, or an axis. None for the mean
    columns: Floats  # parts by effects
    usual: float  # the scale of its τ
    compares_sides: bool = False


def terms_of(grid: Grid, numbers: Ints) -> Iterator[Term]:
    parts = Part.numbered(numbers)
    contrast = 0.5 - parts.side[:, None]
    yield Term(None, np.ones((len(numbers), 1)), _OF_THE_MEAN)
    yield Term(SIDE, contrast, OF_THE_SIDE, compares_sides=True)
    for axis, bins in zip(grid.axes, grid.split(parts.cell)[1], strict=True):
        occupied, places = np.unique(bins, return_inverse=True)
        count = len(occupied)
        if count < 2:
            continue
        single = np.eye(count)[places] - 1 / count
        is_ordered = isinstance(axis, Bins)
        if is_ordered:
            along = np.linspace(-1, 1, count)[places]
            degrees = np.arange(1, min(_DEGREE, count - 1) + 1)
            trend = np.polynomial.legendre.legvander(along, degrees[-1])[:, 1:] / degrees
            yield Term(axis.name, trend, _OF_A_TREND)
            yield Term(axis.name, trend * contrast, _OF_A_TREND, compares_sides=True)
        if count <= _MOST_BINS and (count > 2 or not is_ordered):
            yield Term(axis.name, single, _OF_A_BIN if is_ordered else _OF_A_TREND)


@dataclass(frozen=True)
class Solution:
    """The posterior of all t. Between parts a and b its covariance is δ D_a + B_a S B_bᵀ."""

    t: Floats  # parts by parameters
    effects: Floats  # β, parameters by columns
    own: Floats  # D
    shared: Floats  # S, in units of each effect's τ
    retained: Floats  # D H: how much of its own estimate a part keeps


@dataclass(frozen=True)
class Effects:
    """The terms of some parts, with each one's τ for each parameter."""

    terms: Sequence[Term]
    sides: Ints  # by part
    spreads: Floats  # τ, parameters by terms; 0 where a parameter has no such term
    own_spreads: Floats  # the τ of e, sides by parameters
    is_common: Bools  # which parameters are the same in all bins
    freedom: Floats | float = 0.0  # the further spread of e, parts by parameters
    is_odd: Bools | bool = False  # likewise: where e is far beyond that of the other parts
    held: tuple[int, float] | None = None  # a parameter, and the value of its side's effect

    @classmethod
    def of(cls, grid: Grid, numbers: Ints, on_both_sides: Bools, is_common: Bools) -> Self:
        terms = list(terms_of(grid, numbers))
        spreads = np.tile([term.usual for term in terms], (len(is_common), 1))
        spreads[np.outer(~on_both_sides, [term.compares_sides for term in terms])] = 0
        spreads[np.outer(is_common, [bool(term.about) for term in terms])] = 0
        is_common = is_common | (len(terms) == 2)
        own_spreads = np.tile(np.where(is_common, _NONE, _OF_A_BIN), (2, 1))
        return cls(terms, Part.numbered(numbers).side, spreads, own_spreads, is_common)

    @cached_property
    def design(self) -> Floats:
        """X."""
        return np.hstack([term.columns for term in self.terms])

    @cached_property
    def _term_of_column(self) -> Ints:
        sizes = [term.columns.shape[1] for term in self.terms]
        return np.repeat(np.arange(len(self.terms)), sizes)

    @property
    def _column_spreads(self) -> Floats:
        spreads = self.spreads[:, self._term_of_column]
        if self.held:
            spreads[self.held[0], SIDE_COLUMN] = 0
        return spreads

    @property
    def _stiffness(self) -> Floats:
        """1/τ² of e, parts by parameters."""
        return 1 / (self.own_spreads[self.sides] ** 2 + self.freedom**2)

    def freed(self, significances: Floats) -> Self:
        """Take each yield over its error, parts by the parameters of that yield's shape."""
        freedom = np.minimum((significances / _ENOUGH) ** 2, _MOST_FREEDOM)
        return replace(
            self, freedom=np.where(self.is_odd, _OF_AN_ODD_PART, freedom) * ~self.is_common
        )

    def penalty(self, t: Floats, effects: Floats) -> float:
        """Return −ln of the prior, less a constant."""
        spreads = self._column_spreads
        of_own = np.sum(self._stiffness * (t - self.design @ effects.T) ** 2)
        return float(of_own + np.sum((effects[spreads > 0] / spreads[spreads > 0]) ** 2)) / 2

    def _normal_equations(self, information: Floats, pulls: Floats) -> tuple[Floats, ...]:
        """Return D, and the information and the score of β/τ once each e is integrated out."""
        stiffness = self._stiffness
        own: Any = np.linalg.inv(information + stiffness[:, :, None] * np.eye(stiffness.shape[1]))
        passed_on = stiffness[:, :, None] * own
        spreads = self._column_spreads.ravel()
        design = self.design
        matrix = np.einsum(
            "aij,ak,al->ikjl", passed_on @ information, design, design, optimize=True
        ).reshape(len(spreads), len(spreads))
        score = (np.einsum("aij,aj->ia", passed_on, pulls) @ design).ravel()
        return own, (matrix + matrix.T) / 2 * np.outer(spreads, spreads), score * spreads

    def solve(self, information: Floats, pulls: Floats) -> Solution:
        """Take each part's likelihood as −ln L = ½ tᵀ information t − pullsᵀ t."""
        spreads = self._column_spreads
        given = np.zeros(spreads.shape)
        if self.held:
            given[self.held[0], SIDE_COLUMN] = self.held[1]
        left = pulls - np.einsum("aij,aj->ai", information, self.design @ given.T)
        own, matrix, score = self._normal_equations(information, left)
        shared: Any = np.linalg.inv(matrix + np.eye(len(matrix)))
        effects = given + (shared @ score).reshape(spreads.shape) * spreads
        centres = self.design @ effects.T
        t = np.einsum("aij,aj->ai", own, pulls + self._stiffness * centres)
        return Solution(t, effects, own, shared, own @ information)

    def _by_effect(self, matrices: Floats) -> Floats:
        """Return each part's matrix times ∂(Xβ)/∂(β/τ)."""
        slopes = np.einsum("aij,ak,jk->aijk", matrices, self.design, self._column_spreads)
        return slopes.reshape(*matrices.shape[:2], self._column_spreads.size)

    def coupling(self, solution: Solution) -> Floats:
        """Return B."""
        return self._by_effect(solution.own * self._stiffness[:, None, :])

    def side_variance(self, solution: Solution, parameter: int) -> float:
        at = parameter * self.design.shape[1] + SIDE_COLUMN
        return float(solution.shared[at, at] * self.spreads[parameter, SIDE_COLUMN] ** 2)

    def with_wider_side(self, solution: Solution, parameter: int, factor: float) -> Solution:
        """Return the solution with the variance of one side effect multiplied."""
        at = parameter * self.design.shape[1] + SIDE_COLUMN
        along = solution.shared[at]
        growth = factor - 1
        return replace(
            solution, shared=solution.shared + growth * np.outer(along, along) / along[at]
        )

    def relearnt(self, solution: Solution) -> Self:
        """Return the effects after one step of each τ toward its mode."""
        of_term = np.eye(len(self.terms))[self._term_of_column]
        measured = 1 - np.diag(solution.shared).reshape(solution.effects.shape)
        usual = np.array([term.usual for term in self.terms])
        spreads = _stepped(self.spreads, solution.effects**2 @ of_term, measured @ of_term, usual)
        spreads[:, 0] = self.spreads[:, 0]

        lost = self._by_effect(solution.retained)
        to_shared = self._stiffness * np.sum(lost @ solution.shared * lost, axis=2)
        own_measured = np.diagonal(solution.retained, axis1=1, axis2=2) - to_shared
        own_squares = (solution.t - self.design @ solution.effects.T) ** 2
        of_side = np.eye(2)[self.sides].T
        learnt_share = self.own_spreads[self.sides] ** 2 * self._stiffness
        own_squares = of_side @ (own_squares * learnt_share**2)
        own_measured = of_side @ (own_measured * learnt_share)
        own = _stepped(self.own_spreads, own_squares, own_measured, _OF_A_BIN)
        return replace(self, spreads=spreads, own_spreads=np.where(self.is_common, _NONE, own))

    def tests(self, information: Floats, pulls: Floats) -> Iterator["Difference"]:
        """Yield a score test of each parameter against the side, and against each axis."""
        rigid = replace(self, own_spreads=np.full_like(self.own_spreads, _NONE), freedom=0.0)
        _, matrix, score = rigid._normal_equations(information, pulls)
        spreads = self._column_spreads
        topics = np.array([term.about for term in self.terms])[self._term_of_column]
        for topic in dict.fromkeys(topics[1:]):
            for parameter in range(len(spreads)):
                is_tested = np.zeros(spreads.shape, np.bool_)
                is_tested[parameter] = (topics == topic) & (spreads[parameter] > 0)
                if is_tested.any():
                    yield Difference(
                        parameter, topic, *_score_test(matrix, score, is_tested.ravel())
                    )


@dataclass(frozen=True)
class Difference:
    parameter: int
    about: str  # `SIDE`, or an axis
    chi2: float
    ndf: int

    @property
    def p_value(self) -> float:
        return tail(self.chi2, self.ndf) if self.ndf else 1.0


def _stepped(spreads: Floats, squares: Floats, measured: Floats, usual: Floats | float) -> Floats:
    """Return the next τ, given Σβ² and how many of those effects the data measure."""
    variances = spreads**2
    from_prior = 2 * variances / (usual**2 + variances)
    return np.sqrt((squares + variances) / np.maximum(measured + from_prior, 1e-12))


def _score_test(information: Floats, score: Floats, is_tested: Bools) -> tuple[float, int]:
    """Test some effects, while the others follow the data under their prior."""
    others = information[np.ix_(~is_tested, ~is_tested)] + np.eye(
        len(score) - is_tested.sum().item()
    )
    across = information[np.ix_(~is_tested, is_tested)]
    taken = np.linalg.solve(others, across).T
    values, vectors = np.linalg.eigh(information[np.ix_(is_tested, is_tested)] - taken @ across)
    along = vectors.T @ (score[is_tested] - taken @ score[~is_tested])
    is_measured = values > max(1e-7 * values.max(), 1e-3)
    return float(np.sum(along[is_measured] ** 2 / values[is_measured])), int(is_measured.sum())
