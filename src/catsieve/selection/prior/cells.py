"""The compiled loops over cells. Import this module late: numba is slow to load.

Given its pixel's shift, a cell's rate is a Beta about the curve, with 1/α + 1/β = its `scatter`,
which is about the variance of its logit. With a small chance it is an outlier, and then uniform.
"""

import math
from typing import NamedTuple

import numpy as np

from catsieve.arrays import Floats, Ints, Singles
from catsieve.cube.compiler import inlined, vectorised

_ONE, _HALF, _ZERO = np.float32(1), np.float32(0.5), np.float32(0)
_LN2 = np.float32(math.log(2))
_EXP = tuple(np.float32(1 / math.factorial(power)) for power in range(7))
_ATANH = tuple(np.float32(2 / power) for power in (1, 3, 5, 7))
_NEGLIGIBLE = np.float32(1e-9)  # a state's share of a belief, and the least likelihood of a cell
_LEAST_SHAPE = 0.15  # of a Beta. Below that, its central interval would lie beside its mean


class CellCounts(NamedTuple):
    """Cells, in the order of their pixels."""

    nodes: Ints  # each one's row of the beliefs
    slots: Ints
    n: Floats
    k: Floats


class Rates(NamedTuple):
    """The curves as the loops need them, slots by shifts, and how far cells stray from them."""

    p: Singles
    q: Singles
    log_p: Singles
    log_q: Singles
    variances: Singles
    scatter: Floats  # by slot
    outliers: float  # their share of the cells


# The library's exp and log take one number at a time. These take eight, to a part in 10⁶.


@inlined
def _exp(x: np.float32) -> np.float32:
    x = max(x, np.float32(-60))
    whole = np.floor(x / _LN2 + _HALF)
    rest = x - whole * _LN2
    a, b, c, d, e, f, g = _EXP
    series = a + rest * (b + rest * (c + rest * (d + rest * (e + rest * (f + rest * g)))))
    return series * np.int32(np.int32(whole) + 127 << 23).view(np.float32)


@inlined
def _log(x: np.float32) -> np.float32:
    bits = np.float32(x).view(np.int32)
    whole = np.int32(bits - 0x3F3504F3) >> 23  # so that the rest lies within a factor √2 of 1
    rest = np.int32(bits - (whole << 23)).view(np.float32)
    t = (rest - _ONE) / (rest + _ONE)
    a, b, c, d = _ATANH
    return np.float32(whole) * _LN2 + t * (a + t * t * (b + t * t * (c + t * t * d)))


@inlined
def _saturated(n: float, k: float) -> float:
    """Return the binomial's log likelihood at p = k/n."""
    return k * math.log(k / n) + (n - k) * math.log1p(-k / n) if 0 < k < n else 0.0


@inlined
def _worth(n: float, k: float, scatter: float) -> float:
    """Return what each of a cell's rows tells of the curve, as a share of a lone row's."""
    return 1 / (1 + scatter * k * (n - k) * (n - 1) / n**2)


@inlined
def _window(belief: Singles) -> tuple[np.uint64, np.uint64]:
    """Return the range of the states that matter."""
    first, stop = 0, len(belief)
    while belief[first] < _NEGLIGIBLE:
        first += 1
    while belief[stop - 1] < _NEGLIGIBLE:
        stop -= 1
    return np.uint64(first), np.uint64(stop)


@vectorised
def _likelihood(
    rates: Rates, slot: int, n: float, k: float, first: np.uint64, stop: np.uint64, out: Singles
) -> np.float32:
    """Fill in a cell's likelihood at some shifts, and return the part that is an outlier's.

    The beta-binomial is taken as a binomial on fewer rows, and is 1 at its best.
    """
    worth = _worth(n, k, rates.scatter[slot])
    peak = math.sqrt(worth / (2 * math.pi * k * (n - k) / n + 0.86)) if 0 < k < n else 1.0
    floor = max(np.float32(rates.outliers / (1 - rates.outliers) / (n + 1) / peak), _NEGLIGIBLE)
    hits, misses = np.float32(worth * k), np.float32(worth * (n - k))
    best = np.float32(worth * _saturated(n, k))
    for state in range(first, stop):
        fit = hits * rates.log_p[slot, state] + misses * rates.log_q[slot, state] - best
        out[state] = _exp(min(fit, _ZERO)) + floor
    return floor


