"""Maps whose failing side says little, or says something else than the rest."""

import numpy as np
import pandas as pd
import pytest
import uproot
from bench import fits
from bench.toys import falling

from catsieve import JobError

SHAPES = {"signal": {"shape": "gaussian"}, "background": {"shape": "exponential"}}
MODEL = {"observable": "m", "range": [60, 120], "components": SHAPES}
MAP = {
    "weight": "sw_signal",
    "axes": {"t": {"range": [0, 1], "bins": 3}},
    "subsamples": {"id": "ok"},
}


def probes(seed, size=3_000, efficiency=0.9):
    rng = np.random.default_rng(seed)
    is_signal = np.arange(2 * size) < size
    ok = rng.random(2 * size) < np.where(is_signal, efficiency, 0.3)
    mass = np.where(is_signal, rng.normal(91, 2, 2 * size), 60 + 60 * falling(rng, -2, 2 * size))
    return pd.DataFrame({"m": mass, "ok": ok, "t": rng.random(2 * size), "is_signal": is_signal})


@pytest.mark.parametrize("seed", range(4))
def test_a_peak_with_no_failing_rows_stays_a_peak(run, seed):
    sf = run(probes(seed, efficiency=1), sweights=MODEL, selection=MAP).subsample()
    assert sf.fits["signal.sigma"].between(0.6, 12).all()
    assert (sf.table()["mean"] > 0.93).all()


@pytest.mark.parametrize("mean", [86.5, 80])
def test_one_odd_cell_keeps_its_own_peak_or_else_stands_out(run, mean):
    table = probes(1, 32_000)
    is_odd = table.eval("is_signal and not ok and t > 15 / 16")
    table.loc[is_odd, "m"] = np.random.default_rng(0).normal(mean, 3, is_odd.sum())
    axes = {"t": {"range": [0, 1], "bins": 16}}
    sf = run(table, sweights=MODEL, selection=MAP | {"axes": axes}).subsample()
    if mean == 80:
        assert sf.fits["status"].tolist() == ["ok"] * 31 + ["poor fit"]
    else:
        assert sf.fits["signal.mean"].iloc[-1] == pytest.approx(mean, abs=1.5)
        assert sf.query(t=0.99) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("seed", range(2))
def test_a_background_with_more_freedom_than_the_rows_need(run, seed):
    selection = MAP | {"failing": {"background": {"shape": "cms_background"}}}
    cells = run(probes(seed), sweights=MODEL, selection=selection).subsample().table()
    assert ((cells["mean"] - 0.9).abs() < 3.5 * cells["variance"] ** 0.5).all()


def test_a_negative_peak_cannot_hide_between_the_points():
    assert fits.impure(True, "separate", 33)["95% covered in 10"] > 0.5


def test_the_usual_model_of_the_z_in_bins_with_almost_no_background(run, data):
    legs = [{"pt": f"pt{own}", "iso": f"iso{own}", "tag": f"iso{3 - own} < 3"} for own in (1, 2)]
    shapes = {
        "signal": {"shape": "voigt", "width": 2.495},
        "background": {"shape": "cms_background"},
    }
    result = run(
        data / "cms" / "Zmumu_Run2011A.csv",
        candidates=legs,
        columns={"m": "sqrt(2 * pt1 * pt2 * (cosh(eta1 - eta2) - cos(phi1 - phi2)))"},
        where="Q1 * Q2 < 0 AND tag AND least(pt1, pt2) > 20",
        sweights=MODEL | {"components": shapes},
        selection=MAP
        | {"axes": {"pt": {"edges": [20, 30, 40, 50, 200]}}, "subsamples": {"id": "iso < 3"}},
    )
    cells = result.subsample().table()
    np.testing.assert_allclose(cells["mean"], cells["k"] / cells["n"], atol=0.015)


def test_what_is_not_done_as_written_is_said(run, tmp_path):
    table = probes(1, efficiency=1).assign(w=2.0)
    limited = SHAPES | {"signal": {"shape": "gaussian", "yield": {"min": 100}}}
    result = run(table, sweights=MODEL | {"components": limited}, selection=MAP)
    assert "beyond its limits" in " ".join(result.warnings)
    result = run(
        table, sweights=MODEL | {"weight": "w"}, selection=MAP | {"weight": "sw_signal * w"}
    )
    assert "twice" in " ".join(result.warnings)
    table.query("is_signal").to_parquet(tmp_path / "passing.parquet")
    template = {"shape": "template", "catalog": str(tmp_path / "passing.parquet")}
    result = run(
        probes(2), sweights=MODEL | {"components": SHAPES | {"signal": template}}, selection=MAP
    )
    assert "has no rows that fail" in " ".join(result.warnings)


def test_what_would_be_wrong_is_refused(run):
    table = probes(1).assign(number=2)
    with pytest.raises(JobError, match="stands for many events"):
        run(table, sweights=MODEL | {"count": "number"}, selection={"subsamples": {"id": "ok"}})
    lender = run(table, sweights=MODEL, selection=MAP | {"subsamples": {"id": "NOT ok"}})
    borrowed = SHAPES | {"signal": {"shape": "gaussian", "sigma": {"from": str(lender.path)}}}
    with pytest.raises(JobError, match="sides of other subsamples"):
        run(table, sweights=MODEL | {"components": borrowed}, selection=MAP)
    with pytest.raises(JobError, match="no `variations`"):
        _ = lender.sweights.systematics
    with pytest.raises(JobError, match="not a dict"):
        lender.sweights.derive(lambda parameters: parameters)
    limited = SHAPES | {"signal": {"shape": "gaussian", "sigma": {"start": 4, "min": 3.5}}}
    with pytest.raises(JobError, match="do not determine"):
        run(table, sweights=MODEL | {"components": limited}).sweights.derive(
            lambda p: p["signal.sigma"]
        )


def test_a_root_histogram_never_shows_an_unknown_error_as_small(run, tmp_path):
    selection = {"axes": MAP["axes"], "subsamples": {"id": "ok"}, "prior": "none"}
    sf = run(probes(1), selection=selection, variations={"low": {"where": "t < 0.5"}}).subsample()
    assert "1 cell" in sf.clamp().export(tmp_path / "a.root")
    with uproot.open(tmp_path / "a.root") as file:
        np.testing.assert_array_equal(np.isinf(file["mean"].errors()), [False, False, True])
        np.testing.assert_allclose(file["mean"].axis().edges(), np.linspace(0, 1, 4))
        assert file["mean"].values(flow=True)[0] == sf.query(t=0.1)
