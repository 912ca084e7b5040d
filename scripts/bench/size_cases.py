"""How the costs grow."""

import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

import catsieve
from bench import catalogs
from bench.measure import Output, once, race, warm
from bench.setup import Setup, shipped, splot
from bench.simulation import Sleep, simulate
from catsieve.catalog.chunks import CHUNK_ROWS


def start(setup: Setup, rows: int = 10_000) -> None:
    """Small jobs with --workers 0, against importing the libraries that each needs."""
    shared = "click, numpy, pyarrow.parquet, pydantic.main, ruamel.yaml, sqlglot, tqdm"
    for name, job, own in (
        ("selection", shipped("dr3_rvs_icrs.yaml", catalogs.stars(setup.data, rows)[0]), "numba"),
        ("sWeights", splot(catalogs.masses(setup.data, rows)[0]), "iminuit, scipy.special"),
    ):
        imports = [sys.executable, "-c", f"import {shared}, {own}"]
        race({name: setup.job(name, job, 0), "imports": imports}, 2 * setup.rounds)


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


def billion(setup: Setup, rows: int = 1_000_000_000) -> None:
    """Both jobs with default settings, once each. This takes about 40 GB of disk."""
    catalog, totals = catalogs.stars(setup.data, rows)
    job = shipped("dr3_rvs_icrs.yaml", catalog)
    del job["selection"]["prior"]
    race({"selection": setup.job("cube", job)}, 1)
    setup.check_cube("cube", totals)
    catalog, totals = catalogs.masses(setup.data, rows)
    race({"sWeights": setup.job("splot", splot(catalog))}, 1)
    setup.check_weights("splot", totals)


def _sleeps(setup: Setup, job: dict, numbers: list[int]) -> list[Sleep]:
    """Time a chunk in each pass of a real job, whose sums hold so many numbers."""
    warm(job["catalog"])
    result = catsieve.run(
        job, output=setup.work / "timed", overwrite=True, workers=2, progress=False
    )
    scans = [step for step in result.record["passes"] if step["rows"]]
    seconds = (2 * scan["seconds"] * CHUNK_ROWS / scan["rows"] for scan in scans)
    return list(map(Sleep, seconds, numbers))


def _own_cpu(setup: Setup, rows: int) -> float:
    job, start = (
        shipped("dr3_rvs_icrs.yaml", catalogs.constant(setup.data, rows)),
        time.process_time(),
    )
    result = catsieve.run(job, output=setup.work / f"constant-{rows}", workers=2, progress=False)
    np.testing.assert_equal(result.subsample().rows["read"], rows)
    return time.process_time() - start


def growth(setup: Setup, rows: int = 1_000_000) -> None:
    """Ten times the bins, components, categories, `IN` values and tested variables."""
    rng = np.random.default_rng(0)
    table = {f"v{at}": rng.random(rows) for at in range(10)}
    table["word"] = np.char.add("w", rng.integers(0, 10_000, rows).astype(str))
    pq.write_table(pa.table(table), path := setup.work / "rows.parquet")

    def counted(condition: str = "v1 < v0", **axes: dict) -> dict:
        return {"selection": {"axes": axes, "subsamples": {"s": condition}}}

    def fitted(count: int) -> dict:
        places = np.linspace(0, 1, count).tolist()
        peaks = {
            f"c{at}": {"shape": "gaussian", "mean": mean, "sigma": 1 / count}
            for at, mean in enumerate(places)
        }
        return {"sweights": {"observable": "v0", "range": [0, 1], "components": peaks}}

    def words(count: int) -> list[str]:
        return [f"w{at}" for at in range(count)]

    jobs = {
        "bins": lambda n: counted(v0={"range": [0, 1], "bins": 100_000 * n}),
        "components": lambda n: fitted(2 * n),
        "categories": lambda n: counted(word={"values": words(1_000 * n)}),
        "texts": lambda n: counted(f"word IN {tuple(words(1_000 * n))}"),
        "variables": lambda n: {
            "where": "v0 < 0.1",
            "independence": {
                "observable": "v0",
                "variables": [f"v1 + {at} * v2" for at in range(n)],
            },
        },
    }
    for name, job in jobs.items():
        commands = {
            f"{name} × {n}": setup.job(f"{name}{n}", job(n) | {"catalog": path}, 0) for n in (10, 1)
        }
        race(commands, setup.rounds)
    report = [sys.executable, "-m", "catsieve", "report"]
    race(
        {
            f"report of {n}": [*report, setup.work / n]
            for n in ("bins10", "categories10", "components10")
        },
        1,
    )


