"""What is measured. Each case checks the answers, and a wrong one ends the benchmark."""

import json
import os
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from timeit import repeat, timeit
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord
from ruamel.yaml import YAML

import catsieve
from bench import catalogs, web
from bench.measure import Output, once, race
from bench.peers import HIGH, LOW
from bench.simulation import Sleep, simulate

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@dataclass(frozen=True)
class Setup:
    data: Path  # the catalogs, which may outlive the benchmark
    work: Path
    rounds: int

    def job(self, name: str, job: dict, workers: int = 2) -> list[object]:
        """Return the command that runs a job into `work / name`."""
        path = self.work / f"{name}.yaml"
        path.write_text(json.dumps(job, default=str))
        options = "--workers", workers, "--output", Output(self.work / name)
        return [sys.executable, "-m", "catsieve", "run", path, *options]

    def peer(self, name: str, catalog: Path) -> list[object]:
        output = Output(self.work / f"{name}.parquet")
        return [sys.executable, "-m", "bench.peers", name, catalog, output]

    def check_cube(self, name: str, totals: dict[str, int], *peers: str) -> None:
        record = catsieve.open(self.work / name).record["selection"]
        found = record["rows"]["read"], record["totals"]["n"], record["totals"]["k_rvs"]
        np.testing.assert_equal(found, (totals["read"], totals["n"], totals["k"]))
        for peer in peers:
            ours = pq.read_table(self.work / name / "counts", columns=["cell", "n", "k_rvs"])
            theirs = pq.read_table(self.work / f"{peer}.parquet").sort_by("cell")
            np.testing.assert_array_equal(ours.to_pandas(), theirs.to_pandas()[["cell", "n", "k"]])
        print("  The totals are the generator's" + (", and the cubes are equal." if peers else "."))

    def check_weights(
        self, name: str, totals: dict[str, int], peer: str = "", slack: float = 0
    ) -> None:
        sw = catsieve.open(self.work / name).sweights
        paths, rows, total = sorted(sw.path.iterdir()), 0, 0.0
        for path in paths:
            weights = pq.read_table(path, columns=["sw_signal"])["sw_signal"].to_numpy()
            rows, total = rows + len(weights), total + weights.sum()
        # The generator's own count takes the Poisson part out of the yield's error.
        pull = (total - totals["signal"]) / (sw.errors["signal.yield"] ** 2 - total) ** 0.5
        np.testing.assert_equal((rows, abs(pull) < 4), (totals["read"], True))
        print(
            f"  The weights sum to {total:,.0f} for {totals['signal']:,} signal rows: {pull:+.1f}σ."
        )
        if peer:
            ours, theirs = (
                next(pq.ParquetFile(p).iter_batches())["sw_signal"]
                for p in (paths[0], self.work / f"{peer}.parquet")
            )
            np.testing.assert_allclose(ours, theirs, atol=slack)


def shipped(name: str, catalog: Path) -> dict:
    return YAML(typ="safe").load(CONFIGS / name) | {"catalog": catalog}


def _splot(catalog: Path) -> dict:
    components = {"signal": {"shape": "gaussian"}, "background": {"shape": "exponential"}}
    return {
        "catalog": catalog,
        "sweights": {"observable": "mass", "range": [LOW, HIGH], "components": components},
    }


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
    race(
        {"catsieve": setup.job("cube", job), "LSDB": setup.peer("lsdb_cube", catalog)},
        setup.rounds,
        catalog,
    )
    setup.check_cube("cube", totals, "lsdb_cube")


def subsamples(setup: Setup, rows: int = 400_000_000) -> None:
    """Ten subsamples in one pass, against one on the same columns."""
    catalog, totals = catalogs.stars(setup.data, rows)
    one, ten = (shipped("dr3_rvs_icrs.yaml", catalog) for _ in range(2))
    ten["selection"]["subsamples"] |= {f"v{v}": f"radial_velocity > {v}" for v in range(0, 90, 10)}
    race({"ten": setup.job("ten", ten), "one": setup.job("one", one)}, setup.rounds, catalog)
    setup.check_cube("ten", totals)


