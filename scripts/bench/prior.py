"""Scores of the hierarchical prior on known truths: whole, without each part, and LightGBM's."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from unittest import mock

import healpy
import numpy as np
import pandas as pd
from scipy.special import betainc

from bench import skies, surveys
from bench.surveys import Survey
from catsieve.prior import hyperparameters, learn, regression, steps


def _set(**values):
    return mock.patch.multiple(hyperparameters, **values)


def _without_zero_state():
    law = steps._BROAD_LAW.copy()
    law[steps.ZERO] = 1e-30
    return mock.patch.object(steps, "_BROAD_LAW", law / law.sum())


def _without_heights():
    group = regression.height_group
    return mock.patch.object(regression, "height_group", lambda heights: group(0 * heights))


# Each returns a context in which that part of the model is switched off.
SWITCHES = {
    "shifts": lambda: _set(ROUNDS=0),
    "learnt steps": lambda: _set(STEP_ROUNDS=()),
    "learnt jumps": lambda: _set(JUMP_PSEUDO_COUNTS=(1e9, 1e9)),
    "the state of 0": _without_zero_state,
    "bands": lambda: _set(MOST_BANDS=1),
    "ramps": lambda: _set(RAMP_ROUND=-1),
    "heights": _without_heights,
    "edges": lambda: _set(MOST_EDGES=0),
    "products of axes": lambda: _set(MOST_CROSSED=0),
    "slots' effects": lambda: _set(SLOT_SPREAD=1e-9),
    "ripples": lambda: _set(MOST_RIPPLE_VARIANCE=0),
    "rounding": lambda: mock.patch.object(learn, "rounding_variance", return_value=0),
    "crowding": lambda: _set(CROWDING_BOLDNESS=0),
    "scatter": lambda: _set(SCATTER_RANGE=(0.003, 0.0031)),
    "ladder": lambda: _set(LADDER_SIGMAS=1e9),
    "least rate": lambda: _set(ZERO_SUCCESSES=1e-6),
}


def score(survey: Survey) -> dict[str, float]:
    """Score the occupied cells. Coverage is over those whose rate is not 0."""
    sf = skies.function_of(survey.grid, survey.keys, survey.n, survey.k)
    estimator = sf.function.estimator
    alpha, beta = estimator.posterior(survey.keys)
    mean = alpha / (alpha + beta)
    is_reachable = survey.rate > 0
    is_extreme = is_reachable & ((mean < 0.01) | (mean > 0.95))
    level = 2 * np.abs(betainc(alpha, beta, survey.rate) - 0.5)  # of the least interval that covers
    reachable = survey.n[is_reachable].sum()
    return {
        "RMS error": rms_error(survey, mean),
        "95% covers": np.mean(level[is_reachable] <= 0.95),
        "near 0 or 1": np.mean(level[is_extreme] <= 0.95) if is_extreme.sum() > 100 else np.nan,
        "68% covers": np.mean(level[is_reachable] <= 0.6827),
        "weights": np.sum(survey.k * estimator.weights(survey.keys)) / reachable,
        "unreachable miss": estimator.unreachable - (1 - reachable / survey.n.sum()),
    }


def rms_error(survey: Survey, estimates) -> float:
    """Return that over the rows."""
    return float(np.sqrt(np.average((estimates - survey.rate) ** 2, weights=survey.n)))


def lightgbm_error(survey: Survey) -> float:
    """Return the least error of boosted trees of three sizes, each stopped by held-out rows."""
    import lightgbm

    pixels, bins = survey.grid.split(survey.keys)
    features = list(bins)
    if survey.grid.sky:
        directions = healpy.pix2vec(2**survey.grid.sky.order, pixels, nest=True)
        features += [pixels, *directions, np.bincount(pixels, survey.n)[pixels]]
    features = np.column_stack(features)
    rng = np.random.default_rng(0)
    held_k = rng.binomial(survey.k, 0.2)
    held_n = held_k + rng.binomial(survey.n - survey.k, 0.2)

    def dataset(n, k):
        return lightgbm.Dataset(features[n > 0], k[n > 0] / n[n > 0], weight=n[n > 0])

    errors = []
    for leaves in (8, 31, 127):
        settings = {"objective": "cross_entropy", "num_leaves": leaves, "verbose": -1}
        settings |= {"learning_rate": 0.15, "num_threads": 1, "lambda_l2": 1}
        training = dataset(survey.n - held_n, survey.k - held_k)
        stop = lightgbm.early_stopping(15, verbose=False)
        trial = lightgbm.train(settings, training, 400, [dataset(held_n, held_k)], callbacks=[stop])
        trees = lightgbm.train(settings, dataset(survey.n, survey.k), trial.best_iteration)
        errors.append(rms_error(survey, trees.predict(features, num_threads=1)))
    return min(errors)


@cache
def _truths() -> dict:
    truths = [*surveys.from_shared_trials(), *surveys.SURVEYS]
    return {truth.__name__: truth for truth in truths}


def _survey(name: str, seed: int) -> Survey:
    return _truths()[name](np.random.default_rng(seed))


def _scored(name: str, seed: int, without: str = "") -> dict[str, float]:
    survey = _survey(name, seed)
    with SWITCHES[without]() if without else nullcontext():
        return score(survey)


def _lightgbm(name: str) -> float:
    return lightgbm_error(_survey(name, 0))


def main(seeds: int) -> None:
    """Print each truth's scores, averaged over seeds, and LightGBM's error on the first."""
    cases = [(name, seed) for name in _truths() for seed in range(seeds)]
    with ProcessPoolExecutor() as pool:
        index = pd.MultiIndex.from_tuples(cases)
        scores = pd.DataFrame(pool.map(_scored, *zip(*cases, strict=True)), index)
        table = scores.groupby(level=0, sort=False).mean()
        if find_spec("lightgbm"):
            table["LightGBM"] = list(pool.map(_lightgbm, table.index))
            table["over LightGBM"] = scores["RMS error"].xs(0, level=1) / table["LightGBM"]
    print(table.round(4).to_string())


def parts(seeds: int) -> None:
    """Print where switching each part off does the most harm."""
    names = [name for name in _truths() if name not in ("hard_limit", "many_plates")]
    cases = [(name, seed) for name in names for seed in range(seeds)]
    with ProcessPoolExecutor() as pool:

        def table(without: str) -> pd.DataFrame:
            scores = pool.map(_scored, *zip(*cases, strict=True), [without] * len(cases))
            return pd.DataFrame(scores, [name for name, _ in cases]).groupby(level=0).mean()

        whole = table("")
        for part in SWITCHES:
            scores = table(part)
            harm = {
                "error, times": scores["RMS error"] / whole["RMS error"],
                "95% coverage falls by": whole["95% covers"] - scores["95% covers"],
                "weights stray by": (scores["weights"] - 1).abs() - (whole["weights"] - 1).abs(),
            }
            worst = (f"{name} {by.max():.2f} ({by.idxmax()})" for name, by in harm.items())
            print(f"{part}: {'; '.join(worst)}", flush=True)
