"""Real mass models, input weights, custom orthogonal weights and histograms."""

import warnings

import numpy as np
import pandas as pd
import pytest
from bench import toys
from helpers import PEAK, masses, reference, write
from scipy import stats

import catsieve
from catsieve import FitError, JobError

FALLING = {"shape": "exponential"}


@pytest.fixture
def fit(tmp_path_factory):
    def fit(table, model=PEAK, job=None, **components):
        section = model | {"components": model["components"] | components}
        output = tmp_path_factory.mktemp("fit") / "result"
        return catsieve.run(
            {"sweights": section} | (job or {}), catalog=table, output=output, workers=0
        )

    return fit


def excited(ratio):
    return {
        "shape": "gaussian",
        "mean": f"y1.mean * {ratio} / 9.46040",
        "sigma": f"y1.sigma * {ratio} / 9.46040",
    }


REFERENCES = {
    "jpsi_cb_exp": (
        {"psi": {"shape": "crystal_ball", "n": 3}, "bkg": FALLING},
        ["psi.yield", "bkg.yield", "psi.mean", "psi.sigma", "psi.alpha", "psi.n", "bkg.slope"],
    ),
    "upsilon_3gauss_exp": (
        {
            "y1": {"shape": "gaussian"},
            "y2": excited(10.0234),
            "y3": excited(10.3551),
            "bkg": FALLING,
        },
        ["y1.yield", "y2.yield", "y3.yield", "bkg.yield", "y1.mean", "y1.sigma", "bkg.slope"],
    ),
}


def peer_densities(sw, low, high):
    """The fitted densities from SciPy, as the sweights package takes them."""

    def density(name):
        p = {
            key.split(".")[1]: value for key, value in sw.parameters.items() if key.startswith(name)
        }
        if "slope" in p:
            shape = stats.expon(low, -1 / p["slope"])
        elif "alpha" in p:
            shape = stats.crystalball(p["alpha"], p["n"], p["mean"], p["sigma"])
        else:
            shape = stats.norm(p["mean"], p["sigma"])
        return lambda x: shape.pdf(x) / (shape.cdf(high) - shape.cdf(low))

    return [density(name) for name in sw.components]


@pytest.fixture
def sweights():
    with warnings.catch_warnings(action="ignore"):
        import sweights

        yield sweights


@pytest.mark.parametrize("name", REFERENCES)
def test_real_peaks_match_their_references_and_the_sweights_package(run, data, sweights, name):
    truth, (components, names) = reference(name), REFERENCES[name]
    model = {"observable": "M", "range": truth["range"], "components": components, "keep": "M"}
    result = run(data / truth["file"], where=truth["cut"], sweights=model)
    sw, pulls = result.sweights, []
    for ours, (theirs, value) in zip(names, truth["values"].items(), strict=True):
        pulls.append(
            (sw.parameters[ours] - (-value if theirs == "lam" else value))
            / (truth["errors"][theirs] or 1)
        )
        assert sw.errors[ours] == pytest.approx(truth["errors"][theirs], rel=0.02)
    assert ("fits poorly" in result.summary()) == (name == "jpsi_cb_exp")
    stored = pd.read_parquet(sw.path).dropna()
    yields = [sw.parameters[f"{one}.yield"] for one in sw.components]
    peer = sweights.SWeight(
        stored["M"].to_numpy(),
        peer_densities(sw, *truth["range"]),
        yields,
        [truth["range"]],
        method="summation",
        checks=False,
    )
    gap = max(
        np.abs(stored[f"sw_{one}"] - peer.get_weight(at, stored["M"].to_numpy())).max()
        for at, one in enumerate(components)
    )
    print(f"{name}: largest pull {np.abs(pulls).max():.4f}, largest gap in weights {gap:.1e}")
    assert np.abs(pulls).max() < 0.02
    assert gap < 1e-6


def test_cows_match_the_sweights_package(fit, sweights):
    from sweights.util import make_bernstein_pdf

    mass = masses(1)["mass"]
    sw = fit({"mass": mass}, PEAK | {"cows": {"background": 3}}).sweights
    signal, background = peer_densities(sw, 5000, 5600)
    share = sw.parameters["signal.yield"] / len(mass)

    def fitted(x):
        return share * signal(x) + (1 - share) * background(x)

    peer = sweights.Cows(
        mass,
        signal,
        make_bernstein_pdf(3, 5000, 5600),
        fitted,
        range=(5000, 5600),
        summation=True,
        validation=False,
    )
    gap = np.abs(
        pd.read_parquet(sw.path)[["sw_signal", "sw_background"]].to_numpy().T
        - [peer["s"](mass), peer["b"](mass)]
    )
    print(f"COWs: largest gap {gap.max(axis=None):.1e}")
    assert gap.max(axis=None) < 1e-6


