"""What an efficiency map adds to the `selection` part of a stored result."""

from catsieve.functions.stored import ShardRecord
from catsieve.selection.record import SelectionRecord
from catsieve.storage.record import Record
from catsieve.sweights.loadings import Layout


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


class MapRecord(SelectionRecord):
    loadings: LoadingsRecord | None = None
    efficiencies: dict[str, EfficiencyRecord] | None = None  # by subsample; format 1 has none
