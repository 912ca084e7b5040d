"""Each part of the prior, against something independent."""

import numpy as np
import pytest
import reference
from bench.surveys import Survey, bins, directions
from scipy import optimize, stats
from scipy.special import expit

from catsieve.cube.grid import Grid
from catsieve.cube.noise import Noise
from catsieve.cube.sharded import WholeCube
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.errors import InvariantError
from catsieve.prior import quantiles, stored
from catsieve.prior.counts import Counts
from catsieve.prior.learn import learn
from catsieve.prior.mixture import best_shares
from catsieve.prior.posteriors import Audit, Posteriors
from catsieve.prior.regression import Regression, Trials
from catsieve.prior.slots import Slots
from catsieve.prior.steps import STATES, UNSHIFTED, Steps
from catsieve.prior.tree import Tree


def counts_of(survey):
    return Counts(WholeCube(survey.grid, Cube(survey.keys, {"n": survey.n, "k": survey.k})), "k")


@pytest.fixture(scope="module")
def model():
    """One that needs every part: two bands, zeros, a smooth sky, crowding and odd cells."""
    rng = np.random.default_rng(0)
    x, _, z = directions(2)
    crowd = rng.lognormal(0, 0.5, z.shape)
    rate = expit(z + np.linspace(1, -2, 6) * (1 + x) - np.log(crowd))
    rate[:, 4:] *= rng.random(z.shape) < 0.6
    rate = np.where(rng.random(rate.shape) < 0.02, 0.9, rate)
    return learn(counts_of(Survey.observed(Grid(Sky(2), (bins("g", 6),)), 25 * crowd, rate, rng)))


def test_the_compiled_model_equals_plain_numpy(model):
    assert model.learnt.settings.band_count > 1
    keys, n, k = model.counts.read(0)
    found = model.posteriors(0, keys, n, k)
    mean, spread, weight = reference.posteriors(
        model.learnt, model.counts.cells(0, model.learnt.slots)
    )
    np.testing.assert_allclose(found.mean, mean, rtol=2e-3)
    np.testing.assert_allclose(1 / found.alpha + 1 / found.beta, spread, rtol=1e-2)
    np.testing.assert_allclose(found.weight[k > 0], weight[k > 0], rtol=2e-3)


def test_a_model_from_its_file_gives_the_same_bits(model):
    read = stored.from_bytes(model.counts, stored.to_bytes(model))
    keys = np.arange(model.counts.grid.size)
    before, after = (m.posteriors(0, keys, 0 * keys, 0 * keys) for m in (model, read))
    np.testing.assert_array_equal(before.alpha, after.alpha)


def test_the_tree_equals_brute_force():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(5), (2, 4))
    shares[1, :, 1:4] = 0
    shares /= shares.sum(axis=2, keepdims=True)
    steps = Steps(shares, rng.dirichlet(np.ones(STATES), 2), sky_levels=1)
    first, second = steps.moves.transitions.astype(float)
    likelihoods = np.ones((5, STATES), "f4")
    _, b, c = likelihoods[2:] = rng.random((3, STATES)).astype("f4") ** 8
    tree = Tree.of(np.array([0, 0, 0, 1, 1]), np.array([-1, 0, 0, 1, 1]), steps, likelihoods)
    joint = np.einsum("r,rx,xb,b,xc,c->xb", UNSHIFTED, first, second, b, second, c, optimize=True)
    joint /= joint.sum()
    np.testing.assert_allclose(tree.beliefs()[3], joint.sum(axis=0), 1e-4, 1e-9)
    drawn = tree.draw(rng.random((5, 40_000)))
    assert np.mean(drawn[1] == drawn[3]) == pytest.approx(np.trace(joint), abs=0.01)


def test_the_regression_reaches_the_posterior_that_a_dense_solver_gives():
    rng = np.random.default_rng(0)
    rate = expit(rng.normal(np.linspace(-2, 2, 12), 0.5))
    survey = Survey.observed(Grid(None, (bins("g", 12),)), 300, rate, rng)
    n, k = survey.n.astype(float), survey.k.astype(float)
    fit = Regression(Slots.of(survey.grid, counts_of(survey).census().marginals), n, k)
    for _ in range(200):
        fit.step(Trials.unshifted(n, k), find_edge=False)
    curves = fit.curves(with_errors=True)

    design = np.hstack([fit._features, np.eye(12)])
    prior = design * np.append(fit._variances[fit._group], [fit._variances[0]] * 12) @ design.T
    p = expit(curves.amounts[:, 0])
    np.testing.assert_allclose(prior @ (k - n * p), curves.amounts[:, 0], atol=1e-3)
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(n * p * (1 - p)))
    np.testing.assert_allclose(curves.covariances[:, 0, 0], np.diag(covariance), rtol=1e-3)


def test_the_shares_of_a_mixture_are_scipys():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.choice([0, 3], 2_000, p=[0.9, 0.1]))
    likelihoods = stats.norm.pdf(values[:, None], [0, 0.2, 3, 6])

    def loss(shares):
        return -np.log(likelihoods @ shares).sum() + len(values) * shares.sum()

    best = optimize.minimize(loss, np.full(4, 0.25), bounds=[(1e-12, 1)] * 4, tol=1e-14)
    assert loss(best_shares(likelihoods, np.zeros(4), np.full(4, 0.25))) < best.fun + 0.02


@pytest.mark.parametrize("level", [0.1, 0.6827, 0.95, 0.9999])
def test_tabled_intervals_are_scipys(level):
    alpha, beta = np.exp(np.random.default_rng(0).uniform(np.log(0.15), 20, (2, 60_000)))
    alpha[0] = beta[0] = np.nan
    expected = np.array(stats.beta(alpha, beta).interval(level))
    found = np.array(quantiles.interval(alpha, beta, level))
    assert np.isnan(found[:, 0]).all()
    assert np.all((np.abs(found - expected) <= 1e-4 * np.diff(expected, axis=0) + 3e-16)[:, 1:])


@pytest.mark.parametrize("shapes", [(0.15, 40), (1, 1), (3.5, 0.5), (1e9, 3e9)], ids=str)
def test_keyed_beta_variates_follow_scipys_beta(shapes):
    drawn = Noise.seeded(1, 100).beta(np.arange(200), *np.array(shapes))
    assert stats.kstest(drawn.ravel(), stats.beta(*shapes).cdf).pvalue > 0.001
    assert abs(stats.spearmanr(drawn[:-1].ravel(), drawn[1:].ravel()).statistic) < 0.03


def audit(n, k, weight, alpha=1.0):
    ones = np.ones(len(n))
    return Audit.of(
        np.array(n), np.array(k), Posteriors(alpha * ones, ones, np.array(weight), ones)
    )


def test_the_largest_weights_are_capped_until_they_fit_the_parent():
    balance = (audit([100, 100], [50, 2], [2.0, 20.0]) + audit([100], [1], [1e6])).balance()
    assert balance.weight_cap == pytest.approx(300 - 100 - 40, rel=2e-4)
    assert 0 <= balance.unreachable < 1e-4
    assert audit([100], [10], [7.0]).balance().unreachable == pytest.approx(0.3)


@pytest.mark.parametrize("wrong", [{"alpha": np.nan}, {"alpha": 0}, {"weight": [np.inf]}], ids=str)
def test_an_improper_posterior_is_refused(wrong):
    with pytest.raises(InvariantError, match="fault in catsieve"):
        audit(**{"n": [5], "k": [1], "weight": [5.0]} | wrong)
