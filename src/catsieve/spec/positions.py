"""The keys with which a section says where a table's rows are on the sky."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator

from catsieve.spec.base import Section, Sql, lowered, problem

USUAL_POSITION = {"ra": "ra", "dec": "dec"}


class PositionSection(Section):
    ra: Sql | None = None
    dec: Sql | None = None
    l: Sql | None = None  # noqa: E741
    b: Sql | None = None
    unit: Annotated[Literal["deg", "rad", "hour"], BeforeValidator(lowered)] | None = None

    def coordinates(self, usual: Mapping[str, str] = USUAL_POSITION) -> dict[str, str]:
        """Return the text of each coordinate by its key, given the usual `ra` and `dec`."""
        if self.l and self.b:
            return {"l": self.l, "b": self.b}
        return {"ra": self.ra or usual["ra"], "dec": self.dec or usual["dec"]}

    def check(self) -> None:
        if (self.l or self.b) and (not (self.l and self.b) or self.ra or self.dec):
            raise problem("Galactic positions need both `l` and `b`, and no other position.", "l")
