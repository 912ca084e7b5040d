"""The records of a result, and of the folders that `apply` and `convert` write."""

from pydantic import ConfigDict, Field, JsonValue

from catsieve.storage.record import Average, Inputs, PassRecord, Record


class VariationRecord(Record):
    """Beside these keys it has one for each analysis, unless it failed."""

    model_config = ConfigDict(extra="allow")

    job: dict[str, JsonValue]
    warnings: list[str]
    failure: str | None
    inputs: Inputs | None  # None if they are the job's


class ResultRecord(Record):
    """`result.json`. Beside these keys it has one for each analysis, with that one's record."""

    model_config = ConfigDict(extra="allow")

    job: dict[str, JsonValue]
    warnings: list[str]
    versions: dict[str, str]  # of catsieve, Python and the libraries that compute
    units: dict[str, str]  # of the catalog's columns that the job read, by their folded names
    inputs: Inputs
    passes: list[PassRecord] = Field(default_factory=list)
    variations: dict[str, VariationRecord] = Field(default_factory=dict)


class TableRecord(Record):
    """`_catsieve.json`."""

    rows: int
    warnings: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    averages: dict[str, Average] = Field(default_factory=dict)  # of the products of tracks
    result: str | None = None  # this and the next are what `apply` was given
    level: float | None = None
    inputs: Inputs = Field(default_factory=Inputs)
