"""Selections as surveys and detectors make them, each with a known rate in every cell."""

import runpy
from dataclasses import dataclass
from functools import partial, update_wrapper
from importlib import metadata
from pathlib import Path

import healpy
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from scipy.special import expit, ndtr

from catsieve.cube.axes import Bins, Categories
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.functions.points import locate
from catsieve.selection.spec import SelectionSection

TRIALS = Path(__file__).resolve().parents[3] / "shared/trials/skies.py"


@dataclass(frozen=True)
class Survey:
    """The occupied cells of a grid, with their true rates."""

    grid: Grid
    keys: np.ndarray
    n: np.ndarray
    k: np.ndarray
    rate: np.ndarray

    @classmethod
    def observed(cls, grid, expected_rows, rate, rng):
        """Draw the counts, given arrays that broadcast to pixels by the bins of each axis."""
        shape = (grid.pixels, *map(len, grid.axes))
        n = rng.poisson(np.broadcast_to(expected_rows, shape)).ravel()
        keys = np.flatnonzero(n)
        rate = np.broadcast_to(rate, shape).ravel()[keys]
        return cls(grid, keys, n[keys], rng.binomial(n[keys], rate), rate)


def bins(name, count):
    return Bins(name, tuple(range(count + 1)))


def directions(order):
    """Return x, y and z of each pixel, as columns."""
    vectors = healpy.pix2vec(2**order, np.arange(12 * 4**order), nest=True)
    return [vector[:, None] for vector in vectors]


def rising(count, factor):
    """Return shares of the rows that grow by a factor from the first bin to the last."""
    shares = np.geomspace(1, factor, count)
    return shares / shares.sum()


def tile_depths(rng):
    """Each tile has its own depth, and completeness rolls off there as an error function, to 0."""
    magnitude = np.linspace(20, 25, 25)
    depth = np.repeat(rng.normal(23.5, 0.4, 768), 4)[:, None]
    sigmas = (depth - magnitude) / 0.35
    rate = np.where(sigmas > -3, 0.97 * ndtr(sigmas), 0)
    return Survey.observed(Grid(Sky(4), (bins("i", 25),)), 300 * rising(25, 20), rate, rng)


def colour_cut(rng):
    """A sloping cut in colour and magnitude, with a few fillers beyond it."""
    _, _, z = directions(3)
    magnitude, colour = np.meshgrid(np.linspace(0, 1, 30), np.linspace(0, 1, 15), indexing="ij")
    inside = magnitude + 0.7 * colour < 0.9
    rate = np.where(inside, expit(0.5 + z[..., None]), 0.004)
    rows = 3 * np.exp(2 * magnitude - 8 * (colour - 0.5) ** 2)
    return Survey.observed(Grid(Sky(3), (bins("g", 30), bins("c", 15))), rows, rate, rng)


def seasons(rng):
    """Each of six seasons sees its own half of the sky, and nothing of the other."""
    x, y, _ = directions(3)
    sun = np.arange(6) * np.pi / 3
    visible = x * np.cos(sun) + y * np.sin(sun) > 0
    rate = visible[..., None] * expit(2 - 0.6 * np.arange(8))
    grid = Grid(Sky(3), (Categories("season", tuple(range(6))), bins("g", 8)))
    return Survey.observed(grid, 60 * rising(8, 10), rate, rng)


def lumpy(rng):
    """Every cell has a rate of its own, which its neighbours say little about."""
    rate = expit(rng.normal(np.linspace(1, -3, 6), 1, (768, 6)))
    return Survey.observed(Grid(Sky(3), (bins("g", 6),)), rng.lognormal(3, 1, (768, 1)), rate, rng)


def clusters(rng):
    """A rare class, which is a hundred times as common in forty pixels."""
    in_cluster = np.isin(np.arange(3072), rng.choice(3072, 40))[:, None]
    _, _, z = directions(4)
    rate = np.where(in_cluster, 0.3, 0.003 * np.exp(z)) * np.linspace(1, 0.3, 8)
    return Survey.observed(Grid(Sky(4), (bins("g", 8),)), 400 * rising(8, 10), rate, rng)


def trigger_runs(rng):
    """A turn-on curve in 200 runs, with no sky. Each has its own plateau, and a tenth were off."""
    plateau = np.where(rng.random((200, 1)) < 0.1, 0, rng.uniform(0.85, 0.99, (200, 1)))
    rate = plateau * expit((np.arange(20) - 6) / 1.2)
    grid = Grid(None, (Categories("run", tuple(range(200))), bins("pt", 20)))
    return Survey.observed(grid, 1_000 * rising(20, 0.05), rate, rng)


