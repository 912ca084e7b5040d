"""What is measured. Each case checks the answers, and a wrong one ends the benchmark."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from timeit import timeit
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord
from ruamel.yaml import YAML

import catsieve
from bench import catalogs, model
from bench.measure import Output, race, warm
from bench.peers import HIGH, LOW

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
    """Fit, weigh and write, against hep_ml.splot, which is handed the true model."""
    catalog, totals = catalogs.masses(setup.data, rows)
    ours = setup.job("splot", _splot(catalog))
    race({"catsieve": ours, "hep_ml": setup.peer("hep_ml_weights", catalog)}, setup.rounds, catalog)
    setup.check_weights("splot", totals, "hep_ml_weights", 30 / rows**0.5)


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
    rng, count = np.random.default_rng(0), 1_000_000
    dec = np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    coords = SkyCoord(rng.uniform(0, 360, count), dec, unit="deg")
    g, c = rng.uniform(14, 20, count), rng.uniform(0, 2, count)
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


def workers(setup: Setup, rows: int = 100_000_000) -> None:
    """The cost of a task and of a merge, and from those a model of time on many workers."""
    stars, masses = (make(setup.data, rows)[0] for make in (catalogs.stars, catalogs.masses))
    for name, job in (("cube", shipped("dr3_rvs_icrs.yaml", stars)), ("sWeights", _splot(masses))):
        warm(job["catalog"])
        costs = model.measure(job, setup.work)
        print(f"  {name}: {costs}")
        for size in (10**9, 10**10):
            times = (f"{n:,}: {costs.seconds(size, n):.0f} s" for n in (2, 10, 100, 1_000))
            print(f"    modelled for {size:,} rows, by workers: {', '.join(times)}")


_ALL = (cube, galactic, hats, subsamples, scaling, weights, fit, start, billion, workers)
CASES = {case.__name__: case for case in (*_ALL, one_file, small_files, fine, queries)}
