"""The `selection` part of a stored result."""

from pydantic import Field

from catsieve.cube.within import Within
from catsieve.functions.stored import PriorRecord, ShardRecord
from catsieve.storage.record import CheckedFile, Record, RowCounts


class IdListRecord(Record):
    listed: int
    distinct: int
    lacking: int  # in the parent sample
    examples: list[int | str]  # of those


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
    pairs: list[ShardRecord] | None = None  # if the rows are candidates
    footprint: CheckedFile | None = None
    fields: CheckedFile | None = None  # if those are the cells
    in_overlaps: int = 0  # the used rows that lie in several fields
