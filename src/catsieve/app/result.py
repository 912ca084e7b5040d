"""Opening a result."""

import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from catsieve.app.migrations import migrated
from catsieve.app.record import VariationRecord
from catsieve.app.stored import StoredResult
from catsieve.catalog.files import reading
from catsieve.checks.agreement import AgreementAnalysis
from catsieve.checks.independence import IndependenceAnalysis
from catsieve.checks.plots import plot_agreement
from catsieve.efficiency.analysis import SelectionAnalysis
from catsieve.efficiency.estimator import Weighted
from catsieve.errors import DataError, JobError, UnknownNameError, quoted, suggestion
from catsieve.expression.sphere import SKY_DEGREES
from catsieve.functions import saved
from catsieve.functions.base import Function
from catsieve.functions.estimators import FixedPrior, NoPrior, Tabulated
from catsieve.functions.export.fits import Archive
from catsieve.functions.learnt import LearntPrior
from catsieve.functions.selection_function import SelectionFunction
from catsieve.selection.analysis import cell_table, no_subsample
from catsieve.storage.folder import RECORD, Folder, PathLike
from catsieve.storage.record import (
    FolderReader,
    Manifest,
    PassRecord,
    Reader,
)
from catsieve.sweights.analysis import SWeightsAnalysis
from catsieve.sweights.result import SWeights
from catsieve.sweights.stored import StoredFit
from catsieve.text import aligned

if TYPE_CHECKING:
    import pandas as pd

_ESTIMATORS = {kind.kind: kind for kind in (FixedPrior, LearntPrior, NoPrior, Tabulated, Weighted)}
_TITLES = {
    "probability": "Selection function",
    "efficiency": "Efficiency map",
    "scale factor": "Scale factors",
}


class _Subsamples(dict[str, SelectionFunction]):
    def __missing__(self, name: str) -> SelectionFunction:
        raise no_subsample(name, self)


class _Variations(dict[str, "Result"]):
    failures: Mapping[str, str | None]

    def __missing__(self, name: str) -> "Result":
        if failure := self.failures.get(name):
            raise UnknownNameError(f'the variation "{name}" failed: {failure}')
        raise UnknownNameError(f'there is no variation "{name}". {suggestion(str(name), self)}')


