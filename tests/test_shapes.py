import numpy as np
import pytest
from scipy import stats

from catsieve.stats.moments import moments, points
from catsieve.stats.shapes import Exponential, Gaussian, Table, Uniform

CASES = [
    (Gaussian(0, 1000), [500, 1], stats.norm(500, 1)),
    (Gaussian(0, 1), [0.9, 0.5], stats.truncnorm(-1.8, 0.2, 0.9, 0.5)),
    (Gaussian(0, 1), [-10, 1], stats.truncnorm(10, 11, -10, 1)),
    (Exponential(1e6, 1e6 + 2), [-3], stats.truncexpon(6, 1e6, 1 / 3)),
    (Exponential(0, 2), [0], stats.uniform(0, 2)),
    (Exponential(0, 2), [1e-12], stats.uniform(0, 2)),
    (Uniform(1, 5), [], stats.uniform(1, 4)),
    (Table(0, 4, (0, 1, 4), (0, 7, 0)), [], stats.triang(0.25, 0, 4)),
    (Table(0, 1, (-1, 1, 3), (4, 4, 0)), [], stats.uniform(0, 1)),
]


@pytest.mark.parametrize(("shape", "values", "truth"), CASES)
def test_densities_equal_scipy(shape, values, truth):
    x = np.linspace(shape.low, shape.high, 2001)[1:-1]
    np.testing.assert_allclose(shape.density(x, np.array(values)), truth.pdf(x), 1e-8, 1e-200)


@pytest.mark.parametrize(("shape", "values", "truth"), [case for case in CASES if case[1]])
def test_gradients_equal_differences(shape, values, truth):
    x, values = np.linspace(shape.low, shape.high, 2001), np.array(values, float)
    slopes = shape.gradient(x, values, shape.density(x, values))
    for slope, step in zip(slopes, np.diag(1e-5 * np.array(shape.scales(values))), strict=True):
        change = shape.density(x, values + step) - shape.density(x, values - step)
        np.testing.assert_allclose(
            slope, change / (2 * step.sum()), atol=1e-6 * np.abs(slope).max()
        )


def test_a_steep_rise_far_from_the_origin_does_not_overflow():
    x = np.array([5000.0, 5599.0, 5600.0])
    np.testing.assert_allclose(Exponential(5000, 5600).density(x, [5.0]), [0, 5 * np.exp(-5), 5])


@pytest.mark.parametrize("merge", [1, 32])
def test_points_keep_the_count_mean_and_variance(merge):
    x = np.random.default_rng(1).normal(5, 0.01, 10_000)
    found = points(moments(x, 0, 10), 0, 10, merge)
    assert found.weights.sum() == len(x)
    assert np.average(found.x, weights=found.weights) == pytest.approx(x.mean(), rel=1e-12)
    assert np.cov(found.x, aweights=found.weights, ddof=0) == pytest.approx(x.var(), rel=1e-9)
