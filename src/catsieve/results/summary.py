"""The summary that `run` and `show` print."""

import math
from collections.abc import Sequence

from catsieve.job.job import Job
from catsieve.job.selection import BetaPrior, SelectionSection
from catsieve.job.sweights import SWeightsSection
from catsieve.results.folder import Record


def summary(job: Job, record: Record) -> str:
    files = record["inputs"]["files"]
    blocks = [[f"WARNING: {warning}" for warning in record["warnings"]]]
    catalog = f"{record['inputs']['root']} ({plural(len(files), 'file')})"
    blocks.append([f"Catalog: {catalog if files else 'a table in memory'}"])
    if job.sweights:
        blocks.append(_sweights(job.sweights, record["sweights"]))
    if job.selection:
        blocks.append(_selection(job.selection, record["selection"]))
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
    lines = ["Selection function", _rows(record["rows"])]
    if grid.sky:
        lines.append(f"  Sky: {grid.sky}, from {record['pixels_from']}")
    lines += [f"  Axis {axis}" for axis in grid.axes]
    lines.append(
        f"  Cells: {sum(s['cells'] for s in record['shards']):,} occupied of {grid.size:,}"
    )
    named = f"Beta({prior.alpha}, {prior.beta})" if isinstance(prior, BetaPrior) else prior
    table = [["subsample", "n", "k", "k/n", "rows where the prior dominates"]]
    for name in section.subsamples:
        k, dominated = record["totals"][f"k_{name}"], record["prior_dominates"][name]
        shares = [f"{k / n:.4g}", f"{dominated / n:.1%}"] if n else ["-", "-"]
        table.append([name, f"{n:,}", f"{k:,}", *shares])
    lines += [f"  Prior: {named}", "", *aligned(table)]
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
    p_value = "" if checks["p_value"] is None else f", p = {checks['p_value']:.2g}"
    return [
        f"sWeights in {section.observable}, {list(section.range)}",
        _rows(record["rows"]),
        "",
        *aligned([["parameter", "value", "error"], *parameters]),
        "",
        *aligned([["V", *names], *matrix]),
        "",
        f"  χ²/ndf: {checks['chi2']:.1f}/{checks['ndf']}{p_value}",
        f"  Each row's weights sum to 1 within {checks['weight_sum_deviation']:.1e}",
    ]
