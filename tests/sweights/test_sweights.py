import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from helpers import PEAK, ROOT, masses, reference, write
from iminuit import Minuit
from ruamel.yaml import YAML
from scipy import stats

import catsieve
from catsieve import FitError, JobError
from catsieve.demo import decays


def model(**components):
    return PEAK | {"components": PEAK["components"] | components}


def test_the_worked_example(run, tmp_path):
    job = YAML(typ="safe").load(ROOT / "configs" / "d_decays.yaml")["sweights"]
    job["components"]["background"]["file"] = table = ROOT / "configs" / "d_background.csv"
    events = decays.decays(seed=2)
    sw = run(write(tmp_path, events, [100_000]), sweights=job).sweights
    np.testing.assert_allclose(sw.V, [[446972, -172472], [-172472, 220914]], rtol=0.01)

    mass, curve = events["mass"].to_numpy(), pd.read_csv(table)
    background = np.interp(mass, curve["x"], curve["density"]) / np.trapezoid(
        curve["density"], curve["x"]
    )
    f = np.array([background, stats.truncnorm(-4, 4, decays.MEAN, decays.SIGMA).pdf(mass)])
    z = 274_500 * f[0] + 48_442 * f[1]
    expected = np.linalg.inv((f / z) @ (f / z).T)
    np.testing.assert_allclose(sw.V, expected, rtol=1e-6)
    stored = pd.read_parquet(sw.path)[["sw_background", "sw_signal"]]
    np.testing.assert_allclose(stored.T, expected @ f / z, atol=1e-9)
    signal = sw.weights([decays.MEAN, *job["range"]])["sw_signal"]
    np.testing.assert_allclose(signal, [1.576, -0.627, -0.627], atol=0.005)
    assert sw.checks["weight_sum_deviation"] == pytest.approx(np.abs(stored.sum(axis=1) - 1).max())
    np.testing.assert_allclose(
        np.interp(mass, curve["x"], curve["density"]), decays.background_density(mass), 1e-4
    )


def test_psi2s_with_no_start_values(run, data, tmp_path):
    truth = reference("psi2s_gauss_exp")
    catalog = write(tmp_path, pyarrow.csv.read_csv(data / truth["file"]), [1000, 3000])
    sw = run(catalog, sweights=PEAK | {"observable": "M", "range": truth["range"]}).sweights
    names = {
        "n_sig": "signal.yield",
        "n_bkg": "background.yield",
        "mu": "signal.mean",
        "sigma": "signal.sigma",
        "lam": "background.slope",
    }
    for theirs, ours in names.items():
        value, error = truth["values"][theirs], truth["errors"][theirs]
        assert sw.parameters[ours] == pytest.approx(
            -value if theirs == "lam" else value, abs=0.01 * error
        )
        assert sw.errors[ours] == pytest.approx(error, rel=0.02)
    weights = pd.read_parquet(sw.path)[["sw_signal", "sw_background"]]
    assert np.abs(weights.sum(axis=1) - 1).max() < 1e-5
    np.testing.assert_allclose(weights[:5], truth["first5_weights"], atol=1e-3)
    np.testing.assert_allclose(sw.V, truth["V"], rtol=1e-3)
    assert (sw.checks["chi2"], sw.checks["ndf"]) == (
        pytest.approx(truth["chi2_50bins"], rel=0.01),
        45,
    )


def unbinned(mass, start):
    """Fit the rows themselves, with SciPy's densities."""

    def cost(n_signal, n_background, mean, sigma, slope):
        peak = stats.norm(mean, sigma)
        signal = peak.pdf(mass) / (peak.cdf(5600) - peak.cdf(5000))
        background = slope * np.exp(slope * (mass - 5000)) / np.expm1(600 * slope)
        return n_signal + n_background - np.log(n_signal * signal + n_background * background).sum()

    minuit = Minuit(cost, *start)
    minuit.errordef, minuit.tol, minuit.strategy = 0.5, 1e-4, 2
    minuit.errors = [10, 10, start[3] / 30, start[3] / 30, 1e-5]
    return minuit.migrad().hesse()


@pytest.mark.parametrize(
    "truth",
    [
        (2000, 8000, 5280, 20, -0.002),
        (300, 20000, 5100, 5, -0.004),
        (9000, 500, 5300, 60, 0.003),
        (500, 5000, 5432, 0.03, -0.001),
        (3000, 3000, 5590, 15, -0.01),
        (40, 100, 5280, 15, -0.002),
    ],
    ids=["plain", "faint", "wide", "needle", "at the edge", "few rows"],
)
def test_equals_an_unbinned_fit(run, tmp_path, truth):
    mass = masses(5, *truth)["mass"]
    sw = run(write(tmp_path, {"mass": mass}), sweights=PEAK).sweights
    exact = unbinned(mass[(mass >= 5000) & (mass <= 5600)], truth)
    pulls = (np.array(list(sw.parameters.values())) - exact.values) / exact.errors
    assert np.abs(pulls).max() < 0.01
    np.testing.assert_allclose(list(sw.errors.values()), exact.errors, rtol=0.01)
    assert sw.checks["weight_sum_deviation"] < 1e-5


