"""Gaia-like stars, whose chance of having a radial velocity is known."""

import healpy
import numpy as np
import pyarrow as pa

from catsieve.arrays import Floats
from catsieve.expression.sphere import GAIA_ORDER


def rvs_probability(g: Floats, colour: Floats, dec: Floats) -> Floats:
    """Return the truth: a faint limit that is deeper for red stars and towards the poles."""
    limit = 13.5 + 0.8 * colour + np.abs(np.sin(np.radians(dec)))
    return 0.95 / (1 + np.exp((g - limit) / 0.4))


def stars(count: int, seed: int) -> pa.Table:
    """Return stars in order of `source_id`, with Gaia's column names and types."""
    rng = np.random.default_rng(seed)
    ra = rng.uniform(0, 360, count)
    dec = np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    g = 17 - rng.exponential(2.5, count)
    colour = rng.normal(0.7, 0.2, count)
    has_velocity = rng.random(count) < rvs_probability(g, colour, dec)
    pixels = healpy.ang2pix(2**GAIA_ORDER, ra, dec, nest=True, lonlat=True)
    columns = {
        "source_id": (pixels << 35) + np.arange(count),
        "ra": ra,
        "dec": dec,
        "phot_g_mean_mag": g.astype(np.float32),
        "phot_rp_mean_mag": pa.array(g - colour, pa.float32(), mask=rng.random(count) < 0.01),
        "radial_velocity": pa.array(rng.normal(0, 40, count), pa.float32(), mask=~has_velocity),
    }
    return pa.table(columns).sort_by("source_id")
