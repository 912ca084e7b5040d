"""A stored result."""

import html
import os
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catsieve.cube.sparse import WEIGHT_SUMS
from catsieve.errors import DataError, JobError, UnknownNameError, quoted, suggestion
from catsieve.job.job import Job
from catsieve.job.selection import SelectionSection, prior_shapes
from catsieve.plots import splot
from catsieve.results.estimators import Estimator, Weighted, bayesian
from catsieve.results.folder import RECORD, Folder, Record
from catsieve.results.selection import SelectionFunction
from catsieve.results.store import StoredCube, read_prior
from catsieve.results.summary import summary
from catsieve.results.sweights import SWeights

if TYPE_CHECKING:
    import pandas as pd


class _Subsamples(dict[str, SelectionFunction]):
    def __missing__(self, name: str) -> SelectionFunction:
        raise UnknownNameError(f'there is no subsample "{name}". {suggestion(str(name), self)}')


def _estimators(folder: Path, section: SelectionSection, record: Record) -> dict[str, Estimator]:
    """Return the estimator of each subsample, given the `selection` part of a record."""
    cube = StoredCube(section.grid(), folder, record["shards"])
    if section.weight is not None:
        return {
            name: Weighted(cube, {"n": "n"} | {s: f"{s}_{name}" for s in ("k", *WEIGHT_SUMS)})
            for name in section.subsamples
        }
    return {
        name: bayesian(
            cube,
            {"n": "n", "k": f"k_{name}"},
            prior_shapes(section.prior),
            partial(read_prior, folder, record["priors"].get(name)),
        )
        for name in section.subsamples
    }


class Result:
    """What a job produced. `record` is the content of `result.json`."""

    def __init__(self, path: Path, record: Record) -> None:
        self.path = path
        self.record = record
        self.warnings: list[str] = record["warnings"]

    @cached_property
    def job(self) -> Job:
        return Job.model_validate(self.record["job"])

    def _part(self, name: str) -> Record:
        if name not in self.record:
            weights = " Its sWeights are Parquet files, in weights/." * ("sweights" in self.record)
            raise JobError(f"{self.path} has no `{name}` section.{weights}")
        return self.record[name]

    @cached_property
    def selection(self) -> Mapping[str, SelectionFunction]:
        """The selection function of each subsample, by name."""
        record, inputs = self._part("selection"), self.record["inputs"]
        assert self.job.selection
        origins = frozenset(
            (f"{inputs['root']}/{file['name']}", self.job.where) for file in inputs["files"]
        )
        origins |= {(str(self.path), None)}
        return _Subsamples(
            (name, SelectionFunction(name, one, dict(record["rows"]), record["units"], origins))
            for name, one in _estimators(self.path, self.job.selection, record).items()
        )

    @cached_property
    def sweights(self) -> SWeights:
        record = self._part("sweights")
        assert self.job.sweights
        return SWeights(self.path, self.job.sweights, record)

    @property
    def agreement(self) -> "pd.DataFrame":
        """By variable: `ks` and its `p_value`."""
        return self._by_variable("agreement", ["ks", "p_value", "rows", "reference_rows"])

    @property
    def independence(self) -> "pd.DataFrame":
        """By variable: `cvm`, and the `p_value` and `verdict` of the `test` that applies."""
        return self._by_variable(
            "independence", ["cvm", "p_value", "verdict", "test", "rows", "sampled"]
        )

    def _by_variable(self, part: str, columns: list[str]) -> "pd.DataFrame":
        import pandas as pd

        table = pd.DataFrame.from_dict(self._part(part), orient="index")[columns]
        return table.astype({"p_value": float}).rename_axis("variable")

    def plot_agreement(self, variable: str, *, ax: Any = None) -> Any:
        """Plot both samples' weighted CDFs of a variable, and their largest gap."""
        if variable not in (known := self._part("agreement")):
            raise UnknownNameError(
                f'there is no variable "{variable}". {suggestion(variable, known)}'
            )
        return splot.plot_agreement(variable, known[variable], ax)

    def subsample(self, name: str | None = None) -> SelectionFunction:
        """Return the named selection function, or the only one."""
        if name is None and len(self.selection) > 1:
            raise JobError(f"choose one of {quoted(self.selection)} with --subsample.")
        return self.selection[name or next(iter(self.selection))]

    def summary(self) -> str:
        return f"{summary(self.job, self.record)}\n\nResult: {self.path}"

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


class _Imported(Result):
    """One of gaiaunlimited's files, which has a selection function but no job."""

    def __init__(self, path: Path) -> None:
        from catsieve.results import gaiaunlimited

        sf = gaiaunlimited.read(path)
        super().__init__(path, {"warnings": [], "grid": str(sf.grid), "rows": sf.rows})
        self.selection = _Subsamples({sf.name: sf})

    @cached_property
    def job(self) -> Job:
        raise JobError(f"{self.path} has no job that says which columns it was made from.")

    def summary(self) -> str:
        sf = self.subsample()
        return f"Selection function {sf.name}, from gaiaunlimited's {self.path}\n  {sf.grid}"


def open(path: str | os.PathLike[str]) -> Result:
    """Open the result in a folder, or one of gaiaunlimited's files."""
    given = Path(path).expanduser()
    if given.is_file() and given.name != RECORD:
        return _Imported(given.resolve())
    folder = Folder(given.parent if given.name == RECORD else path)
    record = folder.record()
    if record is None:
        raise JobError(f"{path} is not a catsieve result: a folder that holds its {RECORD}.")
    if damaged := folder.damaged(record):
        raise DataError(
            f"{folder.path} is not whole: {quoted(damaged[:3])} missing or changed. "
            "Copy it again, or rerun the job with --overwrite."
        )
    return Result(folder.path, record)
