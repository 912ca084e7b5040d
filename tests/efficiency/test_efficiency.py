"""Efficiency maps from weighted rows."""

import numpy as np
import pandas as pd
import pytest
import uproot
from bench import toys
from helpers import PEAK, reference, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import catsieve
from catsieve import JobError
from catsieve.efficiency.intervals import WeightSums

PID = {
    "weight": "sw_signal",
    "axes": {"pt": {"edges": [0, 1, 3, 50, 60]}},
    "subsamples": {"pid": "score < 0.8"},
}


def test_psi2s(run, data):
    truth = reference("psi2s_gauss_exp")
    selection = {"weight": "sw_signal", "subsamples": {"g": "Type2 = 'G'"}, "shapes": "shared"}
    model = PEAK | {"observable": "M", "range": truth["range"]}
    cell = (
        run(data / truth["file"], sweights=model, selection=selection)
        .subsample()
        .estimate()
        .iloc[0]
    )
    print(f"{cell['mean']:.4f} ± {(cell['high'] - cell['low']) / 2:.4f}")
    assert (cell["mean"], cell["k"] / cell["n"]) == pytest.approx((0.9000, 0.8049), abs=5e-5)
    assert (cell["high"] - cell["low"]) / 2 == pytest.approx(0.014, abs=5e-4)
    # The reference's error leaves out the fit, which here adds little.
    known_shapes = WeightSums(*cell[["w_pass", "w_fail", "w2_pass", "w2_fail"]]).variance() ** 0.5
    assert known_shapes == pytest.approx(truth["efficiency_first_species"]["err"], rel=1e-3)
    assert np.sqrt(cell["variance"]) == pytest.approx(known_shapes, rel=0.05)


@given(st.integers(1, 500), st.floats(0, 1), st.sampled_from([1e-9, 1.0, 7.0]))
def test_a_constant_weight_gives_wilsons_interval(n, share, w):
    k = round(n * share)
    sums = (np.array([value]) for value in (k * w, (n - k) * w, k * w * w, (n - k) * w * w))
    expected = stats.binomtest(k, n).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose(np.ravel(WeightSums(*sums).interval(0.9)), expected, atol=1e-9)


@given(st.integers(0, 10_000))
def test_the_interval_is_the_set_that_the_inequality_defines(seed):
    rng = np.random.default_rng(seed)
    w = rng.normal(0.3, 1, 60)
    passed = rng.random(60) < rng.random()
    p, f, p2, f2 = (np.sum(v[side]) for v in (w, w * w) for side in (passed, ~passed))
    low, high = WeightSums(p, f, p2, f2).interval(0.6826894921370859)
    if p + f <= 0:
        assert np.isnan([low, high]).all()
        return
    c = min(b / a for a, b in ((p, p2), (f, f2)) if a > 0)
    e = np.linspace(0, 1, 10_001)
    room = c * e * (1 - e) * (p + f) + (1 - e) ** 2 * max(p2 - c * p, 0) + e**2 * max(f2 - c * f, 0)
    misses = (p - e * (p + f)) ** 2
    held = e[misses - (misses.min() if min(p, f) < 0 else 0) <= room]
    assert high > low
    assert (low, high) == pytest.approx((held.min(), held.max()), abs=2e-4)


@pytest.fixture
def result(run, tmp_path, small_chunks):
    table = toys.rows(np.random.default_rng(1), size=3)
    table["mass"][:2] = 7, np.nan
    return run(
        write(tmp_path / "in", table, [2_500]),
        sweights=toys.MODEL | {"keep": ["pt", "score"]},
        selection=PID | {"shapes": "shared"},
    )


def test_the_map_sums_the_stored_weights(result):
    rows = pd.read_parquet(result.sweights.path).dropna()
    w, passed = rows["sw_signal"], rows["score"] < 0.8
    sums = {
        "w_pass": w * passed,
        "w_fail": w * ~passed,
        "w2_pass": w * w * passed,
        "w2_fail": w * w * ~passed,
    }
    expected = pd.DataFrame(sums).groupby(np.digitize(rows["pt"], [1, 3])).sum()
    sf = result.subsample()
    np.testing.assert_allclose(sf.table()[list(sums)], expected, 1e-12)
    np.testing.assert_allclose(
        sf.query(pt=[0, 1, 3, 55]),
        [*expected["w_pass"] / (expected["w_pass"] + expected["w_fail"]), np.nan],
    )
    assert sf.rows == result.sweights.rows
    assert (sf.rows["missing"], sf.rows["outside"]) == (1, 1)
    assert sf.sum_out("pt").query() == pytest.approx(w[passed].sum() / w.sum())


