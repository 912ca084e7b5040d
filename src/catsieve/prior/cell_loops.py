"""The compiled loops over cells and shifts. Import this module late: numba is slow to load.

A block is one band of one pixel. All its cells have the same shift. Every loop is bounded by the
shape of an array, and none by a value in it.
"""

import math
from typing import NamedTuple

import numpy as np

from catsieve.arrays import Floats, Ints, Singles
from catsieve.cube.compiler import inlined, vectorised

_ZERO, _HALF, _ONE, _TWO = map(np.float32, [0, 0.5, 1, 2])
_LN2 = np.float32(math.log(2))
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(7))
_ATANH_SERIES = tuple(np.float32(2 / power) for power in range(1, 12, 2))
_LEAST_LOG_LIKELIHOOD = -32.0  # of a block's, below its best; less would give slow denormals


class CellTable(NamedTuple):
    blocks: Ints  # each cell's row in an array of blocks by states
    slots: Ints
    n: Floats
    k: Floats
    offsets: Floats  # what the ripples and the crowding add to each cell's logit
    offset_variances: Floats


class CurveTable(NamedTuple):
    """The curves, slots by states, and how far one cell may be trusted."""

    logits: Singles
    odds: Singles
    variances: Singles
    scatter: float  # the variance of a cell's logit about the rest of the model
    rounding: float  # the variance that rounding to a state gives a shift
    outlier_cost: float


# The library's exp and log take one number at a time. These take eight, to a part in 10⁶.


@inlined
def _exp(x: np.float32) -> np.float32:
    """Return exp(x), for |x| < 80."""
    whole = np.floor(x / _LN2 + _HALF)
    rest = x - whole * _LN2
    a, b, c, d, e, f, g = _EXP_SERIES
    series = a + rest * (b + rest * (c + rest * (d + rest * (e + rest * (f + rest * g)))))
    return series * np.int32(np.int32(whole) + 127 << 23).view(np.float32)


@inlined
def _log1p_of_smaller(odds: np.float32) -> np.float32:
    """Return ln(1 + x), where x is the smaller of the odds and their inverse."""
    t = min(odds, _ONE) / (min(odds, _ONE) + _TWO * max(odds, _ONE))
    square = t * t
    a, b, c, d, e, f = _ATANH_SERIES
    return t * (a + square * (b + square * (c + square * (d + square * (e + square * f)))))


@inlined
def _best_log_likelihood(n: float, k: float) -> float:
    """Return the binomial's log likelihood at p = k/n."""
    return k * math.log(k / n) + (n - k) * math.log1p(-k / n) if 0 < k < n else 0.0


@inlined
def _log_likelihoods(cells: CellTable, cell: int, curves: CurveTable, out: Singles) -> None:
    """Fill in a cell's log likelihood at each shift, which is 0 at its best.

    A binomial whose logit scatters is taken as a plain one on fewer rows.
    """
    slot = cells.slots[cell]
    n = cells.n[cell]
    k = cells.k[cell]
    scatter = curves.scatter + curves.rounding
    worth = 1 / (1 + scatter * k * (n - k) * (n - 1) / max(n, 1) ** 2)
    hits = np.float32(worth * k)
    misses = np.float32(worth * (n - k))
    best = np.float32(worth * _best_log_likelihood(n, k))
    offset = np.float32(cells.offsets[cell])
    factor = _exp(offset)
    floor = np.float32(-curves.outlier_cost)
    for state in range(len(out)):
        logit = curves.logits[slot, state] + offset
        unlikely = hits * min(logit, _ZERO) - misses * max(logit, _ZERO)
        common = (hits + misses) * _log1p_of_smaller(curves.odds[slot, state] * factor)
        out[state] = max(min(unlikely - common - best, _ZERO), floor)


@inlined
def _weight(n: float, k: float, p: np.float32, q: np.float32, curves: CurveTable) -> float:
    """Return what each row of a cell counts for in the curves and the offsets, given its rate."""
    worth = 1 / (1 + curves.scatter * max(n - 1, 0) * p * q)
    # Huber's weight. The variance is the larger of the expected and the observed one.
    variance = max(float(n * p * q), min(k, n - k)) + 1
    misfit = float(worth * (k * q - (n - k) * p) ** 2 / variance / 2)
    return float(worth / math.sqrt(max(misfit / curves.outlier_cost, 1)))


@vectorised
def block_likelihoods(cells: CellTable, curves: CurveTable, by_block: Ints, out: Singles) -> None:
    """Multiply the likelihoods of each block's cells. `by_block` lists the cells in that order."""
    own = np.empty(out.shape[1], np.float32)
    total = np.zeros(out.shape[1])  # in double precision, so that the cells' order does not matter
    for at in range(len(by_block)):
        block = cells.blocks[by_block[at]]
        _log_likelihoods(cells, by_block[at], curves, own)
        for state in range(len(total)):
            total[state] += own[state]
        if at + 1 == len(by_block) or cells.blocks[by_block[at + 1]] != block:
            best = total[0]
            for state in range(len(total)):
                best = max(best, total[state])
            for state in range(len(total)):
                below = np.float32(max(total[state] - best, _LEAST_LOG_LIKELIHOOD))
                out[block, state] = _exp(below)
                total[state] = 0