def workers(setup: Setup, rows: int = 40_000_000_000) -> None:
    """A simulation of 200 workers, and the run's own CPU time for each billion rows."""
    stars, masses = (
        catalogs.stars(setup.data, 400_000_000),
        catalogs.masses(setup.data, 100_000_000),
    )
    jobs = {
        "cube": _sleeps(setup, shipped("dr3_rvs_icrs.yaml", stars[0]), [70]),
        "sWeights": _sleeps(setup, splot(masses[0]), [192_000, 15, 1]),
    }
    for name, passes in jobs.items():
        quick = [Sleep(0.0, sleep.numbers) for sleep in passes]
        small, large = (simulate(setup.work, size, 2, quick).own_cpu for size in (1e9, 1e10))
        print(f"  {name}: a chunk takes {[round(sleep.seconds, 3) for sleep in passes]} s")
        print(
            f"  {name}: {(large - small) / 9:.3f} CPU-seconds a billion rows in the run's process"
        )
    small, large = (_own_cpu(setup, size) for size in (10**9, 10**10))
    print(f"  cube of real files: {(large - small) / 9:.3f} CPU-seconds a billion rows there")
    for count, size in ((20, rows // 10), (100, rows), (200, rows), (200, 4 * rows)):
        run = simulate(setup.work, size, count, jobs["cube"])
        print(
            f"  cube, {size:,} rows on {count} workers: {run.seconds:.1f} s, {run.busy:.0%} busy, "
            f"{run.own_cpu:.1f} CPU-seconds in the run's process"
        )


def _catsieve(*words: object) -> list[object]:
    return [sys.executable, "-m", "catsieve", *words]


def first(setup: Setup, rows: int = 0) -> None:
    """The demo's selection: its first run, which compiles, against a later one; and its report."""
    once(_catsieve("demo", setup.work))
    job = YAML(typ="safe").load(setup.work / "gaia_rvs.yaml")
    uniform = job | {"selection": job["selection"] | {"prior": "uniform"}}
    cache = Output(setup.work / "compiled")
    in_new_cache = ["sh", "-c", 'NUMBA_CACHE_DIR="$0" exec "$@"', cache]
    report = _catsieve("report", setup.work / "later", "--output", Output(setup.work / "a.html"))
    commands = {
        "first": [*in_new_cache, *setup.job("first", job)],
        "later, uniform prior": setup.job("uniform", uniform),
        "later": setup.job("later", job),
        "report": report,
    }
    race(commands, setup.rounds)


def paths(setup: Setup, rows: int = 40_000_000) -> None:
    """Each fast path on one core, in a job that suits it, against the same job without it."""
    stars, _ = catalogs.stars(setup.data, rows)
    many, _ = catalogs.stars(setup.data, 10 * rows)
    few, _ = catalogs.stars(setup.data, 10_000)
    text, _ = catalogs.one_file(setup.work / "stars.csv", 73 * rows // 10)
    cube = shipped("dr3_rvs_icrs.yaml", stars)
    coarse = {"sky": {"order": 1, "source_id": "source_id"}, "prior": "uniform"}
    coarse["subsamples"] = {"s": "radial_velocity IS NOT NULL"}
    learnt = cube | {"selection": cube["selection"] | {"prior": "hierarchical"}}
    once(setup.job("learnt", learnt))
    voigt = splot(catalogs.masses(setup.data, rows)[0])
    voigt["sweights"]["components"]["signal"] = {"shape": "voigt", "width": 1e-3}
    export = ["export", setup.work / "learnt", Output(setup.work / "cube.nc")]
    commands = {
        "guessed text": setup.job("text", cube | {"catalog": text}, 0),
        "unread integers": setup.job("coarse", {"catalog": many, "selection": coarse}, 0),
        "tabled intervals": _catsieve(*export),
        "tabled shapes": setup.job("voigt", voigt, 0),
        "own cache": setup.job("few", cube | {"catalog": few}, 0),
    }
    for name, command in commands.items():
        with_it, without = (
            [sys.executable, "-m", "bench.paths", off, *command[3:]] for off in ("", name)
        )
        if name == "own cache":
            once(without)
        race({name: with_it, "without": without}, setup.rounds)
