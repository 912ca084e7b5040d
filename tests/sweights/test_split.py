"""Split fits, against separate jobs and against an unbinned simultaneous fit."""

import numpy as np
import pandas as pd
import pytest
from bench import fits
from bench.toys import MODEL
from helpers import write
from iminuit import Minuit
from scipy import stats

import catsieve

YEARS = (2016, 2017, 2018)
BY_YEAR = MODEL | {"split": {"year": {"values": YEARS}}}


def years(seed=0, size=1):
    """The peak widens and the background steepens from year to year."""
    rng, parts = np.random.default_rng(seed), []
    for at, year in enumerate(YEARS):
        peak = rng.normal(0.5, 0.03 + 0.015 * at, 600 * size * (at + 1))
        mass = np.append(peak, fits.falling(rng, -1 - at, 3_000 * size))
        parts.append(pd.DataFrame({"mass": mass, "year": year, "t": rng.random(len(mass))}))
    return pd.concat(parts).sample(frac=1, random_state=seed, ignore_index=True)


def test_with_nothing_shared_it_equals_separate_fits(run, tmp_path, small_chunks):
    table = years()
    split = run(write(tmp_path, table, [5_000]), sweights=BY_YEAR).sweights
    stored, parts = pd.read_parquet(split.path), split.parts.set_index("year")
    for year in YEARS:
        chosen = table["year"] == year
        alone = run(table[chosen], sweights=MODEL).sweights
        for name, error in alone.errors.items():
            assert parts.loc[year, name] == pytest.approx(alone.parameters[name], abs=1e-3 * error)
            assert parts.loc[year, f"{name}_error"] == pytest.approx(error, rel=1e-3)
        expected = alone.weights(table["mass"][chosen])
        np.testing.assert_allclose(stored[chosen][list(expected)], expected, atol=1e-4)
    assert list(split.parameters) == ["signal.yield", "background.yield"]
    assert split.parameters["signal.yield"] == pytest.approx(parts["signal.yield"].sum())
    assert split.errors["signal.yield"] == pytest.approx(
        np.hypot.reduce(parts["signal.yield_error"])
    )
    again = split.weights(table["mass"], year=table["year"])
    np.testing.assert_allclose(again, stored[list(again)], atol=1e-12)
    assert split.weights([0.5, 0.5], year=2019).isna().all(axis=None)
    with pytest.raises(catsieve.JobError, match='a value for each of "year"'):
        split.weights(0.5)


def test_shared_parameters_equal_an_unbinned_simultaneous_fit(run):
    table = years(1)
    signal = {"shape": "gaussian", "mean": {"constraint": {"mean": 0.501, "sigma": 0.002}}}
    model = BY_YEAR | {
        "parameters": {"scale": {"start": 1}},
        "components": MODEL["components"] | {"signal": signal | {"sigma": "0.04 * scale"}},
        "shared": ["signal.mean", "background.slope"],
    }
    sw = run(table, sweights=model).sweights

    def cost(values):
        (mean, slope), total = values[:2], (values[0] - 0.501) ** 2 / 0.002**2 / 2
        for year, (peak, flat, scale) in zip(YEARS, np.reshape(values[2:], (3, 3)), strict=True):
            x, normal = (
                table["mass"][table["year"] == year].to_numpy(),
                stats.norm(mean, 0.04 * scale),
            )
            density = peak * normal.pdf(x) / np.diff(normal.cdf([0, 1]))
            density += flat * slope * np.exp(slope * x) / np.expm1(slope)
            total += peak + flat - np.log(density).sum()
        return total

    start = np.array([0.5, -2, *[1_000, 3_000, 1] * 3])
    minuit = Minuit(cost, start)
    minuit.errordef, minuit.tol, minuit.errors = 0.5, 1e-3, np.abs(start) / 100
    minuit.migrad().hesse()
    own = ["signal.yield", "background.yield", "scale"]
    ours = [*(sw.parameters[name] for name in model["shared"]), *sw.parts[own].to_numpy().ravel()]
    errors = sw.parts[[f"{name}_error" for name in own]].to_numpy().ravel()
    assert np.abs((ours - np.array(minuit.values)) / minuit.errors).max() < 0.02
    np.testing.assert_allclose(
        [*(sw.errors[n] for n in model["shared"]), *errors], minuit.errors, 0.02
    )
    of_yields = np.array(minuit.covariance)[2::3, 2::3].sum()
    assert sw.covariance.loc["signal.yield", "signal.yield"] == pytest.approx(of_yields, rel=0.02)


