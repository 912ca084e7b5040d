"""The fit on its own: two observables and two samples, against iminuit on SciPy's densities."""

import numpy as np
from iminuit import Minuit
from scipy import stats

from catsieve.fit.likelihood import JointLikelihood, Likelihood, Points
from catsieve.fit.maximise import approach, settle
from catsieve.fit.mixture import Mixture, Product
from catsieve.fit.model import Free, Model
from catsieve.fit.parameters import Role
from catsieve.fit.shapes.backgrounds import Uniform
from catsieve.fit.shapes.peaks import Gaussian


def events(seed, signal, background):
    rng = np.random.default_rng(seed)
    peak = rng.normal([[0.5], [1.0]], [[0.05], [0.2]], (2, signal))
    return np.hstack([peak, rng.uniform(0, [[1], [2]], (2, background))])


def cost_of(x, signal, background, mean_a, sigma_a, mean_b, sigma_b):
    density = 1
    for values, mean, sigma, high in zip(
        x, (mean_a, mean_b), (sigma_a, sigma_b), (1, 2), strict=True
    ):
        density *= stats.truncnorm.pdf(values, -mean / sigma, (high - mean) / sigma, mean, sigma)
    return signal + background - np.log(signal * density + background / 2).sum()


def likelihood(x):
    peak = Product({"a": Gaussian(0, 1), "b": Gaussian(0, 2)})
    mixture = Mixture({"signal": peak, "flat": Product({"a": Uniform(0, 1), "b": Uniform(0, 2)})})
    model = Model(mixture, dict.fromkeys(mixture.names, Free()))
    return Likelihood(model, Points(x, np.ones(x.shape[1])))


def assert_equals_iminuit(ours, start, cost):
    near = approach(ours, start)
    if isinstance(ours, JointLikelihood):
        is_shared = ours.places[0] == ours.places[1]
        fit = settle(ours.samples, near[ours.places], is_shared)
        free, errors = ours.joined(fit.free), ours.joined(fit.curvature.errors)
    else:
        fit = settle([ours], near[np.newaxis])
        free, errors = fit.free[0], fit.curvature.errors[0]
    minuit = Minuit(cost, start)
    minuit.errordef, minuit.tol, minuit.errors = 0.5, 1e-4, start / 100
    minuit.migrad().hesse()
    assert np.abs((free - minuit.values) / minuit.errors).max() < 0.01
    np.testing.assert_allclose(errors, minuit.errors, 0.01)


def test_two_observables():
    x = events(1, 500, 1_000)
    ours = likelihood(x)
    assert [p.name for p in ours.parameters if p.role is Role.WIDTH] == [
        "signal.a.sigma",
        "signal.b.sigma",
    ]
    start = np.array([450, 1_100, 0.49, 0.06, 1.1, 0.25])
    assert_equals_iminuit(ours, start, lambda free: cost_of(x, *free))


def test_two_samples_share_their_shapes():
    first, second = events(1, 500, 1_000), events(2, 200, 1_500)
    separate = np.tile(np.arange(6) < 2, (2, 1))
    joint = JointLikelihood.of([likelihood(first), likelihood(second)], separate)
    start = np.array([0.49, 0.06, 1.1, 0.25, 450, 1_100, 250, 1_400])

    def cost(free):
        return cost_of(first, *free[4:6], *free[:4]) + cost_of(second, *free[6:], *free[:4])

    assert_equals_iminuit(joint, start, cost)
