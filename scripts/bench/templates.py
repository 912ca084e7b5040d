"""A map from simulated templates that are smeared, and the same fits by hand in iminuit."""

import numpy as np
import pandas as pd
from scipy import special

EDGES = np.linspace(0, 1, 51)
BINS = 4


def _peak(rng, size, efficiency, alike):
    """Return a peak with a low tail. Both grow along `t`, and for the rows that fail."""
    t = rng.random(size)
    passes = rng.random(size) < efficiency
    width = 0.04 if alike else 0.025 * (1 + t) * np.where(passes, 1, 2)
    tail = rng.exponential(2 * width, size) * (rng.random(size) < 0.3)
    return pd.DataFrame({"mass": rng.normal(0.6, width, size) - tail, "t": t, "passes": passes})


def samples(rng, rows, simulated, alike=False):
    """Return data and simulation. Unless they are `alike`, the data are shifted and smeared."""
    from bench.toys import falling  # which would load catsieve in the peer's time

    signal = _peak(rng, rows // 2, 0.8, alike)
    if not alike:
        signal["mass"] += rng.normal(-0.005, 0.02, len(signal))
    rest = rows - len(signal)
    background = {
        "mass": falling(rng, -2, rest),
        "t": rng.random(rest),
        "passes": rng.random(rest) < 0.5,
    }
    data = pd.concat([signal, pd.DataFrame(background)], ignore_index=True)
    return data, _peak(rng, simulated, 0.85, alike)


def job(simulation, bins=BINS, smeared=True):
    signal = {"shape": "template", "catalog": str(simulation)}
    signal |= {"shift": {}, "smear": {}} if smeared else {}
    components = {"signal": signal, "background": {"shape": "exponential"}}
    axes = {"t": {"range": [0, 1], "bins": bins}}
    return {
        "sweights": {"observable": "mass", "range": [0, 1], "components": components},
        "selection": {"weight": "sw_signal", "axes": axes, "subsamples": {"id": "passes"}},
    }


def _fit(masses, simulated):
    """Return the signal's yield and its error, from a binned fit."""
    from iminuit import Minuit, cost

    heights = np.histogram(simulated, EDGES)[0]
    edges = np.linspace(0, 1, 101)

    def below(x, signal, background, shift, smear, slope):
        z = (x - shift - EDGES[1:-1, None]) / smear
        ramps = smear * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        peak = heights[0] * x + np.diff(heights) @ ramps
        peak = (peak - peak[0]) / (peak[-1] - peak[0])
        return signal * peak + background * np.expm1(slope * x) / np.expm1(slope)

    half = len(masses) / 2
    likelihood = cost.ExtendedBinnedNLL(np.histogram(masses, edges)[0], edges, below)
    minuit = Minuit(likelihood, signal=half, background=half, shift=0, smear=0.02, slope=-1.5)
    minuit.limits["smear"] = 1e-4, None
    minuit.migrad().hesse()
    return minuit.values["signal"], minuit.errors["signal"]


def by_hand(data, simulation, bins=BINS):
    """Return the efficiency in each bin, and its error."""
    in_data, in_simulation = (
        dict(list(rows["mass"].groupby([(rows["t"] * bins).astype(int), rows["passes"]])))
        for rows in (data, simulation)
    )
    fits = np.array([_fit(in_data[part], in_simulation[part]) for part in sorted(in_data)])
    (failed, passed), (failed_error, passed_error) = fits.reshape(bins, 2, 2).T
    total = passed + failed
    return passed / total, np.hypot(failed * passed_error, passed * failed_error) / total**2
