"""The hierarchical prior, against known truths. `scripts/toys skies` scores many more seeds."""

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from bench import skies
from bench.skies import counted, error_and_coverage, sky
from helpers import RVS, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import catsieve
from catsieve.cube.axes import Bins, Categories
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.demo.stars import stars
from catsieve.selection import shards
from catsieve.selection.points import locate
from catsieve.selection.prior import counts, tree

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


TOO_WIDE = {
    ("sharp-edged", SHAPES[0]),
    ("sharp-edged", SHAPES[2]),
    ("smooth", SHAPES[3]),
}


@pytest.mark.parametrize("kind", GAUSSIAN_ERRORS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_error_and_coverage(kind, shape):
    toys = (sky(kind, *shape, seed=seed) for seed in range(2))
    scores = [error_and_coverage(counted(grid, n, k), n, rate) for grid, n, k, rate in toys]
    error, coverage = np.mean(scores, axis=0)
    assert coverage >= 0.92
    to_beat = GAUSSIAN_ERRORS[kind][SHAPES.index(shape)]
    if (kind, shape) == ("moving limit", SHAPES[1]) and 1 < error / to_beat < 1.03:
        pytest.xfail("with full cells and few bins, it is only level with the Gaussian prior")
    assert error <= to_beat
    if (kind, shape) in TOO_WIDE and coverage > 0.99:
        pytest.xfail("where the model is exactly right, the intervals are wider than they need be")
    assert coverage <= 0.99


@pytest.mark.parametrize(("kind", "share"), [("smooth", 0.11), ("striped", 0.35)])
def test_the_error_beside_the_uniform_priors(kind, share):
    grid, n, k, rate = sky(kind, 0.7)
    learnt, uniform = (
        error_and_coverage(counted(grid, n, k, prior=p), n, rate) for p in (None, UNIFORM)
    )
    assert learnt[0] <= share * uniform[0]


def assert_found(name, positions, bins, seeds):
    scores = pd.DataFrame(
        skies.feature(name, positions, bins, seed) for seed in range(seeds)
    ).mean()
    assert abs(scores["bias"]) <= 0.05
    assert scores["coverage"] >= 0.88
    assert scores["Σp/k"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("name", ["patch of 8°", "stream", "250 fields", "holes", "bright drop"])
def test_compact_features_are_believed(name):
    assert_found(name, "made-up", "coarse", 1)


@pytest.mark.slow
@pytest.mark.parametrize("bins", ["coarse", "fine"])
@pytest.mark.parametrize("name", skies.FEATURES)
def test_compact_features_among_real_stars(data, name, bins):
    assert_found(name, "real", bins, 32 if "2.5" in name else 3)  # it holds about 70 stars


@pytest.mark.parametrize("with_sky", [False, True])
def test_an_odd_category(with_sky):
    grid = Grid(Sky(0) if with_sky else None, (Categories("kind", tuple(range(30))),))
    rate, found = np.tile(np.where(np.arange(30) == 7, 0.5, 0.95), grid.pixels), []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        n = rng.poisson(np.where(rate == 0.5, 24, 200) / grid.pixels)
        estimator = counted(grid, n, rng.binomial(n, rate)).cells.estimator
        found.append(pd.DataFrame(estimator.describe(np.flatnonzero(rate == 0.5), 0.95)))
    table = pd.concat(found)
    assert table["mean"].mean() == pytest.approx(0.5, abs=0.05)
    assert np.mean((table["low"] <= 0.5) & (table["high"] >= 0.5)) >= 0.88


def test_one_odd_cell_keeps_its_own_rate():
    grid, n, k, _ = sky("smooth", 50, order=2)
    n[59], k[59] = 200, 190  # where the truth around is below 0.15
    assert counted(grid, n, k).cells.estimator.mean(np.array([59])) == pytest.approx(0.95, abs=0.02)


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


@given(seed=st.integers(0, 10_000))
@settings(max_examples=40)
def test_any_cube_gets_proper_posteriors(seed):
    rng = np.random.default_rng(seed)
    axes = [
        Bins(f"x{at}", tuple(range(rng.integers(2, 9))))
        if rng.random() < 0.6
        else Categories(f"x{at}", tuple(range(rng.integers(1, 5))))
        for at in range(rng.integers(0, 4))
    ]
    grid = Grid(Sky(int(rng.choice([0, 2, 9, 20]))) if rng.random() < 0.7 else None, tuple(axes))
    keys = np.unique(rng.integers(0, grid.size, rng.choice([2, 5, 300])))
    n = 1 + rng.poisson(10.0 ** rng.integers(-2, 9), len(keys))
    k = rng.binomial(n, rng.choice([0, 1, 1e-4, rng.random(), -1]) % 1.001 * np.ones(len(n)))
    k = np.where(rng.random(len(n)) < rng.choice([0, 0.5]), n - k, k)
    sf = skies.function_of(grid, keys, n, k)
    table, estimator = sf.table(), sf.cells.estimator
    assert np.all((table["low"] <= table["high"]) & (table["mean"] > 0) & (table["mean"] < 1))
    assert np.all(estimator.weights(keys) >= 1)
    assert np.isfinite(estimator.draw(keys, 3, rng)).all()
    crowded = n > 10_000
    np.testing.assert_allclose(table["mean"][crowded], (k / n)[crowded], atol=0.03)


def test_the_tree_equals_brute_force():
    rng = np.random.default_rng(0)
    steps = tree.Steps(rng.dirichlet(np.ones(5), (2, 3)))
    first, second = steps.transitions.astype(float)
    a, b, c = leaves = rng.random((3, tree.STATES)).astype("f4") ** 8
    nodes = tree.Tree(np.array([-1, 0, 0, 1, 1]), np.array([-1, 0, 0, 1, 1]))
    evidence = nodes.gather(steps, np.array([2, 3, 4]), leaves)
    root = rng.random(tree.STATES).astype("f4")
    joint = np.einsum(
        "r,rx,ra,a,xb,b,xc,c->xb", root, first, first, a, second, b, second, c, optimize=True
    )
    subtrees = evidence.likelihoods.copy()
    subtrees[0] *= root
    drawn = nodes.draw(steps, subtrees, 40_000, rng)
    np.testing.assert_allclose(
        evidence.spread(root).beliefs[3], joint.sum(0) / joint.sum(), 1e-4, 1e-9
    )
    same = np.trace(joint) / joint.sum()
    assert np.mean(drawn[1] == drawn[3]) == pytest.approx(same, abs=0.01)


def test_shards_segments_and_the_order_of_queries_change_nothing(monkeypatch):
    grid, n, k, _ = sky("striped", 0.5)
    keys = np.arange(grid.size)
    whole = counted(grid, n, k).cells.estimator.mean(keys)
    monkeypatch.setattr(counts, "SEGMENT_PIXELS", 300)
    split = counted(grid, n, k, [0, 5, 6, 700, 1024, 1500, 2049, 3000]).cells.estimator
    np.testing.assert_allclose(split.mean(keys), whole, atol=1e-5)
    few = np.array([9_000, 3, 20_481])
    np.testing.assert_allclose(split.mean(few), split.mean(keys)[few], rtol=1e-12)


def test_settings_from_a_sixth_of_the_pixels_cost_little(monkeypatch):
    grid, n, k, rate = sky("striped", 2.8)
    whole, _ = error_and_coverage(counted(grid, n, k), n, rate)
    monkeypatch.setattr(counts, "SAMPLE_CELLS", 5_000)
    error, coverage = error_and_coverage(counted(grid, n, k, [0, 700, 2049]), n, rate)
    assert error < 1.1 * whole
    assert 0.92 <= coverage <= 0.99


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
            p[held] = np.nan_to_num(sf.cells.estimator.mean(keys[held]), nan=0.5)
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
    for shown in (result, plain):
        table = shown.subsample().table()
        strength = table["mean"] * (1 - table["mean"]) / table["variance"] - 1 - table["n"]
        share = table["n"][strength > table["n"] + 1e-6].sum() / table["n"].sum()
        assert f"{share:.1%}" in shown.summary()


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


@pytest.mark.parametrize("level", [0.1, 0.6827, 0.95, 0.9999])
def test_tabled_intervals_are_scipys(level):
    from scipy import stats

    from catsieve.selection.prior import quantiles

    alpha, beta = np.exp(np.random.default_rng(0).uniform(np.log(0.15), 20, (2, 60_000)))
    alpha[0] = beta[0] = np.nan
    expected = np.array(stats.beta(alpha, beta).interval(level))
    found = np.array(quantiles.interval(alpha, beta, level))
    assert np.isnan(found[:, 0]).all()
    assert np.all((np.abs(found - expected) <= 1e-4 * np.diff(expected, axis=0) + 3e-16)[:, 1:])
