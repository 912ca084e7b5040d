"""Toys for the fits that are least like the simple case. Each function runs one whole job."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats

import catsieve
from bench import candidates, quiet
from bench.toys import MODEL, falling, run

# How the failing probes differ: in width, in position, and in their background's slope.
FAILING = {
    "alike": (1, 0, 1),
    "1.1 as wide": (1.1, 0, 1),
    "1.5 as wide": (1.5, 0, 1),
    "shifted": (1, -0.025, 1),
    "steeper": (1, 0, 2),
}
EFFICIENCIES = (0.5, 0.9, 0.99)
TEN_CELLS = {"t": {"range": [0, 1], "bins": 10}}


def probes(rng, kind, efficiency, signal=5_000, background=5_000):
    counts = rng.poisson([signal, background])
    is_signal, total = np.repeat([True, False], counts), counts.sum()
    passes = rng.random(total) < np.where(is_signal, efficiency, 0.7)
    wider, shift, steeper = np.where(passes[:, None], (1, 0, 1), FAILING[kind]).T
    peak = rng.normal(0.5 + shift, 0.05 * wider)
    mass = np.where(is_signal, peak, falling(rng, -2 * steeper, total))
    return {"mass": mass, "passes": passes, "t": rng.random(total)}


def _cells(sf, truth, level=0.6827):
    """Return the mean pull, the coverage and the width, in one cell and in ten."""
    scores = {}
    for name, cells in (("1", sf.sum_out("t")), ("10", sf)):
        table = cells.table(level=level)
        scores[f"pull in {name}"] = np.mean((table["mean"] - truth) / table["variance"] ** 0.5)
        scores[f"covered in {name}"] = np.mean((table["low"] <= truth) & (truth <= table["high"]))
        scores[f"width in {name}"] = np.mean(table["high"] - table["low"])
    return scores


def tag_and_probe(kind, efficiency, shapes, seed):
    table = probes(np.random.default_rng(seed), kind, efficiency)
    selection = {"weight": "sw_signal", "axes": TEN_CELLS, "subsamples": {"id": "passes"}}
    with TemporaryDirectory() as home:
        result = run(table, {"sweights": MODEL, "selection": selection | {"shapes": shapes}}, home)
        return _cells(result.subsample(), efficiency) | {"warned": bool(result.warnings)}


def impure(weighted, shapes, seed):
    """15% of signal on a quadratic background, within ±4σ."""
    rng = np.random.default_rng([seed, weighted])
    counts = rng.poisson([3_000, 17_000, 6_000])
    kind, total = np.repeat([0, 1, 2], counts), counts.sum()
    term = rng.choice(3, total, p=[0.45, 0.25, 0.3])
    table = {
        "mass": np.where(kind == 1, rng.beta(term + 1, 3 - term), rng.normal(0.5, 0.125, total)),
        "t": rng.random(total),
        "pt": rng.exponential(np.where(kind == 1, 1, 2)),
        "passes": rng.random(total) < np.where(kind == 1, 0.3, 0.8),
        "real": kind < 2,
        "u": rng.lognormal(0, 1, total),
    }
    signal = {"shape": "gaussian", "mean": {"start": 0.5}, "sigma": {"start": 0.125}}
    components = {"signal": signal, "background": {"shape": "bernstein", "degree": 2}}
    selection = {"weight": "sw_signal", "axes": TEN_CELLS, "subsamples": {"id": "passes"}}
    job = {
        "where": "real",
        "sweights": MODEL | {"components": components, "weight": "u" if weighted else None},
        "selection": selection | {"shapes": shapes},
        "agreement": {
            "variables": ["pt"],
            "weight": "sw_signal",
            "reference": {"where": "NOT real"},
        },
        "independence": {"variables": ["pt"]},
    }
    with TemporaryDirectory() as home:
        result = run(table, job, home)
        scores = {
            f"{level:.0%} {name}": score
            for level in (0.6827, 0.95)
            for name, score in _cells(result.subsample(), 0.8, level).items()
            if "covered" in name
        }
        p_values = result.agreement["p_value"]["pt"], result.independence["p_value"]["pt"]
        alarms = [np.nan if np.isnan(p) else p < 0.05 for p in p_values]
    return scores | dict(zip(("agreement alarms", "independence alarms"), alarms, strict=True))


def uneven(seed):
    """The independence test on 2,000 rows with lognormal weights."""
    rng = np.random.default_rng(seed)
    table = probes(rng, "alike", 0.5, 1_500, 2_500)
    table["u"] = rng.lognormal(0, 1, len(table["t"]))
    job = {"sweights": MODEL | {"weight": "u"}, "independence": {"variables": ["t"]}}
    with TemporaryDirectory() as home:
        return {"alarms": run(table, job, home).independence["p_value"].item() < 0.05}


def absent(seed):
    """A second peak that is not there, at a known distance from the first."""
    table = probes(np.random.default_rng(seed), "alike", 0.5, 3_000, 2_000)
    ghost = {"shape": "gaussian", "mean": "signal.mean + 0.22", "sigma": "signal.sigma"}
    job = {"sweights": MODEL | {"components": MODEL["components"] | {"ghost": ghost}}}
    with TemporaryDirectory() as home:
        sw = run(table, job, home).sweights
        return {"pull": sw.parameters["ghost.yield"] / sw.errors["ghost.yield"]}


def no_signal(seed):
    table = probes(np.random.default_rng(seed), "alike", 0.5, 0, 5_000)
    components = MODEL["components"] | {"signal": {"shape": "gaussian"}}
    with TemporaryDirectory() as home:
        try:
            warnings = run(table, {"sweights": MODEL | {"components": components}}, home).warnings
        except catsieve.FitError:
            return {"unremarked": False, "stopped": True}
    return {"unremarked": not warnings, "stopped": False}


def small_peak(rng, signal):
    table = probes(rng, "alike", 0.5, signal, max(2 * signal, 30))
    peak = {"shape": "gaussian", "mean": 0.5, "sigma": 0.05}
    return table, MODEL | {"components": MODEL["components"] | {"signal": peak}}


def profile(signal, seed):
    table, model = small_peak(np.random.default_rng(seed), signal)
    with TemporaryDirectory() as home:
        found = run(table, {"sweights": model}, home).sweights.profile("signal.yield")
    return {
        "covered": found.low <= signal <= found.high,
        "limit holds": signal <= found.upper_limit,
    }


def coarse(kind, rows, seed):
    """Masses that are rounded to 0.01, or that have a vetoed window, or both."""
    rng = np.random.default_rng(seed)
    peak = rng.normal(3.097, 0.03, rng.poisson(0.3 * rows))
    mass = np.append(peak, 2.7 + 0.8 * falling(rng, -1.5, rng.poisson(0.9 * rows)))
    job = {"sweights": {"observable": "mass", "range": [2.8, 3.4]}}
    job["sweights"]["components"] = MODEL["components"] | {"signal": {"shape": "gaussian"}}
    truth = 0.3 * rows
    if "rounded" in kind:
        mass = mass.round(2).astype(np.float32 if seed % 2 else np.float64)
    if "vetoed" in kind:
        job["where"] = "NOT (mass BETWEEN 3.115 AND 3.205) AND mass > 2.855"
        truth *= 1 - np.diff(stats.norm(3.097, 0.03).cdf([3.115, 3.205]))[0]
    with TemporaryDirectory() as home:
        sw = run({"mass": mass}, job, home).sweights
    truths = {"signal.yield": truth, "signal.mean": 3.097, "signal.sigma": 0.03}
    pulls = {name: (sw.parameters[name] - true) / sw.errors[name] for name, true in truths.items()}
    return pulls | {"p": sw.checks["p_value"]}


def argus(seed):
    rng = np.random.default_rng(seed)
    background = 5.289 * stats.argus(6.3).rvs(30_000, random_state=rng)
    mass = np.append(rng.normal(5.279, 0.003, 500), background[background > 5.2][:3_000])
    shapes = {"signal": {"shape": "gaussian"}, "background": {"shape": "argus", "power": 0.5}}
    job = {"sweights": {"observable": "mass", "range": [5.2, 5.3], "components": shapes}}
    with TemporaryDirectory() as home:
        sw = run({"mass": mass}, job, home).sweights
    truths = {"signal.yield": 500, "background.end": 5.289}
    return {name: (sw.parameters[name] - true) / sw.errors[name] for name, true in truths.items()}


_PEAK, _SLOPE = {"shape": "gaussian"}, {"shape": "exponential"}
TWO = {
    "observables": {"m": [0, 1], "dm": [0, 1]},
    "components": {
        "signal": {"shapes": {"m": _PEAK, "dm": _PEAK}},
        "slow_pion": {"shapes": {"m": "signal.m", "dm": _SLOPE}},
        "fake": {"shapes": {"m": _SLOPE, "dm": "signal.dm"}},
        "rest": {"shapes": {"m": "fake.m", "dm": "slow_pion.dm"}},
    },
}
TWO_YIELDS = (2_000, 1_500, 500, 4_000)


def two_peaks(rng, correlation=0, size=1):
    kind = np.repeat(np.arange(4), rng.poisson(np.multiply(TWO_YIELDS, size)))
    first, second = rng.normal(size=(2, len(kind)))
    second += np.where(kind == 0, correlation, 0) * first
    m = np.where(kind < 2, 0.5 + 0.08 * first, falling(rng, -1, len(kind)))
    dm = np.where(kind % 2 == 0, 0.35 + 0.03 * second, falling(rng, 1.5, len(kind)))
    t, luck = rng.random(len(kind)), rng.random(len(kind))
    return {"m": m, "dm": dm, "t": t, "luck": luck, "kind": kind}


def two_observables(seed):
    with TemporaryDirectory() as home:
        result = run(two_peaks(np.random.default_rng(seed)), {"sweights": TWO}, home)
        sw, names = result.sweights, [f"{name}.yield" for name in TWO["components"]]
    covered = (
        abs(sw.parameters[n] - true) <= sw.errors[n]
        for n, true in zip(names, TWO_YIELDS, strict=True)
    )
    return dict(zip(names, covered, strict=True)) | {"warned": bool(result.warnings)}


def main(toys: int, only: str) -> None:
    cases = {
        f"probes {kind}, {efficiency}, {shapes}": partial(tag_and_probe, kind, efficiency, shapes)
        for kind in FAILING
        for efficiency in EFFICIENCIES
        for shapes in ["separate"] + ["shared"] * (kind == "alike")
    }
    for weighted, shapes in ((False, "separate"), (True, "separate"), (False, "shared")):
        cases[f"impure, {weighted=}, {shapes}"] = partial(impure, weighted, shapes)
    cases |= {"uneven": uneven, "absent": absent, "no signal": no_signal, "argus": argus}
    cases["two observables"] = two_observables
    for kind in ("rounded", "vetoed", "rounded and vetoed"):
        cases[f"coarse, {kind}"] = partial(coarse, kind, 100_000)
    cases |= {f"quiet, {name}": toy for name, toy in quiet.CASES.items()}
    for rate, is_fitted, by_hand in product((0.5, 0.9), (False, True), (False, True)):
        name = f"candidates, {rate}, {is_fitted=}, {by_hand=}"
        cases[name] = partial(candidates.toy, rate, is_fitted, by_hand)
    cases |= {f"profile, {signal}": partial(profile, signal) for signal in (5, 20, 1_000)}
    with ProcessPoolExecutor() as pool:
        for name, toy in cases.items():
            if only in name:
                table = pd.DataFrame(pool.map(toy, range(toys), chunksize=5)).astype(float)
                figures = (
                    f"{key} {at.mean():.4f} (sd {at.std():.2f})" for key, at in table.items()
                )
                print(f"{name}: {', '.join(figures)}", flush=True)
