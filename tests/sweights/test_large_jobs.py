"""What only a large job does: tables in place of the shapes, and copies of a slow source."""

import numpy as np
import pandas as pd
import pytest
from bench import fits
from bench.toys import MODEL
from helpers import PEAK, masses
from scipy import stats

from catsieve.sweights import fitting

STEPS = {"shape": "formula", "density": "CASE WHEN x < 0.31234 THEN 2 ELSE 1 + abs(x - 0.7) END"}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"weight": "0.5 + t"},
        {"cows": {"background": 2}},
        {"split": {"passes": {"values": [True, False]}}},
        {
            "components": {
                "signal": {"shape": "crystal_ball", "n": 3, "alpha": 2},
                "background": STEPS,
            }
        },
    ],
    ids=lambda change: next(iter(change), "plain"),
)
def test_tabled_weights_are_the_exact_ones(run, monkeypatch, change):
    table = fits.probes(np.random.default_rng(0), "alike", 0.5, 20_000, 40_000)
    model = MODEL | {"histograms": {"t": {"edges": [0, 0.1, 0.7]}}} | change
    exact = run(table, sweights=model).sweights
    monkeypatch.setattr(fitting, "ROWS_TO_TABLE", 0)
    tabled = run(table, sweights=model).sweights
    ours, expected = (pd.read_parquet(sw.path).filter(like="sw_") for sw in (tabled, exact))
    assert 0 < np.abs(ours - expected).max(axis=None) < 1e-8
    np.testing.assert_allclose(tabled.histogram("t"), exact.histogram("t"), 1e-3)


def test_text_is_parsed_in_the_first_pass_only(run, tmp_path):
    table = pd.DataFrame(fits.probes(np.random.default_rng(0), "alike", 0.5))
    table.to_csv(path := tmp_path / "a.csv")
    result = run(path, sweights=MODEL)
    first, *later = (step["bytes"] for step in result.record["passes"] if step["workers"])
    assert first == path.stat().st_size > 4 * max(later)
    pd.testing.assert_frame_equal(
        *(
            pd.read_parquet(r.sweights.path).filter(like="sw_")
            for r in (result, run(table, sweights=MODEL))
        )
    )


def test_a_model_with_nothing_to_fit_takes_two_passes(run):
    table = masses(0)
    signal = {"shape": "gaussian", "mean": 5280, "sigma": 20, "yield": 2_000}
    background = {"shape": "exponential", "slope": -0.002, "yield": 8_000}
    result = run(
        table, sweights=PEAK | {"components": {"signal": signal, "background": background}}
    )
    scans = [step["title"] for step in result.record["passes"] if step["rows"]]
    assert scans == ["Binning", "Weighing"]
    peak = stats.norm(5280, 20).pdf(table["mass"])
    rest = stats.truncexpon(1.2, 5000, 500).pdf(table["mass"])
    shares = np.array([peak, rest]) / (2_000 * peak + 8_000 * rest)
    np.testing.assert_allclose(np.linalg.inv(result.sweights.V), shares @ shares.T)
