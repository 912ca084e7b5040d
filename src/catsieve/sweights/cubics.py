"""Functions of the observable as tables, so that a row costs the same whatever the shapes.

Each function is a cubic in each of many cells. In a cell where that misses, as at a kink or a step,
the functions themselves are used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsieve.arrays import Bools, Floats, read_only

_CELLS = 4_096
_TOLERANCE = 5e-10
_NOISE = 100  # times that, which moves a fit of ten billion rows by 0.005σ at most
_PROBES = np.linspace(0, 1, 13)  # within a cell
_KNOTS = [0, 3, 9, 12]  # the probes that a cubic passes through


@dataclass(frozen=True)
class Cubics:
    exact: Callable[[Floats], Floats]  # gives functions by rows
    low: float
    scale: float  # cells in a unit of the observable
    coefficients: Floats  # cells by functions by powers; 0 in a rough cell
    is_rough: Bools

    @classmethod
    def of(
        cls, exact: Callable[[Floats], Floats], low: float, high: float, noisy: slice = slice(0)
    ) -> Self:
        """Table some functions. The `noisy` ones may be differences, and so miss by more."""
        scale = _CELLS / (high - low)
        x = np.minimum(low + (np.arange(_CELLS)[:, None] + _PROBES) / scale, high)
        values = exact(x.ravel()).reshape(-1, *x.shape)
        powers = np.vander(_PROBES, 4, increasing=True)
        with np.errstate(all="ignore"):
            cubics = np.einsum("pk,fck->cfp", np.linalg.inv(powers[_KNOTS]), values[..., _KNOTS])
            misses = np.abs(np.einsum("kp,cfp->fck", powers, cubics) - values)
            misses[noisy] /= _NOISE
            usual = np.nan_to_num(np.abs(values), posinf=0).mean(axis=(1, 2), keepdims=True)
            is_rough = ~np.all(misses <= _TOLERANCE * np.minimum(usual, 10), axis=(0, 2))
        cubics[is_rough] = 0
        return cls(exact, low, scale, np.ascontiguousarray(cubics), is_rough)

    def __call__(self, x: Floats) -> Floats:
        from catsieve.sweights import kernels

        values = np.empty((self.coefficients.shape[1], len(x)))
        kernels.evaluate(read_only(x), self.low, self.scale, self.coefficients, values)
        if self.is_rough.any() and len(rough := np.flatnonzero(~values.any(axis=0))):
            values[:, rough] = self.exact(x[rough])
        return values

    def sums(self, x: Floats, u: Floats | None) -> tuple[Floats, Bools]:
        """Return each function's Σ u F(x) over the smooth cells, and which rows are in none."""
        from catsieve.sweights import kernels

        powers = np.zeros((_CELLS, 4))
        rough = np.empty(len(x), np.bool_)
        amounts = read_only(np.empty(0) if u is None else u)
        kernels.add_powers(
            read_only(x), amounts, self.low, self.scale, self.is_rough, powers, rough
        )
        return np.einsum("cfp,cp->f", self.coefficients, powers), rough