class Result:
    """What a job produced. `run` and `open` return one.

    Attributes:
        path: The result's folder.
        record: The content of `result.json`, in today's format.
        warnings: What stood out in the run.

    The examples of its methods go on from this one.

    >>> import catsieve
    >>> job = {"selection": {"subsamples": {"low": "x < 100"}}}
    >>> job["agreement"] = {"variables": ["x"], "reference": {"where": "x < 200"}}
    >>> result = catsieve.run(job, catalog={"x": list(range(400))}, output="both", workers=0)
    >>> result.agreement["ks"].round(4).item()
    0.5
    """

    def __init__(self, stored: StoredResult) -> None:
        self._stored = stored
        self.path = stored.path
        self.record = stored.content
        self.warnings = stored.record.warnings

    @property
    def stored(self) -> StoredResult:
        """The typed record, for catsieve's own use."""
        return self._stored

    @cached_property
    def selection(self) -> Mapping[str, SelectionFunction]:
        """The selection function of each subsample, by name."""
        analysis = SelectionAnalysis()
        functions = analysis.functions(self.stored.part(analysis))
        return _Subsamples({name: SelectionFunction(own) for name, own in functions.items()})

    @cached_property
    def sweights(self) -> SWeights:
        """The fit and its weights."""
        return SWeights(StoredFit.of(self.stored.part(SWeightsAnalysis())))

    @cached_property
    def variations(self) -> Mapping[str, "Result"]:
        """The result of each variation, by name. They have no stored weights."""
        stored = self.stored
        found = _Variations({name: Result(own) for name, own in stored.variations.items() if own})
        found.failures = {name: own.failure for name, own in stored.record.variations.items()}
        return found

    @property
    def agreement(self) -> "pd.DataFrame":
        """By variable: `ks`, its `p_value`, and the `rows` and `reference_rows` compared."""
        record = self.stored.part(AgreementAnalysis()).record
        return _by_variable(record, ["ks", "p_value", "rows", "reference_rows"])

    @property
    def independence(self) -> "pd.DataFrame":
        """By variable: `cvm`, `p_value`, `verdict`, `test`, `rows` and `sampled`."""
        record = self.stored.part(IndependenceAnalysis()).record
        return _by_variable(record, ["cvm", "p_value", "verdict", "test", "rows", "sampled"])

    def subsample(self, name: str | None = None) -> SelectionFunction:
        """Return one selection function.

        Args:
            name: The subsample. It may be left out if there is only one.

        Returns:
            Its selection function, or its efficiency map.

        >>> result.subsample()
        <SelectionFunction low: one cell>
        """
        if name is None and len(self.selection) > 1:
            raise JobError(f"choose one of {quoted(self.selection)} with --subsample.")
        return self.selection[name or next(iter(self.selection))]

    def plot_agreement(self, variable: str, *, ax: Any = None) -> Any:
        """Plot both samples' weighted histograms of a variable, and their ratio below.

        Args:
            variable: One of those under `agreement`.
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        >>> result.plot_agreement("x").child_axes[0].get_xlabel()
        'x'
        """
        known = self.stored.part(AgreementAnalysis()).record.root
        if variable not in known:
            raise UnknownNameError(
                f'there is no variable "{variable}". {suggestion(variable, known)}'
            )
        return plot_agreement(variable, known[variable], ax)

    def summary(self, *, all: bool = False) -> str:
        """Describe the result.

        Args:
            all: Whether to add the details: V, and where the time went.

        Returns:
            The text that `catsieve show` prints.

        >>> result.summary().splitlines()[0]
        'Selection function'
        """
        stored = self.stored
        analyses = sorted(stored.analyses, key=lambda analysis: analysis.summary_order)
        blocks = [
            [f"WARNING: {warning}" for warning in self.warnings],
            *(own.summary(replace(stored.part(own), shows_all=all)) for own in analyses),
            _remarks_on(stored.record.variations, self.warnings),
            _time_table(stored.record.passes) if all else [],
            [f"Catalog: {stored.record.inputs}", f"Result: {self.path}"],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def _remarks_on(variations: Mapping[str, VariationRecord], known: Sequence[str]) -> list[str]:
    remarks = [
        f"  {name}: {warning}"
        for name, own in variations.items()
        for warning in own.warnings
        if warning not in known
    ]
    return ["Warnings of the variations", *remarks] if remarks else []


def _time_table(passes: Sequence[PassRecord]) -> list[str]:
    table = [["pass", "seconds", "rows", "MB read", "workers"]]
    for step in passes:
        read = [f"{step.rows:,}", f"{step.bytes / 1e6:,.1f}", str(step.workers)]
        table.append([step.title, f"{step.seconds:.2f}", *(read if step.workers else [""] * 3)])
    return ["Time", *aligned(table)] if passes else []


def _by_variable(record: BaseModel, columns: list[str]) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame.from_dict(record.model_dump(), orient="index").reindex(columns=columns)
    return table.astype({"p_value": float}).rename_axis("variable")


class LoneFunction(Result):
    """A function with no job: one that was saved or exported, or one of gaiaunlimited's files."""

    def __init__(
        self, function: Function, path: Path, record: dict[str, Any] | None = None, origin: str = ""
    ) -> None:
        sf = SelectionFunction(function)
        self.path = path
        self.record = record or {"warnings": [], "grid": str(sf.grid), "rows": sf.rows}
        self.warnings = self.record["warnings"]
        self.selection = _Subsamples({sf.name: sf})
        self._origin = origin or str(path)

    @property
    def stored(self) -> StoredResult:
        raise JobError(f"{self.path} holds a function alone, with no fit and no checks.")

    def summary(self, *, all: bool = False) -> str:
        function = self.subsample().function
        kind = _TITLES[function.quantity]
        lines = [f"{kind} {function.name}, from {self._origin}", f"  {function.grid}"]
        if function.footprint:
            area = function.footprint.runs("icrs").sky_share * SKY_DEGREES
            lines.append(f"  Footprint: {area:,.5g} square degrees")
        lines += cell_table({function.name: function})
        for at, factor in enumerate(saved.factors_of(function)):
            own = factor.function
            verb = "Times" if factor.power > 0 else "Divided by"
            lines += ["", f"{verb} {own.name}" if at else own.name, f"  {own.grid}"]
            lines.append(f"  Estimates: {own.estimator}")
            if own.variation_names:
                lines.append(f"  Variations: {', '.join(own.variation_names)}")
            if own.counts:
                lines.append(f"  Rows: {own.counts}")
            if own.recipe:
                lines += [f"  {line}" for line in own.recipe.describe()]
        return "\n".join(lines)


def open(path: PathLike) -> Result:
    """Open a result of any release, a saved function, a FITS export, or a gaiaunlimited file.

    Args:
        path: The result's folder, or the file.

    Returns:
        The result. Its counts and weights are read only when they are needed.

    Raises:
        JobError: If there is no result at the path.
        DataError: If it is damaged, or of a later format.

    >>> import catsieve
    >>> job = {"selection": {"subsamples": {"heads": "toss < 7"}}, "output": "stored"}
    >>> _ = catsieve.run(job, catalog={"toss": list(range(10))}, workers=0)
    >>> list(catsieve.open("stored").selection)
    ['heads']
    """
    given = Path(path).expanduser()
    if given.is_file() and given.name != RECORD:
        return _open_file(given.resolve())
    folder = Folder(given.parent if given.name == RECORD else path)
    content = folder.read()
    if content is None:
        raise JobError(f"{path} is not a catsieve result: a folder that holds its {RECORD}.")
    if damaged := folder.damaged(folder.parse(Manifest, content)):
        raise DataError(
            f"{folder.path} is not whole: {quoted(damaged[:3])} missing or changed. "
            "Copy it again, or rerun the job with --overwrite."
        )
    if "function" in content:
        return _open_saved(folder, content, FolderReader(folder.path))
    return Result(StoredResult(folder, content))


def _open_saved(folder: Folder, content: dict[str, Any], read: Reader) -> LoneFunction:
    content = migrated(content)
    record = folder.parse(saved.SavedRecord, content)
    return LoneFunction(saved.load(record.function, read, _ESTIMATORS), folder.path, content)


def _open_file(path: Path) -> LoneFunction:
    from catsieve.functions import published

    with reading(str(path)), path.open("rb") as file:
        start = file.read(8)
    if not start.startswith((b"SIMPLE", b"\x1f\x8b")):
        return LoneFunction(published.read(path), path, origin=f"gaiaunlimited's {path}")
    archive = Archive.of(path)
    folder = Folder(path)
    return _open_saved(folder, folder.of_known_format(json.loads(archive.read(RECORD))), archive)


def as_result(given: Result | SelectionFunction | PathLike) -> Result:
    if isinstance(given, SelectionFunction):
        return LoneFunction(given.function, Path(given.name), origin="memory")
    return given if isinstance(given, Result) else open(given)
