"""The summary that `run` and `show` print."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from catsieve.cube.sparse import WEIGHT_SUMS
from catsieve.job.job import Job
from catsieve.job.selection import BetaPrior, SelectionSection
from catsieve.job.sweights import SWeightsSection
from catsieve.results.folder import Record
from catsieve.stats import efficiency
from catsieve.stats.beta import ONE_SIGMA


def summary(job: Job, record: Record) -> str:
    files = record["inputs"]["files"]
    blocks = [[f"WARNING: {warning}" for warning in record["warnings"]]]
    catalog = f"{record['inputs']['root']} ({plural(len(files), 'file')})"
    catalog = f"{record['inputs']['root']}/{files[0]['name']}" if len(files) == 1 else catalog
    blocks.append([f"Catalog: {catalog if files else 'a table in memory'}"])
    if job.sweights:
        blocks.append(_sweights(job.sweights, record["sweights"]))
    if job.selection:
        blocks.append(_selection(job.selection, record["selection"]))
    if job.agreement:
        blocks.append(_agreement(record["agreement"]))
    if job.independence:
        blocks.append(_independence(record["independence"]))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Return indented lines, with the first `left` columns to the left and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            "  " + (cell.ljust if index < left else cell.rjust)(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _rows(account: dict[str, int]) -> str:
    return "  Rows: " + ", ".join(f"{count:,} {name}" for name, count in account.items())


def _selection(section: SelectionSection, record: Record) -> list[str]:
    grid, prior, n = section.grid(), section.prior, record["totals"]["n"]
    title = (
        f"Efficiency map, weighted by {section.weight}" if section.weight else "Selection function"
    )
    lines = [title, _rows(record["rows"])]
    if grid.sky:
        lines.append(f"  Sky: {grid.sky}, from {record['pixels_from']}")
    lines += [f"  Axis {axis}" for axis in grid.axes]
    lines.append(
        f"  Cells: {sum(s['cells'] for s in record['shards']):,} occupied of {grid.size:,}"
    )
    if section.weight is None:
        named = f"Beta({prior.alpha}, {prior.beta})" if isinstance(prior, BetaPrior) else prior
        learnt = ", so it is the cells around that dominate a sparse one" * (
            prior == "hierarchical"
        )
        lines.append(f"  Prior: {named or 'uniform'}{learnt}")
    last = "efficiency" if section.weight else "rows where the prior dominates"
    table = [["subsample", "n", "k", "k/n", last]]
    for name in section.subsamples:
        k = record["totals"][f"k_{name}"]
        if section.weight is not None:
            figure = _efficiency(
                *(np.float64(record["totals"][f"{s}_{name}"]) for s in WEIGHT_SUMS)
            )
        else:
            figure = f"{record['prior_dominates'][name] / max(n, 1):.1%}"
        table.append([name, f"{n:,}", f"{k:,}", f"{k / n:.4g}" if n else "-", figure])
    lines += ["", *aligned(table)]
    for name, ids in record["lists"].items():
        lines.append(
            f"  {name}: {plural(ids['distinct'], 'distinct id')} of {ids['listed']:,} listed; "
            f"the parent sample lacks {ids['lacking']:,}"
        )
        if ids["lacking"]:
            lines[-1] += (
                f", such as {', '.join(map(str, ids['examples']))} (lacking/{name}.parquet)"
            )
    return lines


def _efficiency(p: Any, f: Any, p2: Any, f2: Any) -> str:
    low, high = efficiency.interval(p, f, p2, f2, ONE_SIGMA)
    return f"{efficiency.estimate(p, f):.4f} [{low:.4f}, {high:.4f}]"


def _agreement(record: Record) -> list[str]:
    table = [
        [
            name,
            f"{one['ks']:.4f}",
            f"{one['p_value']:.2g}",
            f"{one['rows']:,}",
            f"{one['reference_rows']:,}",
        ]
        for name, one in record.items()
    ]
    head = ["variable", "KS", "p", "rows", "reference rows"]
    return ["Agreement with the reference", *aligned([head, *table])]


def _independence(record: Record) -> list[str]:
    table = [["variable", "CvM", "p", "test", "verdict", "rows"]]
    for name, one in record.items():
        p_value = "-" if one["p_value"] is None else f"{one['p_value']:.2g}"
        rows = f"{one['rows']:,}{' (a seeded sample)' if one['sampled'] else ''}"
        table.append([name, f"{one['cvm']:.5f}", p_value, one["test"], one["verdict"], rows])
    return ["Independence from the observable", *aligned(table)]


def _measured(value: float, error: float | None) -> list[str]:
    if not error:
        return [f"{value:.10g}", "at its limit" if error is None else "fixed"]
    digits = max(1 - math.floor(math.log10(error)), 0)
    return [f"{value:.{digits}f}", f"± {error:.{digits}f}"]


def _sweights(section: SWeightsSection, record: Record) -> list[str]:
    checks, names = record["checks"], list(section.components)
    ordered = sorted(record["parameters"], key=lambda name: names.index(name.split(".")[0]))
    parameters = [[p, *_measured(record["parameters"][p], record["errors"][p])] for p in ordered]
    matrix = [
        [name, *(f"{v:.7g}" for v in row)] for name, row in zip(names, record["V"], strict=True)
    ]
    total = "its input weight" if section.weight else 1
    p_value = "" if checks["p_value"] is None else f", p = {checks['p_value']:.2g}"
    return [
        f"sWeights in {section.observable}, {list(section.range)}",
        *([f"  Input weight: {section.weight}"] if section.weight else []),
        *(
            f"  Custom orthogonal weights: degree {d} for {name}"
            for name, d in section.cows.items()
        ),
        *([f"  Histograms: {', '.join(section.histograms)}"] if section.histograms else []),
        _rows(record["rows"]),
        "",
        *aligned([["parameter", "value", "error"], *parameters]),
        "",
        *aligned([["V", *names], *matrix]),
        "",
        f"  χ²/ndf: {checks['chi2']:.1f}/{checks['ndf']}{p_value}",
        f"  Each row's weights sum to {total} within {checks['weight_sum_deviation']:.1e}"
        + (", which for `cows` shows how well the model fits" if section.cows else ""),
        "  The folder weights/ has them for each input row, with nulls for those not used",
    ]
