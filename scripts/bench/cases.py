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
from bench import catalogs
from bench.measure import race

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@dataclass(frozen=True)
class Setup:
    data: Path  # the catalogs, which may outlive the benchmark
    work: Path
    rounds: int

    def job(self, name: str, job: dict, workers: int = 2) -> list[object]:
        """Return the command that runs a job into `work / name`."""
        path = self.work / f"{name}.yaml"
        path.write_text(json.dumps(job | {"output": name}, default=str))
        return [sys.executable, "-m", "catsieve", "run", path, "--workers", workers, "--overwrite"]

    def peer(self, name: str, catalog: Path) -> list[object]:
        return [sys.executable, "-m", "bench.peers", name, catalog, self.work / f"{name}.parquet"]

    def check_cube(self, name: str, totals: dict[str, int], *peers: str) -> None:
        record = catsieve.open(self.work / name).record["selection"]
        found = record["rows"]["read"], record["totals"]["n"], record["totals"]["k_rvs"]
        np.testing.assert_equal(found, (totals["read"], totals["n"], totals["k"]))
        for peer in peers:
            ours = pq.read_table(self.work / name / "counts", columns=["cell", "n", "k_rvs"])
            theirs = pq.read_table(self.work / f"{peer}.parquet").sort_by("cell")
            np.testing.assert_array_equal(ours.to_pandas(), theirs.to_pandas()[["cell", "n", "k"]])
        print("  The totals are the generator's" + (", and the cubes are equal." if peers else "."))


def shipped(name: str, catalog: Path) -> dict:
    return YAML(typ="safe").load(CONFIGS / name) | {"catalog": catalog}


def cube(setup: Setup, rows: int = 100_000_000) -> None:
    """The order-5 RVS cube, with pixels from source_id."""
    catalog, totals = catalogs.stars(setup.data, rows)
    commands = {
        "catsieve": setup.job("cube", shipped("dr3_rvs_icrs.yaml", catalog)),
        "DuckDB": setup.peer("duckdb_cube", catalog),
    }
    race(commands, setup.rounds)
    setup.check_cube("cube", totals, "duckdb_cube")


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


CASES = {case.__name__: case for case in (cube, one_file, fine, queries, small_files)}
