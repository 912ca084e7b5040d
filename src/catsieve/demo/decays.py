"""D decays after the Flavours of Physics competition: a peak over a background with a dip."""

import numpy as np
import pyarrow as pa
from scipy import stats

from catsieve.arrays import Floats

SIGNAL_ROWS = 48_442
BACKGROUND_ROWS = 274_500
MEAN = 1968.372
SIGMA = 8.233
LOW = MEAN - 4 * SIGMA
HIGH = MEAN + 4 * SIGMA
DIP = 2.43 * SIGMA  # its half-width


def background_density(mass: Floats) -> Floats:
    """Return a density that is flat beyond the dip and, within it, rises to either rim."""
    share = 0.22
    side = 1 / (8 * SIGMA - 2 * DIP)
    floor = (1 - share) / (2 * DIP)
    rim = floor + share / (SIGMA * np.sqrt(2 * np.pi))
    outer = rim / (side + rim)
    rims = stats.norm.pdf(mass, MEAN - DIP, SIGMA) + stats.norm.pdf(mass, MEAN + DIP, SIGMA)
    return np.where(np.abs(mass - MEAN) > DIP, outer * side, (1 - outer) * (floor + share * rims))


def decays(seed: int) -> pa.Table:
    """Return shuffled rows. Their `pt` averages 5 for signal and 2 for background."""
    rng = np.random.default_rng(seed)
    signal = stats.truncnorm(-4, 4, MEAN, SIGMA).rvs(SIGNAL_ROWS, random_state=rng)
    grid = np.linspace(LOW, HIGH, 100_001)
    below = np.cumulative_sum(background_density((grid[1:] + grid[:-1]) / 2), include_initial=True)
    background = np.interp(rng.uniform(0, below[-1], BACKGROUND_ROWS), below, grid)
    is_signal = np.arange(SIGNAL_ROWS + BACKGROUND_ROWS) < SIGNAL_ROWS
    columns = {
        "mass": np.concatenate([signal, background]),
        "pt": rng.gamma(2, np.where(is_signal, 2.5, 1.0)),
        "is_signal": is_signal,
    }
    order = rng.permutation(len(is_signal))
    passes = rng.random(len(order)) < np.where(is_signal, pid_efficiency(columns["pt"]), 0.3)
    columns["probnn"] = (passes + rng.random(len(order))) / 2
    return pa.table(columns).take(order)


def pid_efficiency(pt: Floats) -> Floats:
    """Return the true share of signal with `probnn` above 0.5. For background it is 0.3."""
    return 0.95 - 0.55 * np.exp(-pt / 3)


def simulation(seed: int) -> pa.Table:
    """Return signal alone, with no mass: a reference to compare the sWeighted rows with."""
    return pa.table({"pt": np.random.default_rng(seed).gamma(2, 2.5, 50_000)})
