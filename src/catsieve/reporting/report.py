"""Putting the page together."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from catsieve.passes.scratch import replacing
from catsieve.plan.plan import PathLike
from catsieve.reporting import figures
from catsieve.reporting.explorer import explorer
from catsieve.results import result as results
from catsieve.results.folder import REPORT, Record
from catsieve.results.result import Result

_PARTS = {"sweights": "sWeights", "selection": "selection"}


def _verdicts(record: Record) -> Iterator[tuple[str, str]]:
    yield from (("warning", text) for text in record["warnings"])
    if not record["warnings"]:
        yield "good", "No check raised a warning."
    if checks := record.get("sweights", {}).get("checks"):
        p_value = "" if checks["p_value"] is None else f" (p = {checks['p_value']:.2g})"
        yield "note", f"The fit has χ²/ndf = {checks['chi2']:.1f}/{checks['ndf']}{p_value}."
        yield (
            "note",
            f"A row's weights miss their sum by at most {checks['weight_sum_deviation']:.1e}.",
        )
    for name, one in record.get("independence", {}).items():
        if one["verdict"] == "passed":
            yield "good", f"{name} passed the test of independence (p = {one['p_value']:.2g})."
    for name, one in record.get("agreement", {}).items():
        yield (
            "note",
            f"{name} is {one['ks']:.4f} from the reference by KS (p = {one['p_value']:.2g}).",
        )
    selection = record.get("selection", {})
    for name, rows in selection.get("prior_dominates", {}).items():
        share = rows / max(selection["rows"]["used"], 1)
        prior = "the prior, learnt from the cells around," if selection["priors"] else "the prior"
        yield "note", f"For {name}, {share:.1%} of the rows are in cells where {prior} dominates."


def _yaml(job: dict[str, Any]) -> str:
    yaml = YAML(typ="safe")
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(job, text := io.StringIO())
    return text.getvalue()


def _page(
    result: Result, other: Result | None, subsample: str | None, at: Sequence[figures.Point]
) -> str:
    record = result.record
    context: dict[str, Any] = {
        "title": result.path.name,
        "verdicts": list(_verdicts(record)),
        "accounts": {
            title: record[part]["rows"] for part, title in _PARTS.items() if part in record
        },
        "summary": result.summary(),
        "job": "job" in record and _yaml(record["job"]),
        "versions": record.get("versions"),
        "fit": "sweights" in record and list(figures.fit(result)),
        "agreement": "agreement" in record and list(figures.agreement(result)),
    }
    if "job" not in record or record.get("selection", {}).get("rows", {}).get("used"):
        functions = {subsample: result.selection[subsample]} if subsample else result.selection
        context |= {"subsamples": list(functions), "along": list(figures.along(functions))}
        context["maps"] = next(iter(functions.values())).grid.sky and explorer(functions)
    if other:
        ours = result.subsample(subsample)
        theirs = other.subsample(ours.name if len(other.selection) > 1 else None)
        same = result.path.name == other.path.name
        one, two = (
            f"{r.path.parent.name}/{r.path.name}" if same else r.path.name for r in (result, other)
        )
        context["comparison"] = list(figures.comparison(ours, theirs, (one, two), at))
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    return pages.get_template("page.html").render(context)


def report(
    result: Result | PathLike,
    *,
    compare: Result | PathLike | None = None,
    subsample: str | None = None,
    at: Sequence[figures.Point] = (),
    output: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a result's figures as one HTML file, and return its path.

    `compare` adds another selection function beside it, `at` these values of the axes.
    """
    ours, other = (
        one if one is None or isinstance(one, Result) else results.open(one)
        for one in (result, compare)
    )
    assert ours
    beside = ours.path / REPORT if ours.path.is_dir() else ours.path.with_suffix(".html")
    path = Path(output or beside).expanduser()
    page = _page(ours, other, subsample, at).encode(errors="replace")
    if path.is_file() and path.read_bytes() == page:
        return path
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_bytes(page)
    return path
