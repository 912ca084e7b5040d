"""Fits that must raise no warning, and rows that are given in other ways."""

import numpy as np
import pandas as pd
import pytest
from bench import quiet
from helpers import PEAK, masses, write

from catsieve import DataError


@pytest.mark.parametrize("case", ["prescales", "prescales by mass", "search"])
def test_a_true_model_is_seldom_warned_of(case):
    scores = pd.DataFrame(quiet.CASES[case](seed) for seed in range(20)).mean()
    assert scores["warned"] <= 0.05
    assert scores["has an error"] == 1


def test_hundreds_of_small_parts_fit_well():
    assert quiet.small_parts(0, 100)["p"] > 0.01


def test_a_histogram_with_counts_equals_its_rows(run):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "mass": (masses(0)["mass"] // 5 + 0.5) * 5,
            "pt": rng.integers(0, 2, 10_000),
            "ok": rng.random(10_000) < 0.7,
        }
    )
    histogram = rows.value_counts().rename("n").reset_index()
    model = PEAK | {"histograms": {"pt": {"values": [0, 1]}}}
    rest = {
        "selection": {"weight": "sw_signal", "subsamples": {"s": "ok"}},
        "agreement": {"variables": ["pt"], "weight": "sw_signal", "reference": {"where": "ok"}},
    }
    single = run(rows, sweights=model, **rest)
    counted = run(histogram, sweights=model | {"count": "n"}, **rest)
    for part in ("parameters", "errors"):
        assert getattr(counted.sweights, part) == pytest.approx(
            getattr(single.sweights, part), 1e-5
        )
    np.testing.assert_allclose(*(r.sweights.histogram("pt") for r in (counted, single)), 1e-5)
    np.testing.assert_allclose(
        *(r.subsample().table()[["mean", "low", "high"]] for r in (counted, single)), 1e-5
    )
    stored = pd.read_parquet(counted.sweights.path)["sw_signal"].sum()
    assert stored == pytest.approx(single.sweights.parameters["signal.yield"])
    assert not counted.warnings
    with pytest.raises(DataError, match="whole numbers"):
        run(histogram, sweights=PEAK | {"count": "n / 2"})


def test_rounding_can_be_stated(run):
    table = {"mass": masses(0, 3_000, 300)["mass"].round(-1)}
    found, stated, ignored = (
        run(table, sweights=PEAK | rounding).sweights.parameters["signal.sigma"]
        for rounding in ({}, {"rounding": 10}, {"rounding": "none"})
    )
    assert stated == pytest.approx(found, 1e-6)
    assert ignored**2 - stated**2 == pytest.approx(10**2 / 12, rel=0.1)
    few = {"mass": table["mass"][:30]}
    assert "rounded to steps of 10" in run(few, sweights=PEAK | {"rounding": 10}).summary()
    with pytest.raises(DataError, match="not all whole steps of 7"):
        run(table, sweights=PEAK | {"rounding": 7})


def test_a_background_subtracted_template(run, tmp_path):
    sidebands = masses(2, 20_000, 80_000)
    subtracted = pd.concat(
        [
            pd.DataFrame({"mass": sidebands["mass"], "w": 1.0}),
            pd.DataFrame({"mass": masses(3, 0, 80_000)["mass"], "w": -1.0}),
        ]
    )
    signal = {"shape": "template", "catalog": str(write(tmp_path, subtracted)), "weight": "w"}
    sw = run(
        masses(0), sweights=PEAK | {"components": PEAK["components"] | {"signal": signal}}
    ).sweights
    assert sw.parameters["signal.yield"] == pytest.approx(2_000, abs=2 * sw.errors["signal.yield"])
    assert sw.errors["signal.yield"] < 90
