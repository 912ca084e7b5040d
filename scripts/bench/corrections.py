"""Seeded toys of corrected counts, and of sums over draws of a selection function."""

import tempfile

import healpy
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from scipy.special import expit

import catsieve

# Of the direction's z, the magnitude from 20 to 24, and the pixel of order 2.
RATES = {
    "even": lambda z, g, tile: 0.9 * expit(2.5 * (23 - g)),
    "smooth": lambda z, g, tile: 0.9 * expit(2.5 * (23 + 0.5 * z - g)),
    "tiles": lambda z, g, tile: (0.5 + 0.4 * np.sin(tile**2)) * expit(2 * (23.3 - g)),
    "stepped": lambda z, g, tile: 0.9 * expit(2.5 * (23 - np.floor(2 * g) / 2)),
}
JOB = {
    "selection": {
        "sky": {"order": 2},
        "axes": {"g": {"range": [20, 24], "step": 0.5}},
        "subsamples": {"found": "found"},
    }
}


def sources(kind, count, rng):
    """Return rows that get more common toward the faint end, each found at its true rate."""
    z = rng.uniform(-1, 1, count)
    ra, dec = rng.uniform(0, 360, count), np.degrees(np.arcsin(z))
    g = 20 + np.log1p(rng.random(count) * np.expm1(4 * 0.7)) / 0.7
    p = RATES[kind](z, g, healpy.ang2pix(4, ra, dec, nest=True, lonlat=True))
    rows = {"ra": ra, "dec": dec, "g": g, "p": p, "size": rng.random(count)}
    return pd.DataFrame(rows | {"found": rng.random(count) < p})


def coordinates(rows):
    return SkyCoord(rows["ra"].to_numpy(), rows["dec"].to_numpy(), unit="deg")


def function_from(rows, folder, **selection):
    job = {"selection": JOB["selection"] | selection}
    result = catsieve.run(job, catalog=rows, output=f"{folder}/result", workers=0, progress=False)
    return result.subsample()


def corrected(sf, rows, by, edges, **options):
    """Return the corrected histogram of the found rows, with the true counts."""
    found = rows[rows["found"]]
    table = sf.correct(coordinates(found), by=found[by], edges=edges, g=found["g"], **options)
    return table.assign(truth=np.histogram(rows[by], edges)[0])


def pulls(kind, injections, seed, real=(1_500, 15_000, 150_000)):
    """Return the pulls of several things, by name, from one function of injected sources."""
    rng = np.random.default_rng(seed)
    injected = sources(kind, injections, rng)
    histograms = {"g": np.linspace(20, 24, 9), "size": np.linspace(0, 1, 5), "dec": [-90, 0, 90]}
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        sf = function_from(injected, folder)
        samples = {f"{count:,} sources": sources(kind, count, rng) for count in real}
        for name, rows in (samples | {"its own rows": injected}).items():
            for by, edges in histograms.items():
                table = corrected(sf, rows, by, edges)
                found[name, by] = ((table["count"] - table["truth"]) / table["error"]).to_numpy()
        drawn = sf.sample(coordinates(injected), g=injected["g"], draws=100, seed=seed)
    groups = {"all": injected["g"] > 0, "g": injected["g"] // 1, "dec": injected["dec"] > 0}
    for name, group in groups.items():
        members = group.to_numpy()[:, None] == np.unique(group)
        sums = drawn @ members
        missed = sums.mean(axis=0) - injected["p"].to_numpy() @ members
        found["sums of draws", name] = missed / sums.std(axis=0, ddof=1)
    return found


def main(seeds: int) -> None:
    """Print how often 68% intervals cover, with 15,000 injections."""
    from concurrent.futures import ProcessPoolExecutor
    from functools import partial

    coverage = {}
    with ProcessPoolExecutor() as pool:
        for kind in RATES:
            toys = list(pool.map(partial(pulls, kind, 15_000), range(seeds)))
            coverage[kind] = {key: np.mean(np.abs([t[key] for t in toys]) < 1) for key in toys[0]}
    print(pd.DataFrame(coverage).round(2).to_string())
