"""Fits in two and three observables, against an unbinned fit with SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from bench.fits import TWO, two_peaks
from helpers import write
from iminuit import Minuit
from scipy import stats

import catsieve


def densities(table, mean, sigma, slope, centre, width, rise):
    def peak(x, mean, sigma):
        return stats.truncnorm.pdf(x, -mean / sigma, (1 - mean) / sigma, mean, sigma)

    def fall(x, slope):
        return slope * np.exp(slope * x) / np.expm1(slope)

    in_m = peak(table["m"], mean, sigma), fall(table["m"], slope)
    in_dm = peak(table["dm"], centre, width), fall(table["dm"], rise)
    return np.array([first * second for first in in_m for second in in_dm])


def test_it_equals_an_unbinned_fit(run, tmp_path, small_chunks):
    table = two_peaks(np.random.default_rng(0))
    result = run(write(tmp_path / "in", table, [4_000]), sweights=TWO)
    sw, free = result.sweights, list(result.sweights.covariance)

    def cost(values):
        return values[:4].sum() - np.log(values[:4] @ densities(table, *values[4:])).sum()

    names = [*free[:4], "signal.m.mean", "signal.m.sigma", "fake.m.slope"]
    names += ["signal.dm.mean", "signal.dm.sigma", "slow_pion.dm.slope"]
    ours, errors = (np.array([by[name] for name in names]) for by in (sw.parameters, sw.errors))
    minuit = Minuit(cost, ours + errors)
    minuit.errordef, minuit.tol, minuit.errors = 0.5, 1e-5, errors
    minuit.migrad().hesse()
    assert np.abs((ours - minuit.values) / minuit.errors).max() < 0.02
    np.testing.assert_allclose(errors, minuit.errors, 0.02)
    shares = (f := densities(table, *ours[4:])) / (ours[:4] @ f)
    expected = np.linalg.solve(shares @ shares.T, shares).T
    np.testing.assert_allclose(pd.read_parquet(sw.path).filter(like="sw_"), expected, atol=1e-5)
    np.testing.assert_allclose(sw.weights(m=table["m"], dm=table["dm"]), expected, atol=1e-5)
    applied = catsieve.apply(result, table, tmp_path / "applied", workers=0)
    np.testing.assert_allclose(
        pd.read_parquet(applied.path).filter(like="sw_"), expected, atol=1e-5
    )
    assert not result.warnings
    assert sw.plot_fit("dm").lines[0].get_ydata().sum() == len(table["m"])


def test_a_split_a_veto_a_map_and_the_report(run):
    table = two_peaks(np.random.default_rng(1))
    model = TWO | {"split": {"t": {"edges": [0, 0.5, 1]}}, "shared": ["signal.m.mean"]}
    result = run(
        table,
        where="dm < 0.7 OR dm > 0.8",
        sweights=model | {"histograms": {"t": {"edges": [0, 0.25, 1]}}},
        selection={"weight": "sw_signal", "subsamples": {"id": "luck < 0.8"}},
    )
    cell, histogram = result.subsample().estimate().iloc[0], result.sweights.histogram("t")
    assert abs(cell["mean"] - 0.8) < 3 * cell["variance"] ** 0.5 < 0.04
    assert np.all(np.abs(histogram["sw_signal"] - [500, 1_500]) < 3 * histogram["sw_signal_error"])
    assert not result.warnings
    assert catsieve.report(result).exists()


def test_observables_that_are_not_independent_stand_out(run):
    result = run(two_peaks(np.random.default_rng(2), correlation=0.3), sweights=TWO)
    assert '"m" and "dm" are not independent within "signal"' in " ".join(result.warnings)


def test_three_observables(run):
    rng, names = np.random.default_rng(0), "abc"
    table = {name: np.append(rng.normal(0.5, 0.08, 500), rng.random(3_000)) for name in names}
    components = {
        name: {"shapes": {observable: {"shape": shape} for observable in names}}
        for name, shape in (("signal", "gaussian"), ("rest", "uniform"))
    }
    sw = run(
        table, sweights={"observables": {n: [0, 1] for n in names}, "components": components}
    ).sweights
    # The sample has exactly 500, so only the error beyond Poisson's applies.
    beyond_poisson = (sw.errors["signal.yield"] ** 2 - sw.parameters["signal.yield"]) ** 0.5
    assert abs(sw.parameters["signal.yield"] - 500) < 3 * beyond_poisson < 60


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"m": "signal.m"}, 'a shape for each of "m" and "dm"'),
        ({"m": "signal.dm", "dm": "signal.dm"}, "of its own"),
    ],
)
def test_a_component_needs_a_shape_for_each(run, shapes, words):
    model = TWO | {"components": TWO["components"] | {"other": {"shapes": shapes}}}
    with pytest.raises(catsieve.JobError, match=words):
        run({"m": [0.5], "dm": [0.5]}, sweights=model)


def test_a_peak_narrower_than_the_cells_is_the_only_warning(run):
    table = two_peaks(np.random.default_rng(0))
    table["dm"] = np.where(table["kind"] % 2, table["dm"], 0.3515 + (table["dm"] - 0.35) / 20)
    result = run(table, sweights=TWO | {"histograms": {"t": {"edges": [0, 0.5, 1]}}})
    assert {"narrower than the cells" in warning for warning in result.warnings} == {True}
