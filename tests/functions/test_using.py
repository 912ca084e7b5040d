"""What users do with a selection function: weigh, correct, draw, interpolate and validate."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from bench import corrections, skies
from bench.skies import counted, sky
from helpers import write
from scipy.special import expit

import catsieve
from catsieve import JobError
from catsieve.cube.axes import Bins
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.functions.validation import Validation

BINS = Grid(None, (Bins("g", tuple(range(11))),))


@pytest.mark.parametrize("bins", ["coarse", pytest.param("fine", marks=pytest.mark.slow)])
@pytest.mark.parametrize("rate", [0.001, 0.05, 0.9])
def test_weights_bring_back_the_parent(rate, bins):
    scores = pd.DataFrame(
        skies.weights(rate, "made-up", bins, s) for s in range(1 + 3 * (bins == "fine"))
    )
    assert scores["Σweight/n"].mean() == pytest.approx(1, abs=0.04)
    assert scores["Σp/k"].mean() == pytest.approx(1, abs=0.03)


def test_under_a_fixed_prior_a_weight_is_n_over_k_and_the_rest_is_unreachable(caplog):
    sf = counted(BINS, np.array([10, 6, 4]), np.array([2, 6, 0]), prior=(1, 1))
    np.testing.assert_array_equal(sf.weight(g=[0, 1, 2, 3, -1]), [5, 1, 6, np.nan, np.nan])
    table = sf.correct(by=[1, 3, 1, 1, 1, 1, 1, None, 1], edges=[0, 2, 4], g=[0, 0, *[1] * 6, 50])
    assert table[["rows", "count"]].to_numpy().tolist() == [[6, 10], [1, 5]]
    assert table.attrs["unreachable"] == pytest.approx(0.2)
    assert table.attrs["unweighted"] == 1
    assert table["effective_rows"].tolist() == pytest.approx([10**2 / (5**2 + 5), 1])
    assert "20% of the parent" in caplog.text


def test_the_parent_beyond_a_cut_is_unreachable():
    n = np.full(10, 5_000)
    sf = counted(BINS, n, np.random.default_rng(0).binomial(n, np.where(np.arange(10) < 7, 0.4, 0)))
    table = sf.correct(by=[500] * u.m, edges=[0, 1] * u.km, g=1)
    assert table.attrs["unreachable"] == pytest.approx(0.3, abs=0.01)
    assert table[["high", "rows"]].to_numpy().tolist() == [[1_000, 1]]


def rms(pulls):
    return np.sqrt(np.mean(np.square(pulls)))


@pytest.mark.parametrize(
    ("kind", "bins"),
    [("smooth", "coarse"), pytest.param("sharp-edged", "fine", marks=pytest.mark.slow)],
)
def test_pulls_of_corrected_counts_and_of_sums_over_draws(kind, bins):
    toys = [skies.pulls(kind, "made-up", bins, seed) for seed in range(6)]
    assert 0.8 <= rms([toy["correct"] for toy in toys]) <= 1.2
    assert 0.6 <= rms([toy["sky"] for toy in toys]) <= 1.6
    assert 0.6 <= rms([toy["magnitude"] for toy in toys]) <= 1.6


@pytest.mark.parametrize("is_counted", [True, False])
def test_the_doubt_adds_for_new_rows_and_subtracts_for_the_counted_ones(is_counted):
    pulls = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        sizes = [1_000, 3_000]
        chosen = [rng.random(size) < 0.2 for size in sizes]
        sf = counted(BINS, np.array(sizes[:1]), np.array([chosen[0].sum()]))
        x = rng.random(sizes[not is_counted])
        table = sf.correct(by=x[chosen[not is_counted]], edges=[0, 0.5, 1], g=0)
        pulls.append((table["count"][0] - np.sum(x < 0.5)) / table["error"][0])
    assert 0.85 <= rms(pulls) <= 1.15


@pytest.mark.parametrize("kind", ["smooth", "stepped"])
def test_weights_follow_the_function_within_a_bin_and_keep_its_total(kind, tmp_path):
    rows = corrections.sources(kind, 300_000, np.random.default_rng(0))
    sf = corrections.function_from(rows, tmp_path)
    found = rows[rows["found"]]
    weights = sf.weight(corrections.coordinates(found), g=found["g"])
    for bins, tolerance in ((8, 0.02), (32, 0.05)):
        edges = np.linspace(20, 24, bins + 1)
        truth, _ = np.histogram(rows["g"], edges)
        np.testing.assert_allclose(
            np.histogram(found["g"], edges, weights=weights)[0], truth, tolerance
        )
        np.testing.assert_allclose(
            corrections.corrected(sf, rows, "g", edges)["count"], truth, tolerance
        )
    for function in (sf, sf.rebin(g=2)):
        smooth = function.query(corrections.coordinates(rows), g=rows["g"], interpolate=True)
        assert smooth.sum() == pytest.approx(len(found), rel=0.015)


def test_on_an_axis_of_whole_numbers_a_weight_has_no_slope(run):
    visits = np.repeat(np.arange(6), 5_000)
    seen = np.random.default_rng(0).random(len(visits)) < expit(visits - 4)
    selection = {"axes": {"v": {"range": [0, 6], "step": 1}}, "subsamples": {"s": "seen"}}
    sf = run({"v": visits, "seen": seen}, selection=selection | {"prior": "uniform"}).subsample()
    np.testing.assert_allclose(np.bincount(visits[seen], sf.weight(v=visits[seen])), 5_000)


@pytest.mark.parametrize("sources", [300, 30_000])
def test_corrected_counts_cover_with_few_or_many_injections(sources):
    pulls = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rates = expit(2 - 0.4 * np.arange(10))
        sf = counted(BINS, np.full(10, 300), rng.binomial(300, rates))
        g = rng.integers(0, 10, sources)
        found = g[rng.random(sources) < rates[g]]
        table = sf.correct(by=found, edges=np.arange(0, 11, 2), g=found)
        pulls += list((table["count"] - np.bincount(g // 2)) / table["error"])
    assert 0.62 <= np.mean(np.abs(pulls) < 1) <= 0.78


def test_correct_assumes_that_rows_were_counted_only_if_they_are_all_there():
    sf = counted(BINS, np.array([400, 400]), np.array([40, 80]), prior=(1, 1))

    def corrected(first, second, **options):
        g = np.repeat([0, 1], [first, second])
        return sf.correct(by=g, edges=[0, 2], g=g, **options)

    assert corrected(40, 80).attrs["counted"]
    unsaid, own, new = (corrected(20, 40, counted=said) for said in (None, True, False))
    assert not unsaid.attrs["counted"]
    assert own["count"].item() == unsaid["count"].item() == 400
    assert new["count"].item() == pytest.approx(20 * 401 / 41 + 40 * 401 / 81)
    assert own["error"].item() < new["error"].item() < unsaid["error"].item()
    with pytest.raises(JobError, match="more of them than it counted"):
        corrected(50, 80, counted=True)


@pytest.mark.parametrize("prior", [None, (1, 1)])
def test_a_seed_names_one_draw_of_a_function_and_others_draw_apart(prior):
    functions = [counted(*sky("turning", 5, 2, seed=seed)[:3], prior=prior) for seed in (0, 1)]
    coords, g = functions[0].pixel_centres(), np.arange(192) % 10
    whole, other = (sf.sample(coords, g=g, draws=200, seed=1) for sf in functions)
    parts = [functions[0].sample(coords[at::7], g=g[at::7], draws=200, seed=1) for at in range(7)]
    for at, part in enumerate(parts):
        np.testing.assert_array_equal(part, whole[:, at::7])
    assert abs(np.corrcoef(np.nansum(whole, axis=1), np.nansum(other, axis=1))[0, 1]) < 0.2


def test_draws_have_each_cells_mean_and_about_its_variance():
    grid, n, k, _ = sky("striped", 3, order=2)
    estimator, keys = counted(grid, n, k).function.estimator, np.arange(grid.size)
    drawn = estimator.draw(keys, Noise.seeded(0, 400))
    expected = estimator.describe(keys, None)
    assert rms(drawn.mean(axis=1) - expected["mean"]) < 0.01
    assert np.median(drawn.var(axis=1) / expected["variance"]) == pytest.approx(1, abs=0.25)


def test_interpolation_lowers_the_error_of_a_smooth_sky_and_spares_a_cut():
    assert skies.interpolation("smooth", 0) <= 0.85
    assert skies.interpolation("cut", 0) <= 1.0


def test_a_straight_logit_is_followed_exactly_and_a_cut_stays_sharp():
    n, g = np.full(10, 10**9), np.linspace(0, 9.99, 200)
    rates = expit(3 - 0.8 * (np.arange(10) + 0.5)) * (np.arange(10) < 7)
    sf = counted(BINS, n, (n * rates).astype(int), prior=(1, 1))
    expected = expit(3 - 0.8 * g) * (g < 7)
    np.testing.assert_allclose(sf.query(g=g, interpolate=True), expected, atol=1e-6)
    table = sf.estimate(g=[*g, 11, None], interpolate=True)
    assert np.all((table["low"] <= table["mean"])[:200] & (table["mean"] <= table["high"])[:200])
    assert table["mean"][200:].isna().all()


def test_apply_interpolates_weighs_and_keeps_to_the_parent(run, tmp_path):
    g, chance = np.random.default_rng(0).random((2, 4_000))
    rows = pd.DataFrame({"g": g, "ok": chance < g, "ruwe": np.arange(4_000) % 4})
    selection = {"axes": {"g": {"range": [0, 1], "bins": 5}}, "subsamples": {"s": "ok"}}
    result = run(write(tmp_path / "in", rows), where="ruwe < 1", selection=selection)
    sf, parent = result.subsample(), rows["ruwe"] < 1

    def applied(catalog, **options):
        written = catsieve.apply(
            result, catalog, tmp_path / "p", overwrite=True, workers=0, **options
        )
        return pd.read_parquet(written.path), str(written)

    table, summary = applied(rows, interpolate=True)
    assert "1,000 ok, 3,000 cut" in summary
    np.testing.assert_allclose(
        table["s_p"], np.where(parent, sf.query(g=g, interpolate=True), np.nan)
    )
    np.testing.assert_allclose(table["s_weight"], np.where(parent, sf.weight(g=g), np.nan))
    assert table["s_p"].sum() == pytest.approx(rows["ok"][parent].sum(), rel=0.03)
    table, summary = applied(rows[["g"]])
    assert table["s_p"].count() == 4_000
    assert "All rows count" in summary
    table, summary = applied(rows[["g"]], where="g > 0.5")
    assert table["s_status"].eq("cut").equals(rows["g"] <= 0.5)
    assert "All rows count" not in summary


def test_validation_equals_the_entropy_of_the_truth():
    grid, n, k, rate = sky("smooth", 2, order=3)
    table = counted(grid, n, k, prior=(2, 5)).validate()
    assert len(table) == 4 * 4
    best, entropy = table.iloc[0], -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
    assert best["prior"] == "hierarchical"
    assert best["log_loss"] == pytest.approx(np.average(entropy, weights=n), abs=3 * best["error"])
    uniform = table.query("prior == 'uniform'").set_index("order")["log_loss"]
    assert uniform[3] > uniform[1] + 0.03


@pytest.mark.parametrize(
    ("kind", "prior", "words"),
    [
        ("smooth", (1, 1), "order 3 with the hierarchical prior gives"),
        ("smooth", None, "No lower order"),
        ("striped", None, "A higher order may be better"),
    ],
)
def test_the_advice_follows_the_scores(kind, prior, words):
    grid, n, k, _ = sky(kind, 2, order=3)
    assert words in Validation.of(counted(grid, n, k, prior=prior).function, 0, 4).advice()[1]


def test_wrong_calls_name_the_mend():
    sf = counted(BINS, np.array([3, 2]), np.array([1, 1]))
    for call, words in [
        (sf.validate, "takes 10 rows"),
        (lambda: sf.correct(by=[1], edges=[2, 1], g=1), "rising"),
        (lambda: sf.correct(by=["a"], edges=[1, 2], g=1), "needs numbers"),
        (lambda: sf.correct(by=[1, 2], edges=[1, 2], g=[1, 2, 3]), "broadcast"),
    ]:
        with pytest.raises(JobError, match=words):
            call()
