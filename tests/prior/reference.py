"""The model of docs/prior.md in plain float64 NumPy, given what was learnt. It shares no loop."""

import numpy as np
from scipy import stats
from scipy.special import betaln, expit, log_expit, logit, softmax, xlogy

from catsieve.prior import hyperparameters as hyper
from catsieve.prior.steps import GAPS, SHIFTS


def log_likelihood(n, k, logits, scatter):
    worth = 1 / (1 + (scatter + GAPS.min() ** 2 / 12) * k * (n - k) * (n - 1) / n**2)
    best = xlogy(k, k / n) + xlogy(n - k, 1 - k / n)
    fit = k * log_expit(logits) + (n - k) * log_expit(-logits) - best
    return np.maximum(worth * fit, -hyper.OUTLIER_COST)


def beliefs(paths, likelihoods, transitions):
    """Return each leaf's posterior. A path lists the (level, name) of each step from the root."""
    children = {}
    for path in paths:
        for depth in range(len(path)):
            children.setdefault(path[:depth], set()).add(path[: depth + 1])
    messages, found = {}, {}

    def inside(node):
        product = likelihoods.get(node, np.ones(len(SHIFTS)))
        for child in children.get(node, ()):
            messages[child] = transitions[child[-1][0]] @ inside(child)
            product = product * messages[child]
        return product / product.sum()

    def descend(node, prior):
        if node in likelihoods:
            found[node] = prior * likelihoods[node] / (prior @ likelihoods[node])
        for child in children.get(node, ()):
            others = np.prod([messages[c] for c in children[node] if c != child], axis=0)
            outside = (prior * others) @ transitions[child[-1][0]]
            descend(child, outside / outside.sum())

    inside(())
    descend((), 1.0 * (SHIFTS == 0))
    return found


def ripples(pixels, order, slopes, curvatures, steps):
    """Return the mean and the variance at each pixel, by Gaussian algebra on the whole band."""
    covariance = sum(
        step * (pixels[:, None] >> 2 * (order - level) == pixels >> 2 * (order - level))
        for level, step in enumerate(steps)
    )
    posterior = covariance @ np.linalg.inv(np.eye(len(pixels)) + curvatures[:, None] * covariance)
    return posterior @ slopes, np.diag(posterior)


def as_spread(variance):
    return np.sqrt(1 + 2 * variance) - 1


def shapes(odds, spread):
    spread = np.minimum(spread, (1 + np.minimum(odds, 1 / odds)) / hyper.LEAST_SHAPE)
    return (1 + odds) / spread, (1 + 1 / odds) / spread


def held_out(n, k, logits, variances, belief, scatter, least_rate):
    """Return the share, the odds and the spread of each of the three Betas."""
    rates = expit(logits)
    p = belief @ rates
    worth = 1 / (1 + scatter * (n - 1) * p * (1 - p))
    misfit = worth * (k - n * p) ** 2 / (max(n * p * (1 - p), min(k, n - k)) + 1) / 2
    weight = worth / np.sqrt(max(misfit / hyper.OUTLIER_COST, 1))
    variance = belief @ variances
    leverage = variance * weight * n * (belief @ (rates * (1 - rates)))
    variance /= 1 - min(leverage, hyper.MOST_LEVERAGE)
    moved = np.exp(-variance * weight * (k - n * p))

    without = belief / np.exp(log_likelihood(n, k, logits, scatter))
    without /= without.sum()
    zero_below = least_rate / moved
    piece_of_state = np.digitize(rates, [zero_below, max(zero_below, without @ rates)])
    pieces = []
    for piece in range(3):
        shares = without * (piece_of_state == piece) + 1e-300
        mean = np.average(rates, weights=shares)
        odds = mean / np.average(expit(-logits), weights=shares)
        among = np.average((logits - np.average(logits, weights=shares)) ** 2, weights=shares)
        pieces.append(
            (shares.sum(), moved * odds, hyper.VARIANCE_MARGIN * variance + as_spread(among))
        )
    return np.array(pieces).T


def posterior(n, k, pieces, residuals):
    """Return the mean, the spread and the weight of a cell."""
    shares, odds, spreads = pieces
    mean_logit = shares @ np.log(odds)
    variance = shares @ (spreads + (np.log(odds) - mean_logit) ** 2)
    by_rate = np.digitize(logit(shares @ (odds / (1 + odds))), hyper.CLASS_LOGITS)
    own_class = 3 * by_rate + np.digitize(variance, hyper.CLASS_VARIANCES)
    spreads = spreads + residuals.scatter[own_class]
    alpha, beta = np.maximum([(1 + odds) / spreads, (1 + 1 / odds) / spreads], hyper.LEAST_SHAPE)
    alpha[0], beta[0] = shapes(odds[0], np.inf)
    alpha = np.append(alpha, residuals.ladder.alpha)
    beta = np.append(beta, residuals.ladder.beta)
    priors = np.append(residuals.shares[own_class, 0] * shares, residuals.shares[own_class, 1:])

    is_reachable = alpha / (alpha + beta) >= residuals.least_rate
    evidence = betaln(alpha + k, beta + n - k) - betaln(alpha, beta)
    chances = softmax(np.log(priors + 1e-300) + evidence)
    alpha, beta = alpha + k, beta + n - k
    mean = chances @ stats.beta.mean(alpha, beta)
    between = chances @ (np.log(alpha / beta) - logit(mean)) ** 2
    spread = chances @ (1 / alpha + 1 / beta) + as_spread(between)
    weight = (chances * is_reachable) @ (1 + beta / np.maximum(alpha - 1, 1e-9))
    return mean, sum(1 / np.array(shapes(mean / (1 - mean), spread))), weight


def posteriors(learnt, cells):
    """Return what `posterior` does for each cell. Every pixel must have over two rows."""
    settings = learnt.settings
    order = settings.numbering.order
    pixels, pixel_of_cell = np.unique(cells.pixels, return_inverse=True)
    bands = settings.bands[cells.slots]

    offsets, offset_variances = settings.crowding.at(settings.numbering.ids(pixels))
    sums = settings.ripples.sums
    for band, steps in enumerate(settings.ripples.steps.T):
        mean, variance = ripples(
            pixels, order, sums.slopes[:, band], sums.curvatures[:, band], steps
        )
        offsets[:, band] += mean
        offset_variances[:, band] += variance
    logits = settings.curves.logits[cells.slots] + offsets[pixel_of_cell, bands, None]
    variances = (
        settings.curves.variances[cells.slots] + offset_variances[pixel_of_cell, bands, None]
    )

    paths, fits = [], {}
    for pixel, band, n, k, row in zip(cells.pixels, bands, cells.n, cells.k, logits, strict=True):
        on_sky = [(level, pixel >> 2 * (order - level)) for level in range(order + 1)]
        paths.append(path := (*on_sky, (order + 1 + band, 0)))
        fits[path] = fits.get(path, 0) + log_likelihood(n, k, row, settings.scatter)
    likelihoods = {path: softmax(fit) for path, fit in fits.items()}
    found = beliefs(paths, likelihoods, settings.steps.moves.transitions.astype(float))

    results = []
    for n, k, row, variance, path in zip(cells.n, cells.k, logits, variances, paths, strict=True):
        least_rate = learnt.residuals.least_rate
        pieces = held_out(n, k, row, variance, found[path], settings.scatter, least_rate)
        results.append(posterior(n, k, pieces, learnt.residuals))
    return np.array(results).T
