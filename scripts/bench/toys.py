"""Seeded toy experiments: do the intervals cover, and are the p-values uniform?

Each toy is a whole job on 400 signal and 1,600 background rows, both Poisson numbers.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats

import catsieve

SIGNAL, BACKGROUND = 400, 1_600
EFFICIENCIES = (0.05, 0.3, 0.6, 0.9, 0.99)
EDGES = np.array([0, 1, 2.5, 30])
MODEL = {
    "observable": "mass",
    "range": [0, 1],
    "components": {
        "signal": {"shape": "gaussian", "mean": {"start": 0.5}, "sigma": {"start": 0.05}},
        "background": {"shape": "exponential"},
    },
}


def falling(rng, slope, size):
    """Return values in [0, 1] with the density exp(slope · x)."""
    return np.log1p(rng.random(size) * np.expm1(slope)) / slope


def rows(
    rng: np.random.Generator, size: float = 1, widening: float = 1, steepening: float = 0
) -> dict:
    """Return a peak over an exponential. The width and the slope may change with `t`."""
    counts = rng.poisson([SIGNAL * size, BACKGROUND * size])
    is_signal = np.repeat([True, False], counts)
    t, total = rng.random(counts.sum()), counts.sum()
    slope = -2 - steepening * (t - 0.5)
    background = falling(rng, slope, total)
    width = 0.05 * (1 + (widening - 1) * t) / ((1 + widening) / 2)
    return {
        "mass": np.where(is_signal, rng.normal(0.5, width), background),
        "t": t,
        "pt": rng.exponential(np.where(is_signal, 2, 1)),
        "score": np.where(is_signal, rng.random(total), rng.random(total) ** 2),
        "is_signal": is_signal,
        # A tenth are negative, and the mean is 1.
        "u": np.where(rng.random(total) < 0.1, -0.5, rng.uniform(0.5, 11 / 6, total)),
    }


def run(table: dict, job: dict, home: str) -> catsieve.Result:
    return catsieve.run(
        job, catalog=table, output=f"{home}/toy", workers=0, overwrite=True, progress=False
    )


def toy(weighted: bool, seed: int, *, checks: bool = True) -> dict[str, float]:
    """Return, for each quantity, whether its 68% interval covers the truth, or else its p-value."""
    rng = np.random.default_rng([seed, weighted])
    data, simulation = rows(rng), rows(rng)
    table = {name: np.concatenate([data[name], simulation[name]]) for name in data}
    table["real"] = np.arange(len(table["t"])) < len(data["t"])
    job = {
        "where": "real",
        "sweights": MODEL
        | {"weight": "u" if weighted else None, "histograms": {"pt": {"edges": EDGES}}},
        "selection": {
            "weight": "sw_signal",
            "subsamples": {f"e{at}": f"score < {e}" for at, e in enumerate(EFFICIENCIES)},
        },
        "agreement": {
            "variables": ["pt"],
            "weight": "sw_signal",
            "reference": {"where": "is_signal AND NOT real"},
        },
        "independence": {"variables": ["pt"]},
    }
    if not checks:
        del job["agreement"], job["independence"]
    with TemporaryDirectory() as home:
        result, found = run(table, job, home), {}
        sw, histogram = result.sweights, result.sweights.histogram("pt")
        for name, truth, mean in (("signal", SIGNAL, 2), ("background", BACKGROUND, 1)):
            key = f"{name}.yield"
            found[key] = abs(sw.parameters[key] - truth) <= sw.errors[key]
            missed = histogram[f"sw_{name}"] - truth * np.diff(stats.expon(0, mean).cdf(EDGES))
            covered = missed.abs() <= histogram[f"sw_{name}_error"]
            found |= {f"{name}, bin {at}": one for at, one in enumerate(covered)}
        for truth, sf in zip(EFFICIENCIES, result.selection.values(), strict=True):
            cell = sf.estimate().iloc[0]
            found[f"efficiency {truth}"] = cell["low"] <= truth <= cell["high"]
        if not checks:
            return found
        found["p, agreement"] = result.agreement["p_value"].item()
        found["p, likelihood ratio"] = result.independence["p_value"]["pt"]
        if not weighted:
            alone = {
                "where": "NOT is_signal",
                "independence": {"variables": ["pt"], "observable": "mass"},
            }
            found["p, permutation"] = run(data, alone, home).independence["p_value"].item()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/toys", description=__doc__)
    # Some of these import this module.
    from bench import corrections, disc, fits, prior, real_fits, skies, tag_and_probe

    seeded = {
        "skies": (skies.main, 6),
        "prior": (prior.main, 3),
        "parts": (prior.parts, 1),
        "disc": (disc.main, 100),
        "corrections": (corrections.main, 100),
    }
    kinds = ["simple", "fits", "probes", "real", *seeded]
    parser.add_argument("kind", nargs="?", choices=kinds, default="simple")
    parser.add_argument("--toys", type=int, help="how many; each kind has its own default")
    parser.add_argument("--only", default="", help="of the fits, those whose names have this text")
    options = parser.parse_args()
    if options.kind in seeded:
        report, seeds = seeded[options.kind]
        report(options.toys or seeds)
        return
    if options.kind == "real":
        real_fits.main(Path(__file__).resolve().parents[3] / "shared" / "data" / "cms")
        return
    if options.kind in ("fits", "probes"):
        (fits if options.kind == "fits" else tag_and_probe).main(options.toys or 100, options.only)
        return
    count = options.toys or 2_000
    for weighted in (False, True):
        with ProcessPoolExecutor() as pool:
            table = pd.DataFrame(pool.map(partial(toy, weighted), range(count), chunksize=10))
        print(f"{count:,} toys {'with' if weighted else 'without'} input weights")
        for name, column in table.items():
            if name.startswith("p,"):
                uniform = stats.kstest(column, "uniform")
                print(
                    f"  {name:22} below 0.05: {np.mean(column < 0.05):.1%}; largest gap from "
                    f"uniform {uniform.statistic:.3f} (p = {uniform.pvalue:.2g})",
                    flush=True,
                )
            else:
                print(f"  {name:22} covered {column.mean():.1%}")


if __name__ == "__main__":
    main()
