"""The Kolmogorov-Smirnov distance between two weighted samples, from histograms alone.

Floats become integers of the same order. Each pass over the rows splits those bins in which the
largest gap could still hide, until none could hide more than the tolerance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from catsieve.stats.arrays import Floats

Keys = NDArray[np.int64]

TOLERANCE = 5e-5
_BINS = 1 << 16  # added by one pass
_SEGMENTS = 256  # of the random walks that give a p-value
_DRAWS = 4_000
_LARGEST = np.iinfo(np.int64).max


def to_keys(x: Floats) -> Keys:
    bits = (x + 0.0).view(np.int64)  # −0 is 0
    return np.where(bits < 0, bits ^ _LARGEST, bits)


def from_keys(keys: Keys) -> Floats:
    return np.where(keys < 0, keys ^ _LARGEST, keys).view(np.float64)


def first_edges() -> Keys:
    """Return bins for any floats: four to each power of two."""
    return np.arange(-(1 << 13), 1 << 13) << 50


class Tally:
    """One sample's rows in bins that start at `edges`."""

    def __init__(self, edges: Keys) -> None:
        self._edges = edges
        self.sums = np.zeros((4, len(edges)))  # rows, Σw where w > 0, Σ−w where w < 0, Σw²
        self.extremes = np.full((2, len(edges)), ~_LARGEST)  # the greatest of ~key and of key

    def add(self, x: Floats, w: Floats) -> None:
        keys = to_keys(x)
        bins = np.searchsorted(self._edges, keys, side="right") - 1
        for sums, amount in zip(
            self.sums, (np.ones(len(w)), np.maximum(w, 0), np.maximum(-w, 0), w * w), strict=True
        ):
            np.add.at(sums, bins, amount)
        for extremes, own in zip(self.extremes, (~keys, keys), strict=True):
            np.maximum.at(extremes, bins, own)


@dataclass(frozen=True)
class Comparison:
    """The bins that either sample occupies."""

    least: Keys
    greatest: Keys
    rows: Floats
    plus: Floats  # samples by bins, as shares of each sample's Σw
    minus: Floats
    squares: Floats

    @classmethod
    def of(cls, sums: Floats, extremes: Keys) -> "Comparison":
        """Take the `sums` and `extremes` of two tallies, stacked."""
        occupied = sums[:, 0].sum(axis=0) > 0
        rows, plus, minus, squares = np.moveaxis(sums[:, :, occupied], 1, 0)
        least, greatest = extremes.max(axis=0)[:, occupied]
        total = (plus - minus).sum(axis=1, keepdims=True)
        return cls(
            ~least, greatest, rows.sum(axis=0), plus / total, minus / total, squares / total**2
        )

    @property
    def cdfs(self) -> Floats:
        """Each sample's CDF at the greatest value of each bin."""
        return np.cumsum(self.plus - self.minus, axis=1)

    @property
    def distance(self) -> float:
        return float(np.abs(self.cdfs[0] - self.cdfs[1]).max())

    def finer_edges(self) -> Keys | None:
        """Return the bins for another pass, or None if the distance is known well enough."""
        before = np.concatenate([[0], (self.cdfs[0] - self.cdfs[1])[:-1]])
        rise, fall = self.plus[0] + self.minus[1], self.plus[1] + self.minus[0]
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

    def segments(self) -> Keys:
        """Return the last bin of each of a few hundred runs of similar weight."""
        size = (
            self.squares.sum(axis=0) / self.squares.sum()
            + (self.plus + self.minus).sum(axis=0) / (self.plus + self.minus).sum()
        )
        marks = np.cumsum(size) * (_SEGMENTS / 2) // 1
        heavy = size > 2 / _SEGMENTS  # a value that many rows share stays on its own
        return np.flatnonzero(np.append((np.diff(marks) > 0) | heavy[:-1] | heavy[1:], True))

    def p_value(self) -> float:
        """Return the chance of this distance or more between samples of one distribution.

        A bin's Σw scatters by the root of its Σw², whatever the weights depend on, so the gap is
        simulated as a random walk with those steps, tied down by each sample's normalisation.
        """
        last = self.segments()
        first = np.concatenate([[0], last[:-1] + 1])
        steps = np.add.reduceat(self.squares.sum(axis=0), first)
        noise = self.squares.sum(axis=1)
        common = (self.cdfs[:, last] * noise[::-1, None]).sum(axis=0) / noise.sum()
        rng = np.random.default_rng(0)
        walks = np.cumsum(
            rng.standard_normal((_DRAWS, len(last)), np.float32) * np.sqrt(steps), axis=1
        )
        ends = np.abs(walks - common * walks[:, -1:])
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
        below = np.cumsum(steps)
        widest = np.max(below * (1 - common) ** 2 + (below[-1] - below) * common**2)
        return float(min(2 * np.exp(-(self.distance**2) / (2 * widest)), 5 / _DRAWS))
