"""The hierarchical prior, against known truths. `scripts/toys prior` prints the scores."""

from functools import cache

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from bench import prior, skies, surveys
from bench.skies import counted, error_and_coverage, sky
from bench.surveys import Survey, bins, directions
from helpers import RVS, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import catsieve
from catsieve.cube.axes import Bins, Categories
from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.sky import Sky
from catsieve.demo.stars import stars
from catsieve.functions.points import locate
from catsieve.prior import hyperparameters
from catsieve.prior.residuals import Residuals
from catsieve.selection import shards

UNIFORM = (1, 1)

# The errors to beat, of a prior with one Gaussian scatter for each order and bin: for one row in a
# cell and for a thousand, each in 10 bins and in 100.
SHAPES = [(0.7, 4, 10), (1000, 3, 10), (0.7, 3, 100), (1000, 2, 100)]
GAUSSIAN_ERRORS = {
    "smooth": [0.0368, 0.0063, 0.0319, 0.0073],
    "striped": [0.0933, 0.0122, 0.0547, 0.0125],
    "sharp-edged": [0.0954, 0.0110, 0.0590, 0.0115],
    "moving limit": [0.0351, 0.0055, 0.0313, 0.0059],
}


@pytest.mark.parametrize("kind", GAUSSIAN_ERRORS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_error_and_coverage(kind, shape):
    toys = (sky(kind, *shape, seed=seed) for seed in range(2))
    scores = [error_and_coverage(counted(grid, n, k), n, rate) for grid, n, k, rate in toys]
    error, coverage = np.mean(scores, axis=0)
    assert coverage >= 0.92
    assert error <= GAUSSIAN_ERRORS[kind][SHAPES.index(shape)]


@cache
def scores_of(truth):
    return prior.score(truth(np.random.default_rng(0)))


def assert_honest(scores):
    assert scores["95% covers"] >= 0.9
    assert 0.9 <= scores["weights"] <= 1.05
    assert abs(scores["unreachable miss"]) <= 0.1


@pytest.mark.parametrize("truth", [t for t in surveys.SURVEYS if t is not surveys.apogee])
def test_intervals_and_weights_on_surveys(truth):
    assert_honest(scores_of(truth))


def test_on_apogees_fields_the_unobserved_cohorts_are_unreachable():
    scores = scores_of(surveys.apogee)
    assert scores["95% covers"] >= 0.9
    assert abs(scores["unreachable miss"]) <= 0.1


@pytest.mark.parametrize(
    "truth", [surveys.colour_cut, surveys.lumpy, surveys.turning_curve, surveys.dead_modules]
)
def test_intervals_are_not_too_wide_where_the_rate_takes_many_values(truth):
    assert scores_of(truth)["68% covers"] <= 0.85


@pytest.mark.slow
@pytest.mark.parametrize("truth", surveys.from_shared_trials())
def test_intervals_and_weights_among_real_stars(truth):
    scores = pd.DataFrame(prior.score(truth(np.random.default_rng(seed))) for seed in range(3))
    assert_honest(scores.mean())


def fibres(rng):
    crowd = rng.lognormal(5, 0.6, (768, 1))
    return Survey.observed(Grid(Sky(3), (bins("g", 4),)), crowd / 4, 20 / (crowd + 20), rng)


def on_or_off_tiles(rng):
    rate = np.where(rng.random((3072, 1)) < 0.5, 0.6, 0.05)
    return Survey.observed(Grid(Sky(4), (bins("g", 3),)), 10, rate, rng)


def scattered_cells(rng):
    rate = expit(rng.normal(0, 0.3, (48, 200)))
    return Survey.observed(Grid(Sky(1), (bins("g", 200),)), 50, rate, rng)


def odd_bins(rng):
    rate = expit(directions(1)[2][..., None] + rng.normal(0, 0.7, (30, 25)))
    return Survey.observed(Grid(Sky(1), (bins("a", 30), bins("b", 25))), 3, rate, rng)


def saddle(rng):
    rate = expit(3 * np.outer(np.linspace(-1, 1, 40), np.linspace(-1, 1, 40)))
    return Survey.observed(Grid(None, (bins("a", 40), bins("b", 40))), 3, rate, rng)


def stray_cells(rng):
    rate = np.where(rng.random((40, 40)) < 0.2, 0.8, 0.05)
    return Survey.observed(Grid(None, (bins("a", 40), bins("b", 40))), 10, rate, rng)


def full_cells(rng):
    x, _, z = directions(3)
    rate = expit(np.linspace(-2, 2, 10) + 1.5 * np.sin(12 * z + 3 * x))
    return Survey.observed(Grid(Sky(3), (bins("g", 10),)), 1_000, rate, rng)


# For each part, a truth that needs it, and what gets worse without it.
NEEDS = {
    "shifts": (on_or_off_tiles, "error"),
    "learnt steps": (surveys.seasons, "error"),
    "learnt jumps": (on_or_off_tiles, "error"),
    "the state of 0": (surveys.apogee, "extremes"),
    "bands": (surveys.seasons, "error"),
    "ramps": (surveys.tile_depths, "error"),
    "heights": (surveys.crowded_plane, "coverage"),
    "edges": (surveys.bright_and_faint_limits, "error"),
    "products of axes": (saddle, "error"),
    "slots' effects": (odd_bins, "error"),
    "ripples": (surveys.turning_curve, "error"),
    "rounding": (full_cells, "coverage"),
    "crowding": (fibres, "error"),
    "scatter": (scattered_cells, "coverage"),
    "ladder": (stray_cells, "error"),
    "least rate": (surveys.apogee, "weights"),
}


@pytest.mark.parametrize("part", prior.SWITCHES)
def test_each_part_shows_its_worth(part):
    truth, harmed = NEEDS[part]
    whole = scores_of(truth)
    with prior.SWITCHES[part]():
        without = prior.score(truth(np.random.default_rng(0)))
    print(f"{part}, on {truth.__name__}:", pd.DataFrame([whole, without]).round(4), sep="\n")
    if harmed == "error":
        assert without["RMS error"] > 1.1 * whole["RMS error"]
    elif harmed == "coverage":
        assert without["95% covers"] < whole["95% covers"] - 0.02
    elif harmed == "extremes":
        assert without["near 0 or 1"] < whole["near 0 or 1"] - 0.05
    else:
        assert without["weights"] > whole["weights"] + 0.03


def standardised_change(first, second):
    return np.abs(first["mean"] - second["mean"]) / np.sqrt(first["variance"])


def test_the_order_of_the_axes_and_empty_bins_change_nothing():
    survey = surveys.seasons(np.random.default_rng(0))
    before = skies.function_of(survey.grid, survey.keys, survey.n, survey.k).function.estimator
    pixels, (season, g) = survey.grid.split(survey.keys)
    grid = Grid(Sky(3), (bins("a", 13), Categories("z", tuple(range(7)))))
    keys = (pixels * 13 + g + 2 + (g > 3)) * 7 + season + 1
    order = np.argsort(keys)
    after = skies.function_of(
        grid, keys[order], survey.n[order], survey.k[order]
    ).function.estimator
    change = standardised_change(before.describe(survey.keys, None), after.describe(keys, None))
    assert change.max() < 1e-3


@pytest.mark.parametrize("categories", [150, 3_000])
def test_a_hard_limit_stays_sharp_among_very_many_bins(categories):
    grid = Grid(None, (Categories("plate", tuple(range(categories))), bins("g", 85)))
    rate = np.where(np.arange(85) < 49, 0.9, 0)
    survey = Survey.observed(grid, 0.7, rate, np.random.default_rng(0))
    table = skies.function_of(grid, survey.keys, survey.n, survey.k).table()
    np.testing.assert_allclose(table.groupby("g_low")["mean"].mean(), rate, atol=0.03)


@pytest.mark.parametrize(("kind", "share"), [("smooth", 0.11), ("striped", 0.35)])
def test_the_error_beside_the_uniform_priors(kind, share):
    grid, n, k, rate = sky(kind, 0.7)
    learnt, uniform = (
        error_and_coverage(counted(grid, n, k, prior=p), n, rate) for p in (None, UNIFORM)
    )
    assert learnt[0] <= share * uniform[0]


def assert_found(name, positions, binning, seeds):
    scores = pd.DataFrame(
        skies.feature(name, positions, binning, seed) for seed in range(seeds)
    ).mean()
    assert abs(scores["bias"]) <= 0.05
    assert scores["coverage"] >= 0.88
    assert scores["Σp/k"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("name", ["patch of 8°", "stream", "250 fields", "holes", "bright drop"])
def test_compact_features_are_believed(name):
    assert_found(name, "made-up", "coarse", 1)


@pytest.mark.slow
@pytest.mark.parametrize("binning", ["coarse", "fine"])
@pytest.mark.parametrize("name", skies.FEATURES)
def test_compact_features_among_real_stars(data, name, binning):
    assert_found(name, "real", binning, 32 if "2.5" in name else 3)  # it holds about 70 stars


@pytest.mark.parametrize("with_sky", [False, True])
def test_an_odd_category(with_sky):
    grid = Grid(Sky(0) if with_sky else None, (Categories("kind", tuple(range(30))),))
    rate, found = np.tile(np.where(np.arange(30) == 7, 0.5, 0.95), grid.pixels), []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        n = rng.poisson(np.where(rate == 0.5, 24, 200) / grid.pixels)
        estimator = counted(grid, n, rng.binomial(n, rate)).function.estimator
        found.append(pd.DataFrame(estimator.describe(np.flatnonzero(rate == 0.5), 0.95)))
    table = pd.concat(found)
    assert table["mean"].mean() == pytest.approx(0.5, abs=0.05)
    assert np.mean((table["low"] <= 0.5) & (table["high"] >= 0.5)) >= 0.88


def test_one_odd_cell_keeps_its_own_rate():
    grid, n, k, _ = sky("smooth", 50, order=2)
    n[59], k[59] = 200, 190  # where the truth around is below 0.15
    assert counted(grid, n, k).function.estimator.mean(np.array([59])) == pytest.approx(
        0.95, abs=0.02
    )


def test_a_cube_with_no_sky_gains_too():
    grid = Grid(None, (Bins("a", tuple(range(41))), Bins("b", tuple(range(16)))))
    rate = expit(np.linspace(-4, 4, 40)[:, None] + np.linspace(0, 1, 15)).ravel()
    rng = np.random.default_rng(0)
    k = rng.binomial(n := rng.poisson(2, 600), rate)
    learnt, uniform = (
        error_and_coverage(counted(grid, n, k, prior=p), n, rate) for p in (None, UNIFORM)
    )
    assert learnt[0] < 0.25 * uniform[0]


@pytest.mark.parametrize("grid", [Grid(None, ()), Grid(Sky(3), (Bins("g", (0, 1, 2)),))])
def test_a_lone_cell_has_the_uniform_prior(grid):
    assert counted(grid, np.array([7]), np.array([2])).table()["mean"].item() == 3 / 9


def random_survey(rng):
    axes = [
        bins(f"x{at}", int(rng.choice([1, 2, 5, 40, 400 if at == 0 else 3])))
        if rng.random() < 0.7
        else Categories(f"x{at}", tuple(range(rng.integers(1, 5))))
        for at in range(rng.integers(0, 4))
    ]
    grid = Grid(Sky(int(rng.choice([0, 2, 9, 20]))) if rng.random() < 0.7 else None, tuple(axes))
    keys = np.unique(rng.integers(0, grid.size, rng.choice([2, 5, 300, 2_000])))
    n = 1 + rng.poisson(10.0 ** rng.integers(-2, 10) * rng.lognormal(0, rng.integers(3), len(keys)))
    pixels, places = grid.split(keys)
    rate = np.full(len(keys), rng.choice([0, 1, 1e-4, rng.random()]))
    for coordinate in [pixels, *places, rng.random(len(keys))]:
        if rng.random() < 0.4:  # a hard limit
            beyond = coordinate > np.quantile(coordinate, rng.random())
            rate[beyond] = rng.choice([0, 1, 1e-7, rng.random()])
    return Survey(grid, keys, n, rng.binomial(n, rate), rate)


@given(seed=st.integers(0, 10_000))
@settings(max_examples=50)
def test_any_cube_keeps_the_invariants(seed):
    survey = random_survey(np.random.default_rng(seed))
    keys, n, k = survey.keys, survey.n, survey.k
    sf = skies.function_of(survey.grid, keys, n, k)
    table, estimator = sf.table(), sf.function.estimator
    assert np.all((table["low"] <= table["high"]) & (table["mean"] > 0) & (table["mean"] < 1))
    weights = estimator.weights(keys)
    assert np.all(weights >= 1)
    assert 0 <= estimator.unreachable <= 1
    assert np.sum(k * weights) / n.sum() + estimator.unreachable == pytest.approx(1)
    assert np.isfinite(estimator.draw(keys, Noise.seeded(seed, 3))).all()
    crowded = n > 10_000
    np.testing.assert_allclose(table["mean"][crowded], (k / n)[crowded], atol=0.03)


def test_a_result_that_breaks_an_invariant_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Residuals, "posteriors", lambda _, cells: np.full((4, len(cells.n)), np.nan)
    )
    job = {"selection": {"axes": {"x": {"edges": [0, 1, 2]}}, "subsamples": {"s": "x > 1.5"}}}
    with pytest.raises(catsieve.FitError, match="not finite"):
        catsieve.run(job, catalog={"x": [0.5, 1.2, 1.7]}, output=tmp_path / "out", workers=0)
    assert not (tmp_path / "out").exists()


def test_shards_segments_and_the_order_of_queries_change_nothing(monkeypatch):
    grid, n, k, _ = sky("striped", 0.5)
    keys = np.arange(grid.size)
    whole = counted(grid, n, k).function.estimator.mean(keys)
    monkeypatch.setattr(hyperparameters, "SEGMENT_PIXELS", 300)
    split = counted(grid, n, k, [0, 5, 6, 700, 1024, 1500, 2049, 3000]).function.estimator
    np.testing.assert_allclose(split.mean(keys), whole, atol=1e-5)
    few = np.array([9_000, 3, 20_481])
    np.testing.assert_allclose(split.mean(few), split.mean(keys)[few], rtol=1e-12)


def test_settings_from_a_sixth_of_the_pixels_cost_little(monkeypatch):
    grid, n, k, rate = sky("striped", 2.8)
    whole, _ = error_and_coverage(counted(grid, n, k), n, rate)
    monkeypatch.setattr(hyperparameters, "SAMPLE_CELLS", 5_000)
    error, coverage = error_and_coverage(counted(grid, n, k, [0, 700, 2049]), n, rate)
    assert error < 1.1 * whole
    assert 0.92 <= coverage <= 0.99


def test_a_patch_that_the_sample_would_miss(monkeypatch):
    monkeypatch.setattr(hyperparameters, "SAMPLE_CELLS", 1_000)
    grid = Grid(Sky(5), ())
    rng = np.random.default_rng(0)
    n = rng.poisson(40, grid.size) + 1
    for start in (1_000, 5_000, 9_000):
        rate = np.zeros(grid.size)
        rate[start : start + 8] = 0.9
        estimator = counted(grid, n, rng.binomial(n, rate)).function.estimator
        assert estimator.mean(np.flatnonzero(rate)).mean() == pytest.approx(0.9, abs=0.04)


def test_empty_cells_get_an_estimate_only_near_the_data():
    grid = Grid(Sky(6), (Bins("g", tuple(range(11))), Categories("kind", ("a", "b"))))
    n = np.zeros((len(grid.sky), 10, 2), int)
    field = healpy.query_disc(64, healpy.ang2vec(45, 0, lonlat=True), 0.1, nest=True)
    n[field, :4, 0] = 5
    n[hole := healpy.ang2pix(64, 45, 0, nest=True, lonlat=True)] = 0
    sf = counted(grid, n.ravel(), n.ravel() // 5)
    assert hole in field
    here, far = SkyCoord(45, 0, unit="deg"), SkyCoord(45, 20, unit="deg")
    found = sf.estimate(here, g=[1, 4, 9, 1], kind=["a", "a", "a", "b"])
    assert set(found["status"]) == {"empty"}
    np.testing.assert_allclose(found["mean"], [0.2, 0.2, np.nan, np.nan], atol=0.02)
    assert np.isnan(sf.query(far, g=1, kind="a"))


@pytest.mark.parametrize("splits", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_held_out_stars_of_the_gaia_cone(run, data, splits):
    grid = run(data / "gaia_cone", **RVS).selection["rvs"].grid
    rows = pd.read_parquet(next((data / "gaia_cone").iterdir()))
    g, rp = rows["phot_g_mean_mag"], rows["phot_rp_mean_mag"]
    coords = SkyCoord(rows["ra"], rows["dec"], unit="deg")
    keys = locate(grid, coords, {"g": g, "c": g.astype(float) - rp}, {})
    keys, chosen = keys[keys >= 0], rows["radial_velocity"].notna().to_numpy()[keys >= 0]
    losses, totals = [], []
    for seed in range(splits):
        folds, p = np.random.default_rng(seed).permutation(len(keys)) % 5, np.empty(len(keys))
        for held in (folds == fold for fold in range(5)):
            n, k = (np.bincount(keys[~held & rows]) for rows in (True, chosen))
            sf = counted(grid, n, np.pad(k, (0, len(n) - len(k))))
            p[held] = np.nan_to_num(sf.function.estimator.mean(keys[held]), nan=0.5)
        losses.append(-np.mean(np.log(np.where(chosen, p, 1 - p))))
        totals.append(p.sum())
    print(f"log loss {np.mean(losses):.4f}, {np.mean(totals):.1f} velocities for {chosen.sum()}")
    assert np.mean(losses) <= 0.049
    assert np.mean(totals) == pytest.approx(179, rel=0.03)


def with_prior(prior):
    return RVS | {"selection": RVS["selection"] | {"prior": prior}}


def test_a_job_learns_and_stores_its_prior_unasked(run, tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CELLS", 2_000)
    catalog = write(tmp_path, stars(8_000, 1), row_group_size=1_000)
    result, plain = (
        run(catalog, workers=1, **with_prior(None)),
        run(catalog, **with_prior("uniform")),
    )
    assert result.record["job"]["selection"]["prior"] == "hierarchical"
    assert not result.warnings
    pd.testing.assert_frame_equal(
        catsieve.open(result.path).subsample().table(),
        plain.subsample().with_prior("hierarchical").table(),
    )
    assert "dominates" not in result.summary()
    table = plain.subsample().table()
    assert f"{table['n'][table['n'] < 2].sum() / table['n'].sum():.1%}" in plain.summary()


def test_a_prior_that_predicts_far_from_the_count_is_a_warning(run, tmp_path):
    result = run(write(tmp_path, stars(3_000, 1)), **with_prior("uniform"))
    table = result.subsample().table()
    predicted = (table["n"] * (table["k"] + 1) / (table["n"] + 2)).sum()
    (warning,) = result.warnings
    assert (
        f"sum to {predicted:,.0f} over the parent, where there are {table['k'].sum():,}" in warning
    )


@pytest.mark.parametrize("with_sky", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_any_number_of_bins(run, tmp_path, with_sky):
    x, y, z = np.random.default_rng(0).random((3, 20_000))
    axes = {"x": {"range": [0, 1], "bins": 30_000}, "y": {"range": [0, 1], "bins": 30_000}}
    selection = {
        "sky": {"order": 1} if with_sky else None,
        "axes": axes,
        "subsamples": {"s": "z < x"},
    }
    catalog = write(tmp_path, {"x": x, "y": y, "z": z, "ra": 360 * y, "dec": 0 * x})
    table = run(catalog, selection=selection).subsample().table()
    assert np.sqrt(np.mean((table["mean"] - table["x_low"]) ** 2)) < 0.03
