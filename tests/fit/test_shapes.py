from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, special, stats

from catsieve.fit.moments import Binned
from catsieve.fit.shapes.backgrounds import (
    Argus,
    Bernstein,
    Chebyshev,
    CmsBackground,
    DstarBackground,
    Exponential,
    Uniform,
)
from catsieve.fit.shapes.custom import Formula, Sum, Table, tabulated
from catsieve.fit.shapes.peaks import (
    BifurcatedGaussian,
    CrystalBall,
    DoubleCrystalBall,
    Gaussian,
    HighCrystalBall,
    JohnsonSU,
    Voigt,
)


def cut(pdf, low, high, *breaks):
    """A density normalised on a range by SciPy's quadrature."""
    area = integrate.quad(pdf, low, high, points=breaks, limit=500, epsabs=0, epsrel=1e-11)[0]
    return SimpleNamespace(pdf=lambda x: pdf(x) / area)


def two_tails(x):
    low, high = stats.crystalball(1, 2), stats.crystalball(2, 4)
    return np.where(x < 0, low.pdf(x) / low.pdf(0), high.pdf(-x) / high.pdf(0))


CASES = [
    (CrystalBall(0, 9), [6, 0.5, 1.2, 3], cut(stats.crystalball(1.2, 3, 6, 0.5).pdf, 0, 9, 5.4)),
    (CrystalBall(0, 4), [6, 0.5, 1.2, 3], cut(stats.crystalball(1.2, 3, 6, 0.5).pdf, 0, 4)),
    (
        CrystalBall(-5, 0),
        [0, 1, 1, 1],
        cut(
            lambda z: np.where(z > -1, np.exp(-z * z / 2), np.exp(-0.5) / -np.minimum(z, -1)),
            -5,
            0,
            -1,
        ),
    ),
    (DoubleCrystalBall(-8, 9), [0, 1, 1, 2, 2, 4], cut(two_tails, -8, 9, -1, 2)),
    (
        Voigt(0, 1000),
        [90, 1, 2.5],
        cut(lambda x: special.voigt_profile(x - 90, 1, 1.25), 0, 1000, 90),
    ),
    (JohnsonSU(0, 9), [5, 0.7, 0.4, 1.3], cut(stats.johnsonsu(0.4, 1.3, 5, 0.7).pdf, 0, 9, 5)),
    (
        Argus(5.2, 5.3),
        [5.29003, -8, 0.5],
        cut(stats.argus(4, scale=5.29003).pdf, 5.2, 5.3, 5.29003),
    ),
    (Bernstein(0, 1, 2), [0.5, 2], cut(lambda t: (1 - t) ** 2 + t * (1 - t) + 2 * t * t, 0, 1)),
    (
        Formula(0, 1000, lambda k: np.exp(-0.5 * (k["x"] - k["m"]) ** 2), {"m": 500}),
        [500],
        stats.norm(500, 1),
    ),
    (
        Sum(0, 1, {"a": Uniform(0, 1), "b": Exponential(0, 1)}),
        [0.3, -2],
        cut(lambda x: 0.3 + 0.7 * stats.truncexpon(2, 0, 0.5).pdf(x), 0, 1),
    ),
    (
        HighCrystalBall(0, 9),
        [3, 0.5, -1.2, 3],
        cut(lambda x: stats.crystalball(1.2, 3).pdf((3 - x) / 0.5), 0, 9, 3.6),
    ),
    (
        BifurcatedGaussian(0, 4),
        [2.5, 0.5, 1],
        cut(lambda x: stats.norm.pdf((x - 2.5) / np.where(x < 2.5, 0.5, 1)), 0, 4, 2.5),
    ),
    (
        Chebyshev(-1, 1, 3),
        [0.2, -0.3, 0.1],
        cut(lambda t: 1 + 0.2 * t - 0.3 * (2 * t * t - 1) + 0.1 * (4 * t**3 - 3 * t), -1, 1),
    ),
    (
        CmsBackground(60, 120),
        [70, 0.06, 0.04],
        cut(lambda x: special.erfc((70 - x) * 0.06) * np.exp(-0.04 * x), 60, 120),
    ),
    (
        DstarBackground(140, 155),
        [139.57, 3, 2, -1],
        cut(
            lambda x: (1 - np.exp((139.57 - x) / 3)) * (x / 139.57) ** 2 - (x / 139.57 - 1),
            140,
            155,
        ),
    ),
    (Gaussian(0, 1000), [500, 1], stats.norm(500, 1)),
    (Gaussian(0, 1), [0.9, 0.5], stats.truncnorm(-1.8, 0.2, 0.9, 0.5)),
    (Gaussian(0, 1), [-10, 1], stats.truncnorm(10, 11, -10, 1)),
    (Exponential(1e6, 1e6 + 2), [-3], stats.truncexpon(6, 1e6, 1 / 3)),
    (Exponential(0, 2), [0], stats.uniform(0, 2)),
    (Exponential(0, 2), [1e-12], stats.uniform(0, 2)),
    (Uniform(1, 5), [], stats.uniform(1, 4)),
    (Table(0, 4, np.array([0, 1, 4]), np.array([0, 7, 0])), [], stats.triang(0.25, 0, 4)),
    (Table(0, 1, np.array([-1, 1, 3]), np.array([4, 4, 0])), [], stats.uniform(0, 1)),
]


@pytest.mark.parametrize(("shape", "values", "truth"), CASES)
def test_densities_equal_scipy(shape, values, truth):
    x = np.linspace(shape.low, shape.high, 2001)[1:-1]
    np.testing.assert_allclose(
        shape.density(x, np.array(values, float)), truth.pdf(x), 1e-8, 1e-200
    )


@pytest.mark.parametrize(("shape", "values", "truth"), [case for case in CASES if case[1]])
def test_gradients_equal_differences(shape, values, truth):
    x, values = np.linspace(shape.low, shape.high, 2001), np.array(values, float)
    slopes = shape.gradient(x, values, shape.density(x, values))
    for slope, step in zip(slopes, np.diag(1e-5 * np.array(shape.scales(values))), strict=True):
        change = shape.density(x, values + step) - shape.density(x, values - step)
        np.testing.assert_allclose(
            slope, change / (2 * step.sum()), atol=1e-3 * np.abs(slope).max()
        )


def test_a_steep_rise_far_from_the_origin_does_not_overflow():
    x = np.array([5000.0, 5599.0, 5600.0])
    np.testing.assert_allclose(Exponential(5000, 5600).density(x, [5.0]), [0, 5 * np.exp(-5), 5])


@pytest.mark.parametrize("merge", [1, 32])
def test_points_keep_the_count_mean_and_variance(merge):
    x = np.random.default_rng(1).normal(5, 0.01, 10_000)
    found = Binned.of(x, None, [(0, 10)]).points(merge)
    assert found.weights.sum() == len(x)
    assert np.average(found.x[0], weights=found.weights) == pytest.approx(x.mean(), rel=1e-12)
    assert np.cov(found.x, aweights=found.weights, ddof=0) == pytest.approx(x.var(), rel=1e-9)


def test_a_function_is_followed_to_a_part_in_a_million():
    x = np.random.default_rng(0).normal(500, 5, 10_000)
    knots, values = tabulated(stats.norm(500, 5).pdf, 0, 1000)
    assert len(knots) < 20_000
    np.testing.assert_allclose(np.interp(x, knots, values), stats.norm(500, 5).pdf(x), 1e-6)
