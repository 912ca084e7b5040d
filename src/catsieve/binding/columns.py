"""What the files say of a column, whether it is the catalog's own or a joined table's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.catalog.source import Source
from catsieve.expression.tree import Expression


@dataclass(frozen=True)
class ColumnSource:
    catalog: Catalog
    name: str  # in that catalog
    is_stored: bool = True

    @classmethod
    def computed(cls, column: pa.Field) -> Self:
        """Describe a column that no table holds, such as a map's value or a match's separation."""
        described = Source(File(column.name, 0, 0), pa.schema([column]), 1, counted=False)
        return cls(Catalog([described]), column.name, is_stored=False)

    @property
    def unit(self) -> str:
        return self.catalog.unit(self.name)

    @property
    def frame(self) -> str:
        return self.catalog.frame(self.name)

    @property
    def unclear(self) -> str:
        """Why it is unclear which of its values are missing, if it is."""
        return self.catalog.unclear(self.name)

    @property
    def forms(self) -> dict[str, pa.Field]:
        """Each form that it takes, by the name of a file."""
        return self.catalog.fields(self.name)

    def stated(self, fact: str) -> dict[str, str]:
        return self.catalog.stated(self.name, fact)

    def facts(self) -> dict[str, str]:
        """Return what a copy of it must remember, lest it be misread."""
        return {
            "odd": self.unclear,
            "padded": min(self.stated("padded"), default=""),
            "frame": self.frame if self.stated("frame") else "",
        }


SourceOf = Callable[[Expression], ColumnSource | None]
