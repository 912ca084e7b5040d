"""The compiled loops over mixtures of Betas. Import this module late: numba is slow to load.

A Beta is given by its odds α/β and its spread 1/α + 1/β, which is about the variance of its logit.
`pieces` are a held-out prediction: cells by Betas by share, odds and spread. The first Beta is of a
rate that counts as 0. Every loop is bounded by the shape of an array, and none by a value in it.
"""

import math
from typing import NamedTuple

import numpy as np

from catsieve.arrays import Floats, Ints
from catsieve.cube.compiler import compiled, inlined

_NEGLIGIBLE = 1e-10  # a share of a prediction


class Ladder(NamedTuple):
    """The Betas that a cell may follow in place of its prediction."""

    alpha: Floats
    beta: Floats


@inlined
def _log_rising(start: float, count: float) -> float:
    """Return ln Γ(start + count) − ln Γ(start), for a whole count."""
    if count == 0:
        return 0.0
    if count == 1:
        return math.log(start)
    end = start + count
    if start < 8:
        return math.lgamma(end) - math.lgamma(start)
    # Stirling's series, in a form that stays exact when the start is huge.
    leading = (start - 0.5) * math.log1p(count / start) + count * (math.log(end) - 1)
    return leading + (1 / end - 1 / start) / 12 - (1 / end**3 - 1 / start**3) / 360


@compiled
def _log_evidence(alpha: float, beta: float, n: float, k: float) -> float:
    """Return the log chance of one sequence of k successes in n trials."""
    if n == 1:
        return math.log((alpha if k else beta) / (alpha + beta))
    return _log_rising(alpha, k) + _log_rising(beta, n - k) - _log_rising(alpha + beta, n)


@inlined
def _shapes(odds: float, spread: float, least_shape: float) -> tuple[float, float]:
    """Return α and β, with the spread narrowed until neither is below the least."""
    spread = min(max(spread, 1e-12), (1 + min(odds, 1 / odds)) / least_shape)
    return (1 + odds) / spread, (1 + 1 / odds) / spread


@inlined
def _prior_shapes(
    piece: int, odds: float, spread: float, least_shape: float
) -> tuple[float, float]:
    """Return α and β of a piece of a prediction. A very vague one moves toward a rate of ½."""
    if piece == 0:
        return _shapes(odds, np.inf, least_shape)
    return max((1 + odds) / spread, least_shape), max((1 + 1 / odds) / spread, least_shape)


@compiled
def summarise(pieces: Floats, out: Floats) -> None:
    """Fill in two rows: each prediction's mean rate, and the variance of its logit."""
    for cell in range(len(pieces)):
        rate = mean = square = 0.0
        for piece in range(pieces.shape[1]):
            share, odds, spread = pieces[cell, piece]
            if share > _NEGLIGIBLE:
                rate += share * odds / (1 + odds)
                mean += share * math.log(odds)
                square += share * (math.log(odds) ** 2 + spread)
        out[0, cell] = rate
        out[1, cell] = square - mean**2


@compiled
def predicted_evidence(
    pieces: Floats, scatter: Floats, least_shape: float, n: Floats, k: Floats, out: Floats
) -> None:
    """Fill in the log evidence for each cell's prediction, with its scatter added to the spread."""
    terms = np.empty(pieces.shape[1])
    for cell in range(len(n)):
        for piece in range(len(terms)):
            share, odds, spread = pieces[cell, piece]
            terms[piece] = -np.inf
            if share > _NEGLIGIBLE:
                alpha, beta = _prior_shapes(piece, odds, spread + scatter[cell], least_shape)
                terms[piece] = math.log(share) + _log_evidence(alpha, beta, n[cell], k[cell])
        best = terms.max()
        total = 0.0
        for term in terms:
            total += math.exp(term - best)
        out[cell] = best + math.log(total)


@compiled
def ladder_evidence(ladder: Ladder, n: Floats, k: Floats, out: Floats) -> None:
    """Fill in the log evidence for each rung, cells by rungs."""
    for cell in range(len(n)):
        for rung in range(len(ladder.alpha)):
            out[cell, rung] = _log_evidence(ladder.alpha[rung], ladder.beta[rung], n[cell], k[cell])


@compiled
def posteriors(
    pieces: Floats,
    classes: Ints,
    scatter: Floats,
    shares: Floats,
    ladder: Ladder,
    least_shape: float,
    least_rate: float,
    n: Floats,
    k: Floats,
    out: Floats,
) -> None:
    """Fill in four rows: each cell's α and β, and the weights of a counted row and of a new one.

    `scatter` and `shares` are by class. The first share is the prediction's, and the others are
    the rungs'. A weight brings back only what lies above the least rate.
    """
    predicted = pieces.shape[1]
    most = predicted + len(ladder.alpha)
    priors, alphas, betas, evidence = np.empty((4, most))
    for cell in range(len(n)):
        rows = n[cell]
        hits = k[cell]
        own_class = classes[cell]

        # List the Betas of the cell's prior.
        count = 0
        for piece in range(predicted):
            share, odds, spread = pieces[cell, piece]
            if share > _NEGLIGIBLE:
                spread += scatter[own_class]
                alphas[count], betas[count] = _prior_shapes(piece, odds, spread, least_shape)
                priors[count] = shares[own_class, 0] * share
                count += 1
        for rung in range(len(ladder.alpha)):
            if shares[own_class, 1 + rung] > 0:
                alphas[count] = ladder.alpha[rung]
                betas[count] = ladder.beta[rung]
                priors[count] = shares[own_class, 1 + rung]
                count += 1

        best = -np.inf
        for at in range(count):
            evidence[at] = _log_evidence(alphas[at], betas[at], rows, hits)
            best = max(best, evidence[at])

        # Update each, and add up the moments of the mixture.
        p = q = within = logit_sum = logit_squares = 0.0
        reachable = inverse_p = 0.0
        for at in range(count):
            share = priors[at] * math.exp(max(evidence[at] - best, -600.0))
            alpha = alphas[at] + hits
            beta = betas[at] + rows - hits
            logit = math.log(alpha / beta)
            p += share * alpha / (alpha + beta)
            q += share * beta / (alpha + beta)
            within += share * (1 / alpha + 1 / beta)
            logit_sum += share * logit
            logit_squares += share * logit**2
            if alphas[at] >= least_rate * (alphas[at] + betas[at]):
                reachable += share
                inverse_p += share * (1 + beta / (alphas[at] + max(hits - 1, 0)))

        # One Beta stands for the mixture. It has its mean, and the mean square distance of its
        # logit from there, which rare jumps sway less than the variance of the rate.
        total = p + q
        centre = math.log(p / q)
        between = (logit_squares - 2 * centre * logit_sum) / total + centre**2
        spread = within / total + math.sqrt(1 + 2 * max(between, 0.0)) - 1
        out[0, cell], out[1, cell] = _shapes(p / q, spread, least_shape)
        out[3, cell] = max(reachable / p, 1.0)
        out[2, cell] = max(inverse_p / total, 1.0) if hits else out[3, cell]