def test_cows_remove_the_bias_of_a_slope_that_varies(fit):
    table = toys.rows(np.random.default_rng(1), size=100, steepening=4)
    # A mixture of slopes is no exponential, and a poor fit would bias the peak's own shape.
    components = toys.MODEL["components"] | {"background": {"shape": "bernstein", "degree": 4}}
    model = toys.MODEL | {
        "components": components,
        "histograms": {"t": {"range": [0, 1], "bins": 4}},
    }
    truth = np.histogram(table["t"][table["is_signal"]], 4, (0, 1))[0]

    def worst(**cows):
        found = fit(table, model | cows).sweights.histogram("t")
        return np.abs((found["sw_signal"] - truth) / found["sw_signal_error"]).max()

    plain, mended = worst(), worst(cows={"background": 4})
    print(f"worst pull: {plain:.1f} with sWeights, {mended:.1f} with COWs")
    assert mended < 2.5 < 5 < plain


def drawn(shape, count=6_000):
    x = shape.rvs(count, random_state=1)
    return {"mass": np.concatenate([x, masses(2, 0, 6_000)["mass"]])}


class TwoWidths:
    def rvs(self, count, random_state):
        rng = np.random.default_rng(random_state)
        return rng.normal(5280, np.where(rng.random(count) < 0.7, 10, 30))


GAUSSIAN = {"shape": "gaussian"}


@pytest.mark.parametrize(
    ("source", "signal", "truth"),
    [
        (
            stats.crystalball(1.2, 4, 5350, 15),
            {"shape": "crystal_ball"},
            {"mean": 5350, "alpha": 1.2, "n": 4},
        ),
        (stats.t(4, 5300, 10), {"shape": "double_crystal_ball", "n_high": "n_low"}, {"mean": 5300}),
        (
            stats.johnsonsu(0.5, 1.4, 5300, 20),
            {"shape": "johnson_su"},
            {"sigma": 20, "gamma": 0.5, "delta": 1.4},
        ),
        (stats.cauchy(5300, 8), {"shape": "voigt", "sigma": 0.5}, {"mean": 5300, "width": 16}),
        (
            TwoWidths(),
            {"shape": "sum", "parts": {"core": GAUSSIAN, "wide": GAUSSIAN | {"mean": "core.mean"}}},
            {"core.fraction": 0.7, "core.sigma": 10, "wide.sigma": 30, "yield": 6000},
        ),
        (
            stats.laplace(5300, 12),
            {
                "shape": "formula",
                "density": "exp(-sqrt(power(mass - m, 2) + 0.25) / b)",
                "m": {"start": 5290},
                "b": {"start": 20},
            },
            {"m": 5300, "b": 12, "yield": 6000},
        ),
        (stats.laplace(5300, 12), {"shape": stats.laplace(5300, 12)}, {"yield": 6000}),
        (
            stats.norm(5300, 12),
            {"shape": lambda x: np.exp(-0.5 * ((x - 5300) / 12) ** 2)},
            {"yield": 6000},
        ),
    ],
    ids=["crystal_ball", "double", "johnson_su", "voigt", "sum", "formula", "frozen", "function"],
)
def test_each_peak_is_found_and_stored(fit, source, signal, truth):
    table = drawn(source)
    sw = catsieve.open(fit(table, signal=signal).path).sweights
    for name, value in truth.items():
        assert abs(sw.parameters[f"signal.{name}"] - value) < 3 * sw.errors[f"signal.{name}"]
    np.testing.assert_array_equal(
        sw.weights(table["mass"])["sw_signal"], pd.read_parquet(sw.path)["sw_signal"]
    )
    assert sw.checks["weight_sum_deviation"] < 1e-5 < 1e-3 < sw.checks["p_value"]


@pytest.mark.parametrize(
    ("source", "background"),
    [
        (stats.beta(1, 2, 5000, 900), {"shape": "bernstein", "degree": 2}),
        (stats.argus(5, scale=5600), {"shape": "argus", "end": 5600, "power": 0.5}),
        (stats.argus(5, scale=5620), {"shape": "argus", "power": 0.5}),
    ],
)
def test_each_background_is_fitted(fit, source, background):
    mass = np.concatenate([source.rvs(20_000, random_state=1), masses(1, 2_000, 0)["mass"]])
    sw = fit({"mass": mass}, background=background).sweights
    assert abs(sw.parameters["signal.yield"] - 2_000) < 3 * sw.errors["signal.yield"]
    assert sw.checks["p_value"] > 1e-3


