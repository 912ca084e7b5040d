"""Toys in which both legs of each pair are probes, and share their mass."""

from tempfile import TemporaryDirectory

import numpy as np

from bench.tag_and_probe import MODEL
from bench.toys import falling, run

LEGS = [{"t": "t1", "passes": "ok1", "tag": "ok2"}, {"t": "t2", "passes": "ok2", "tag": "ok1"}]
MAP = {"axes": {"t": {"range": [0, 1], "bins": 4}}, "subsamples": {"id": "passes"}}
SIGNAL = 2_000


def events(rng, efficiency, background=1_000):
    is_signal = np.repeat([True, False], rng.poisson([SIGNAL, background]))
    total = len(is_signal)
    mass = np.where(is_signal, rng.normal(0.5, 0.03, total), falling(rng, -2, total))
    t1, t2 = rng.random((2, total))
    ok1, ok2 = rng.random((2, total)) < np.where(is_signal, efficiency, 0.5)
    return {"mass": mass, "t1": t1, "t2": t2, "ok1": ok1, "ok2": ok2}


def one_row_for_each(table):
    """Return what a user would make by hand, and in which nothing shows the events."""
    columns = {
        name: np.column_stack([table[own[name]] for own in LEGS]).ravel() for name in LEGS[0]
    }
    return columns | {"mass": np.repeat(table["mass"], 2)}


def toy(efficiency, is_fitted, by_hand, seed):
    """Return the pull of each estimate."""
    table = events(np.random.default_rng(seed), efficiency, 1_000 * is_fitted)
    job = {"where": "tag", "selection": MAP | {"prior": "none"}}
    if is_fitted:
        job |= {"sweights": MODEL, "selection": MAP | {"weight": "sw_signal"}}
    with TemporaryDirectory() as home:
        result = (
            run(one_row_for_each(table), job, home)
            if by_hand
            else run(table, job | {"candidates": LEGS}, home)
        )
        sf = result.subsample()
        cells = {"a cell": sf.table().iloc[0], "all cells": sf.sum_out("t").table().iloc[0]}
        pulls = {
            name: (own["mean"] - efficiency) / own["variance"] ** 0.5 for name, own in cells.items()
        }
        if is_fitted:
            sw = result.sweights
            missed = sw.parameters["signal.yield"] - 2 * efficiency * SIGNAL
            pulls |= {"yield": missed / sw.errors["signal.yield"], "warned": bool(result.warnings)}
    return pulls