@pytest.mark.parametrize("weight", [None, "0.5 + t"])
def test_the_sum_of_a_parts_weights_has_the_error_of_its_yield(run, weight):
    table = pd.DataFrame(fits.probes(np.random.default_rng(2), "alike", 0.5, 40_000, 100_000))
    table = table.assign(year=2016 + table.index % 3, everything=0)
    histograms = {"year": {"values": YEARS}, "everything": {"values": [0]}}

    model = BY_YEAR | {"histograms": histograms, "weight": weight, "range": [0.3, 0.7]}
    model["components"] = MODEL["components"] | {"background": {"shape": "bernstein", "degree": 2}}
    shared = ["signal.sigma", "background.c1", "background.c2"]
    sw = run(table, sweights=model | {"shared": shared}).sweights
    by_year, whole = sw.histogram("year"), sw.histogram("everything")
    np.testing.assert_allclose(by_year["sw_signal"], sw.parts["signal.yield"], 1e-5)
    np.testing.assert_allclose(by_year["sw_signal_error"], sw.parts["signal.yield_error"], 0.02)
    assert whole["sw_signal_error"].item() == pytest.approx(sw.errors["signal.yield"], rel=0.02)
    assert sw.errors["signal.yield"] > 1.2 * np.hypot.reduce(by_year["sw_signal_error"])


def test_a_part_with_too_few_rows_does_not_stop_the_others(run, tmp_path):
    table = years()
    table.loc[:3, "year"], table.loc[4, "year"], table.loc[5, "year"] = 2015, 1999, np.nan
    model = MODEL | {"split": {"year": {"values": [2015, *YEARS]}}}
    result = run(table, sweights=model)
    sw, (warning,) = result.sweights, result.warnings
    assert "the part year = 2015 was not fitted" in warning
    assert list(sw.parts["status"]) == ["it has only 4 rows", "ok", "ok", "ok"]
    assert (sw.rows["missing"], sw.rows["outside"]) == (5, 1)
    stored = pd.read_parquet(sw.path)["sw_signal"]
    assert stored.isna().tolist() == [True] * 6 + [False] * (len(table) - 6)
    applied = catsieve.apply(result, table, tmp_path / "applied", workers=0)
    pd.testing.assert_series_equal(pd.read_parquet(applied.path)["sw_signal"], stored)
    drawn = sw.plot_fit(year=2017).lines[0].get_ydata()
    assert drawn.sum() == sw.parts["rows"][2]


@pytest.mark.slow
@pytest.mark.parametrize("shared", [[], ["signal.mean"]])
def test_a_thousand_parts(run, shared):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5, 400_000, 1_000_000)
    model = MODEL | {"split": {"t": {"range": [0, 1], "bins": 1_000}}, "shared": shared}
    parts = run(table, workers=2, sweights=model).sweights.parts
    pulls = (parts["signal.yield"] - 400) / parts["signal.yield_error"]
    assert abs(pulls.mean()) < 0.15
    assert pulls.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shared": ["signal.yield"]}, "its own yields"),
        ({"shared": ["signal.man"]}, 'no parameter "signal.man"'),
        ({"shared": ["signal.mean"], "split": None}, "needs a `split`"),
        ({"split": {"mass": {"edges": [0, 1]}}}, "depends on the observable"),
        ({"split": {"t": {"range": [0, 1], "bins": 9_000}}}, "past the limit of 5,000"),
        ({"parameters": {"scale": {"start": 1}}}, "no shape uses it"),
        ({"parameters": {"scale": {"min": 0}}}, "needs a `start`"),
    ],
)
def test_a_wrong_split_is_refused(run, change, words):
    with pytest.raises(catsieve.JobError, match=words):
        run(years(), sweights=BY_YEAR | change)


def test_the_line_that_a_failed_test_names_mends_it(run):
    import yaml

    table, model = years(size=3), MODEL | {"histograms": {"year": {"values": YEARS}}}
    result = run(table, sweights=model)
    (warning,) = (text for text in result.warnings if "depends on" in text)
    assert result.independence["verdict"].to_dict() == {"year": "dependent"}
    mended = run(table, sweights=model | yaml.safe_load(warning.split("`")[3]))
    assert not mended.warnings
    histogram = mended.sweights.histogram("year")
    assert np.all(
        np.abs(histogram["sw_signal"] - [1_800, 3_600, 5_400]) < 2 * histogram["sw_signal_error"]
    )


def test_a_j_psi_split_by_eta(run, data):
    job = {"columns": {"eta": "abs(eta1)"}}
    peak = {"shape": "crystal_ball", "n": 3}
    model = {
        "observable": "M",
        "range": [2.8, 3.4],
        "components": MODEL["components"] | {"signal": peak},
    }
    edges = [0, 0.9, 1.5, 2.5]
    path = data / "cms" / "dimuon.parquet"
    parts = run(path, **job, sweights=model | {"split": {"eta": {"edges": edges}}}).sweights.parts
    for part in parts.to_dict("records"):
        where = f"eta >= {part['eta_low']} AND eta < {part['eta_high']}"
        alone = run(path, **job, where=where, sweights=model).sweights
        error = alone.errors["signal.yield"]
        assert part["signal.yield"] == pytest.approx(
            alone.parameters["signal.yield"], abs=0.01 * error
        )