@vectorised
def review(
    cells: CellTable,
    curves: CurveTable,
    beliefs: Singles,
    successes: Floats,
    failures: Floats,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    """Add the cells to the trials, slots by states, and fill in their own slopes and curvatures.

    Those are of the log likelihood in the logit. The trials are weighted such that curves with no
    offsets have the same slopes.
    """
    kept = np.empty(beliefs.shape[1], np.float32)
    for cell in range(len(cells.n)):
        block = cells.blocks[cell]
        slot = cells.slots[cell]
        n = cells.n[cell]
        k = cells.k[cell]
        factor = _exp(np.float32(cells.offsets[cell]))
        p = q = pq = _ZERO
        for state in range(len(kept)):
            odds = curves.odds[slot, state]
            failing = _ONE / (_ONE + odds * factor)
            share = beliefs[block, state] * failing
            q += share
            p += share * odds * factor
            pq += share * odds * factor * failing
            kept[state] = share * (_ONE + odds)
        weight = _weight(n, k, p, q, curves)
        slopes[cell] = weight * (k * q - (n - k) * p)
        curvatures[cell] = weight * n * pq
        if k > 0:
            for state in range(len(kept)):
                successes[slot, state] += weight * k * kept[state]
        if k < n:
            for state in range(len(kept)):
                failures[slot, state] += weight * (n - k) * factor * kept[state]


@inlined
def _as_spread(variance: float) -> float:
    """Return the 1/α + 1/β of a Beta whose logit has about this variance."""
    return math.sqrt(1 + 2 * max(variance, 0.0)) - 1


@vectorised
def held_out(
    cells: CellTable,
    curves: CurveTable,
    beliefs: Singles,
    least_rate: float,
    most_leverage: float,
    margin: float,
    pieces: Floats,
) -> None:
    """Fill in what all the other cells say of each cell's rate.

    That is three Betas: for the shifts at which the rate counts as 0, and for the others below and
    above the mean. `pieces` is cells by those three by their share, odds and 1/α + 1/β.
    """
    states = beliefs.shape[1]
    shares = np.empty(states, np.float32)
    rates = np.empty(states, np.float32)
    complements = np.empty(states, np.float32)
    for cell in range(len(cells.n)):
        block = cells.blocks[cell]
        slot = cells.slots[cell]
        n = cells.n[cell]
        k = cells.k[cell]
        factor = _exp(np.float32(cells.offsets[cell]))

        # Divide the cell's own likelihood out of the belief about its shift.
        _log_likelihoods(cells, cell, curves, shares)
        p = q = pq = curve_variance = total = mean_rate = mean_logit = _ZERO
        for state in range(states):
            belief = beliefs[block, state]
            odds = curves.odds[slot, state] * factor
            complements[state] = _ONE / (_ONE + odds)
            rates[state] = odds * complements[state]
            p += belief * rates[state]
            q += belief * complements[state]
            pq += belief * rates[state] * complements[state]
            curve_variance += belief * curves.variances[slot, state]
            shares[state] = belief * _exp(-shares[state])
            total += shares[state]
            mean_rate += shares[state] * rates[state]
            mean_logit += shares[state] * curves.logits[slot, state]
        mean_rate /= total
        mean_logit /= total

        # Take its rows out of the curves and the offsets, as one Newton step would.
        weight = _weight(n, k, p, q, curves)
        variance = curve_variance + cells.offset_variances[cell]
        variance /= 1 - min(variance * weight * n * pq, most_leverage)
        own_pull = variance * weight * (k * q - (n - k) * p)
        moved = math.exp(-min(max(own_pull, -10.0), 10.0))

        zero_below = np.float32(least_rate / moved)
        borders = (_ZERO, zero_below, max(zero_below, mean_rate), np.float32(np.inf))
        for piece in range(3):
            low = borders[piece]
            high = borders[piece + 1]
            p = q = first = second = _ZERO
            for state in range(states):
                share = shares[state] if (low <= rates[state]) & (rates[state] < high) else _ZERO
                away = curves.logits[slot, state] - mean_logit
                p += share * rates[state]
                q += share * complements[state]
                first += share * away
                second += share * away * away
            mass = np.float64(p) + q
            pieces[cell, piece, 0] = mass / total
            if p > 0 and q > 0:
                among_shifts = second / mass - (first / mass) ** 2
                pieces[cell, piece, 1] = moved * p / q
                pieces[cell, piece, 2] = margin * variance + _as_spread(among_shifts)
            else:
                pieces[cell, piece, 1] = 1
                pieces[cell, piece, 2] = 1
