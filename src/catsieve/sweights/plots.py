"""The fit, its weights and the sPlots."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from catsieve.arrays import Floats
from catsieve.drawing.style import axes_or_new, colour, lay_out, plain
from catsieve.errors import JobError
from catsieve.fit import goodness
from catsieve.fit.mixture import Mixture
from catsieve.fit.moments import Histogram
from catsieve.sweights.stored import Projection, StoredFit

_BINS_BY_ROWS = {0: 25, 301: 50, 20_001: 100}  # by the fewest rows
_BESIDE: dict[str, Any] = {
    "frameon": False,
    "fontsize": "small",
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
}


_WITHIN = _BESIDE | {"loc": "upper right", "bbox_to_anchor": None}
_PARTS_DRAWN = 20


def _across(mixture: Mixture) -> Floats:
    """Return points across the range, with NaN where no row can be."""
    x = np.linspace(*mixture.ranges[0], 4_001)
    return np.where(mixture.support.contains(x), x, np.nan)


def _curves(mixture: Mixture, values: Floats, x: Floats) -> Floats:
    """Return N f of each component."""
    densities = mixture.densities(np.nan_to_num(x, nan=np.nanmin(x)), values)
    return densities * mixture.yields(values)[:, None]


def plot_fit(
    fit: StoredFit,
    observable: str | None = None,
    ax: Any = None,
    bins: int | None = None,
    *,
    log: bool = False,
) -> Any:
    checks = fit.record.checks
    chi = goodness.ChiSquare.of(checks.chi2, checks.ndf)
    return draw_fit(fit.projection(observable), chi, fit.record.rows.used, ax, bins, log=log)


def draw_fit(
    along: Projection,
    chi: goodness.ChiSquare,
    rows: int,
    ax: Any,
    bins: int | None,
    *,
    log: bool,
    lines: Sequence[str] = (),  # to write on it, and then the legend is within it too
) -> Any:
    stored = len(along.seen.weight)
    mixture = along.parts[0][0]
    usual = max(count for fewest, count in _BINS_BY_ROWS.items() if rows >= fewest)
    bins = bins or min(usual, stored)
    if bins < 1 or stored % bins:
        raise JobError(f"the bins must divide the {stored:,} that are stored, such as 25 or 50.")
    ax = axes_or_new(ax, (6.4, 5.2))
    seen = along.seen.coarser(bins)
    low, high = mixture.ranges[0]
    width = (high - low) / bins
    centres = low + width * (np.arange(bins) + 0.5)
    # A bin that is partly vetoed, or has more rounded values than the next, is drawn to scale.
    exposure = goodness.exposure(mixture.support, bins)
    exposure = np.where(exposure > 0.05, exposure, np.nan)
    points = ax.errorbar(
        centres,
        seen.weight / exposure,
        _error_bars(seen, is_weighted=along.is_weighted) / exposure,
        fmt="o",
        color="black",
        markersize=2.5,
        linewidth=0.8,
        label="data",
        zorder=3,
    )
    x = _across(mixture)
    curves = np.sum([_curves(*part, x) for part in along.parts], axis=0)
    drawn = ax.plot(x, curves.sum(axis=0) * width, color="0.35", label="model")
    for at, name in enumerate(mixture.components):
        drawn += ax.plot(x, curves[at] * width, "--", color=colour(at), label=plain(name))
    title = f"χ²/ndf = {chi.chi2:.1f}/{chi.ndf}" if chi.ndf > 0 else None
    ax.legend(
        handles=[points, *drawn], title=title, alignment="left", **_WITHIN if lines else _BESIDE
    )
    text = "\n".join(map(plain, lines))
    ax.text(0.02, 0.97, text, transform=ax.transAxes, va="top", fontsize="x-small")
    counted = "Σ weight" if along.is_weighted else "rows"
    ax.set(xlim=(low, high), ylabel=f"{counted} per {width:.3g}")
    headroom = 1 + min(0.06 * len(lines), 0.8)
    if log and len(filled := seen.weight[seen.weight > 0]):
        ax.set(yscale="log", ylim=(filled.min() / 5, (filled.max() * 2) ** headroom))
    else:
        bottom = min(seen.weight.min(), 1.1 * width * np.nanmin(curves), 0)
        ax.set_ylim(bottom, max(ax.get_ylim()[1], 1e-300) * headroom)
    ax.tick_params(labelbottom=False)

    expected = np.sum([goodness.expected(*part, bins) for part in along.parts], 0)
    variance = goodness.variance(seen, expected)
    pulls = (seen.weight - expected) / np.sqrt(np.where(variance > 0, variance, np.nan))
    most = max(np.nanmax(np.abs(pulls), initial=0) * 1.1, 3.5)
    below = ax.inset_axes((0, -0.3, 1, 0.25), sharex=ax)
    below.axhspan(-2, 2, color="0.92")
    below.bar(centres, pulls, width, color="0.35")
    below.set(xlabel=plain(along.observable, along.unit), ylabel="pull", ylim=(-most, most))
    return ax


def _error_bars(seen: Histogram, *, is_weighted: bool) -> Floats:
    """Return those below and above. Counts get Garwood's, which an empty bin has too."""
    from scipy.special import gammaincinv, ndtr

    if is_weighted:
        return np.tile(np.sqrt(seen.squares), (2, 1))
    low = np.nan_to_num(gammaincinv(seen.weight, ndtr(-1)))
    return np.array([seen.weight - low, gammaincinv(seen.weight + 1, ndtr(1)) - seen.weight])


