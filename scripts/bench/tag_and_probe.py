"""Toys for efficiency maps under default settings. Each is one whole job."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bench.toys import falling, run

SHAPES = {"signal": {"shape": "gaussian"}, "background": {"shape": "exponential"}}
MODEL = {"observable": "mass", "range": [0, 1], "components": SHAPES}


@dataclass(frozen=True)
class Case:
    bins: int
    rows: int  # in a bin
    wider: float = 1  # the failing probes
    change: str = "none"  # of the width and the slope along the axis
    efficiency: float = 0.85
    purity: float = 0.7
    sigma: float = 0.025
    shapes: str = "separate"

    def __str__(self):
        usual = vars(Case(0, 0))
        return ", ".join(f"{key} {own}" for key, own in vars(self).items() if own != usual[key])

    def course(self, t):
        """Return numbers from −1 to 1, by which the shapes change along the axis."""
        jagged = np.random.default_rng(0).uniform(-1, 1, self.bins)
        bins = (t * self.bins).astype(int)
        crack = np.where(bins == self.bins // 3, 1.0, -1.0)
        return {"none": 0 * t, "smooth": 2 * t - 1, "jagged": jagged[bins], "crack": crack}[
            self.change
        ]

    def table(self, rng, total=None):
        total = total or rng.poisson(self.bins * self.rows)
        t = rng.random(total)
        is_signal = rng.random(total) < self.purity
        passes = rng.random(total) < np.where(is_signal, self.efficiency, 0.5)
        course = self.course(t)
        width = self.sigma * 1.5**course * np.where(passes, 1, self.wider)
        peak = rng.normal(0.5, width)
        mass = np.where(is_signal, peak, falling(rng, -2 + 1.5 * course, total))
        return {"mass": mass, "passes": passes, "t": t}

    def job(self):
        axes = {"t": {"range": [0, 1], "bins": self.bins}}
        selection = {"weight": "sw_signal", "axes": axes, "subsamples": {"id": "passes"}}
        return {"sweights": MODEL, "selection": selection | {"shapes": self.shapes}}


def scores(sf, truth):
    """Return the mean pull, two coverages and the width. A pull is in units of the interval."""
    inner, outer = sf.table(), sf.table(level=0.95)
    miss = inner["mean"].clip(0, 1) - truth
    reach = np.where(
        miss > 0, inner["mean"].clip(0, 1) - inner["low"], inner["high"] - inner["mean"].clip(0, 1)
    )
    return {
        "pull": np.mean(miss / reach),
        "68": np.mean((inner["low"] <= truth) & (truth <= inner["high"])),
        "95": np.mean((outer["low"] <= truth) & (truth <= outer["high"])),
        "width": np.mean(inner["high"] - inner["low"]),
    }


def toy(case, seed):
    with TemporaryDirectory() as home:
        result = run(case.table(np.random.default_rng([seed, case.bins])), case.job(), home)
        sf = result.subsample()
        found = scores(sf, case.efficiency) | {"warned": bool(result.warnings)}
        if case.bins > 1:
            summed = scores(sf.sum_out("t"), case.efficiency)
            found |= {f"sum {name}": score for name, score in summed.items()}
    return found


CASES = [
    *(Case(1, rows, wider) for rows in (100, 1_000, 100_000) for wider in (1, 2, 5)),
    *(Case(10, rows, wider, "smooth") for rows in (100, 10_000) for wider in (1, 5)),
    Case(10, 100, 2, "jagged"),
    Case(10, 1_000, 3, "crack"),
    Case(10, 100_000, 5, "smooth"),
    Case(100, 100),
    Case(100, 100, 5, "smooth"),
    Case(100, 1_000, 2, "jagged"),
    *(
        Case(bins, rows, shapes=shapes)
        for bins, rows in ((1, 10_000), (10, 100), (10, 10_000))
        for shapes in ("separate", "shared")
    ),
]


def main(toys, only="", cases=CASES):
    with ProcessPoolExecutor() as pool:
        for case in (case for case in cases if only in str(case)):
            means = pd.DataFrame(pool.map(partial(toy, case), range(toys), chunksize=5)).mean()
            figures = (
                f"{name} {mean:.4f}" if "width" in name else f"{name} {mean:.2f}"
                for name, mean in means.items()
            )
            print(f"{case}: {', '.join(figures)}", flush=True)