def scaling(setup: Setup, rows: int = 400_000_000) -> None:
    """Two workers against one, and memory at ten times the rows."""
    jobs = {
        size: shipped("dr3_rvs_icrs.yaml", catalogs.stars(setup.data, size)[0])
        for size in (rows, rows // 10)
    }
    commands = {
        f"{n} on {size:,}": setup.job(f"{n}-{size}", job, n)
        for n in (2, 1)
        for size, job in jobs.items()
    }
    two, two_small, one, one_small = race(
        commands, setup.rounds, *(job["catalog"] for job in jobs.values())
    ).values()
    # The difference between two sizes is the scan, without the start and the stop.
    ratio = (one.seconds - one_small.seconds) / (two.seconds - two_small.seconds)
    print(f"  The scan is {ratio:.2f} times as fast on two workers as on one.")
    print(f"  Ten times the rows take {two.total / two_small.total:.2f} times the memory.")


def weights(setup: Setup, rows: int = 100_000_000) -> None:
    """Fit, weigh and write, against Polars, which is handed the true model."""
    catalog, totals = catalogs.masses(setup.data, rows)
    ours = setup.job("splot", _splot(catalog))
    race({"catsieve": ours, "Polars": setup.peer("polars_weights", catalog)}, setup.rounds, catalog)
    setup.check_weights("splot", totals, "polars_weights", 30 / rows**0.5)


def shapes(setup: Setup, rows: int = 100_000_000) -> None:
    """The same job with costly shapes, and with three histograms."""
    catalog, totals = catalogs.masses(setup.data, rows)
    jobs = {name: _splot(catalog) for name in ("gaussian", "voigt", "formula", "histograms")}
    jobs["voigt"]["sweights"]["components"]["signal"] = {"shape": "voigt", "width": 1e-3}
    formula = {"shape": "formula", "density": "exp(a * (x - 5000))", "a": {"start": -0.001}}
    jobs["formula"]["sweights"]["components"]["background"] = formula

    jobs["histograms"]["catalog"], _ = catalogs.masses(setup.data, rows, variables=3)
    jobs["histograms"]["sweights"]["histograms"] = {
        name: {"range": [0, 1], "bins": 50} for name in "abc"
    }
    race(
        {name: setup.job(name, job) for name, job in jobs.items()},
        setup.rounds,
        catalog,
        jobs["histograms"]["catalog"],
    )
    for name in jobs:
        setup.check_weights(name, totals)


def remote(setup: Setup, rows: int = 8_000_000) -> None:
    """The cube from 4 of 153 columns, over HTTP on loopback with 30 ms for each request."""
    catalog, totals = catalogs.wide(setup.data, rows)
    needed = catsieve.run(shipped("dr3_rvs_icrs.yaml", catalog), output=setup.work / "local")
    with web.serving(catalog, 0.03) as server:
        urls = [f"{server.url}/{path.name}" for path in catalog.iterdir()]
        ours = setup.job("cube", shipped("dr3_rvs_icrs.yaml", urls))
        once(ours)
        excess = server.sent / needed.record["passes"][0]["bytes"]
        print(f"  Bytes fetched over bytes needed: {excess:.2f}")
        race({"catsieve": ours, "Polars": setup.peer("polars_cube", " ".join(urls))}, setup.rounds)
    setup.check_cube("cube", totals, "polars_cube")


def text(setup: Setup, rows: int = 40_000_000) -> None:
    """The cube from one CSV file."""
    path, totals = catalogs.one_file(setup.work / "stars.csv", 73 * rows)
    ours = setup.job("cube", shipped("dr3_rvs_icrs.yaml", path))
    race({"catsieve": ours, "Polars": setup.peer("polars_cube", path)}, setup.rounds)
    setup.check_cube("cube", totals, "polars_cube")


def skipping(setup: Setup, rows: int = 3_000_000) -> None:
    """A cut that skips every other row group, against the same cut when it can skip none."""
    table = pa.table({"x": np.arange(rows) // 1_000 % 2})
    pq.write_table(table, path := setup.work / "striped.parquet", row_group_size=1_000)
    job = {"catalog": path, "selection": {"subsamples": {"s": "x > 0"}}}
    cuts = {"skipping": "x = 1", "reading all": "x + 0 = 1"}
    race({name: setup.job(name, job | {"where": cut}) for name, cut in cuts.items()}, setup.rounds)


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
    exports = (partial(sf.export, setup.work / "a.fits", overwrite=True) for sf in functions)
    print(
        "  FITS export: {:.1f} s against {:.1f} s".format(*(timeit(e, number=1) for e in exports))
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


def fit(setup: Setup, rows: int = 5_000_000) -> None:
    """Fit, weigh and write, against iminuit with the sweights package."""
    catalog, totals = catalogs.masses(setup.data, rows)
    ours = setup.job("splot", _splot(catalog))
    race(
        {"catsieve": ours, "iminuit and sweights": setup.peer("sweights_weights", catalog)},
        setup.rounds,
        catalog,
    )
    setup.check_weights("splot", totals, "sweights_weights", 1 / rows**0.5)


def start(setup: Setup, rows: int = 10_000) -> None:
    """Small jobs with --workers 0, against importing the libraries that each needs."""
    shared = "click, numpy, pyarrow.parquet, pydantic.main, ruamel.yaml, sqlglot, tqdm"
    for name, job, own in (
        ("selection", shipped("dr3_rvs_icrs.yaml", catalogs.stars(setup.data, rows)[0]), "numba"),
        ("sWeights", _splot(catalogs.masses(setup.data, rows)[0]), "iminuit, scipy.special"),
    ):
        imports = [sys.executable, "-c", f"import {shared}, {own}"]
        race({name: setup.job(name, job, 0), "imports": imports}, 2 * setup.rounds)


def billion(setup: Setup, rows: int = 1_000_000_000) -> None:
    """Both jobs, once each. This takes about 40 GB of disk."""
    catalog, totals = catalogs.stars(setup.data, rows)
    race({"selection": setup.job("cube", shipped("dr3_rvs_icrs.yaml", catalog))}, 1)
    setup.check_cube("cube", totals)
    catalog, totals = catalogs.masses(setup.data, rows)
    race({"sWeights": setup.job("splot", _splot(catalog))}, 1)
    setup.check_weights("splot", totals)


def one_file(setup: Setup, rows: int = 0) -> None:
    """Peak memory on a single file of 2 GB and of 200 MB, in each streamed format."""
    for suffix in ("parquet", "csv", "fits"):
        commands, totals = {}, {}
        for size in (2e9, 2e8):
            path, totals[size] = catalogs.one_file(setup.work / f"{size}.{suffix}", size)
            job = shipped("dr3_rvs_icrs.yaml", path)
            job["selection"]["sky"]["order"] = 2  # so that the cube itself stays small
            commands[f"{suffix}, {path.stat().st_size / 1e6:,.0f} MB"] = setup.job(
                str(size), job, 0
            )
        race(commands, setup.rounds)
        for size, expected in totals.items():
            record = catsieve.open(setup.work / str(size)).record["selection"]
            np.testing.assert_equal(record["rows"]["read"], expected["read"])
            (setup.work / f"{size}.{suffix}").unlink()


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


def small_files(setup: Setup, rows: int = 10_000_000) -> None:
    """A hundred rows in each file, against a tenth as many files. The run holds the scheduler."""
    commands, totals = {}, {}
    for size in (rows, rows // 10):
        catalog, totals[size] = catalogs.crumbs(setup.data, size)
        job = shipped("dr3_rvs_icrs.yaml", catalog)
        commands[f"{size // 100:,} files"] = setup.job(str(size), job)
    race(commands, setup.rounds)
    for size, expected in totals.items():
        setup.check_cube(str(size), expected)
    chunks = catsieve.check(setup.work / f"{rows}.yaml").catalog.chunks
    print(f"  {len(chunks) + len(os.listdir(setup.work / str(rows) / 'counts')):,} tasks.")


def workers(setup: Setup, rows: int = 40_000_000_000) -> None:
    """A simulation of 200 workers, and the run's own CPU time for each billion rows."""
    # The seconds that a chunk takes in each pass, and the numbers in its sums.
    jobs = {
        "cube": [Sleep(0.2, 70)],
        "sWeights": [Sleep(0.04, 192_000), Sleep(0.04, 15), Sleep(0.2, 1)],
    }
    for name, passes in jobs.items():
        quick = [Sleep(0.0, sleep.numbers) for sleep in passes]
        small, large = (simulate(setup.work, size, 2, quick).own_cpu for size in (1e9, 1e10))
        print(
            f"  {name}: {(large - small) / 9:.3f} CPU-seconds a billion rows in the run's process"
        )
    for count, size in ((20, rows // 10), (200, rows)):
        run = simulate(setup.work, size, count, jobs["cube"])
        print(
            f"  cube, {size:,} rows on {count} workers: {run.seconds:.1f} s, {run.busy:.0%} busy, "
            f"{run.own_cpu:.1f} CPU-seconds in the run's process"
        )


_ALL = (cube, galactic, hats, subsamples, scaling, weights, shapes, fit, start, billion, workers)
_MORE = (join, crossmatch, remote, text, skipping, prior, one_file, small_files, fine, queries)
CASES = {case.__name__: case for case in (*_ALL, *_MORE)}
