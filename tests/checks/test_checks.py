"""Agreement and independence, against brute force."""

import numpy as np
import pandas as pd
import pytest
from bench import toys
from helpers import write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from catsieve import DataError
from catsieve.checks import independence

DRAWS = {
    "normal": lambda rng, n: rng.normal(0, 1, n),
    "narrow and far": lambda rng, n: rng.normal(1e9, 1e-3, n),
    "ties": lambda rng, n: rng.integers(-2, 3, n) * 1.0,
    "wild": lambda rng, n: np.where(rng.random(n) < 0.1, -np.inf, rng.standard_cauchy(n) ** 9),
}


def brute_ks(x, w, y, v):
    values = np.concatenate([x, y])
    steps = pd.Series(np.concatenate([w / w.sum(), -v / v.sum()])).groupby(values).sum()
    return steps.cumsum().abs().max()


@pytest.mark.parametrize("kind", DRAWS)
@settings(max_examples=3)
@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, 60_000), max_size=4).map(sorted))
def test_ks_equals_brute_force_however_the_rows_are_split(
    run, tmp_path_factory, small_chunks, kind, seed, cuts
):
    """Both samples are in one file, as in the competition's check_agreement.csv."""
    rng = np.random.default_rng(seed)
    x, w, signal = DRAWS[kind](rng, 60_000), rng.normal(0.5, 1, 60_000), rng.integers(0, 2, 60_000)
    catalog = write(tmp_path_factory.mktemp("in"), {"x": x, "weight": w, "signal": signal}, cuts)
    agreement = {
        "variables": ["x"],
        "weight": "weight",
        "reference": {"where": "signal = 1", "weight": "weight"},
    }
    found = run(catalog, where="signal = 0", agreement=agreement).agreement
    expected = brute_ks(x[signal == 0], w[signal == 0], x[signal == 1], w[signal == 1])
    assert found.loc["x", "ks"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shift", [0, 0.05, 0.1, 0.5])
def test_without_weights_the_p_value_is_scipys(run, tmp_path, shift):
    rng = np.random.default_rng(1)
    x, y = rng.normal(shift, 1, 3_000), rng.normal(0, 1, 2_000)
    agreement = {"variables": "half", "reference": {"catalog": write(tmp_path / "y", {"X": y})}}
    catalog = write(
        tmp_path / "x", {"x": np.append(x, [np.nan, 1]), "ok": np.arange(3_002) < 3_001}
    )
    found = run(
        catalog, columns={"half": "x / 2", "own": "ok"}, where="ok", agreement=agreement
    ).agreement
    expected = stats.ks_2samp(x, y)
    assert found["ks"].item() == pytest.approx(expected.statistic, abs=1e-4)
    assert np.log(found["p_value"].item()) == pytest.approx(
        np.log(expected.pvalue), rel=0.1, abs=0.05
    )


def test_sweighted_agreement(run, tmp_path):
    table = toys.rows(np.random.default_rng(1), size=5)
    agreement = {
        "variables": ["pt"],
        "weight": "sw_signal",
        "reference": {"where": "NOT is_signal"},
    }
    result = run(write(tmp_path, table), sweights=toys.MODEL, agreement=agreement)
    w, other = (
        pd.read_parquet(result.sweights.path)["sw_signal"].to_numpy(),
        table["pt"][~table["is_signal"]],
    )
    assert result.agreement["ks"].item() == pytest.approx(
        brute_ks(table["pt"], w, other, np.ones(len(other))), abs=1e-4
    )
    assert result.agreement["p_value"].item() < 1e-6
    with pytest.raises(DataError, match="reference has no rows"):
        run(tmp_path, agreement={"variables": ["pt"], "reference": {"where": "pt < 0"}})


def test_a_variable_made_of_sweights_has_them_in_every_pass(run, tmp_path):
    catalog = write(tmp_path, toys.rows(np.random.default_rng(1), size=5))
    weights = run(catalog, sweights=toys.MODEL).sweights.path
    agreement = {"variables": ["coalesce(sw_signal, 0)"], "reference": {"catalog": weights}}
    assert run(catalog, sweights=toys.MODEL, agreement=agreement).agreement["ks"].item() == 0


def brute_cvm(mass, x):
    ordered = x[np.argsort(mass, kind="stable")]
    windows = (ordered[start : start + 200] for start in range(0, len(x) - 199, 50))
    whole = np.mean(x <= x[:, None], axis=1)
    return np.mean([(np.mean(window <= x[:, None], axis=1) - whole) ** 2 for window in windows])


@settings(max_examples=4)
@given(digits=st.sampled_from([0, 9]), cuts=st.lists(st.integers(0, 2_530), max_size=4).map(sorted))
def test_cvm_equals_brute_force_however_the_rows_are_split(
    run, tmp_path_factory, small_chunks, digits, cuts
):
    rng = np.random.default_rng(1)
    mass = rng.random(2_530).round(digits + 2)
    table = {
        "mass": mass,
        "free": rng.normal(size=2_530).round(digits),
        "tied": rng.normal(mass).round(digits),
    }
    result = run(
        write(tmp_path_factory.mktemp("in"), table, cuts),
        independence={"variables": ["free", "tied"], "observable": "mass"},
    )
    expected = [brute_cvm(mass, table[name]) for name in ("free", "tied")]
    np.testing.assert_allclose(result.independence["cvm"], expected, rtol=1e-9)
    assert result.independence["verdict"].tolist() == ["passed", "dependent"]
    assert 'WARNING: "tied" depends' in result.summary()


def test_a_large_catalog_is_sampled_and_says_so(run, tmp_path, monkeypatch):
    monkeypatch.setattr(independence, "MOST_ROWS", 1_000)
    catalog = write(tmp_path, toys.rows(np.random.default_rng(1), size=3))
    first, second = (
        run(catalog, independence={"variables": "t", "observable": "mass"}) for _ in "ab"
    )
    assert first.independence.equals(second.independence)
    assert first.independence["rows"].item() == pytest.approx(1_000, abs=100)
    assert "a seeded sample" in first.summary()


@pytest.mark.parametrize("weight", [None, "u"])
@pytest.mark.parametrize("fault", [{"widening": 2.5}, {"steepening": 3}])
def test_the_likelihood_ratio_catches_a_shape_that_varies_and_passes_a_valid_mixture(
    run, tmp_path, fault, weight
):
    catalog = write(tmp_path, toys.rows(np.random.default_rng(1), size=5, **fault))
    job = {
        "sweights": toys.MODEL | {"weight": weight},
        "independence": {"variables": ["t", "pt", "is_signal"]},
    }
    result = run(catalog, **job)
    found, culprit = result.independence, "signal" if "widening" in fault else "background"
    assert f'The shape of "{culprit}" changes' in result.summary()
    print(fault, weight, found["p_value"].tolist())
    assert found["verdict"].tolist() == ["dependent", "passed", "untested"]
    assert found.loc["pt", "cvm"] > 0.002  # the limit for one component does not apply


@pytest.mark.parametrize(
    ("fault", "verdict"), [({"widening": 2.5}, "dependent"), ({"steepening": 3}, "passed")]
)
def test_with_cows_only_the_other_components_are_tested(run, tmp_path, fault, verdict):
    catalog = write(tmp_path, toys.rows(np.random.default_rng(1), size=5, **fault))
    model = toys.MODEL | {"cows": {"background": 3}}
    result = run(catalog, sweights=model, independence={"variables": ["t"]})
    assert result.independence["verdict"].item() == verdict
    assert not any("cows" in warning for warning in result.warnings)


def test_fixed_shapes_are_tested_too(run, tmp_path):
    components = {
        "signal": {"shape": "gaussian", "mean": 0.5, "sigma": 0.05},
        "background": {"shape": lambda x: np.exp(-2 * x)},
    }
    catalog = write(tmp_path, toys.rows(np.random.default_rng(1), size=5, steepening=3))
    found = run(
        catalog,
        sweights=toys.MODEL | {"components": components},
        independence={"variables": ["t", "pt"]},
    )
    assert found.independence["verdict"].tolist() == ["dependent", "passed"]