def test_a_template_is_a_histogram_of_another_catalog(fit, tmp_path):
    simulated = masses(7, 50_000, 100) | {"w": np.linspace(0, 2, 50_100)}
    template = {
        "shape": "template",
        "catalog": write(tmp_path, simulated, [99]),
        "bins": 120,
        "where": "is_signal",
        "weight": "w",
    }
    mass = masses(1)["mass"]
    sw = fit({"mass": mass}, signal=template).sweights
    chosen = simulated["is_signal"]
    heights = np.histogram(
        simulated["mass"][chosen], 120, (5000, 5600), weights=simulated["w"][chosen], density=True
    )[0]
    f = np.array(
        [
            heights[((mass - 5000) // 5).astype(int)],
            stats.truncexpon(
                -600 * sw.parameters["background.slope"],
                5000,
                -1 / sw.parameters["background.slope"],
            ).pdf(mass),
        ]
    )
    f /= [sw.parameters["signal.yield"], sw.parameters["background.yield"]] @ f
    np.testing.assert_allclose(f.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(sw.V, np.linalg.inv(f @ f.T), rtol=1e-9)


def test_a_constraint_is_one_more_measurement(fit):
    table = {"mass": masses(1)["mass"]}
    alone = fit(table).sweights
    value, error = alone.parameters["signal.mean"], alone.errors["signal.mean"]
    held = fit(
        table, signal=GAUSSIAN | {"mean": {"constraint": {"mean": value + error, "sigma": error}}}
    ).sweights
    assert held.parameters["signal.mean"] == pytest.approx(value + error / 2, abs=0.01 * error)
    assert held.errors["signal.mean"] == pytest.approx(error / np.sqrt(2), rel=0.01)


def test_yields_that_the_data_contradict_stand_out(fit):
    table = {"mass": masses(1)["mass"]}
    assert not fit(table, signal=GAUSSIAN | {"yield": 2_000}).warnings
    assert (
        'contradict the value given to "signal.yield"'
        in fit(table, signal=GAUSSIAN | {"yield": 2_400}).summary()
    )


@pytest.mark.parametrize("scale", [1, 1e-6, 300])
def test_a_constant_input_weight_only_scales_the_yields(fit, scale):
    table = toys.rows(np.random.default_rng(1))
    model = toys.MODEL | {"histograms": {"pt": {"edges": toys.EDGES}}}
    job = {"selection": {"weight": "sw_signal", "subsamples": {"s": "score < 0.7"}}}
    plain, scaled = fit(table, model, job), fit(table, model | {"weight": scale}, job)
    factors = [scale, scale, 1, 1, 1]
    for kind in ("parameters", "errors"):
        ours, expected = (list(getattr(one.sweights, kind).values()) for one in (scaled, plain))
        np.testing.assert_allclose(ours, np.multiply(expected, factors), 1e-4)
    np.testing.assert_allclose(
        *(r.sweights.histogram("pt").iloc[:, 2:] / s for r, s in ((scaled, scale), (plain, 1))),
        1e-4,
    )
    np.testing.assert_allclose(
        *(r.subsample().estimate()[["low", "high"]] for r in (scaled, plain)), 1e-5
    )
    assert scaled.sweights.checks["chi2"] == pytest.approx(plain.sweights.checks["chi2"], rel=1e-4)


def test_weights_include_the_input_weight(fit):
    table = toys.rows(np.random.default_rng(2))
    table["u"][5] = np.nan
    sw = fit(table, toys.MODEL | {"weight": "u"}).sweights
    stored = pd.read_parquet(sw.path)[["sw_signal", "sw_background"]]
    assert sw.rows["missing"] == 1
    np.testing.assert_allclose(stored.sum(axis=1, skipna=False), table["u"], atol=1e-5)
    np.testing.assert_allclose(stored, sw.weights(table["mass"]) * table["u"][:, None], 1e-12)


def brute_influences(table, u, fitted, cows):
    """Return each row's u dS/du on each bin of pt, by differences on SciPy's densities."""
    x, in_bin = table["mass"], np.digitize(table["pt"], toys.EDGES) == np.c_[1:4]

    def terms(values):
        signal, background, mean, sigma, slope = values
        peak = stats.truncnorm.pdf(x, -mean / sigma, (1 - mean) / sigma, mean, sigma)
        falling = slope * np.exp(slope * x) / np.expm1(slope)
        basis = np.array([peak, x**0, x, x**2] if cows else [peak, falling])
        return basis / (total := signal * peak + background * falling), total

    def contents(u, scaled):
        return in_bin @ (u * np.linalg.solve(u * scaled @ scaled.T, scaled)[0])

    def slopes(function, values, step):
        steps = np.diag(step * values)
        return np.array(
            [(function(values + h) - function(values - h)) / 2 / h.sum() for h in steps]
        )

    def ratios(values):
        return slopes(lambda moved: np.log(terms(moved)[1]), values, 1e-5)

    hessian = -slopes(lambda values: ratios(values) @ u, fitted, 1e-3)
    through_fit = np.linalg.solve(hessian, u * ratios(fitted)).T @ slopes(
        lambda values: contents(u, terms(values)[0]), fitted, 1e-5
    )
    scaled = terms(fitted)[0]
    direct = slopes(lambda nudged: contents(nudged, scaled), u, 1e-3) * u[:, None]
    return direct + through_fit


@pytest.mark.parametrize("extra", [{}, {"weight": "u"}, {"cows": {"background": 2}}])
def test_a_bins_error_is_the_sum_of_its_rows_influences(fit, extra):
    table = toys.rows(np.random.default_rng(3))
    sw = fit(table, toys.MODEL | {"histograms": {"pt": {"edges": toys.EDGES}}} | extra).sweights
    found, weights = sw.histogram("pt"), pd.read_parquet(sw.path)["sw_signal"]
    expected = np.histogram(table["pt"], toys.EDGES, weights=weights)[0]
    np.testing.assert_allclose(found["sw_signal"], expected)
    u = table["u"] if "weight" in extra else np.ones(len(weights))
    influences = brute_influences(table, u, np.array([*sw.parameters.values()]), "cows" in extra)
    np.testing.assert_allclose(found["sw_signal_error"], np.linalg.norm(influences, axis=0), 1e-3)


def test_no_column_of_a_histogram_has_two_meanings(fit):
    components = {"signal": GAUSSIAN, "signal_error": FALLING}
    model = PEAK | {"components": components, "histograms": {"is_signal": {"values": [0, 1]}}}
    with pytest.raises(JobError, match='"sw_signal_error" would name both'):
        fit(masses(1), model)
    assert fit(masses(1), model | {"histograms": {}}).sweights.components == [*components]


def test_one_bin_has_the_error_of_the_yield_and_not_that_of_its_weights(fit):
    table = toys.rows(np.random.default_rng(3), size=20)
    sw = fit(table, toys.MODEL | {"weight": "u", "histograms": {"t": {"edges": [0, 1]}}}).sweights
    whole = sw.histogram("t").iloc[0]
    assert whole["sw_signal"] == pytest.approx(sw.parameters["signal.yield"])
    assert whole["sw_signal_error"] == pytest.approx(sw.errors["signal.yield"], rel=1e-4)
    assert whole["sw_signal_error"] > 1.05 * np.linalg.norm(pd.read_parquet(sw.path)["sw_signal"])


@pytest.mark.parametrize(
    ("signal", "error", "words"),
    [
        (GAUSSIAN | {"sigma": "signal.width"}, JobError, 'no parameter "signal.width"'),
        (GAUSSIAN | {"sigma": "mean / 100", "mean": "sigma * 100"}, JobError, "circle"),
        (GAUSSIAN | {"yield": "2,000"}, JobError, "not a valid"),
        ({"shape": "formula", "density": "a * x"}, JobError, '"a" is neither'),
        ({"shape": "formula", "density": "x", "a": 1}, JobError, "does not use"),
        ({"shape": "formula", "density": "x + a", "a": {}}, JobError, "needs a `start`"),
        ({"shape": "bernstein"}, JobError, "needs `degree`"),
        (
            {"shape": "sum", "parts": {"a": GAUSSIAN, "b": GAUSSIAN | {"fraction": 0.5}}},
            JobError,
            "last part",
        ),
        ({"shape": lambda x, a: x}, JobError, "function of one array"),
        ({"shape": "formula", "density": "1 - power((x - 5280) / 40, 2)"}, FitError, "negative"),
    ],
)
def test_a_wrong_model_is_refused(fit, signal, error, words):
    with pytest.raises(error, match=words):
        fit({"mass": masses(1)["mass"]}, signal=signal)


@pytest.mark.parametrize("weighted", [False, True])
def test_p_values_are_uniform_over_a_few_toys(weighted):
    table = pd.DataFrame(toys.toy(weighted, seed) for seed in range(20))
    for _, column in table.filter(like="p, ").items():
        assert stats.kstest(column, "uniform").pvalue > 0.005


@pytest.mark.parametrize(
    ("weighted", "count", "low", "high"),
    [
        (True, 50, 0.63, 0.75),
        pytest.param(False, 1_000, 0.67, 0.72, marks=pytest.mark.slow),
        pytest.param(True, 1_000, 0.67, 0.72, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover(weighted, count, low, high):
    """The intervals of each kind are pooled."""
    table = pd.DataFrame(toys.toy(weighted, seed, checks=False) for seed in range(count))
    for kind in ("yield", "bin", "efficiency"):
        assert low <= table.filter(like=kind).to_numpy().mean() <= high
