"""The hierarchical prior, against known truths. Run with -n0 -s to see the figures."""

import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from helpers import RVS, write
from scipy.special import expit
from skies import RATES, counted, sky

import catsieve
from catsieve import JobError
from catsieve.cube.axes import Bins, Categories
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.demo.stars import stars
from catsieve.selection import shards
from catsieve.selection.points import locate


def rms(sf, rate):
    """The error for fresh rows, in any cell; the uniform prior gives ½ to an empty one."""
    mean = np.nan_to_num(sf.cells.estimator.mean(np.arange(len(rate))), nan=0.5)
    return np.sqrt(np.mean((mean - rate) ** 2))


def coverage(sf, rate):
    table = sf.table(level=0.95)
    return np.mean((table["low"] <= rate) & (rate <= table["high"]))


@pytest.mark.parametrize("kind", RATES)
@pytest.mark.parametrize("density", [0.7, 2.8])
def test_sparse_cells(kind, density):
    grid, n, k, rate = sky(kind, density)
    uniform = counted(grid, n, k)
    learnt = uniform.with_prior("hierarchical")
    ratio, covered = rms(learnt, rate) / rms(uniform, rate), coverage(learnt, rate[n > 0])
    print(f"{kind}, median {np.median(n[n > 0])}: error ratio {ratio:.3f}, coverage {covered:.3f}")
    limits = {"smooth": 0.135, "faint limit": 0.11, "rough at one end": 0.7}
    assert ratio <= limits.get(kind, 0.365)
    # Past a faint limit the rate is all but 0, and there the intervals err on the wide side.
    assert 0.90 <= covered <= (0.995 if kind == "faint limit" else 0.99)


@pytest.mark.parametrize("kind", RATES)
def test_with_a_thousand_rows_the_priors_agree(kind):
    grid, n, k, rate = sky(kind, 1000, order=3)
    uniform = counted(grid, n, k)
    learnt = uniform.with_prior("hierarchical")
    gap = np.sqrt(np.mean((learnt.table()["mean"] - uniform.table()["mean"]) ** 2))
    print(f"{kind}: gap {gap:.4f}, uniform's error {rms(uniform, rate):.4f}")
    assert gap < rms(uniform, rate) < 0.016
    assert rms(learnt, rate) < 1.05 * rms(uniform, rate)


def test_the_strength_varies_along_the_axes():
    grid, n, k, _ = sky("rough at one end", 3)
    scatter = counted(grid, n, k).with_prior("hierarchical").cells.estimator.hierarchy.scatter[-1]
    assert scatter[-3:].min() > 10 * scatter[:3].max()


def test_a_cube_with_no_sky_gains_too():
    grid = Grid(None, (Bins("a", tuple(range(41))), Bins("b", tuple(range(16)))))
    rate = expit(np.linspace(-4, 4, 40)[:, None] + np.linspace(0, 1, 15)).ravel()
    rng = np.random.default_rng(0)
    uniform = counted(grid, n := rng.poisson(2, 600), rng.binomial(n, rate))
    assert rms(uniform.with_prior("hierarchical"), rate) < 0.25 * rms(uniform, rate)


def test_a_lone_cell_has_the_uniform_prior():
    sf = counted(Grid(None, ()), np.array([1]), np.array([1])).with_prior("hierarchical")
    assert sf.query() == pytest.approx(2 / 3)


def test_a_cells_own_counts_are_not_in_its_prior():
    grid, n, k, _ = sky("striped", 2)
    cell, sibling = 1004, 1004 + grid.bins

    def prior_mean(changed, successes):
        own_n, own_k = n.copy(), k.copy()
        own_n[[cell, sibling]], own_k[[cell, sibling]] = 20, 10
        own_k[changed] = successes
        learnt = counted(grid, own_n, own_k).with_prior("hierarchical").cells.estimator.hierarchy
        alpha, beta = learnt.priors(0, np.array([cell])).values()
        return (alpha / (alpha + beta)).item()

    own, other = (prior_mean(changed, 20) - prior_mean(changed, 0) for changed in (cell, sibling))
    assert abs(own) < 0.03 < 0.2 < other


def test_shards_and_the_order_of_queries_change_nothing():
    grid, n, k, _ = sky("striped", 0.5)
    whole = counted(grid, n, k).with_prior("hierarchical").cells.estimator
    split = (
        counted(grid, n, k, [0, 5, 6, 700, 1024, 1500, 2049, 3000])
        .with_prior("hierarchical")
        .cells.estimator
    )
    keys = np.arange(grid.size)
    np.testing.assert_allclose(split.mean(keys), whole.mean(keys), atol=1e-5)
    few = np.array([9_000, 3, 20_481])
    np.testing.assert_allclose(split.mean(few), split.mean(keys)[few], rtol=1e-12)


