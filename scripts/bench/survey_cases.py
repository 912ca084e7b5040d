"""Maps, fields, and matches of catalogs that are not sorted."""

from pathlib import Path
from timeit import repeat

import healpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import catsieve
from bench import catalogs, disc
from bench.measure import race
from bench.setup import Setup

_MAP_ORDER = 12


def _map(path: Path, *, nest: bool) -> Path:
    if not path.exists():
        values = np.random.default_rng(int(nest)).random(12 * 4**_MAP_ORDER, np.float32)
        healpy.write_map(path, values, nest=nest, coord="C", dtype=np.float32)
    return path


def _shuffled(catalog: Path, rows: int) -> Path:
    """Return a copy whose every file spans the whole sky."""
    folder = catalog.with_name(f"{catalog.name}-shuffled")
    if not folder.exists():
        table = pq.read_table(catalog, columns=["ra", "dec", "phot_g_mean_mag"])
        folder.mkdir()
        order = np.random.default_rng(0).permutation(rows)
        for at, part in enumerate(np.array_split(order, -(-rows // catalogs.FILE_ROWS))):
            path = folder / f"part.{at}.parquet"
            pq.write_table(table.take(part), path, row_group_size=500_000, use_dictionary=False)
    return folder


def maps(setup: Setup, rows: int = 100_000_000) -> None:
    """Two maps of order 12, one NESTED and one RING, as axes, against healpy and NumPy."""
    in_order, _ = catalogs.stars(setup.data, rows, positions=True)
    files = {name: _map(setup.data / f"{name}.fits", nest=name == "a") for name in "ab"}
    axes = {name: {"range": [0, 1], "bins": 16} for name in files}
    selection = {"axes": axes, "subsamples": {"s": "phot_g_mean_mag < 18"}}
    for catalog in (in_order, _shuffled(in_order, rows)):
        job = {"catalog": catalog, "maps": files, "selection": selection}
        commands = {
            "catsieve": setup.job("maps", job),
            "healpy": setup.peer("healpy_maps", catalog),
        }
        race(commands, setup.rounds, catalog)
        ours = catsieve.open(setup.work / "maps").subsample().table()[["n", "k"]]
        np.testing.assert_array_equal(ours.T, np.loadtxt(setup.work / "healpy_maps.parquet"))


def unsorted(setup: Setup, rows: int = 5_000_000) -> None:
    """A match by position with two fifths as many rows, in a shuffled catalog and a sorted one."""
    in_order, _ = catalogs.stars(setup.data, rows, positions=True)
    shuffled = _shuffled(in_order, rows)
    parts = [pq.read_table(part, columns=["ra", "dec"]) for part in sorted(shuffled.iterdir())]
    table = setup.work / "table.parquet"
    pq.write_table(pa.concat_tables(part[: 2 * len(part) // 5] for part in parts), table)
    del parts
    job = {"join": {"t": {"catalog": table, "within": "1 arcsec"}}}
    job["selection"] = {"subsamples": {"s": "t.found"}, "prior": "uniform"}
    named = {"shuffled": shuffled, "sorted": in_order}
    commands = {name: setup.job(name, job | {"catalog": own}) for name, own in named.items()}
    race(commands, setup.rounds, *named.values())
    found = [catsieve.open(setup.work / name).subsample().table()["k"].item() for name in named]
    np.testing.assert_equal(*found)


def fields(setup: Setup, rows: int = 100_000_000) -> None:
    """APOGEE's fields as cells, against pixels of order 5; and `effective` on those fields."""
    catalog, _ = catalogs.stars(setup.data, rows, positions=True)
    survey = disc.Survey()
    survey.fields.to_csv(setup.work / "fields.csv")
    skies = {"fields": {"fields": setup.work / "fields.csv", "radius": "RADIUS"}}
    skies["pixels"] = {"order": 5}
    job = {"catalog": catalog, "columns": {"g": "phot_g_mean_mag"}}
    selection = {"axes": {"g": {"range": [10, 20], "step": 1}}, "subsamples": {"s": "g < 15.5"}}
    commands = {
        name: setup.job(name, job | {"selection": selection | {"sky": sky}})
        for name, sky in skies.items()
    }
    race(commands, setup.rounds, catalog)
    sf = catsieve.open(setup.work / "fields").subsample()
    members = {"g": np.linspace(0, 5, 1_000), "magnitudes": ["g"], "extinction": {"g": survey.dust}}
    times = repeat(lambda: sf.effective(survey.centres, disc.DISTMOD, **members), number=1)
    print(f"  `effective` for {survey.dust.shape} and 1,000 members: {np.median(times):.3f} s")
