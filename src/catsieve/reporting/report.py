"""Putting the page together."""

import base64
import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from ruamel.yaml import YAML

from catsieve.analysis.page import Chapter, Page, Picture, Verdict
from catsieve.app.result import LoneFunction, Result, as_result
from catsieve.functions.plots.page import Point, chapters, comparison
from catsieve.functions.selection_function import SelectionFunction
from catsieve.storage.folder import REPORT, PathLike
from catsieve.storage.staging import replacing


def report(
    result: Result | SelectionFunction | PathLike,
    *,
    compare: Result | SelectionFunction | PathLike | None = None,
    subsample: str | None = None,
    at: Sequence[Point] = (),
    output: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a result's verdicts and figures as one HTML file.

    Args:
        result: A result, its folder, or any function.
        compare: Another selection function to show beside it.
        subsample: Show only this one.
        at: Where to compare the two, such as `[{"g": 13, "c": 1}]`.
        output: The file to write. The default is `report.html` in the result's folder.
        overwrite: Whether to replace an earlier report that differs.

    Returns:
        The file's path.

    >>> import catsieve
    >>> job = {"selection": {"axes": {"g": {"edges": [0, 9]}}, "subsamples": {"faint": "g > 2"}}}
    >>> result = catsieve.run(job, catalog={"g": [1, 3, 4]}, output="shown", workers=0)
    >>> catsieve.report(result).name
    'report.html'
    """
    ours = as_result(result)
    pages = _pages(ours, subsample)
    if compare is not None:
        pages.append(_comparison(ours, as_result(compare), subsample, at))
    beside = ours.path / REPORT if ours.path.is_dir() else ours.path.with_suffix(".html")
    path = Path(output or beside).expanduser()
    content = _html(ours, pages).encode(errors="replace")
    if path.is_file() and path.read_bytes() == content:
        return path
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_bytes(content)
    return path


def _pages(result: Result, subsample: str | None) -> list[Page]:
    if isinstance(result, LoneFunction):
        sf = result.subsample(subsample)
        return [Page(chapters=chapters({sf.name: sf.function}))]
    stored = result.stored
    analyses = sorted(stored.analyses, key=lambda analysis: analysis.summary_order)
    return [analysis.page(stored.part(analysis), subsample) for analysis in analyses]


def _comparison(result: Result, other: Result, subsample: str | None, at: Sequence[Point]) -> Page:
    ours = result.subsample(subsample)
    theirs = other.subsample(ours.name if len(other.selection) > 1 else None)
    first, second = (
        f"{path.parent.name}/{path.name}" if result.path.name == other.path.name else path.name
        for path in (result.path, other.path)
    )
    pictures = list(comparison(ours.function, theirs.function, (first, second), at))
    return Page(chapters=[Chapter("Comparison", pictures)])


def _html(result: Result, pages: Sequence[Page]) -> str:
    verdicts = [Verdict("warning", text) for text in result.warnings]
    verdicts = verdicts or [Verdict("good", "No check raised a warning.")]
    record = None if isinstance(result, LoneFunction) else result.stored.record
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    templates.filters["png"] = _png
    return templates.get_template("page.html").render(
        title=result.path.name,
        verdicts=verdicts + [verdict for page in pages for verdict in page.verdicts],
        accounts={title: asdict(rows) for page in pages for title, rows in page.accounts.items()},
        chapters=[chapter for page in pages for chapter in page.chapters],
        summary=result.summary(all=True),
        job=record and _yaml(record.job),
        versions=record and record.versions,
    )


def _png(picture: Picture) -> str:
    """Draw a picture, and return it in base 64."""
    figure = Figure(picture.size, layout="constrained")
    picture.draw(ax=figure.subplots(1, picture.panels))
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(file.getvalue()).decode()


def _yaml(job: object) -> str:
    yaml = YAML(typ="safe")
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(job, text := io.StringIO())
    return text.getvalue()