def test_exact_steps_mend_what_binning_misses(run, tmp_path):
    # The step lies inside the first bin, where two points cannot stand for the rows.
    (tmp_path / "step.csv").write_text("x,density\n0,1\n0.00001,1\n0.00001,0\n1,0\n")
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0, 1e-5, 300), rng.uniform(0, 2e-5, 60), rng.random(5000)])
    components = {"a": {"shape": "table", "file": tmp_path / "step.csv"}, "b": {"shape": "uniform"}}
    job = {"observable": "x", "range": [0, 1], "components": components}
    sw = run(write(tmp_path / "in", {"x": x}), sweights=job).sweights
    flat = np.sum(x > 1e-5) / (1 - 1e-5)
    assert [sw.parameters["a.yield"], sw.parameters["b.yield"]] == pytest.approx(
        [len(x) - flat, flat], rel=1e-5
    )


def test_three_components(run, tmp_path):
    mass = np.concatenate([masses(1)["mass"], np.random.default_rng(2).normal(5450, 10, 900)])
    second = {"shape": "gaussian", "mean": {"start": 5440}, "sigma": {"start": 15, "min": 2}}
    sw = run(write(tmp_path, {"mass": mass}), sweights=model(second=second)).sweights
    for name, truth in {"signal.yield": 2000, "signal.mean": 5280, "second.yield": 900}.items():
        assert abs(sw.parameters[name] - truth) < 3 * sw.errors[name]
    weights = sw.weights(mass).to_numpy()
    np.testing.assert_allclose(weights.T @ weights, sw.V, rtol=1e-9)


def test_weights_have_a_row_for_each_input_row(run, tmp_path, small_chunks):
    columns = masses(2) | {"event": np.arange(10_000) + 2**60, "tag": ["a", None] * 5_000}
    columns["mass"][[3, 5]] = np.nan, 9999
    columns["mass"][[7, 9]] = 5000, 5600
    cuts = range(500, 6_000, 500)
    catalog = write(tmp_path, columns, cuts, row_group_size=700)
    job = PEAK | {"keep": ["event", "TAG", "half"]}
    result = run(catalog, columns={"half": "mass / 2"}, where="event % 10 != 0", sweights=job)
    sw, stored = result.sweights, pq.read_table(result.sweights.path)
    assert len(list(sw.path.iterdir())) > 3
    assert sw.rows == {"read": 10_000, "cut": 1_000, "missing": 1, "outside": 1, "used": 8_998}
    assert stored["sw_signal"].null_count == 1_002
    assert stored["event"].to_pylist() == columns["event"].tolist()
    assert stored["TAG"].to_pylist() == columns["tag"]
    np.testing.assert_array_equal(stored["half"].to_numpy(), columns["mass"] / 2)
    starts = {f"part.{index}.parquet": start for index, start in enumerate([0, *cuts])}
    origins = zip(stored["source_file"].to_pylist(), stored["source_row"].to_pylist(), strict=True)
    assert [starts[file] + row for file, row in origins] == list(range(10_000))
    expected = catsieve.open(result.path).sweights.weights(columns["mass"])["sw_signal"]
    np.testing.assert_array_equal(stored["sw_signal"], expected.where(columns["event"] % 10 != 0))


def test_a_kept_column_takes_a_type_that_holds_every_file(run, tmp_path, small_chunks):
    for name, pt in (
        ("a", np.full(2_000, 1.5, "f4")),
        ("b", np.full(2_000, 0.1)),
        ("c", pa.nulls(2_000)),
    ):
        write(tmp_path / name, {"mass": masses(1, 500, 1_500)["mass"], "pt": pt})
    stored = pq.read_table(run(tmp_path, sweights=PEAK | {"keep": "pt"}).sweights.path)
    assert stored["pt"].to_pylist()[::2_000] == [1.5, 0.1, None]


def test_a_parameter_at_its_limit_stands_out(run, tmp_path):
    signal = {"shape": "gaussian", "sigma": {"start": 10, "max": 15}}
    result = run(write(tmp_path, masses(1)), sweights=model(signal=signal))
    assert result.sweights.parameters["signal.sigma"] == 15
    assert np.isnan(result.sweights.errors["signal.sigma"])
    assert result.sweights.checks["weight_sum_deviation"] < 1e-5
    assert 'WARNING: "signal.sigma" is at its limit' in result.summary()


FLAT = {"shape": "uniform"}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (model(one=FLAT, other=FLAT), '"one" and "other"'),
        (
            model(signal=FLAT | {"yield": 5}, background=FLAT | {"yield": 9}),
            '"signal" and "background"',
        ),
        (PEAK | {"range": [5.0, 5.6]}, "no rows are left"),
        (
            PEAK | {"components": {"signal": {"shape": "gaussian", "mean": 5280, "sigma": 1}}},
            '"signal"',
        ),
    ],
)
def test_a_failed_fit_names_the_components_and_publishes_nothing(tmp_path, job, words):
    mass = masses(1)["mass"]
    catalog = write(tmp_path / "in", {"mass": mass[np.abs(mass - 5500) > 6]})
    with pytest.raises(FitError, match=words):
        catsieve.run({"catalog": catalog, "sweights": job}, output=tmp_path / "out", workers=0)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("5100,1\n5600,1", "short of the range"),
        ("5000,1\n5600,-1", "negative"),
        ("5600,1\n5000,1", "rising"),
    ],
)
def test_a_bad_table_is_refused(run, tmp_path, rows, words):
    (tmp_path / "t.csv").write_text(f"x,density\n{rows}\n")
    job = model(background={"shape": "table", "file": tmp_path / "t.csv"})
    with pytest.raises(JobError, match=words):
        run(write(tmp_path / "in", masses(1)), sweights=job)