@vectorised
def likelihoods(cells: CellCounts, rates: Rates, out: Singles) -> None:
    """Multiply the likelihoods of each node's cells."""
    count = out.shape[1]
    product, likelihood = np.ones(count), np.empty(count, np.float32)
    for cell in range(len(cells.n)):
        _likelihood(
            rates,
            cells.slots[cell],
            cells.n[cell],
            cells.k[cell],
            np.uint64(0),
            np.uint64(count),
            likelihood,
        )
        for state in range(count):
            product[state] *= likelihood[state]
        is_last = cell + 1 == len(cells.n) or cells.nodes[cell + 1] != cells.nodes[cell]
        if is_last or cell % 16 == 0:
            scale = 1 / product.sum()
            for state in range(count):
                product[state] = max(product[state] * scale, 1e-150)
        if is_last:
            for state in range(count):
                out[cells.nodes[cell], state] = max(product[state], 1e-14)
                product[state] = 1


@vectorised
def review(
    cells: CellCounts, rates: Rates, beliefs: Singles, n: Floats, k: Floats, by_cell: Floats
) -> None:
    """Add the cells that are no outliers to `n` and `k`, slots by shifts.

    `by_cell` gets three rows: the chance of being an outlier, and the slope and the curvature of
    the log likelihood in the logit.
    """
    likelihood = np.empty(beliefs.shape[1], np.float32)
    first = stop = np.uint64(0)
    for cell in range(len(cells.n)):
        node, slot, rows, hits = cells.nodes[cell], cells.slots[cell], cells.n[cell], cells.k[cell]
        if cell == 0 or node != cells.nodes[cell - 1]:
            first, stop = _window(beliefs[node])
        floor = _likelihood(rates, slot, rows, hits, first, stop, likelihood)
        outlier = rate = spread = usual = _ZERO
        for state in range(first, stop):
            outlier += beliefs[node, state] * floor / likelihood[state]
            share = beliefs[node, state] * (_ONE - floor / likelihood[state])
            n[slot, state] += share * rows
            k[slot, state] += share * hits
            usual += share
            rate += share * rates.p[slot, state]
            spread += share * rates.p[slot, state] * rates.q[slot, state]
        # Much of the scatter is the ripples, which these two are there to find.
        worth = _worth(rows, hits, rates.scatter[slot] / 10)
        curvature = worth * rows * spread
        by_cell[0, cell], by_cell[2, cell] = outlier, curvature
        slope = worth * (hits * usual - rows * rate)
        by_cell[1, cell] = min(max(slope, -2 * curvature - 2), 2 * curvature + 2)


@inlined
def _without_own_rows(odds: float, variance: float, n: float, k: float) -> tuple[float, float]:
    """Take a cell's rows out of what the curves and ripples say of it, as if that were a Beta.

    Return the factor by which its odds change, and its new variance.
    """
    alpha, beta = (1 + odds) / variance, (1 + 1 / odds) / variance
    alpha = max(alpha - k, min(alpha, 0.5), alpha / 20)
    beta = max(beta - (n - k), min(beta, 0.5), beta / 20)
    return alpha / beta / odds, 1 / alpha + 1 / beta


@inlined
def _as_beta(variance: float) -> float:
    """Return the 1/α + 1/β of a Beta whose logit has about this variance."""
    return math.sqrt(1 + 2 * max(variance, 0.0)) - 1


@vectorised
def _centre(
    rates: Rates, slot: int, belief: Singles, first: np.uint64, stop: np.uint64
) -> tuple[float, float]:
    """Return the curve's odds and its variance, averaged over a belief."""
    p = q = variance = _ZERO
    for state in range(first, stop):
        p += belief[state] * rates.p[slot, state]
        q += belief[state] * rates.q[slot, state]
        variance += belief[state] * rates.variances[slot, state]
    return np.float64(p) / q, np.float64(variance) + 1e-9


@vectorised
def held_out(
    cells: CellCounts, rates: Rates, beliefs: Singles, ripples: Floats, out: Floats
) -> None:
    """Give each cell the odds that the other cells predict, and the 1/α + 1/β of those.

    `ripples` has two rows: the mean of each cell's, and its variance.
    """
    likelihood = np.empty(beliefs.shape[1], np.float32)
    for cell in range(len(cells.n)):
        belief, slot = beliefs[cells.nodes[cell]], cells.slots[cell]
        n, k, ripple = cells.n[cell], cells.k[cell], math.exp(ripples[0, cell])
        first, stop = _window(belief)
        _likelihood(rates, slot, n, k, first, stop, likelihood)
        odds, variance = _centre(rates, slot, belief, first, stop)
        factor, variance = _without_own_rows(odds * ripple, variance + ripples[1, cell], n, k)
        p = q = mean = square = 0.0
        for state in range(first, stop):
            share = belief[state] / likelihood[state]
            logit = np.float64(rates.log_p[slot, state] - rates.log_q[slot, state])
            p += share * rates.p[slot, state]
            q += share * rates.q[slot, state]
            mean += share * logit
            square += share * logit * logit
        out[0, cell] = p / q * factor * ripple
        out[1, cell] = variance + _as_beta(square / (p + q) - (mean / (p + q)) ** 2)


