"""The `join` section of a job."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, PlainSerializer, PlainValidator, RootModel

from catsieve.catalog import memory
from catsieve.spec.base import Angle, Name, Section, Sql, Texts, listed, problem
from catsieve.spec.positions import PositionSection
from catsieve.spec.read import ReadSection

YEARS = 1_700, 2_300  # the range of an epoch


def _table(given: Any) -> Any:
    """Return paths as a tuple, and a table in memory as it is."""
    if isinstance(given, bool | int | float | None):
        raise problem("needs a file, a folder, a glob, or a list of them.")
    return tuple(listed(given)) if isinstance(given, str | list) else given


def _recorded(table: Any) -> Any:
    return table if isinstance(table, tuple) else memory.NAME


def _year(given: Any) -> float:
    written = re.fullmatch(r"J?([0-9]{4}(\.[0-9]*)?)", str(given))
    if not (written and YEARS[0] <= float(written[1]) <= YEARS[1]):
        raise problem(f"needs a Julian year, such as 2016 or J1991.25, but got {given}.")
    return float(written[1])


def _without_j(text: str) -> str:
    return re.sub(r"^J(?=[0-9]{4}(\.[0-9]*)?$)", "", text)


class MotionSection(Section):
    """The catalog's columns."""

    pmra: Sql = "pmra"  # times cos δ, as Gaia's and Hipparcos' are
    pmdec: Sql = "pmdec"
    epoch: Annotated[Sql, AfterValidator(_without_j)] = "ref_epoch"


class TableSection(PositionSection):
    catalog: Annotated[Any, PlainValidator(_table, str | list[str]), PlainSerializer(_recorded)]
    read: ReadSection | None = None
    where: Sql | None = None
    best: Sql | None = None
    column: str | None = None  # for a join by id
    within: Angle | None = None  # for a join by position
    reuse: bool | None = None
    match: Texts | None = None  # the catalog's id, or its two coordinates
    epoch: Annotated[float, PlainValidator(_year, float | str)] | None = None  # the table's
    motion: MotionSection | None = None

    def check(self) -> None:
        super().check()
        has_position = self.within or self.ra or self.dec or self.l or self.unit
        if not (self.column or self.within) or (self.column and has_position):
            raise problem("needs either `column`, to join by id, or `within`, to join by position.")
        if self.column and (self.epoch or self.motion):
            raise problem(
                "goes with `within`: an id does not move.", "epoch" if self.epoch else "motion"
            )
        if self.column and self.reuse is False:
            raise problem(
                "cannot be false: a table row serves every catalog row of its id.", "reuse"
            )
        if self.match and len(self.match) != (1 if self.column else 2):
            raise problem("is one id, or two coordinates as in [ra, dec].", "match")


class JoinSection(RootModel[dict[Name, TableSection]]):
    model_config = ConfigDict(frozen=True, defer_build=True)
