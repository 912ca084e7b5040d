"""What an efficiency map adds to the `selection` part of a stored result."""

from pydantic import Field, JsonValue

from catsieve.fit.goodness import ChiSquare
from catsieve.fit.spec import Curve
from catsieve.functions.stored import ShardRecord
from catsieve.selection.record import SelectionRecord
from catsieve.storage.record import Record
from catsieve.sweights.loadings import Layout
from catsieve.sweights.record import Matrix


class LoadingsRecord(Record):
    """What an sWeighted map keeps of the fit's errors."""

    layouts: dict[str, Layout]  # by subsample
    shards: list[ShardRecord]


class EfficiencyRecord(Record):
    """Of all the cells as one, with its 68% interval. None if the weights sum to 0 or less."""

    mean: float | None
    low: float | None
    high: float | None
    unphysical_cells: int


class SideFitRecord(Record):
    """The fit of the rows that pass, or of those that fail, in one cell."""

    rows: int
    parameters: dict[str, float]
    errors: dict[str, float | None]
    goodness: ChiSquare
    status: str
    observable: Matrix  # Σu, Σ|u| and Σu² in equal bins; of several observables, one after another
    tables: dict[str, Curve] = Field(default_factory=dict)  # the templates that it has for itself


class MapFitRecord(Record):
    """The fits behind one subsample's map."""

    axes: dict[str, dict[str, JsonValue]]  # of its cells, as in a job
    parts: dict[int, SideFitRecord]  # by the number of each `Part`
    goodness: list[ChiSquare]  # by side
    differing: dict[str, list[str]]  # by what each free parameter clearly does: axes, and "side"
    following: dict[str, list[str]]  # the same for templates and borrowed parameters
    failing_tables: dict[str, Curve]


class MapRecord(SelectionRecord):
    loadings: LoadingsRecord | None = None
    efficiencies: dict[str, EfficiencyRecord] | None = None  # by subsample; format 1 has none
    fits: dict[str, MapFitRecord] = Field(default_factory=dict)  # if the sides were fitted apart
