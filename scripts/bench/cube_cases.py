"""Selection functions."""

import os
import sys
from functools import partial
from pathlib import Path
from timeit import repeat, timeit
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord

import catsieve
from bench import catalogs
from bench.measure import Output, race
from bench.setup import Setup, shipped


def cube(setup: Setup, rows: int = 400_000_000) -> None:
    """The order-5 RVS cube, with pixels from source_id."""
    catalog, totals = catalogs.stars(setup.data, rows)
    commands = {
        "catsieve": setup.job("cube", shipped("dr3_rvs_icrs.yaml", catalog)),
        "DuckDB": setup.peer("duckdb_cube", catalog),
        "Polars": setup.peer("polars_cube", catalog),
        "decoding alone": setup.peer("decode", catalog),
    }
    race(commands, setup.rounds, catalog)
    setup.check_cube("cube", totals, "duckdb_cube", "polars_cube")


def galactic(setup: Setup, rows: int = 400_000_000) -> None:
    """The same cube in Galactic pixels, from ra and dec."""
    catalog, totals = catalogs.stars(setup.data, rows, positions=True)
    ours = setup.job("cube", shipped("dr3_rvs.yaml", catalog))
    race(
        {"catsieve": ours, "dask.dataframe and healpy": setup.peer("dask_galactic", catalog)},
        setup.rounds,
        catalog,
    )
    setup.check_cube("cube", totals, "dask_galactic")


def hats(setup: Setup, rows: int = 400_000_000) -> None:
    """The same cube from a HATS catalog."""
    catalog, totals = catalogs.hats(setup.data, rows)
    job = shipped("dr3_rvs.yaml", catalog)
    job["selection"]["sky"] = {"order": 5}
    commands = {"catsieve": setup.job("cube", job), "Polars": setup.peer("polars_cube", catalog)}
    race(commands | {"LSDB": setup.peer("lsdb_cube", catalog)}, setup.rounds, catalog)
    setup.check_cube("cube", totals, "polars_cube", "lsdb_cube")


def subsamples(setup: Setup, rows: int = 400_000_000) -> None:
    """Ten subsamples in one pass, against one on the same columns."""
    catalog, totals = catalogs.stars(setup.data, rows)
    one, ten = (shipped("dr3_rvs_icrs.yaml", catalog) for _ in range(2))
    ten["selection"]["subsamples"] |= {f"v{v}": f"radial_velocity > {v}" for v in range(0, 90, 10)}
    race({"ten": setup.job("ten", ten), "one": setup.job("one", one)}, setup.rounds, catalog)
    setup.check_cube("ten", totals)


