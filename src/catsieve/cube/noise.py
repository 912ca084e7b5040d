"""Random numbers that depend on what they are for, and not on what else is drawn with them.

Each is a hash of a seed, a cell or another item, and the number of the draw. So a seed names one
draw of a whole function, whichever of its cells are asked for.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from catsieve.arrays import Floats, Ints


@dataclass(frozen=True)
class Noise:
    """Arrays are items by draws."""

    key: int  # of 63 bits
    draws: int

    @classmethod
    def seeded(cls, seed: Any, draws: int) -> Self:
        """Take anything that `numpy.random.default_rng` does."""
        return cls(int(np.random.default_rng(seed).integers(2**63)), draws)

    def of(self, purpose: str) -> Self:
        """Return noise that is independent of this, and of that for any other purpose."""
        digest = hashlib.blake2b(f"{self.key} {purpose}".encode(), digest_size=8).digest()
        return replace(self, key=int.from_bytes(digest) >> 1)

    def uniform(self, items: Ints) -> Floats:
        from catsieve.cube import noise_loops

        numbers = np.empty((len(items), self.draws))
        noise_loops.uniform(self.key, np.array(items, np.int64), numbers)
        return numbers

    def normal(self, items: Ints) -> Floats:
        from scipy.special import ndtri

        return ndtri(self.uniform(items))

    def beta(self, items: Ints, alpha: Floats, beta: Floats) -> Floats:
        """Take shapes that broadcast to items by draws. Where one is NaN, so is the number."""
        from catsieve.cube import noise_loops

        numbers = np.empty((len(items), self.draws))
        alpha, beta = (np.broadcast_to(shape, numbers.shape) for shape in (alpha, beta))
        is_known = (alpha > 0) & (beta > 0)
        alpha, beta = (np.where(is_known, shape, 1.0) for shape in (alpha, beta))
        noise_loops.beta(self.key, np.array(items, np.int64), alpha, beta, numbers)
        return np.where(is_known, numbers, np.nan)
