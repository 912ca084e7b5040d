"""Variations of a job, and the systematic uncertainty that they give."""

import copy

import correctionlib
import numpy as np
import pandas as pd
import pytest
import uproot
from bench.tag_and_probe import MODEL, Case
from helpers import write

import catsieve
from catsieve import JobError

CASE = Case(3, 4_000, 2, "smooth")
CURVED = {"shape": "chebyshev", "degree": 2}
VARIATIONS = {
    "curved": {"sweights": {"components": {"background": CURVED}}},
    "narrow": {"sweights": {"range": [0.2, 0.8]}},
    "hard": {"where": "luck > 0.3"},
}


def table_of(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(CASE.table(rng))
    return table.assign(luck=rng.random(len(table)), kind=rng.choice(["a", "b"], len(table)))


def separately(job):
    return {
        "curved": job
        | {
            "sweights": job["sweights"]
            | {"components": MODEL["components"] | {"background": CURVED}}
        },
        "narrow": job | {"sweights": job["sweights"] | {"range": [0.2, 0.8]}},
        "hard": job | {"where": "luck > 0.3"},
    }


@pytest.mark.parametrize("weight", ["sw_signal", "2 * sw_signal"])
def test_each_variation_equals_the_separate_job(run, tmp_path, small_chunks, weight):
    catalog = write(tmp_path, table_of(), [5_000])
    job = CASE.job()
    job["sweights"] = MODEL | {"histograms": {"luck": {"edges": [0, 0.5, 1]}}}
    job["selection"]["weight"] = weight
    result = run(catalog, **job, variations=VARIATIONS)
    assert [step["title"] for step in result.record["passes"] if step["rows"]] == [
        "Binning",
        "Weighing",
    ]
    shifts = []
    for name, own in separately(job).items():
        alone, varied = run(catalog, **own), result.variations[name]
        pd.testing.assert_frame_equal(varied.subsample().table(), alone.subsample().table())
        pd.testing.assert_frame_equal(varied.subsample().fits, alone.subsample().fits)
        pd.testing.assert_frame_equal(
            varied.sweights.histogram("luck"), alone.sweights.histogram("luck")
        )
        assert varied.sweights.parameters == alone.sweights.parameters
        shifts.append(alone.subsample().table()["mean"] - result.subsample().table()["mean"])
        moved = alone.sweights.parameters["signal.mean"] - result.sweights.parameters["signal.mean"]
        assert result.sweights.systematics[name]["signal.mean"] == moved
        assert not varied.sweights.path.exists()
    np.testing.assert_allclose(result.subsample().table()["syst"], np.linalg.norm(shifts, axis=0))
    assert np.isnan(result.sweights.systematics["syst"]["background.slope"])
    assert "syst" in result.summary()
    assert "The fits behind" in catsieve.report(result).read_text()


def test_the_sums_from_the_bins_equal_those_from_the_rows(run):
    job = CASE.job()
    from_bins = run(table_of(), **job).subsample()
    job["selection"]["weight"] = "1 * sw_signal"
    from_rows = run(table_of(), **job).subsample()
    assert from_bins.rows == from_rows.rows
    for ours, theirs in ((from_bins, from_rows), (from_bins.sum_out("t"), from_rows.sum_out("t"))):
        pd.testing.assert_frame_equal(ours.table(), theirs.table(), rtol=1e-5)


def test_a_variation_that_fails_is_named_and_leaves_no_syst(run, tmp_path):
    variations = {"hard": VARIATIONS["hard"], "empty": {"sweights": {"range": [7, 8]}}}
    result = run(table_of(), **CASE.job(), variations=variations)
    assert 'the variation "empty" failed' in result.warnings[0]
    sf = result.subsample()
    assert sf.table()["syst"].isna().all()
    assert sf.average(t=0.5).syst is None
    assert catsieve.open(sf.save(tmp_path / "saved")).subsample().table()["syst"].isna().all()
    assert result.sweights.systematics["syst"].isna().all()
    assert list(result.variations) == ["hard"]
    with pytest.raises(JobError, match="failed: no rows are left"):
        result.variations["empty"]


JOB = """\
catalog: probes.parquet
sweights:
  observable: mass
  range: [0, 1]
  components:
    signal: {shape: gaussian}
    background: {shape: exponential}
selection:
  weight: sw_signal
  axes: {t: {edges: [0, 0.5, 1]}}
  subsamples: {id: passes}
variations:
  hard: {where: luck > 0.3}
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  v:\n    selection: {axes: {t: {edges: [0, 1]}}}", "line 15, .*the grid must stay"),
        ("  v:\n    selection: {subsamples: {more: passes}}", "line 15, .*names of the subsamples"),
        (
            "  v:\n    sweights:\n      rnage: [0, 1]",
            'line 16, variations.v.sweights.rnage: .*"range"',
        ),
        ("  v:\n    wehre: luck > 0", 'line 15, .*"where"'),
        ("  v:\n    where: lcuk > 0", 'line 15, variations.v.where: .*"luck"'),
        ("  v: {sweights: {range: [0.0, 1.0]}}", "line 14, .*changes nothing"),
        ("  v: {}", "line 14, .*changes nothing"),
        ("  v: {output: elsewhere}", "line 14, .*changes a fit"),
        ("  up: {where: luck > 0.5}", "line 14, .*exports use this name"),
        ("candidates:\n  - {a: t, b: t}\n  - {a: luck}", 'line 16, .*only some have "b"'),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_line(tmp_path, text, message):
    table_of()[:50].to_parquet(tmp_path / "probes.parquet")
    (tmp_path / "job.yaml").write_text(JOB + text)
    with pytest.raises(JobError, match=message):
        catsieve.check(tmp_path / "job.yaml")


def test_variations_share_a_join_and_may_change_it(run, tmp_path):
    table = table_of().rename_axis("id").reset_index()
    table[["id", "luck"]].to_parquet(tmp_path / "t.parquet")
    job = {
        "join": {"x": {"catalog": str(tmp_path / "t.parquet"), "column": "id"}},
        "selection": {"subsamples": {"s": "x.found"}, "prior": "none"},
        "variations": {
            "cut": {"selection": {"subsamples": {"s": "x.luck > 0.5"}}},
            "table": {"join": {"x": {"where": "luck > 0.9"}}},
        },
    }
    result = run(table.drop(columns="luck"), **job)
    found = [
        own.subsample().estimate()["k"].item() for own in (result, *result.variations.values())
    ]
    assert found == [len(table), (table["luck"] > 0.5).sum(), (table["luck"] > 0.9).sum()]


@pytest.fixture
def factors(run):
    job = copy.deepcopy(CASE.job())
    job["selection"]["axes"] = {
        "t": {"edges": [0.1, 0.5, 2, np.inf]},
        "kind": {"values": ["a", "b"]},
    }
    data = run(table_of(), **job, variations=VARIATIONS).subsample()
    simulation = run(table_of(1), **job, variations={"hard": VARIATIONS["hard"]}).subsample()
    return data.ratio(simulation)


@pytest.mark.parametrize("is_clamped", [False, True])
def test_correctionlib_gives_our_numbers(factors, tmp_path, is_clamped):
    sf = factors.clamp() if is_clamped else factors
    sf.export(tmp_path / "sf.json")
    correction = correctionlib.CorrectionSet.from_file(str(tmp_path / "sf.json"))["id"]
    assert [own.name for own in correction.inputs] == ["t", "kind", "systematic"]
    t = np.array([-3, 0.0999, 0.1, 0.3, 0.5, 1.9, 2, 1e9])
    for kind in "abc":
        ours = sf.estimate(t=t, kind=kind)
        total = np.sqrt(ours["variance"] + ours["syst"] ** 2)
        varied = catsieve.SelectionFunction(sf.function.varied("hard")).query(t=t, kind=kind)
        expected = {"nominal": ours["mean"], "stat": ours["variance"] ** 0.5, "syst": ours["syst"]}
        expected |= {"up": ours["mean"] + total, "down": ours["mean"] - total, "hard": varied}
        for name, values in expected.items():
            np.testing.assert_allclose(correction.evaluate(t, kind, name), values, rtol=1e-14)
    assert np.isfinite(correction.evaluate(0.0, "a", "nominal")) == is_clamped


def test_root_histograms_of_scale_factors(factors, tmp_path):
    sf = factors.sum_out("kind").rebin(t=[0.1, 0.5, np.inf])
    sf.export(tmp_path / "sf.root")
    table = sf.table()
    with uproot.open(tmp_path / "sf.root") as file:
        assert {"n", "k"}.isdisjoint(file.keys(cycle=False))
        np.testing.assert_allclose(
            file["mean"].errors(), np.sqrt(table["variance"] + table["syst"] ** 2)
        )
        np.testing.assert_allclose(
            file["mean"].values(flow=True), [np.nan, *table["mean"], table["mean"][1]]
        )
    below = sf.plot_ratio("t").child_axes[0]
    np.testing.assert_allclose(below.containers[0][0].get_ydata().astype(float), table["mean"])