def plot_weights(fit: StoredFit, ax: Any = None) -> Any:
    if fit.section.observables:
        raise JobError(
            "the weights of several observables are no curve. Use `plot_weight_histogram`."
        )
    ax = axes_or_new(ax)
    x = _across(fit.mixture)
    weighers = list(fit.weighers.parts.values())
    for weigher in weighers[:: len(weighers) // _PARTS_DRAWN + 1]:
        curves = _curves(weigher.basis.mixture, weigher.basis.values, x)
        weights = weigher(np.nan_to_num(x, nan=np.nanmin(x)))
        total = np.where(curves.sum(axis=0) > 0, curves.sum(axis=0), np.nan)
        for at, name in enumerate(fit.components):
            label = plain(name) if weigher is weighers[0] else None
            ax.plot(
                x, weights[at], color=colour(at), label=label, lw=1 if fit.record.split else 1.5
            )
            if not fit.record.split:
                ax.plot(x, curves[at] / total, ":", color=colour(at))
    if not fit.record.split:
        ax.plot([], [], ":", color="black", label="naive, N f / Z")
    ax.axhline(0, color="black", linewidth=0.5)
    label = plain(fit.section.observable, fit.record.unit)
    ax.set(xlabel=label, ylabel="weight", xlim=fit.section.range)
    ax.legend(**_BESIDE)
    return ax


def _stored_weights(fit: StoredFit) -> Iterator[Floats]:
    """Yield batches of the weights, components by rows."""
    for path in sorted(fit.stored_weights().glob("*.parquet")):
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(1 << 20, columns=fit.section.columns):
                yield np.array([column.drop_null() for column in batch.columns])


def plot_weight_histogram(fit: StoredFit, ax: Any = None) -> Any:
    ends = [(batch.min(), batch.max()) for batch in _stored_weights(fit) if batch.size]
    edges = np.histogram_bin_edges(ends, 80)
    counts = np.zeros((len(fit.components), len(edges) - 1), np.int64)
    for batch in _stored_weights(fit):
        counts += [np.histogram(weights, edges)[0] for weights in batch]
    ax = axes_or_new(ax)
    for at, name in enumerate(fit.components):
        ax.stairs(counts[at], edges, color=colour(at), linewidth=1.3, label=plain(name))
    ax.set(xlabel="weight", ylabel="rows", yscale="log")
    ax.legend(**_BESIDE)
    return ax


def plot_histogram(fit: StoredFit, name: str, component: str | None, ax: Any = None) -> Any:
    splots = {chosen: fit.splot(name, chosen) for chosen in fit.chosen(component)}
    ax = axes_or_new(ax)
    edges = lay_out(ax.xaxis, next(iter(splots.values())).axis)
    half_widths = np.diff(edges) / 2
    for chosen, splot in splots.items():
        ax.errorbar(
            edges[:-1] + half_widths,
            splot.contents,
            splot.errors,
            half_widths,
            fmt="o",
            markersize=3,
            linewidth=1,
            color=colour(fit.components.index(chosen)),
            label=plain(chosen),
        )
    ax.axhline(0, color="black", linewidth=0.5)
    ax.set(ylabel="Σ sWeight in the bin", xlim=edges[[0, -1]])
    ax.legend(frameon=False)
    return ax