def test_any_weight_column_and_what_is_unphysical(run, tmp_path):
    table = {"x": [0, 0, 1, 1, 2, 2], "w": [3.0, -1, 1, -2, 1, None], "ok": [True, False] * 3}
    selection = {"weight": "w", "axes": {"x": {"values": [0, 1, 2, 3]}}, "subsamples": {"s": "ok"}}
    found = run(write(tmp_path, table), selection=selection).subsample().estimate(x=range(4))
    np.testing.assert_array_equal(found["mean"], [1.5, np.nan, 1, np.nan])
    assert found["status"].tolist() == ["unphysical", "unphysical", "ok", "empty"]
    assert found["high"][0] == 1


def test_a_beta_posterior_is_refused_with_the_reason(result, tmp_path):
    sf = result.subsample()
    for call in (
        lambda: sf.posterior(pt=1),
        lambda: sf.with_prior("jeffreys"),
        lambda: sf.export(tmp_path / "a.csv", format="gaiaunlimited"),
        lambda: catsieve.check({"selection": PID | {"prior": "uniform"}}),
    ):
        with pytest.raises(JobError, match="not binomial"):
            call()


def test_apply_and_root(result, tmp_path):
    sf = result.subsample()
    applied = pd.read_parquet(
        catsieve.apply(result, tmp_path / "in", tmp_path / "p", keep="pt", workers=0).path
    )
    np.testing.assert_array_equal(applied["pid_low"], sf.estimate(pt=applied["pt"])["low"])
    sf.export(tmp_path / "map.root")
    with uproot.open(tmp_path / "map.root") as file:
        expected = sf.estimate(pt=[0, 1, 3, 55])
        np.testing.assert_array_equal(file["mean"].values(), expected["mean"])
        np.testing.assert_array_equal(file["mean"].axis().edges(), [0, 1, 3, 50, 60])
        np.testing.assert_allclose(file["mean"].variances()[:3], expected["variance"][:3])


def test_root_keeps_the_order_of_axes_and_their_labels(run, tmp_path):
    table = {"x": [0.5, 1.5, 1.5], "kind": ["a", "c", "c"], "z": [0.5] * 3}
    axes = {"x": {"edges": [0, 1, 2]}, "kind": {"values": list("abc")}, "z": {"edges": [0, 1]}}
    sf = run(
        write(tmp_path / "in", table), selection={"axes": axes, "subsamples": {"s": True}}
    ).subsample()
    for name, one in (("three.root", sf), ("two.root", sf.sum_out("z"))):
        one.export(tmp_path / name)
        with uproot.open(tmp_path / name) as file:
            assert file["n"].values().squeeze().tolist() == [[1, 0, 0], [0, 0, 2]]
            assert file["n"].axis(1).labels() == list("abc")


@pytest.mark.parametrize(
    "change",
    [
        {"selection": PID | {"axes": {"near": {"values": [True]}}}},
        {"selection": PID | {"subsamples": {"s": "sw_background > 0"}}},
        {"selection": PID | {"subsamples": {"s": "sqrt(e * e - p * p) > 3"}}},
        {"sweights": toys.MODEL | {"histograms": {"mass": {"edges": [0, 1]}}}},
        {"agreement": {"variables": ["near"], "weight": "2 * sw_signal", "reference": {}}},
    ],
)
def test_what_depends_on_the_observable_gets_no_sweights(change):
    columns = {"mass": "sqrt(e * e - p * p)", "near": "abs(mass - 0.5) < 0.1"}
    job, catalog = (
        {"columns": columns, "sweights": toys.MODEL},
        dict.fromkeys(["e", "p", "pt", "score"], (1.0,)),
    )
    catsieve.check(job | {"selection": PID | {"subsamples": {"s": "p > 3"}}}, catalog=catalog)
    with pytest.raises(JobError, match="depends on the observable"):
        catsieve.check(job | change, catalog=catalog)
