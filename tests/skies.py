"""Made-up skies with a known rate in every cell."""

import healpy
import numpy as np
from scipy.special import expit

from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.selection.cellmap import CellMap
from catsieve.selection.estimators import bayesian
from catsieve.selection.function import SelectionFunction

RATES = {
    "smooth": lambda x, y, z, g: expit(-3 * g + 1.2 * z + 0.8 * x * y),
    "faint limit": lambda x, y, z, g: 0.95 * expit(-10 * (g - 0.2 * z - 0.1 * x)),
    "striped": lambda x, y, z, g: expit(-2 * g + 1.5 * np.sin(12 * z + 3 * x)),
    "sharp-edged": lambda x, y, z, g: (
        np.where((abs(z) < 0.3) | (x > 0.7), 0.15, 0.9) * expit(2 - 3 * g)
    ),
    "rough at one end": lambda x, y, z, g: expit(2 * (g > 0) * np.sin(40 * x) * np.cos(50 * z) + z),
}


class Split(ShardedCube):
    def __init__(self, grid, cube, pixels):
        super().__init__(grid, [pixel * grid.bins for pixel in pixels])
        self.whole = cube

    def load(self, index):
        return self.whole.between(*self.bounds[index : index + 2])


def counted(grid, n, k, pixels=(0,)):
    keys = np.flatnonzero(n)
    cube = Split(grid, Cube(keys, {"n": n[keys], "k": k[keys]}), pixels)
    return SelectionFunction(CellMap("s", bayesian(cube, {"n": "n", "k": "k"}, (1, 1))))


def sky(kind, density, order=4, bins=10, seed=0):
    """Return the grid, and n, k and the true rate of each cell."""
    x, y, z = (v[:, None] for v in healpy.pix2vec(2**order, np.arange(12 * 4**order), nest=True))
    rate = RATES[kind](x, y, z, np.linspace(-1, 1, bins)).ravel()
    rng = np.random.default_rng(seed)
    n = rng.poisson(density, len(rate))
    return Grid(Sky(order), (Bins("g", tuple(range(bins + 1))),)), n, rng.binomial(n, rate), rate
