"""Seeded skies with a known rate, on which a selection function is scored.

A toy is rows with positions, a magnitude and a colour. Its cube is counted in memory.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import healpy
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from scipy.special import expit

from catsieve.cube.axes import Bins, even_edges
from catsieve.cube.grid import Grid
from catsieve.cube.sharded import ShardedCube
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.functions.counted import Counted
from catsieve.functions.learnt import under_prior
from catsieve.functions.points import locate
from catsieve.functions.selection_function import SelectionFunction
from catsieve.functions.spec import BetaPrior
from catsieve.storage.record import RowCounts

BRIGHT_STARS = Path(__file__).resolve().parents[3] / "shared/data/gaia_bright/gaia_g10.parquet"

# Of the direction (x, y, z), and of g from −1 to 1.
RATES = {
    "smooth": lambda x, y, z, g: expit(-3 * g + 1.2 * z + 0.8 * x * y),
    "striped": lambda x, y, z, g: expit(-2 * g + 1.5 * np.sin(12 * z + 3 * x)),
    "sharp-edged": lambda x, y, z, g: (
        np.where((abs(z) < 0.3) | (x > 0.7), 0.15, 0.9) * expit(2 - 3 * g)
    ),
    "moving limit": lambda x, y, z, g: 0.95 * expit(-10 * (g - 0.2 * z - 0.1 * x)),
    "turning": lambda x, y, z, g: expit(2 * g * z + 1.5 * (1 - g * g) * x),
    "rough at one end": lambda x, y, z, g: expit(2 * (g > 0) * np.sin(40 * x) * np.cos(50 * z) + z),
}


class Split(ShardedCube):
    def __init__(self, grid, cube, pixels):
        super().__init__(grid, [pixel * grid.bins for pixel in pixels])
        self.whole = cube

    def load(self, index):
        return self.whole.between(*self.bounds[index : index + 2])


def function_of(grid, keys, n, k, pixels=(0,), prior=None) -> SelectionFunction:
    """Return the selection function of some cells, in shards that start at these pixels."""
    cube = Split(grid, Cube(keys, {"n": n, "k": k}), pixels)
    rows = RowCounts(read=int(n.sum()), used=int(n.sum()))
    prior = BetaPrior(alpha=prior[0], beta=prior[1]) if prior else "hierarchical"
    estimator = under_prior(cube, {"n": "n", "k": "k"}, prior)
    return SelectionFunction(Counted("s", grid, estimator, rows))


def counted(grid, n, k, pixels=(0,), prior=None) -> SelectionFunction:
    """Do the same, given n and k for every cell."""
    keys = np.flatnonzero(n)
    return function_of(grid, keys, n[keys], k[keys], pixels, prior)


def sky(kind, density, order=4, bins=10, seed=0):
    """Return a grid, and n, k and the true rate of each cell, with `density` rows in the mean."""
    x, y, z = (v[:, None] for v in healpy.pix2vec(2**order, np.arange(12 * 4**order), nest=True))
    rate = RATES[kind](x, y, z, np.linspace(-1, 1, bins)).ravel()
    rng = np.random.default_rng(seed)
    n = rng.poisson(density, len(rate))
    return Grid(Sky(order), (Bins("g", tuple(range(bins + 1))),)), n, rng.binomial(n, rate), rate


@dataclass(frozen=True)
class Stars:
    coords: SkyCoord
    vectors: np.ndarray
    g: np.ndarray  # below 10, and rarer the brighter
    c: np.ndarray

    @classmethod
    def of(cls, ra, dec, g, c):
        kept = (g >= 2) & (g < 10) & (c >= -0.5) & (c < 2.5)
        coords = SkyCoord(ra[kept], dec[kept], unit="deg")
        return cls(coords, coords.cartesian.xyz.value, g[kept], c[kept])

    def centres(self, bins: str) -> np.ndarray:
        """Return g at the centre of each star's bin. No count can show a change within a bin."""
        axis = AXES[bins][0]
        return axis.centres[np.digitize(self.g, axis.edges) - 1]


