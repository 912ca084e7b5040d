"""The fit, its weights, the sPlots, and the agreement of two samples."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq

from catsieve.errors import JobError, suggestion
from catsieve.plots.bins import lay_out
from catsieve.plots.style import axes_or_new, colour, plain
from catsieve.stats import goodness
from catsieve.stats.arrays import Floats

if TYPE_CHECKING:
    from catsieve.results.sweights import SWeights


def _curves(sw: "SWeights") -> tuple[Floats, Floats]:
    """Return points across the range, and N f of each component there."""
    basis, x = sw.weigher.basis, np.linspace(*sw.section.range, 4_001)
    return x, basis.mixture.densities(x, basis.values) * basis.mixture.yields(basis.values)[:, None]


def _observable(sw: "SWeights") -> str:
    return plain(sw.section.observable, sw.record["unit"])


def plot_fit(sw: "SWeights", ax: Any, bins: int | None) -> Any:
    stored = np.array(sw.record["observable"])
    bins = bins or (100 if sw.rows["used"] > 20_000 else 50)
    if bins < 1 or stored.shape[1] % bins:
        raise JobError(
            f"the bins must divide the {stored.shape[1]:,} that are stored, such as 50 or 200."
        )
    ax, basis, (low, high) = axes_or_new(ax, (6.4, 5.2)), sw.weigher.basis, sw.section.range
    sums, width = stored.reshape(3, bins, -1).sum(axis=2), (high - low) / bins
    centres, (x, curves) = low + width * (np.arange(bins) + 0.5), _curves(sw)
    points = ax.errorbar(
        centres,
        sums[0],
        np.sqrt(sums[2]),
        fmt="o",
        color="black",
        markersize=2.5,
        linewidth=0.8,
        label="data",
        zorder=3,
    )
    lines = ax.plot(x, curves.sum(axis=0) * width, color="0.35", label="model")
    for at, name in enumerate(sw.components):
        lines += ax.plot(x, curves[at] * width, "--", color=colour(at), label=plain(name))
    chi2 = f"χ²/ndf = {sw.checks['chi2']:.1f}/{sw.checks['ndf']}"
    ax.legend(
        handles=[points, *lines],
        frameon=False,
        title=chi2,
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
    )
    ax.set(
        xlim=(low, high), ylabel=f"{'Σ weight' if sw.section.weight else 'rows'} per {width:.3g}"
    )
    ax.set_ylim(bottom=min(sums[0].min(), 0))
    ax.tick_params(labelbottom=False)

    expected = goodness.expected(basis.mixture, basis.values, bins).sum(axis=0)
    variance = goodness.variance(sums, expected, sums[2].sum() / sums[1].sum())
    pulls = (sums[0] - expected) / np.sqrt(np.where(variance > 0, variance, np.nan))
    below, most = (
        ax.inset_axes((0, -0.3, 1, 0.25), sharex=ax),
        max(np.nanmax(np.abs(pulls)) * 1.1, 3.5),
    )
    below.axhspan(-2, 2, color="0.92")
    below.bar(centres, pulls, width, color="0.35")
    below.set(xlabel=_observable(sw), ylabel="pull", ylim=(-most, most))
    return ax


def plot_weights(sw: "SWeights", ax: Any) -> Any:
    ax, (x, curves) = axes_or_new(ax), _curves(sw)
    total = np.where(curves.sum(axis=0) > 0, curves.sum(axis=0), np.nan)
    for at, (name, weights) in enumerate(zip(sw.components, sw.weigher(x), strict=True)):
        ax.plot(x, weights, color=colour(at), label=plain(name))
        ax.plot(x, curves[at] / total, ":", color=colour(at))
    ax.plot([], [], ":", color="black", label="naive, N f / Z")
    ax.axhline(0, color="black", linewidth=0.5)
    ax.set(xlabel=_observable(sw), ylabel="weight", xlim=sw.section.range)
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_weight_histogram(sw: "SWeights", ax: Any) -> Any:
    ax, columns = axes_or_new(ax), sw.weigher.columns

    def batches() -> Any:
        for path in sorted(sw.path.glob("*.parquet")):
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches(1 << 20, columns=columns):
                    yield np.array([column.drop_null() for column in batch.columns])

    ends = [(one.min(), one.max()) for one in batches() if one.size]
    edges = np.histogram_bin_edges(ends, 80)
    counts = sum(np.array([np.histogram(w, edges)[0] for w in one]) for one in batches())
    for at, name in enumerate(sw.components):
        ax.stairs(np.asarray(counts)[at], edges, color=colour(at), linewidth=1.3, label=plain(name))
    ax.set(xlabel="weight", ylabel="rows", yscale="log")
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_histogram(sw: "SWeights", name: str, component: str | None, ax: Any) -> Any:
    table = sw.histogram(name)
    if component not in (None, *sw.components):
        raise JobError(
            f'there is no component "{component}". {suggestion(str(component), sw.components)}'
        )
    ax, axis = axes_or_new(ax), sw.section.histograms[name].build(name)
    edges = lay_out(ax.xaxis, axis)
    for at, one in enumerate(sw.components):
        if component in (None, one):
            x, half = edges[:-1] + np.diff(edges) / 2, np.diff(edges) / 2
            y, error = table[f"sw_{one}"], table[f"sw_{one}_error"]
            ax.errorbar(
                x,
                y,
                error,
                half,
                fmt="o",
                markersize=3,
                linewidth=1,
                color=colour(at),
                label=plain(one),
            )
    ax.axhline(0, color="black", linewidth=0.5)
    ax.set(ylabel="Σ sWeight in the bin", xlim=edges[[0, -1]])
    ax.legend(frameon=False)
    return ax


def plot_agreement(name: str, record: dict[str, Any], ax: Any) -> Any:
    ax, x, cdfs = axes_or_new(ax), np.array(record["x"]), np.array(record["cdfs"])
    for at, label in enumerate(("sample", "reference")):
        ax.step(
            np.append(x[:1], x), np.append(0, cdfs[at]), where="post", color=colour(at), label=label
        )
    if len(x):
        widest = np.argmax(np.abs(cdfs[0] - cdfs[1]))
        gap = f"KS = {record['ks']:.4f}, p = {record['p_value']:.2g}"
        ax.plot(x[[widest] * 2], cdfs[:, widest], color="black", marker="_", label=gap)
        # A few outliers would squeeze all the rest into one corner.
        shown = x[(cdfs.max(axis=0) > 0.005) & (np.append(0, cdfs.min(axis=0)[:-1]) < 0.99)]
        if len(shown) and np.ptp(shown) > 0:
            ax.set_xlim(shown[[0, -1]] + np.ptp(shown) * np.array([-0.03, 0.03]))
    ax.set(xlabel=plain(name), ylabel="weighted share at or below")
    ax.legend(frameon=False, loc="lower right")
    return ax
