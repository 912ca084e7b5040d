"""The sums from which the fit's share of a bin's variance follows. `influence` derives them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Floats, Ints


@dataclass(frozen=True)
class Loadings:
    """An entry for each bin and part that have rows in common."""

    keys: Ints  # bin · parts + part, in rising order
    values: Floats  # c and z, and then c and z of the shared parameters, by entries

    @classmethod
    def total(cls, terms: Sequence["Loadings"]) -> Self:
        keys, places = np.unique(np.concatenate([t.keys for t in terms]), return_inverse=True)
        values = np.hstack([term.values for term in terms])
        return cls(keys, np.array([np.bincount(places, row, len(keys)) for row in values], float))

    def __add__(self, other: "Loadings") -> "Loadings":
        return Loadings.total([self, other])

    def at(self, keys: Ints) -> Floats:
        """Return the values at rising keys that include all of its own."""
        values = np.zeros((len(self.values), len(keys)))
        values[:, np.searchsorted(keys, self.keys)] = self.values
        return values


@dataclass(frozen=True)
class Layout:
    """How many parts a fit has, and how long its two kinds of c and z are."""

    parts: int
    own: int
    shared: int

    def __len__(self) -> int:
        return 2 * (self.own + self.shared)

    def nothing(self) -> Loadings:
        return Loadings(np.empty(0, np.int64), np.empty((len(self), 0)))

    def _pieces(self, values: Floats, bins: Ints, count: int) -> list[Floats]:
        """Return c and z by entry, and the shared c and z by bin."""
        c, z, shared = np.split(values, [self.own, 2 * self.own])
        by_bin = np.array([np.bincount(bins, row, count) for row in shared])
        return [c, z, *by_bin.reshape(2, self.shared, count)]

    def covariance(self, first: Floats, second: Floats, bins: Ints, count: int) -> Floats:
        """Return what the fit adds to the covariance of two sums in each bin.

        `first` and `second` are their values at the same entries, and `bins` has each entry's bin.
        """
        (c1, z1, shared_c1, shared_z1), (c2, z2, shared_c2, shared_z2) = (
            self._pieces(values, bins, count) for values in (first, second)
        )
        own = np.bincount(bins, np.sum(c1 * z2 + c2 * z1, axis=0), count)
        return (own + np.sum(shared_c1 * shared_z2 + shared_c2 * shared_z1, axis=0)) / 2

    def variance(self, loadings: Loadings, count: int) -> Floats:
        """Return what the fit adds to the variance of each bin."""
        return self.covariance(loadings.values, loadings.values, loadings.keys // self.parts, count)

    def matrix(self, loadings: Loadings, count: int) -> Floats:
        """Return what the fit adds to the covariance between the bins."""
        bins, parts = np.divmod(loadings.keys, self.parts)
        c, z, shared_c, shared_z = self._pieces(loadings.values, bins, count)
        product = np.einsum("sa,sb->ab", shared_c, shared_z)
        for part in np.unique(parts):
            ours = parts == part
            product[np.ix_(bins[ours], bins[ours])] += np.einsum(
                "da,db->ab", c[:, ours], z[:, ours]
            )
        return (product + product.T) / 2
