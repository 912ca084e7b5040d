"""Tiny catalogs, and the jobs that several tests share."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"

COIN = {"subsamples": {"all": True}}
PHOTOMETRY = {"g": "phot_g_mean_mag", "c": "phot_g_mean_mag - phot_rp_mean_mag"}
RVS_AXES = {"g": {"range": [3, 20], "step": 0.2}, "c": {"range": [-2.5, 5.1], "step": 0.4}}
RVS = {
    "columns": PHOTOMETRY,
    "selection": {
        "sky": {"order": 5, "source_id": "source_id"},
        "axes": RVS_AXES,
        "subsamples": {"rvs": "radial_velocity IS NOT NULL"},
        "prior": "uniform",
    },
}
PEAK = {
    "observable": "mass",
    "range": [5000, 5600],
    "components": {"signal": {"shape": "gaussian"}, "background": {"shape": "exponential"}},
}


def write(folder, table, cuts=(), **options):
    """Write a table or a dict of columns as Parquet files, split at these rows."""
    table = pa.table(table)
    folder.mkdir(parents=True, exist_ok=True)
    for index, (start, stop) in enumerate(pairwise([0, *cuts, len(table)])):
        pq.write_table(table[start:stop], folder / f"part.{index}.parquet", **options)
    return folder


def masses(seed, signal=2_000, background=8_000, mean=5280, sigma=20, slope=-0.002):
    """Return a shuffled peak over an exponential in [5000, 5600], with each row's truth."""
    rng = np.random.default_rng(seed)
    falling = 5000 + np.log1p(rng.random(background) * np.expm1(600 * slope)) / slope
    mass = np.concatenate([rng.normal(mean, sigma, signal), falling])
    order = rng.permutation(len(mass))
    return {"mass": mass[order], "is_signal": order < signal}


def reference(name):
    return json.loads((SHARED / "reference" / f"{name}.json").read_text())


def stored_bytes(result):
    return {
        path.relative_to(result.path): path.read_bytes() for path in result.path.rglob("*.parquet")
    }
