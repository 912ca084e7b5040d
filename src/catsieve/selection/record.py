"""The `selection` part of a stored result."""

from pydantic import Field

from catsieve.cube.within import Within
from catsieve.storage.record import CheckedFile, Record, RowCounts
from catsieve.sweights.loadings import Layout


class ShardRecord(CheckedFile):
    start: int  # its first key
    cells: int  # that are occupied


class IdListRecord(Record):
    listed: int
    distinct: int
    lacking: int  # in the parent sample
    examples: list[int | str]  # of those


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


class PriorRecord(Record):
    """A learnt prior."""

    model: CheckedFile
    posteriors: list[ShardRecord]  # of the occupied cells, for each shard of the counts
    weight_cap: float | None  # None if the weights need none
    unreachable: float


class SelectionRecord(Record):
    rows: RowCounts
    totals: dict[str, int | float]  # of each sum of the cube
    pixels_from: str | None
    units: dict[str, str]  # of the axes whose files state one
    lists: dict[str, IdListRecord]  # this and the last two are by subsample
    shards: list[ShardRecord]
    priors: dict[str, PriorRecord]
    prior_dominates: dict[str, int]  # the rows in cells where a fixed prior does
    within: dict[str, dict[str, Within]] = Field(default_factory=dict)  # by subsample and axis
    footprint: CheckedFile | None = None
    loadings: LoadingsRecord | None = None
    efficiencies: dict[str, EfficiencyRecord] | None = None  # by subsample; format 1 has none
