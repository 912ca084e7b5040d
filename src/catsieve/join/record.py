"""The `join` part of a stored result."""

from pydantic import Field

from catsieve.storage.record import ByName, Record


class Drift(Record):
    """How long after the catalog's positions the table's are, as the matches show."""

    years: float
    error: float
    catalog_epoch: float | None  # None if it states none
    farthest: float  # that any row of the catalog moves in those years, in arcseconds


class TableAccount(Record):
    """Where a second table's rows went. Each is in the first of `cut` to `used` that applies."""

    paths: list[str] = Field(default_factory=list)  # absolute; none for a table in memory
    units: dict[str, str] = Field(default_factory=dict)  # of the columns that the job used
    read: int
    cut: int
    unmatched: int
    lost: int  # to a nearer or better row
    used: int
    missing: int = 0  # of the unmatched ones, those with no id or position
    catalog_missing: int = 0  # the catalog's own rows with no position
    chance: float | None = None  # this and the rest are for a join by position
    radius: float | None = None  # in arcseconds
    separations: list[int] | None = None  # of the used rows, in equal bins up to the radius
    drift: Drift | None = None  # if the catalog has proper motions
    epoch: float | None = None  # to which the catalog's rows were moved
    unmoved: int = 0  # of those rows, for lack of a proper motion


class JoinRecord(ByName[TableAccount]):
    pass