@vectorised
def posteriors(
    cells: CellCounts, rates: Rates, beliefs: Singles, ripples: Floats, scatter: Floats, out: Floats
) -> None:
    """Give each cell α and β of its posterior, E[1/p], and its chance of being an outlier.

    The posterior is a mixture of Betas, one for each shift. The Beta that stands for it has its
    mean, and the variance of its logit, which rare jumps sway less than the rate's own.
    """
    likelihood = np.ones(beliefs.shape[1], np.float32)
    first = stop = np.uint64(0)
    for cell in range(len(cells.n)):
        node, slot, n, k = cells.nodes[cell], cells.slots[cell], cells.n[cell], cells.k[cell]
        if cell == 0 or node != cells.nodes[cell - 1]:
            first, stop = _window(beliefs[node])
        floor = _likelihood(rates, slot, n, k, first, stop, likelihood) if n else _ZERO
        odds, variance = _centre(rates, slot, beliefs[node], first, stop)
        ripple = math.exp(ripples[0, cell])
        factor, variance = _without_own_rows(odds * ripple, variance + ripples[1, cell], n, k)
        moved, strength = np.float32(factor * ripple), np.float32(1 / (variance + scatter[slot]))
        hits, misses = np.float32(k), np.float32(n - k)
        centre = np.float32(math.log(odds * ripple))  # which keeps the squares below small
        outlier = p = q = within = mean = square = inverse = _ZERO
        for state in range(first, stop):
            outlying = floor / likelihood[state]
            outlier += beliefs[node, state] * outlying
            share = beliefs[node, state] * (_ONE - outlying)
            prior_odds = moved * rates.p[slot, state] / rates.q[slot, state]
            alpha = strength * (_ONE + prior_odds) + hits
            beta = strength * (_ONE + _ONE / prior_odds) + misses
            logit = _log(alpha / beta) - centre
            p += share * alpha / (alpha + beta)
            q += share * beta / (alpha + beta)
            within += share * (_ONE / alpha + _ONE / beta)
            mean += share * logit
            square += share * logit * logit
            inverse += share * (_ONE + beta / max(alpha - _ONE, np.float32(0.01)))

        # An outlier's posterior is Beta(k + 1, n − k + 1).
        odd_logit = math.log((k + 1) / (n - k + 1)) - centre
        total_p, total_q = p + outlier * (k + 1) / (n + 2), q + outlier * (n - k + 1) / (n + 2)
        total = total_p + total_q
        between = (square + outlier * odd_logit**2) / total
        between -= ((mean + outlier * odd_logit) / total) ** 2
        spread = within + outlier * (1 / (k + 1) + 1 / (n - k + 1)) + _as_beta(between)
        spread = min(spread, total / max(total_p, total_q) / _LEAST_SHAPE)
        out[0, cell], out[1, cell] = total / total_q / spread, total / total_p / spread
        out[2, cell] = (inverse + outlier * (n + 1) / k) / total if k else total / total_p
        out[3, cell] = outlier


@vectorised
def binomial(
    offsets: Floats, shifts: Floats, n: Floats, k: Floats, rates: Floats, out: Singles
) -> Floats:
    """Fill in each slot's rate at each shift, and each occupied slot's likelihood there.

    A likelihood is 1 at its best. Return the logarithm of that best, over the best of any rate.
    """
    fits, peaks, row = np.empty(len(shifts)), np.empty(len(out)), 0
    odds = np.exp(shifts)
    for slot in range(len(n)):
        moved = math.exp(offsets[slot])
        for state in range(len(shifts)):
            rates[slot, state] = moved * odds[state] / (1 + moved * odds[state])
        if n[slot] > 0:
            for state in range(len(shifts)):
                logit = offsets[slot] + shifts[state]
                fits[state] = k[slot] * logit - n[slot] * math.log1p(moved * odds[state])
            best = fits.max()
            for state in range(len(shifts)):
                out[row, state] = _exp(np.float32(fits[state] - best))
            peaks[row] = best - _saturated(n[slot], k[slot])
            row += 1
    return peaks
