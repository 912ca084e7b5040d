"""Toys in which the model is true, but the rows are unlike those that the checks assume."""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from bench import toys


def _scores(table, model):
    with TemporaryDirectory() as home:
        result = toys.run(table, {"sweights": model}, home)
        sw = result.sweights
    has_error = np.isfinite(sw.errors["signal.yield"])
    return {
        "warned": bool(result.warnings),
        "has an error": has_error,
        "p": sw.checks["p_value"] or 1,
    }


def prescales(seed, by_mass=False):
    """A hundredth of the rows has the weight 30; or else those of low mass are kept less often."""
    rng = np.random.default_rng(seed)
    table = toys.rows(rng, 12)
    luck = rng.random(len(table["t"]))
    is_prescaled = table["mass"] < 0.3 if by_mass else rng.random(len(luck)) < 0.23
    table["u"] = np.where(is_prescaled, 30.0, 1.0)
    kept = luck < 1 / table["u"]
    return _scores(
        {name: values[kept] for name, values in table.items()}, toys.MODEL | {"weight": "u"}
    )


def search(seed):
    """A peak of known shape is sought in 25 rows of background."""
    table = toys.rows(np.random.default_rng(seed), 25 / toys.BACKGROUND)
    signal = {"shape": "gaussian", "mean": 0.5, "sigma": 0.02}
    model = toys.MODEL | {"components": toys.MODEL["components"] | {"signal": signal}}
    return _scores({"mass": table["mass"][~table["is_signal"]]}, model)


def small_parts(seed, parts=300):
    table = toys.rows(np.random.default_rng(seed), parts / 50)
    split = {
        "split": {"t": {"range": [0, 1], "bins": parts}},
        "shared": ["signal.*", "background.*"],
    }
    return _scores(table, toys.MODEL | split)


CASES = {
    "prescales": prescales,
    "prescales by mass": partial(prescales, by_mass=True),
    "search": search,
    "small parts": small_parts,
}