def prior(setup: Setup, rows: int = 400_000_000) -> None:
    """The cube, its queries and its export under the default prior, against the uniform one."""
    job = shipped("dr3_rvs_icrs.yaml", catalogs.stars(setup.data, rows)[0])
    priors = ("hierarchical", "uniform")
    jobs = {name: job | {"selection": job["selection"] | {"prior": name}} for name in priors}
    race({name: setup.job(name, jobs[name]) for name in priors}, setup.rounds, job["catalog"])
    functions = [catsieve.open(setup.work / name).subsample() for name in priors]
    for count in (1, 1_000_000):
        coords, g, c = _points(count)
        calls = [partial(sf.query, coords, g=g, c=c) for sf in functions]
        ours, plain = (np.median(repeat(call, number=1, repeat=4)[1:]) for call in calls)
        print(f"  {count:,} queries: {ours:.4f} s against {plain:.4f} s: {ours / plain:.1f}")
    path = setup.work / "cube.nc"
    ours, plain = (timeit(partial(sf.export, path, overwrite=True), number=1) for sf in functions)
    print(f"  Export as NetCDF: {ours:.1f} s against {plain:.1f} s")
    stars, _ = catalogs.stars(setup.data, rows // 10)
    options = [stars, "--output", Output(setup.work / "applied"), "--workers", 2]
    command = [sys.executable, "-m", "catsieve", "apply"]
    race(
        {f"apply, {name}": [*command, setup.work / name, *options] for name in priors}, setup.rounds
    )


def _survey(catalog: Path) -> Path:
    """Write every twentieth row of a catalog beside it."""
    if not (path := Path(f"{catalog}.survey.parquet")).exists():
        tables = (pq.ParquetFile(part).read() for part in sorted(catalog.rglob("*.parquet")))
        pq.write_table(pa.concat_tables(t.take(np.arange(0, len(t), 20)) for t in tables), path)
    return path


def _race_join(setup: Setup, catalog: Path, how: dict, peer: str) -> None:
    job = {"catalog": catalog, "join": {"t": {"catalog": _survey(catalog), **how}}}
    ours = setup.job("join", job | {"selection": {"subsamples": {"seen": "t.found"}}})
    race({"catsieve": ours, peer: setup.peer(peer, catalog)}, setup.rounds, catalog)
    found = catsieve.open(setup.work / "join").subsample().table()["k"].item()
    theirs = pq.read_table(setup.work / f"{peer}.parquet")["k"][0].as_py()
    print(f"  Matches: {found:,} and {theirs:,}.")
    np.testing.assert_allclose(found, theirs, rtol=1e-3)  # LSDB has no margins here


def join(setup: Setup, rows: int = 100_000_000) -> None:
    """A twentieth of the rows, joined by id."""
    _race_join(setup, catalogs.stars(setup.data, rows)[0], {"column": "source_id"}, "duckdb_join")


def crossmatch(setup: Setup, rows: int = 100_000_000) -> None:
    """A twentieth of a HATS catalog's rows, joined by position."""
    _race_join(setup, catalogs.hats(setup.data, rows)[0], {"within": "1 arcsec"}, "lsdb_crossmatch")


def _points(count: int) -> tuple[SkyCoord, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    dec = np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    coords = SkyCoord(rng.uniform(0, 360, count), dec, unit="deg")
    return coords, rng.uniform(14, 20, count), rng.uniform(0, 2, count)


def queries(setup: Setup, rows: int = 20_000_000) -> None:
    """A million queries of the order-5 cube, within Python, beside gaiaunlimited's."""
    catalog, _ = catalogs.stars(setup.data, rows)
    sf = catsieve.run(shipped("dr3_rvs_icrs.yaml", catalog), output=setup.work / "cube").subsample()
    sf.export(setup.work / "rvs.csv", format="gaiaunlimited")
    os.environ["GAIAUNLIMITED_DATADIR"] = str(setup.work)
    sys.modules["astroquery.gaia"] = Mock()  # the real one calls ESA as it is imported
    from gaiaunlimited.selectionfunctions.subsample import SubsampleSelectionFunction

    binning = {"healpix": 5, "g": [3, 20, 0.2], "c": [-2.5, 5.1, 0.4]}
    theirs = SubsampleSelectionFunction("", "rvs", binning)
    coords, g, c = _points(1_000_000)
    calls = {
        "catsieve": lambda: sf.query(coords, g=g, c=c),
        "gaiaunlimited": lambda: theirs.query(coords, g_=g, c_=c),
    }
    np.testing.assert_allclose(*(call() for call in calls.values()), rtol=1e-12)
    times = [[timeit(call, number=1) for call in calls.values()] for _ in range(setup.rounds)]
    ours, peer = np.median(times, axis=0)
    print(
        f"  catsieve {ours:.3f} s, gaiaunlimited {peer:.3f} s: {ours / peer:.2f}, and they agree."
    )


def fine(setup: Setup, rows: int = 100_000_000) -> None:
    """Memory to count an order-10 cube, learn the hierarchical prior, and apply it."""
    catalog, totals = catalogs.stars(setup.data, rows)
    job = shipped("dr3_rvs_icrs.yaml", catalog)
    job["selection"] |= {"sky": {"order": 10, "source_id": "source_id"}, "prior": "hierarchical"}
    output = setup.work / "applied"
    applying = ["apply", setup.work / "fine", catalog, "--output", output, "--workers", 2]
    race({"run": setup.job("fine", job), "apply": [sys.executable, "-m", "catsieve", *applying]}, 1)
    setup.check_cube("fine", totals)
    parts = (pq.read_table(part, columns=["rvs_p"])["rvs_p"] for part in output.glob("*.parquet"))
    expected = sum(np.nansum(part) for part in parts)
    cells = sum(
        s["cells"] for s in catsieve.open(setup.work / "fine").record["selection"]["shards"]
    )
    print(f"  {cells:,} cells; the probabilities sum to {expected:,.0f} for k = {totals['k']:,}.")
