"""Whole jobs through both sides of each fast path, against NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
from bench.paths import THRESHOLDS
from helpers import PEAK, masses, write
from scipy import stats

import catsieve
from catsieve.catalog.formats import csv
from catsieve.fit.moments import Binned
from catsieve.sweights import fitting

ROWS = 20_000
RNG = np.random.default_rng(0)
PIXELS = np.sort(RNG.integers(12, size=ROWS))
TABLE = pd.DataFrame(masses(0, 5_000, 15_000) | {"source_id": (PIXELS << 59) + (1 << 35)})
TABLE["g"] = RNG.integers(100, size=ROWS) / 10 + 0.05
TABLE["chosen"] = RNG.random(ROWS) < TABLE["g"] / 10
SELECTION = {
    "sky": {"order": 0, "source_id": "source_id"},
    "axes": {"g": {"range": [0, 10], "step": 5}},
    "subsamples": {"s": "chosen"},
}


@pytest.fixture(params=["none", *THRESHOLDS])
def side(request, monkeypatch):
    """Takes every fast path, however small the input, but for the one that it names."""
    for name, (module, threshold, always, never) in THRESHOLDS.items():
        monkeypatch.setattr(f"{module}.{threshold}", never if name == request.param else always)
    return request.param


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_counts_intervals_and_weights(run, side, kind, tmp_path):
    catalog = write(tmp_path / "in", TABLE, row_group_size=500)
    if kind == "csv":
        TABLE.to_csv(catalog := tmp_path / "in.csv", index=False)
    result = run(catalog, selection=SELECTION, sweights=PEAK)
    sf = result.subsample()
    cells = 2 * PIXELS + (TABLE["g"] > 5)
    table = sf.table()
    np.testing.assert_array_equal(table["n"], np.bincount(cells))
    np.testing.assert_array_equal(table["k"], np.bincount(cells, TABLE["chosen"]))
    posterior = sf.posterior(sf.pixel_centres()[:, None], g=[1, 6])
    np.testing.assert_allclose(table["low"], posterior.ppf(stats.norm.cdf(-1)).ravel(), atol=1e-5)

    signal, background, mean, sigma, slope = result.sweights.parameters.values()
    falling = slope * np.exp(slope * (TABLE["mass"] - 5_000)) / np.expm1(600 * slope)
    shares = np.array([stats.norm.pdf(TABLE["mass"], mean, sigma), falling])
    shares /= [signal, background] @ shares
    weights = pd.read_parquet(result.sweights.path)["sw_signal"]
    np.testing.assert_allclose(weights, np.linalg.solve(shares @ shares.T, shares)[0], atol=1e-7)


@pytest.mark.parametrize("ids", ["plain", "padded", "a late word"])
@pytest.mark.parametrize("side", ["none", "guessed text"], indirect=True)
def test_apply_and_convert_split_a_text_table_if_they_can(run, side, ids, tmp_path, monkeypatch):
    table = TABLE.assign(number=np.arange(ROWS).astype(str))
    table.loc[12_345, "number"] = {"plain": "12345", "padded": "007", "a late word": "x"}[ids]
    table.to_csv(tmp_path / "in.csv", index=False)
    result = run(TABLE, selection=SELECTION | {"prior": "uniform"})
    surveys = []
    survey = csv._survey
    monkeypatch.setattr(csv, "_survey", lambda *given: surveys.append(1) or survey(*given))
    applied = catsieve.apply(
        result, tmp_path / "in.csv", tmp_path / "p", keep=["number"], workers=0
    )
    copied = catsieve.convert(tmp_path / "in.csv", tmp_path / "copy", workers=0)
    assert len(surveys) == (0 if side == "none" and ids == "plain" else 2)
    expected = table["number"] if ids == "a late word" else table["number"].astype(int)
    for written in (applied, copied):
        assert pd.read_parquet(written.path)["number"].tolist() == expected.tolist()


def test_the_compiled_moments_have_the_same_bits():
    u = RNG.normal(1, 1, ROWS)
    sums = [Binned.empty([(5_000, 5_600)], weighted=True, parts=12) for _ in range(2)]
    for binned, is_large in zip(sums, (False, True), strict=True):
        binned.add(TABLE["mass"].to_numpy(), u, PIXELS, is_large=is_large)
    for kind in ("positive", "negative", "squared"):
        np.testing.assert_equal(*(vars(getattr(binned, kind)) for binned in sums))


def test_a_v_from_bins_that_the_rows_contradict_is_summed_again(run, monkeypatch):
    def titles(result):
        return [step["title"] for step in result.record["passes"] if step["rows"]]

    right = run(TABLE, sweights=PEAK)
    assert titles(right) == ["Binning", "Weighing"]
    from_bins = fitting._from_bins

    def spoilt(*given):
        sums = from_bins(*given)
        sums.basis[0, 0, 0] *= 1 + 1e-5
        return sums

    monkeypatch.setattr(fitting, "_from_bins", spoilt)
    again = run(TABLE, sweights=PEAK)
    assert titles(again) == ["Binning", "Weighing", "Summing V⁻¹", "Weighing"]
    first, second = (pd.read_parquet(own.sweights.path)["sw_signal"] for own in (right, again))
    np.testing.assert_allclose(first, second, atol=1e-7)