def test_empty_cells_get_an_estimate_only_near_the_data():
    grid = Grid(Sky(6), (Bins("g", tuple(range(11))), Categories("kind", ("a", "b"))))
    n = np.zeros((len(grid.sky), 10, 2), int)
    field = healpy.query_disc(64, healpy.ang2vec(45, 0, lonlat=True), 0.1, nest=True)
    n[field, :4, 0] = 5
    n[hole := healpy.ang2pix(64, 45, 0, nest=True, lonlat=True)] = 0
    sf = counted(grid, n.ravel(), n.ravel() // 5).with_prior("hierarchical")
    assert hole in field
    here, far = SkyCoord(45, 0, unit="deg"), SkyCoord(45, 20, unit="deg")
    found = sf.estimate(here, g=[1, 4, 9, 1], kind=["a", "a", "a", "b"])
    assert set(found["status"]) == {"empty"}
    np.testing.assert_allclose(found["mean"], [0.2, 0.2, np.nan, np.nan], atol=0.02)
    assert np.isnan(sf.query(far, g=1, kind="a"))


def test_held_out_stars_of_the_gaia_cone(run, data):
    grid = run(data / "gaia_cone", **RVS).selection["rvs"].grid
    rows = pd.read_parquet(next((data / "gaia_cone").iterdir()))
    g, rp = rows["phot_g_mean_mag"], rows["phot_rp_mean_mag"]
    coords = SkyCoord(rows["ra"], rows["dec"], unit="deg")
    keys = locate(grid, coords, {"g": g, "c": g.astype(float) - rp}, {})
    keys, chosen = keys[keys >= 0], rows["radial_velocity"].notna().to_numpy()[keys >= 0]
    losses, totals = [], []
    for seed in range(10):
        folds, p = np.random.default_rng(seed).permutation(len(keys)) % 5, np.empty(len(keys))
        for held in (folds == fold for fold in range(5)):
            n, k = (np.bincount(keys[~held & rows]) for rows in (True, chosen))
            sf = counted(grid, n, np.pad(k, (0, len(n) - len(k)))).with_prior("hierarchical")
            p[held] = np.nan_to_num(sf.cells.estimator.mean(keys[held]), nan=0.5)
        losses.append(-np.mean(np.log(np.where(chosen, p, 1 - p))))
        totals.append(p.sum())
    print(f"log loss {np.mean(losses):.4f}, {np.mean(totals):.1f} velocities for {chosen.sum()}")
    assert np.mean(losses) <= 0.06
    assert np.mean(totals) == pytest.approx(179, rel=0.1)


def test_a_job_stores_its_prior(run, tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CELLS", 2_000)
    catalog = write(tmp_path, stars(8_000, 1), row_group_size=1_000)
    job = RVS | {"selection": RVS["selection"] | {"prior": "hierarchical"}}
    result, plain = run(catalog, workers=1, **job), run(catalog, **RVS)
    stored = catsieve.open(result.path).selection["rvs"]
    pd.testing.assert_frame_equal(
        stored.table(), plain.subsample().with_prior("hierarchical").table()
    )
    for one in (result, plain):
        table = one.subsample().table()
        strength = table["mean"] * (1 - table["mean"]) / table["variance"] - 1 - table["n"]
        share = table["n"][strength > table["n"] + 1e-6].sum() / table["n"].sum()
        assert f"{share:.1%}" in one.summary()


def test_a_prior_that_predicts_far_from_the_count_is_a_warning(run, tmp_path):
    catalog = write(tmp_path, stars(3_000, 1))
    result = run(catalog, **RVS)
    table = result.subsample().table()
    predicted = (table["n"] * (table["k"] + 1) / (table["n"] + 2)).sum()
    (warning,) = result.warnings
    assert (
        f"sum to {predicted:,.0f} over the parent, where there are {table['k'].sum():,}" in warning
    )
    for change in ({"prior": "hierarchical"}, {"sky": None, "axes": {}}):
        assert not run(catalog, **RVS | {"selection": RVS["selection"] | change}).warnings


def test_too_many_bins_are_refused_before_the_scan(tmp_path):
    axes = {name: {"range": [0, 1], "bins": 400} for name in "xy"}
    selection = {"axes": axes, "subsamples": {"s": True}, "prior": "hierarchical"}
    with pytest.raises(JobError, match="160,000"):
        catsieve.check({"selection": selection}, catalog={"x": [1], "y": [1]})
