"""The `sweights` part of a stored result."""

from pydantic import Field

from catsieve.fit.spec import Curve
from catsieve.fit.support import Support
from catsieve.storage.record import CheckedFile, Record, RowCounts

Matrix = list[list[float]]


class FitChecks(Record):
    chi2: float
    ndf: int
    p_value: float | None  # None if there is no degree of freedom
    at_limit: list[str]
    undetermined: list[str] = Field(default_factory=list)
    yields_p_value: float | None  # None if every yield was free
    weight_sum_deviation: float


class HistogramRecord(Record):
    """An sPlot, components by bins."""

    contents: Matrix
    errors: Matrix


class PartRecord(Record):
    """The fit of one part of a split, or of all rows."""

    parameters: dict[str, float]
    errors: dict[str, float | None]  # 0 if fixed; None at a limit, or if undetermined
    V: Matrix
    matrix: Matrix  # W⁻¹, which is V unless there are `cows`
    checks: FitChecks
    observable: Matrix  # Σu, Σ|u| and Σu² in equal bins; of several observables, one after another
    # Of a part, only the templates that it has for itself.
    tables: dict[str, Curve] = Field(default_factory=dict)


class SplitRecord(Record):
    """Each is by the number of a part."""

    rows: list[int]
    parts: dict[int, PartRecord]
    failures: dict[int, str]  # why a part was not fitted


class SWeightsRecord(PartRecord):
    """Of a split, it has the total yields and the shared parameters, and sums over the parts."""

    rows: RowCounts
    unit: str  # of the observable
    free: list[str]
    covariance: Matrix  # of the free parameters
    histograms: dict[str, HistogramRecord]
    further_units: list[str] = Field(default_factory=list)  # of the other observables
    supports: list[Support] = Field(default_factory=list)  # none, if rows reach the whole ranges
    split: SplitRecord | None = None
    following: dict[str, list[str]] = Field(default_factory=dict)  # see `BoundModel`
    likelihood: CheckedFile | None = None  # see `derived`
    crowding: float = 1.0  # by which candidates in different parts raise the variance of a total
    has_other_fits: bool = False  # those of a map
    is_relied_on: bool = True  # by anything but the stored weights
    remarks: list[str] = Field(default_factory=list)  # the warnings, if only a map's fits matter
