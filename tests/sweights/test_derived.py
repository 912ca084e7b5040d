"""Functions of the parameters, and profiles, against iminuit."""

import numpy as np
import pandas as pd
import pytest
from bench import fits, toys
from bench.toys import MODEL
from iminuit import Minuit
from scipy import stats

from catsieve import JobError


def cost(x, signal, background, mean, sigma, slope):
    peak = stats.norm(mean, sigma)
    density = signal * peak.pdf(x) / np.ptp(peak.cdf([0, 1]))
    density += background * slope * np.exp(slope * x) / np.expm1(slope)
    return 2 * (signal + background - np.log(np.maximum(density, 1e-300)).sum())


def test_an_asymmetry_and_a_ratio_equal_a_simultaneous_fit(run):
    table = pd.DataFrame(toys.rows(np.random.default_rng(0), 4))
    table = table[table["mass"].between(0, 1)].assign(
        charge=lambda rows: np.where(rows["t"] < 0.55, 1, -1)
    )
    split = {"split": {"charge": {"values": [-1, 1]}}, "shared": ["signal.*", "background.*"]}
    sw = run(table, sweights=MODEL | split).sweights
    minus, plus = (rows["mass"].to_numpy() for _, rows in table.groupby("charge"))

    def both(total, asymmetry, rest_minus, rest_plus, *shapes):
        signals = total * (1 + np.array([-1, 1]) * asymmetry) / 2
        return cost(minus, signals[0], rest_minus, *shapes) + cost(
            plus, signals[1], rest_plus, *shapes
        )

    minuit = (
        Minuit(lambda values: both(*values), [1_600, 0.1, 3_000, 3_000, 0.5, 0.05, -2])
        .migrad()
        .hesse()
    )
    asymmetry, error = minuit.values[1], minuit.errors[1]
    found = sw.derive(lambda parts: parts["signal.yield"].diff()[1] / parts["signal.yield"].sum())
    assert found.value == pytest.approx(asymmetry, abs=0.02 * error)
    assert found.error == pytest.approx(error, rel=0.005)
    found = sw.derive(
        lambda parts: [
            parts["signal.yield"][1] / parts["signal.yield"][0],
            parts["signal.yield"].sum(),
        ]
    )
    np.testing.assert_allclose(
        found.error, [2 * error / (1 - asymmetry) ** 2, minuit.errors[0]], rtol=0.005
    )
    assert sw.derive(lambda parts: parts["signal.sigma"].mean()).error == pytest.approx(
        minuit.errors[5], rel=0.005
    )
    assert sw.derive(lambda parts: parts["signal.sigma"].diff()[1]).error < 1e-9

    one = sw.profile("signal.yield", charge=1)
    assert (one.high - one.low) / 2 == pytest.approx(sw.parts["signal.yield_error"][1], rel=0.03)


def test_a_tied_parameter_moves_with_its_source(run):
    wide = {"shape": "gaussian", "mean": "signal.mean + 0.3", "sigma": "2 * signal.sigma"}
    model = MODEL | {"components": MODEL["components"] | {"wide": wide}}
    sw = run(toys.rows(np.random.default_rng(0), 4), sweights=model).sweights
    found = sw.derive(lambda given: given["wide.sigma"] - given["signal.sigma"])
    assert found.error == pytest.approx(sw.errors["signal.sigma"])
    with pytest.raises(JobError, match="fixed or tied"):
        sw.profile("wide.sigma")


@pytest.mark.parametrize("signal", [5, 20, 1_000])
def test_profiles_equal_minos(run, signal):
    table, model = fits.small_peak(np.random.default_rng(4), signal)
    sw = run(table, sweights=model).sweights
    x = table["mass"]

    def fitted(**fixed):
        minuit = Minuit(
            lambda s, b, slope: cost(x, s, b, 0.5, 0.05, slope),
            s=fixed.get("s", signal),
            b=len(x) / 2,
            slope=-2,
        )
        minuit.fixed["s"] = bool(fixed)
        minuit.tol = 1e-4
        return minuit.migrad()

    minuit = fitted()
    for level in (0.6827, 0.9):
        found = sw.profile("signal.yield", level=level)
        minos = minuit.minos("s", cl=level).merrors["s"]
        expected = minuit.values["s"] + np.array([minos.lower, minos.upper])
        np.testing.assert_allclose(
            [found.low, found.high], expected, atol=0.01 * minuit.errors["s"]
        )
    assert found.significance == pytest.approx((fitted(s=0).fval - minuit.fval) ** 0.5, rel=2e-3)
    assert sw.profile("signal.yield").upper_limit == pytest.approx(found.high, rel=1e-3)
    slope = minuit.minos("slope").merrors["slope"]
    assert sw.profile("background.slope").high == pytest.approx(
        minuit.values["slope"] + slope.upper, abs=0.01 * slope.upper
    )


def test_no_row_under_the_peak_still_gives_a_limit(run):
    table, model = fits.small_peak(np.random.default_rng(0), 0)
    x = table["mass"]
    found = run({"mass": x[np.abs(x - 0.5) > 0.2]}, sweights=model).sweights.profile("signal.yield")
    assert found.low <= found.value < 0 < found.upper_limit < 3
    assert found.significance == 0


def test_the_covariance_of_an_splot_adds_up_to_the_yields_variance(run):
    model = MODEL | {"histograms": {"t": {"range": [0, 1], "bins": 5}}}
    sw = run(toys.rows(np.random.default_rng(0), 4), sweights=model).sweights
    covariance = sw.histogram_covariance("t", "signal")
    np.testing.assert_allclose(np.diag(covariance) ** 0.5, sw.histogram("t")["sw_signal_error"])
    assert covariance.sum() ** 0.5 == pytest.approx(sw.errors["signal.yield"], rel=0.03)
    assert covariance.sum() > 1.1 * np.trace(covariance)
