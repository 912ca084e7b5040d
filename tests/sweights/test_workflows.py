"""Tails from simulation, smeared templates, scale factors and friend trees."""

import itertools
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
import uproot
from bench import catalogs, fits, real_fits
from bench.toys import MODEL
from click.testing import CliRunner
from helpers import PEAK, masses, write
from scipy import stats

import catsieve
from catsieve.cli import main


def with_signal(signal):
    return MODEL | {"components": MODEL["components"] | {"signal": signal}}


def test_a_tail_from_simulation_is_part_of_the_job(tmp_path):
    def simulate(seed):
        mass = 0.4 - 0.02 * stats.crystalball(1.2, 4).rvs(20_000, random_state=seed)
        peak = {"signal": {"shape": "crystal_ball", "alpha": {"start": -1}, "n": 4}}
        job = {"sweights": MODEL | {"components": peak}, "output": tmp_path / "simulation"}
        return catsieve.run(job, catalog={"mass": mass}, workers=0, overwrite=True).sweights

    fitted = simulate(0)
    assert abs(fitted.parameters["signal.alpha"] + 1.2) < 3 * fitted.errors["signal.alpha"]
    catalog = write(tmp_path / "in", fits.probes(np.random.default_rng(0), "alike", 0.5))
    source = {"from": str(tmp_path / "simulation")}
    signal = {"shape": "crystal_ball", "alpha": source, "n": source}
    job = {"catalog": catalog, "sweights": with_signal(signal), "output": tmp_path / "data"}
    sw = catsieve.run(job, workers=0).sweights
    assert (sw.parameters["signal.alpha"], sw.errors["signal.alpha"]) == (
        fitted.parameters["signal.alpha"],
        0,
    )
    catsieve.run(job, workers=0)
    simulate(1)
    with pytest.raises(catsieve.JobError, match="not up to date"):
        catsieve.run(job, workers=0)
    assert catsieve.open(tmp_path / "data").sweights.weights(0.5).notna().all(axis=None)
    with pytest.raises(catsieve.JobError, match=r'no parameter "core\.n"'):
        catsieve.check(job | {"sweights": with_signal(signal | {"n": source | {"name": "core.n"}})})


def test_a_template_that_is_too_narrow(run, tmp_path):
    rng = np.random.default_rng(0)
    simulation = write(tmp_path, {"mass": rng.normal(0.49, 0.04, 1_000_000)})
    signal = {
        "shape": "template",
        "catalog": str(simulation),
        "bins": 200,
        "shift": {},
        "smear": {},
    }
    sw = run(fits.probes(rng, "alike", 0.5, 20_000, 20_000), sweights=with_signal(signal)).sweights
    for name, truth in {"signal.yield": 20_000, "signal.shift": 0.01, "signal.smear": 0.03}.items():
        assert abs(sw.parameters[name] - truth) < 3 * sw.errors[name]


def test_scale_factors_cover(run, tmp_path):
    rng, axes = np.random.default_rng(0), {"t": {"range": [0, 1], "bins": 2_000}}
    data, simulation = (
        run(
            {"t": rng.random(rows), "luck": rng.random(rows)},
            selection={"axes": axes, "subsamples": {"id": f"luck < {rate}"}, "prior": "uniform"},
        ).subsample()
        for rows, rate in ((300_000, 0.85), (600_000, 0.9))
    )
    factors = data.ratio(simulation)
    table = factors.table()
    assert 0.64 <= np.mean((table["low"] <= 0.85 / 0.9) & (table["high"] >= 0.85 / 0.9)) <= 0.73
    assert factors.sum_out("t").query() == pytest.approx(0.85 / 0.9, abs=0.003)
    factors.export(tmp_path / "factors.root")
    with uproot.open(tmp_path / "factors.root") as file:
        np.testing.assert_allclose(file["mean"].values(), table["mean"])
    assert factors.plot_axis("t").get_ylabel().startswith("scale factor")
    with pytest.raises(catsieve.JobError, match="the grids differ"):
        data.ratio(simulation.rebin(t=[0, 0.5, 1]))


