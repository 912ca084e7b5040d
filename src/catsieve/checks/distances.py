"""The Kolmogorov-Smirnov distance between two weighted samples, from histograms alone.

Floats become integers of the same order. Each pass over the rows splits those bins in which the
largest gap could still hide, until none could hide more than the tolerance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints

TOLERANCE = 5e-5
_BINS = 1 << 16  # added by one pass
_SEGMENTS = 256  # of the random walks that give a p-value
_DRAWS = 4_000
_LARGEST = np.iinfo(np.int64).max


def to_keys(x: Floats) -> Ints:
    bits = (x + 0.0).view(np.int64)  # −0 is 0
    return np.where(bits < 0, bits ^ _LARGEST, bits)


def from_keys(keys: Ints) -> Floats:
    return np.where(keys < 0, keys ^ _LARGEST, keys).view(np.float64)


def first_edges() -> Ints:
    """Return bins for any floats: four to each power of two."""
    return np.arange(-(1 << 13), 1 << 13) << 50


@dataclass(frozen=True)
class KeyBins:
    """One sample's rows, in bins of their keys."""

    rows: Ints
    plus: Floats  # Σw where w > 0
    minus: Floats  # Σ−w where w < 0
    squares: Floats  # Σw²
    least: Ints  # of the keys
    greatest: Ints

    @classmethod
    def empty(cls, count: int) -> Self:
        plus, minus, squares = np.zeros((3, count))
        least = np.full(count, _LARGEST)
        greatest = np.full(count, ~_LARGEST)
        return cls(np.zeros(count, np.int64), plus, minus, squares, least, greatest)

    def add(self, edges: Ints, x: Floats, w: Floats, squares: Floats) -> None:
        """Add rows to the bins that start at `edges`."""
        keys = to_keys(x)
        bins = np.searchsorted(edges, keys, side="right") - 1
        np.add.at(self.rows, bins, 1)
        np.add.at(self.plus, bins, np.maximum(w, 0))
        np.add.at(self.minus, bins, np.maximum(-w, 0))
        np.add.at(self.squares, bins, squares)
        np.minimum.at(self.least, bins, keys)
        np.maximum.at(self.greatest, bins, keys)

    def __add__(self, other: "KeyBins") -> "KeyBins":
        return KeyBins(
            self.rows + other.rows,
            self.plus + other.plus,
            self.minus + other.minus,
            self.squares + other.squares,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )


@dataclass(frozen=True)
class Comparison:
    """The bins that either sample occupies."""

    least: Ints
    greatest: Ints
    rows: Ints
    plus: Floats  # samples by bins, as shares of each sample's Σw
    minus: Floats
    squares: Floats

    @classmethod
    def of(cls, sample: KeyBins, reference: KeyBins) -> Self:
        both = sample + reference
        occupied = both.rows > 0
        plus = np.array([sample.plus[occupied], reference.plus[occupied]])
        minus = np.array([sample.minus[occupied], reference.minus[occupied]])
        squares = np.array([sample.squares[occupied], reference.squares[occupied]])
        total = (plus - minus).sum(axis=1, keepdims=True)
        return cls(
            both.least[occupied],
            both.greatest[occupied],
            both.rows[occupied],
            plus / total,
            minus / total,
            squares / total**2,
        )

    @property
    def cdfs(self) -> Floats:
        """Each sample's CDF at the greatest value of each bin."""
        return np.cumsum(self.plus - self.minus, axis=1)

    @property
    def distance(self) -> float:
        return float(np.abs(self.cdfs[0] - self.cdfs[1]).max())

    def finer_edges(self) -> Ints | None:
        """Return the bins for another pass, or None if the distance is known well enough."""
        before = np.concatenate([[0], (self.cdfs[0] - self.cdfs[1])[:-1]])
        rise = self.plus[0] + self.minus[1]
        fall = self.plus[1] + self.minus[0]
        hidden = np.maximum(before + rise, fall - before) > self.distance + TOLERANCE
        variance = self.squares.sum(axis=0)
        # The p-value needs the shape of the CDFs too.
        coarse = (variance > variance.sum() / _SEGMENTS) | (
            rise + fall > np.sum(rise + fall) / _SEGMENTS
        )
        split = np.flatnonzero((hidden | coarse) & (self.greatest > self.least))
        if not len(split):
            return None
        parts = np.maximum(
            np.minimum(8 * self.rows[split], _BINS * self.rows[split] / self.rows[split].sum()), 4
        ).astype(np.int64)
        steps = (self.greatest[split] - self.least[split]) // parts + 1
        within = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
        edges = np.repeat(self.least[split], parts) + within * np.repeat(steps, parts)
        return np.union1d(self.least, np.minimum(edges, np.repeat(self.greatest[split], parts)))

    def segments(self) -> Ints:
        """Return the last bin of each of a few hundred runs of similar weight."""
        size = (
            self.squares.sum(axis=0) / self.squares.sum()
            + (self.plus + self.minus).sum(axis=0) / (self.plus + self.minus).sum()
        )
        marks = np.cumsum(size) * (_SEGMENTS / 2) // 1
        heavy = size > 2 / _SEGMENTS  # a value that many rows share stays on its own
        return np.flatnonzero(np.append((np.diff(marks) > 0) | heavy[:-1] | heavy[1:], True))

    def segment_edges(self) -> Ints:
        """Return the least key of each of the `segments`."""
        return self.least[np.concatenate([[0], self.segments()[:-1] + 1])]

    def p_value(self, from_fit: Floats | float = 0.0) -> float:
        """Return the chance of this distance or more between samples of one distribution.

        A bin's Σw scatters by the root of its Σw², whatever the weights depend on, so the gap is
        simulated as a random walk with those steps, tied down by each sample's normalisation.
        `from_fit` is what a fit of the weights adds to the covariance of the steps.
        """
        from scipy.special import exprel

        last = self.segments()
        first = np.concatenate([[0], last[:-1] + 1])
        steps = np.add.reduceat(self.squares.sum(axis=0), first)
        variances = self.squares.sum(axis=1)
        common = (self.cdfs[:, last] * variances[::-1, None]).sum(axis=0) / variances.sum()
        rng = np.random.default_rng(0)
        values, vectors = np.linalg.eigh(np.diag(steps) + from_fit)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        gaps = np.cumsum(root, axis=1)
        noise = rng.standard_normal((_DRAWS, len(last)), np.float32)
        totals = noise @ gaps[:, -1:]
        gaps -= common * gaps[:, -1:]
        # A sum of weights that came out too small enlarges the gap, as it divides it.
        ends = np.abs(noise @ gaps) * exprel(-totals)
        # Within a run the walk is a Brownian bridge, which few rows follow less far (Siegmund).
        starts = np.pad(ends[:, :-1], ((0, 0), (1, 0)))
        smooth = steps * (self.greatest[last] > self.least[first])
        reach = np.sqrt(
            (ends - starts) ** 2 + 2 * smooth * rng.standard_exponential(ends.shape, np.float32)
        )
        peaks = (starts + ends + reach) / 2 - 0.5826 * np.sqrt(
            smooth / np.add.reduceat(self.rows, first)
        )
        beyond = np.sum(np.maximum(peaks, ends).max(axis=1) >= self.distance - 1e-12)
        if beyond >= 5:
            return float(beyond / _DRAWS)
        widest = np.max(np.sum(gaps**2, axis=0))
        return float(min(2 * np.exp(-(self.distance**2) / (2 * widest)), 5 / _DRAWS))
