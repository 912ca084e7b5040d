"""Fits and sWeights."""

import json

import numpy as np
import pyarrow.parquet as pq

import catsieve
from bench import catalogs, templates
from bench.fits import TWO
from bench.measure import race
from bench.setup import Setup, splot


def weights(setup: Setup, rows: int = 100_000_000) -> None:
    """Fit, weigh and write, against Polars, which is handed the true model."""
    catalog, totals = catalogs.masses(setup.data, rows)
    ours = setup.job("splot", splot(catalog))
    race({"catsieve": ours, "Polars": setup.peer("polars_weights", catalog)}, setup.rounds, catalog)
    setup.check_weights("splot", totals, "polars_weights", 30 / rows**0.5)


def shapes(setup: Setup, rows: int = 100_000_000) -> None:
    """The same job with costly shapes, and with three histograms."""
    catalog, totals = catalogs.masses(setup.data, rows)
    jobs = {name: splot(catalog) for name in ("gaussian", "voigt", "formula", "histograms")}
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


def variations(setup: Setup, rows: int = 100_000_000) -> None:
    """Five variations of the model against none, for a map in 8 bins and for plain sWeights."""
    catalog, _ = catalogs.probes(setup.data, rows)
    masses, _ = catalogs.masses(setup.data, rows)
    for job in (catalogs.PROBES.job() | {"catalog": catalog}, splot(masses)):
        low, high = job["sweights"]["range"]
        components = {
            "chebyshev": {"background": {"shape": "chebyshev", "degree": 3}},
            "bernstein": {"background": {"shape": "bernstein", "degree": 3}},
            "voigt": {"signal": {"shape": "voigt", "width": (high - low) / 1_000}},
            "bifurcated": {"signal": {"shape": "bifurcated_gaussian"}},
        }
        varied = {name: {"sweights": {"components": own}} for name, own in components.items()}
        varied["narrow"] = {"sweights": {"range": [0.9 * low + 0.1 * high, 0.1 * low + 0.9 * high]}}
        commands = {"five variations": setup.job("five", job | {"variations": varied})}
        race(commands | {"none": setup.job("none", job)}, setup.rounds, job["catalog"])
        print(f"  Variations that ran: {', '.join(catsieve.open(setup.work / 'five').variations)}")


def smeared(setup: Setup, rows: int = 400_000) -> None:
    """A map from smeared templates in 8 bins, against the same fits by hand in iminuit."""
    data, simulation = templates.samples(np.random.default_rng(0), rows, 2 * rows)
    data.to_parquet(path := setup.work / "probes.parquet")
    simulation.to_parquet(f"{path}.simulation.parquet")
    job = templates.job(f"{path}.simulation.parquet", 8) | {"catalog": path}
    race(
        {"catsieve": setup.job("map", job), "iminuit": setup.peer("iminuit_map", path)},
        setup.rounds,
    )
    theirs, errors = np.loadtxt(setup.work / "iminuit_map.parquet")
    pulls = (catsieve.open(setup.work / "map").subsample().table()["mean"] - theirs) / errors
    print(f"  The two differ by at most {pulls.abs().max():.2f}σ.")
    np.testing.assert_array_less(pulls.abs(), 0.5)


def fit(setup: Setup, rows: int = 5_000_000) -> None:
    """Fit, weigh and write, against iminuit with the sweights package."""
    catalog, totals = catalogs.masses(setup.data, rows)
    ours = setup.job("splot", splot(catalog))
    race(
        {"catsieve": ours, "iminuit and sweights": setup.peer("sweights_weights", catalog)},
        setup.rounds,
        catalog,
    )
    setup.check_weights("splot", totals, "sweights_weights", 1 / rows**0.5)


def formula(setup: Setup, rows: int = 100_000) -> None:
    """A formula for the background, against an unbinned fit by iminuit that weighs nothing."""
    catalog, totals = catalogs.masses(setup.data, rows)
    job = splot(catalog)
    job["sweights"]["components"]["background"] = {
        "shape": "formula",
        "density": "exp(a * (x - 5000) + b * power((x - 5000) / 600, 2))",
        "a": {"start": -0.001},
        "b": {"start": 0.1},
    }
    ours, peer = setup.job("splot", job), setup.peer("iminuit_formula", catalog)
    race({"catsieve": ours, "iminuit": peer}, setup.rounds)
    setup.check_weights("splot", totals)
    sw = catsieve.open(setup.work / "splot").sweights
    np.testing.assert_allclose(
        sw.parameters["signal.yield"],
        float((setup.work / "iminuit_formula.parquet").read_text()),
        atol=0.05 * sw.errors["signal.yield"],
    )


def _race_roofit(setup: Setup, model: str, job: dict, totals: dict[str, int]) -> None:
    table = pq.read_table(job["catalog"])
    columns = {name: table[name].to_numpy() for name in table.column_names}
    path = catalogs.as_tree(columns, setup.work / "events.root")
    ours = setup.job("splot", job | {"catalog": path})
    race({"catsieve": ours, "RooFit and SPlot": setup.roofit(model, path)}, setup.rounds)
    setup.check_weights("splot", totals)
    sw = catsieve.open(setup.work / "splot").sweights
    for name, (value, error) in json.loads((setup.work / f"{model}.json").read_text()).items():
        pull = (sw.parameters[f"{name}.yield"] - value) / error
        ratio = sw.errors[f"{name}.yield"] / error
        print(f"  {name}: {pull:+.3f}σ from RooFit, with {ratio:.3f} of its error")
        np.testing.assert_array_less(abs(pull), 0.2)


def roofit(setup: Setup, rows: int = 5_000_000) -> None:
    """Fit and weigh a ROOT tree, against RooFit and SPlot."""
    catalog, totals = catalogs.masses(setup.data, rows)
    _race_roofit(setup, "one", splot(catalog), totals)


def roofit_two(setup: Setup, rows: int = 5_000_000) -> None:
    """The same with four components in two observables."""
    catalog, totals = catalogs.pairs(setup.data, rows)
    _race_roofit(setup, "two", {"catalog": catalog, "sweights": TWO}, totals)


def observables(setup: Setup, rows: int = 100_000_000) -> None:
    """Four components in two observables, against two components in one."""
    (pairs, totals), (masses, _) = (
        make(setup.data, rows) for make in (catalogs.pairs, catalogs.masses)
    )
    jobs = {"two": {"catalog": pairs, "sweights": TWO}, "one": splot(masses)}
    race({name: setup.job(name, job) for name, job in jobs.items()}, setup.rounds, pairs, masses)
    setup.check_weights("two", totals)