@cache
def stars(positions: str) -> Stars:
    """Return Gaia's stars brighter than G = 10 if `positions` is "real", or else an even sky."""
    if positions == "real":
        rows = pd.read_parquet(BRIGHT_STARS).astype(float)
        g = rows["phot_g_mean_mag"].to_numpy()
        colour = g - rows["phot_rp_mean_mag"].to_numpy()
        return Stars.of(rows["ra"].to_numpy(), rows["dec"].to_numpy(), g, colour)
    rng, count = np.random.default_rng(0), 400_000
    ra, dec = rng.uniform(0, 360, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    return Stars.of(ra, dec, 10 - rng.exponential(1.1, count), rng.normal(0.6, 0.3, count))


AXES = {
    "coarse": (Bins("g", even_edges(2, 10, 4)), Bins("c", (-0.5, 2.5))),
    "plain": (Bins("g", even_edges(2, 10, 8)), Bins("c", (-0.5, 2.5))),
    "fine": (Bins("g", even_edges(2, 10, 40)), Bins("c", even_edges(-0.5, 2.5, 10))),
}


@dataclass(frozen=True)
class Toy:
    """Stars, each chosen with its own true rate."""

    stars: Stars
    rates: np.ndarray
    chosen: np.ndarray
    keys: np.ndarray
    sf: SelectionFunction

    @classmethod
    def of(cls, stars: Stars, rates, bins: str, seed: int, order: int = 5, prior=None):
        grid = Grid(Sky(order), AXES[bins])
        keys = locate(grid, stars.coords, {"g": stars.g, "c": stars.c}, {})
        chosen = np.random.default_rng(seed).random(len(keys)) < rates
        cells, cell_of_row, n = np.unique(keys, return_inverse=True, return_counts=True)
        k = np.bincount(cell_of_row, chosen).astype(np.int64)
        return cls(stars, rates, chosen, keys, function_of(grid, cells, n, k, prior=prior))

    def arguments(self, rows):
        """Return the coordinates and the axes of some rows, to pass to a method of `sf`."""
        return self.stars.coords[rows], {"g": self.stars.g[rows], "c": self.stars.c[rows]}

    def wholly(self, inside):
        """Return the rows of those pixels in which every row is inside."""
        pixels = self.keys // self.sf.grid.bins
        return np.bincount(pixels, ~inside)[pixels] == 0

    def score(self, rows) -> dict[str, float]:
        """Return the bias and the 95% coverage in the cells of some rows, and two sums' ratios."""
        estimator = self.sf.function.estimator
        cells, cell_of_row, n = np.unique(self.keys[rows], return_inverse=True, return_counts=True)
        truth = np.bincount(cell_of_row, self.rates[rows]) / n
        estimate = estimator.describe(cells, 0.95)
        return {
            "bias": np.mean(estimate["mean"] - truth),
            "coverage": np.mean((estimate["low"] <= truth) & (truth <= estimate["high"])),
            "Σp/k": estimator.mean(self.keys).sum() / self.chosen.sum(),
        }


def _discs(stars: Stars, count: int, radius: float, rng) -> np.ndarray:
    centres = rng.normal(size=(count, 3))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    inside = np.zeros(len(stars.g), bool)
    for centre in centres:
        inside |= centre @ stars.vectors > np.cos(np.radians(radius))
    return inside


def _stream(stars: Stars, rng) -> np.ndarray:
    """Return a strip of 5° by 90°."""
    across, along, _ = np.linalg.qr(rng.normal(size=(3, 3)))[0] @ stars.vectors
    return (np.abs(across) < np.sin(np.radians(2.5))) & (along > np.cos(np.radians(45)))


def _holes(stars: Stars, rng) -> np.ndarray:
    return np.isin(healpy.vec2pix(16, *stars.vectors, nest=True), rng.choice(3_072, 10))


# Where a feature is, its rate, and the rate elsewhere.
FEATURES = {
    "patch of 2.5°": (lambda s, rng: _discs(s, 1, 2.5, rng), 0.8, lambda s: 0),
    "patch of 4°": (lambda s, rng: _discs(s, 1, 4, rng), 0.8, lambda s: 0.02),
    "patch of 8°": (lambda s, rng: _discs(s, 1, 8, rng), 0.8, lambda s: 0),
    "patch on a curve": (
        lambda s, rng: _discs(s, 1, 5, rng),
        0.8,
        lambda s: 0.3 * expit(16 - 2 * s.g),
    ),
    "stream": (_stream, 0.5, lambda s: 0.01),
    "5 fields": (lambda s, rng: _discs(s, 5, 2.5, rng), 0.6, lambda s: 0),
    "250 fields": (lambda s, rng: _discs(s, 250, 2.5, rng), 0.6, lambda s: 0),
    "holes": (_holes, 0.3, lambda s: 0.9),
    "bright drop": (lambda s, rng: s.g < 4, 0.2, lambda s: 0.9),
    "drop beside a limit": (lambda s, rng: s.g < 4, 0.2, lambda s: 0.9 * expit(27 - 3 * s.g)),
}


def feature(name: str, positions: str, bins: str, seed: int) -> dict[str, float]:
    """Score the cells that lie wholly in a compact feature."""
    place, inside_rate, outside_rate = FEATURES[name]
    rows = stars(positions)
    inside = place(rows, np.random.default_rng([1, seed]))
    toy = Toy.of(rows, np.where(inside, inside_rate, outside_rate(rows)), bins, seed)
    return toy.score(inside if "drop" in name else toy.wholly(inside))


def error_and_coverage(sf: SelectionFunction, n, rate) -> tuple[float, float]:
    """Return the RMS error over all cells, with ½ for no estimate, and occupied ones' coverage."""
    estimate = sf.function.estimator.describe(np.arange(len(rate)), 0.95)
    covered = (estimate["low"] <= rate) & (rate <= estimate["high"])
    error = np.sqrt(np.mean((np.nan_to_num(estimate["mean"], nan=0.5) - rate) ** 2))
    return float(error), float(covered[n > 0].mean())


def weights(rate: float, positions: str, bins: str, seed: int) -> dict[str, float]:
    """Score the weights on a gently varying sky whose mean rate is near this one."""
    rows = stars(positions)
    rates = expit(
        np.log(rate / (1 - rate)) + 0.5 * rows.vectors[2] - 0.3 * (rows.centres(bins) - 9)
    )
    toy = Toy.of(rows, rates, bins, seed)
    coords, axes = toy.arguments(toy.chosen)
    everything = np.ones(len(rates), bool)
    return {"Σweight/n": toy.sf.weight(coords, **axes).sum() / len(rates)} | toy.score(everything)


def _pull_toy(kind: str, positions: str, bins: str, seed: int) -> Toy:
    rows = stars(positions)
    rates = 0.02 + 0.96 * RATES[kind](*rows.vectors, (rows.centres(bins) - 8) / 3)
    return Toy.of(rows, rates, bins, seed, order=4)


def pulls(kind: str, positions: str, bins: str, seed: int) -> dict[str, np.ndarray]:
    """Return the pulls of corrected counts, and of sums over draws of the function."""
    toy, rng = _pull_toy(kind, positions, bins, seed), np.random.default_rng([2, seed])
    rows, edges = toy.stars, np.linspace(-2.5, 2.5, 11)
    # No axis, but correlated with one, and with the sky.
    metallicity = rng.normal(0.3 * (rows.g - 9) + 0.5 * rows.vectors[2], 0.9)
    coords, axes = toy.arguments(toy.chosen)
    table = toy.sf.correct(coords, by=metallicity[toy.chosen], edges=edges, **axes)
    found = {"correct": (table["count"] - np.histogram(metallicity, edges)[0]) / table["error"]}

    cells, first, n = np.unique(toy.keys, return_index=True, return_counts=True)
    coords, axes = toy.arguments(first)
    drawn = toy.sf.sample(coords, **axes, draws=60, seed=seed) * n
    truth = np.bincount(np.searchsorted(cells, toy.keys), toy.rates)
    regions = cells // toy.sf.grid.bins >> 6
    for name, groups in (("sky", regions), ("magnitude", rows.g[first] // 2 - 1)):
        members = groups[:, None] == np.unique(groups)
        sums = drawn @ members
        found[name] = (sums.mean(axis=0) - truth @ members) / sums.std(axis=0, ddof=1)
    return found


def interpolation(kind: str, seed: int) -> float:
    """Return the error at fresh points with `interpolate`, over that without."""
    rng, rows = np.random.default_rng([3, seed]), stars("made-up")
    g = rng.uniform(-1, 1, len(rows.g))
    rates = RATES[kind](*rows.vectors, g) if kind in RATES else np.where(g < 0.25, 0.9, 0)
    even = replace(rows, g=6 + 4 * g)
    toy = Toy.of(even, rates, "plain", seed, order=3)
    coords, axes = toy.arguments(slice(50_000))
    smooth, stepped = (
        np.sqrt(np.mean((toy.sf.query(coords, interpolate=flag, **axes) - rates[:50_000]) ** 2))
        for flag in (True, False)
    )
    return smooth / stepped


def _averaged(scores) -> str:
    return ", ".join(f"{name} {mean:.3f}" for name, mean in pd.DataFrame(scores).mean().items())


def _sky_scores(kind: str, density: float, order: int, bins: int, seed: int) -> dict[str, float]:
    grid, n, k, rate = sky(kind, density, order, bins, seed)
    error, coverage = error_and_coverage(counted(grid, n, k), n, rate)
    uniform, _ = error_and_coverage(counted(grid, n, k, prior=(1, 1)), n, rate)
    return {"error": error, "over the uniform prior's": error / uniform, "coverage": coverage}


def main(seeds: int) -> None:
    """Print every score, each averaged over seeds."""
    from concurrent.futures import ProcessPoolExecutor

    settings = [(p, b) for p in ("real", "made-up") for b in ("coarse", "fine")]
    settings = [pair for pair in settings if pair[0] != "real" or BRIGHT_STARS.exists()]
    with ProcessPoolExecutor() as pool:

        def over_seeds(function, *arguments):
            return list(pool.map(partial(function, *arguments), range(seeds)))

        for kind in RATES:
            for shape in ((0.7, 4, 10), (0.7, 3, 100), (1000, 3, 10), (1000, 2, 100)):
                print(f"{kind} {shape}: {_averaged(over_seeds(_sky_scores, kind, *shape))}")
        for kind in ("smooth", "cut"):
            print(f"interpolation, {kind}: {np.mean(over_seeds(interpolation, kind)):.3f}")
        for setting in settings:
            for name in FEATURES:
                print(f"{name} {setting}: {_averaged(over_seeds(feature, name, *setting))}")
            for rate in (0.001, 0.01, 0.1, 0.9):
                print(f"rate {rate} {setting}: {_averaged(over_seeds(weights, rate, *setting))}")
            for kind in ("smooth", "sharp-edged", "turning"):
                found = over_seeds(pulls, kind, *setting)
                rms = {
                    name: np.mean(np.square([p[name] for p in found])) ** 0.5 for name in found[0]
                }
                print(f"pulls, {kind} {setting}: {_averaged([rms])}", flush=True)
