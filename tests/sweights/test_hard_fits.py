"""The fits that are least like the simple case. `scripts/toys fits` runs many more toys of each."""

import numpy as np
import pandas as pd
import pytest
from bench import fits
from bench.toys import MODEL
from helpers import PEAK, masses
from scipy import stats


def toys(toy, count, *arguments):
    return pd.DataFrame(toy(*arguments, seed) for seed in range(count)).astype(float)


def with_components(**components):
    return MODEL | {"components": MODEL["components"] | components}


def test_an_absent_component_has_a_normal_pull():
    pulls = toys(fits.absent, 25)["pull"]
    assert pulls.min() < 0
    assert stats.kstest(pulls, "norm").pvalue > 0.01


def test_a_yield_keeps_to_its_min_and_the_density_stays_positive(run):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5)
    table = pd.DataFrame(table).query("abs(mass - 0.8) > 0.02")
    dip = {"shape": "gaussian", "mean": 0.8, "sigma": 0.005}
    bounded = run(table, sweights=with_components(dip=dip | {"yield": {"min": -5}}))
    assert bounded.sweights.parameters["dip.yield"] == -5
    free = run(table, sweights=with_components(dip=dip)).sweights.parameters
    slope = free["background.slope"]
    below = free["background.yield"] * slope * np.exp(0.8 * slope) / np.expm1(slope)
    assert 0.8 * below < -free["dip.yield"] * stats.norm(0, 0.005).pdf(0) < below


def test_a_free_peak_on_no_signal_stands_out():
    assert not toys(fits.no_signal, 12)["unremarked"].any()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"range": [0, 1_000]}, "no degrees of freedom"),
        (
            with_components(background={"shape": "gaussian", "mean": {"start": 0.1}}),
            "left the range",
        ),
        (with_components(background={"shape": "gaussian", "mean": 0}), "as wide as the range"),
    ],
)
def test_a_fit_that_means_nothing_says_so(run, change, words):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5)
    assert words in " ".join(run(table, sweights=MODEL | change).warnings)


def test_a_part_that_can_swallow_the_background_stands_out(run):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5, 1_500, 15_000)
    wide = {"shape": "gaussian", "mean": 0.5, "sigma": 0.3}
    signal = {"shape": "sum", "parts": {"core": MODEL["components"]["signal"], "wide": wide}}
    model = with_components(signal=signal, background={"shape": "bernstein", "degree": 3})
    assert "one shape can swallow another" in " ".join(run(table, sweights=model).warnings)


@pytest.mark.parametrize("seed", range(3))
def test_a_background_that_rises_from_zero_gives_the_yield(run, seed):
    rng = np.random.default_rng(seed)
    table = {"mass": np.append(rng.normal(0.5, 0.03, 2_000), rng.beta(2, 1, 10_000))}
    sw = run(
        table, sweights=with_components(background={"shape": "bernstein", "degree": 3})
    ).sweights
    assert abs(sw.parameters["signal.yield"] - 2_000) < 3 * sw.errors["signal.yield"] < 250
    assert sw.checks["weight_sum_deviation"] < 1e-5


def test_degenerate_background_parameters_leave_the_yield_as_it_is(run):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5)
    twice = {
        "shape": "formula",
        "density": "exp((a + b) * x)",
        "a": {"start": -1},
        "b": {"start": -0.5},
    }
    result, plain = (run(table, sweights=m) for m in (with_components(background=twice), MODEL))
    assert result.sweights.checks["undetermined"] == ["background.a", "background.b"]
    for kind in ("parameters", "errors"):
        ours, expected = (getattr(r.sweights, kind)["signal.yield"] for r in (result, plain))
        assert ours == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("rows", [200_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["rounded", "vetoed", "rounded and vetoed"])
def test_rounded_and_vetoed_masses(kind, rows):
    scores = toys(fits.coarse, 2, kind, rows)
    assert scores.pop("p").min() > 0.005
    assert scores.abs().max(axis=None) < 3


def test_values_that_were_cut_before_they_were_rounded(run):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5, 200_000, 500_000)
    sw = run({"mass": table["mass"].round(2)}, sweights=MODEL).sweights
    assert sw.checks["p_value"] > 0.005
    assert abs(sw.parameters["signal.yield"] - 200_000) < 3 * sw.errors["signal.yield"]


def test_a_veto_in_other_units_is_part_of_the_range(run):
    mass = fits.probes(np.random.default_rng(0), "alike", 0.5)["mass"]
    plain = run({"mass": mass}, where="abs(mass - 0.6) > 0.05", sweights=MODEL).sweights
    in_mev = MODEL | {"observable": "mev / 1000"}
    other = run({"mev": 1000 * mass}, where="mev < 550 OR mev > 650", sweights=in_mev).sweights
    assert other.parameters == pytest.approx(plain.parameters, rel=1e-5)
    assert plain.weights([0.5, 0.6])["sw_signal"].isna().tolist() == [False, True]


def test_the_end_of_an_argus():
    assert toys(fits.argus, 3).abs().max(axis=None) < 3.5


@pytest.mark.parametrize("observable", ["m[0] / 1000", "t.mev * 0.001"])
def test_a_veto_on_an_element_or_a_joined_column_in_other_units(run, observable):
    mass = fits.probes(np.random.default_rng(0), "alike", 0.5)["mass"]
    plain = run({"mass": mass}, where="abs(mass - 0.6) > 0.05", sweights=MODEL).sweights
    ids = np.arange(len(mass))
    other = run(
        {"id": ids, "m": [[1000 * m] for m in mass]},
        join={"t": {"catalog": {"id": ids, "mev": 1000 * mass}, "column": "id"}},
        where=f"abs({observable.split()[0]} - 600) > 50",
        sweights=MODEL | {"observable": observable},
    ).sweights
    assert other.parameters == pytest.approx(plain.parameters, rel=1e-4)


def test_a_strict_veto_on_rounded_values_in_other_units(run):
    table = {"mass": masses(0, 20_000, 80_000)["mass"].round(-1)}
    where = "mass < 5350 OR mass > 5420"
    plain = run(table, where=where, sweights=PEAK).sweights
    in_gev = PEAK | {"observable": "mass / 1000", "range": [5, 5.6]}
    other = run(table, where=where, sweights=in_gev).sweights
    assert other.parameters["signal.yield"] == pytest.approx(
        plain.parameters["signal.yield"], abs=1
    )


@pytest.mark.parametrize("where", [None, "mass != 531", "mass != 528"])
@pytest.mark.parametrize(("signal", "sigma"), [(1_500, 12), (20_000, 20), (600, 8)])
def test_a_peak_is_found_among_rounded_values(run, where, signal, sigma):
    for seed in range(3):
        table = {"mass": (masses(seed, signal, 30_000, sigma=sigma)["mass"] / 10).round()}
        sw = run(table, where=where, sweights=PEAK | {"range": [500, 560]}).sweights
        assert abs(sw.parameters["signal.mean"] - 528) < 4 * sw.errors["signal.mean"] < 2
