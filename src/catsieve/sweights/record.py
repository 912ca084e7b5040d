"""The `sweights` part of a stored result."""

from catsieve.fit.spec import Curve
from catsieve.storage.record import Record, RowCounts

Matrix = list[list[float]]


class FitChecks(Record):
    chi2: float
    ndf: int
    p_value: float | None  # None if there is no degree of freedom
    at_limit: list[str]
    yields_p_value: float | None  # None if every yield was free
    weight_sum_deviation: float


class HistogramRecord(Record):
    """An sPlot, components by bins."""

    contents: Matrix
    errors: Matrix


class SWeightsRecord(Record):
    rows: RowCounts
    unit: str  # of the observable
    parameters: dict[str, float]
    errors: dict[str, float | None]  # 0 for a fixed parameter, and None for one at its limit
    free: list[str]
    covariance: Matrix  # of the free parameters
    V: Matrix
    matrix: Matrix  # W⁻¹, which is V unless there are `cows`
    checks: FitChecks
    histograms: dict[str, HistogramRecord]
    observable: Matrix  # Σu, Σ|u| and Σu² in equal bins
    tables: dict[str, Curve]