def crowded_plane(rng):
    """Nearly complete, but for faint stars where the sky is crowded."""
    _, _, z = directions(4)
    crowding = (1 + 30 * np.exp(-np.abs(z) / 0.08)) * rng.lognormal(0, 0.4, z.shape)
    rate = expit(7 - np.log(crowding) * np.linspace(0.3, 1.6, 12) - np.linspace(0, 2, 12))
    return Survey.observed(Grid(Sky(4), (bins("g", 12),)), 80 * crowding * rising(12, 8), rate, rng)


def apogee(rng):
    """APOGEE's fields, cohorts and sampling fractions, as the package gaiaunlimited lists them."""
    table = "gaiaunlimited/data/apogee_sampling_fractions.csv"
    cohorts = pd.read_csv(metadata.distribution("gaiaunlimited").locate_file(table))
    cohorts = cohorts[cohorts["JK0max"] > 100].fillna(0)  # one colour class of each field
    grid = Grid(Sky(6), (bins("h", 17),))
    magnitude = 7.2 + 0.4 * np.arange(17)
    rows, rate = np.zeros((2, grid.pixels, 17))
    for _, field in cohorts.groupby("LOCATION_ID"):
        first = field.iloc[0]
        centre = healpy.ang2vec(first["RA"], first["DEC"], lonlat=True)
        pixels = healpy.query_disc(64, centre, np.radians(first["RADIUS"]), nest=True)
        rows[pixels] = (40 + 1_500 * np.exp(-abs(first["GLAT"]) / 6)) * rising(17, 100)
        rate[pixels] = 0
        for cohort in field.itertuples():
            within = (magnitude >= cohort.Hmin) & (magnitude < cohort.Hmax)
            rate[np.ix_(pixels, within)] = cohort.fracSampling
    return Survey.observed(grid, rows, rate, rng)


def turning_curve(rng):
    """About one row in a cell, and a curve whose slope turns smoothly over the sky."""
    x, y, _ = directions(4)
    rate = expit(2 * y * np.linspace(-1, 1, 12) + x * np.cos(np.linspace(0, 6, 12)))
    return Survey.observed(Grid(Sky(4), (bins("g", 12),)), 1, rate, rng)


def dead_modules(rng):
    """A detector in η and φ, with no sky: a crack, a dead sector, and a few weak modules."""
    eta = np.linspace(-2.5, 2.5, 50)[:, None]
    rate = np.tile(0.98 - 0.02 * eta**2, 64)
    rate[np.abs(np.abs(eta[:, 0]) - 1.5) < 0.08] = 0.6
    rate[:18, 40:47] = 0
    rate[rng.random(rate.shape) < 0.01] = 0.3
    return Survey.observed(Grid(None, (bins("eta", 50), bins("phi", 64))), 40, rate, rng)


def odd_cells(rng):
    """A smooth sky, in which one cell in thirty has a rate that has nothing to do with it."""
    x, _, z = directions(3)
    rate = expit(z + x * z - np.linspace(-2, 4, 10))
    rate = np.where(rng.random(rate.shape) < 1 / 30, rng.random(rate.shape), rate)
    return Survey.observed(Grid(Sky(3), (bins("g", 10),)), 40, rate, rng)


def bright_and_faint_limits(rng):
    """Two hard limits in 300 fine bins, between which the rate varies over the sky."""
    _, y, _ = directions(2)
    inside = (np.arange(300) >= 37) & (np.arange(300) < 211)
    rate = inside * expit(1 + y - np.linspace(0, 1, 300))
    return Survey.observed(Grid(Sky(2), (bins("g", 300),)), 600 * rising(300, 30), rate, rng)


SURVEYS = [
    tile_depths,
    colour_cut,
    seasons,
    lumpy,
    clusters,
    trigger_runs,
    crowded_plane,
    apogee,
    turning_curve,
    dead_modules,
    odd_cells,
    bright_and_faint_limits,
]


def from_shared_trials() -> list:
    """Return the skies on real stars that are kept beside the project, if they are there."""
    if not TRIALS.exists():
        return []
    trials = runpy.run_path(str(TRIALS))
    return [update_wrapper(partial(_counted, truth), truth) for truth in trials["TRUTHS"]]


def _counted(truth, rng):
    rows, section = truth(rng)
    chosen = rng.random(len(rows)) < rows["p"].to_numpy()
    grid = SelectionSection.model_validate(section | {"subsamples": {"all": True}}).grid()
    coords = SkyCoord(*rows[["ra", "dec"]].to_numpy().T, unit="deg") if grid.sky else None
    keys = locate(grid, coords, {name: rows[name].to_numpy() for name in section["axes"]}, {})
    keys, cell_of_row, n = np.unique(keys, return_inverse=True, return_counts=True)
    k = np.bincount(cell_of_row, chosen).astype(np.int64)
    return Survey(grid, keys, n, k, np.bincount(cell_of_row, rows["p"]) / n)