def test_a_friend_tree(run, tmp_path, small_chunks):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5)
    result = run(write(tmp_path, table, [3_000, 6_000]), where="passes", sweights=MODEL)
    words = ["export", str(result.path), str(tmp_path / "sw.root"), "--weights"]
    assert CliRunner().invoke(main, words).exit_code == 0
    with uproot.open(tmp_path / "sw.root") as file:
        tree = file["sweights"].arrays(library="np")
    np.testing.assert_array_equal(tree["used"], table["passes"])
    stored = pd.read_parquet(result.sweights.path)["sw_signal"]
    np.testing.assert_array_equal(tree["sw_signal"], stored.fillna(0))
    assert result.sweights.plot_fit(log=True).get_ylim()[0] > 0


@pytest.mark.slow
@pytest.mark.parametrize("peak", real_fits.PEAKS)
def test_real_peaks_are_found_with_no_start_values(data, peak):
    cases = itertools.product(real_fits.RESONANCES, [peak], real_fits.BACKGROUNDS)
    assert {real_fits.fault(data / "cms", case) for case in cases} == {""}


def test_a_chebyshev_that_dips_below_zero_is_cut_off_with_a_warning(run):
    rng = np.random.default_rng(0)
    ramp = {"shape": "chebyshev", "degree": 1, "c1": 2}  # 0 below a quarter of the range
    mass = np.append(rng.normal(0.3, 0.05, 2_000), rng.triangular(0.25, 1, 1, 5_000))
    model = MODEL | {"components": {"signal": {"shape": "gaussian"}, "background": ramp}}
    result = run({"mass": mass}, sweights=model)
    assert result.sweights.parameters["background.yield"] == pytest.approx(5_000, abs=60)
    assert ["would be negative" in warning for warning in result.warnings] == [True]


def test_root_itself_draws_from_the_friend_tree(run, tmp_path):
    if not (python := os.environ.get("ROOT_PYTHON")):
        pytest.skip("ROOT_PYTHON does not name a Python that has ROOT")
    table = fits.probes(np.random.default_rng(0), "alike", 0.5)
    path = catalogs.as_tree(table, tmp_path / "events.root")
    model = MODEL | {"histograms": fits.TEN_CELLS}
    sw = run(path, where="passes", sweights=model).sweights
    sw.export(tmp_path / "sw.root")
    program = """
import ROOT
file, spectrum = ROOT.TFile("events.root"), ROOT.TH1D("spectrum", "", 10, 0, 1)
tree = file["events"]
tree.AddFriend("sweights", "sw.root")
spectrum.SetDirectory(ROOT.gDirectory)
tree.Draw("t >> spectrum", "sw_signal", "goff")
print(*(spectrum.GetBinContent(at + 1) for at in range(10)))
"""
    drawn = subprocess.check_output([python, "-c", program], cwd=tmp_path, text=True)
    np.testing.assert_allclose(np.array(drawn.split(), float), sw.histogram("t")["sw_signal"])


def test_scale_factors_are_interpolated_as_the_ratio_of_their_sides(run):
    rng, axes = np.random.default_rng(0), {"t": {"range": [0, 1], "bins": 4}}
    subsamples = {"data": "luck < 0.4 + 0.4 * t", "simulation": "luck > 0.45", "none": "luck > 1"}
    maps = {}
    for name, condition in subsamples.items():
        table = {"t": rng.random(40_000), "luck": rng.random(40_000)}
        selection = {"axes": axes, "subsamples": {name: condition}, "weight": "1"}
        maps[name] = run(table, selection=selection).subsample()
    t = np.linspace(0.125, 0.875, 13)
    factors = maps["data"].ratio(maps["simulation"]).estimate(t=t, interpolate=True)
    np.testing.assert_allclose(factors["mean"], (0.4 + 0.4 * t) / 0.55, rtol=0.03)
    np.testing.assert_allclose(factors["high"] - factors["low"], 0.026, rtol=0.3)
    assert maps["data"].ratio(maps["none"]).estimate(t=0.5)["status"].item() == "unphysical"


def test_a_friend_tree_says_which_entry_of_which_file_each_weight_is_for(run, tmp_path):
    table = masses(0, 500, 1_900)
    sw = run(write(tmp_path / "in", table, range(200, 2_400, 200)), sweights=PEAK).sweights
    assert "one by one" in sw.export(tmp_path / "sw.root")
    with uproot.open(tmp_path / "sw.root") as file:
        assert file["files"].splitlines() == [f"part.{number}.parquet" for number in range(12)]
        tree = file["sweights"].arrays(library="np")
    np.testing.assert_array_equal(200 * tree["source_file"] + tree["source_row"], np.arange(2_400))
