"""A job's second tables, each of which can be joined to any catalog that the job reads."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from catsieve.analysis.base import Run
from catsieve.binding.binder import Binder
from catsieve.binding.positions import Position, bind_position, usual_position
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.catalog.frames import GALACTIC
from catsieve.expression.tree import Expression, nodes_of
from catsieve.join.by_id import ById
from catsieve.join.by_position import ByPosition
from catsieve.join.spec import TableSection
from catsieve.join.table import SecondTable
from catsieve.spec.positions import PositionSection


class Joins:
    def __init__(self, sections: Mapping[str, TableSection], sky: PositionSection | None) -> None:
        self._sections = sections
        self._sky = sky
        self._tables: dict[tuple[str, Catalog], SecondTable] = {}

    def join(self, name: str, binder: Binder, columns: Mapping[str, str]) -> SecondTable:
        """Give a binder one table's columns. The id or the position may use the job's `columns`."""
        parent = Binder(binder.document, binder.catalog, {})
        parent.define_if_possible(columns)
        section = self._sections[name]
        table: SecondTable = (
            ById(name, section, parent)
            if section.column
            else ByPosition(name, section, parent, self._own_position(name, parent))
        )
        # One that is joined to the same catalog by the same columns is matched only once.
        table = self._tables.setdefault((table.match.signature, binder.catalog), table)
        table.define(binder)
        return table

    def offer(self, binder: Binder, columns: Mapping[str, str], but: Collection[str] = ()) -> None:
        """Join each table to another catalog, when an expression first needs it."""
        for name in self._sections:
            if name.casefold() not in but:
                binder.scope.defer(name, partial(self.join, name, binder, columns))

    def _own_position(self, name: str, parent: Binder) -> Position:
        """Return the catalog's positions: those of `match`, else the sky's, else its usual ones."""
        keys = ("join", name)
        section = self._sections[name]
        if section.match:
            position = bind_position(
                parent, dict(zip(("ra", "dec"), section.match, strict=True)), keys, None, None
            )
            functions = [getattr(angle, "name", "") for angle in position.expressions]
            # Beside a table in l and b, these can only be meant as l and b.
            is_galactic = section.l and functions == ["gal_l", "gal_b"]
            return replace(position, frame=GALACTIC) if is_galactic else position
        return usual_position(parent, self._sky, keys)

    def used_in(self, expressions: Iterable[Expression | None]) -> list[SecondTable]:
        nodes = nodes_of(expressions)
        return [table for table in self._tables.values() if nodes & table.columns.keys()]


def files_of(tables: Iterable[SecondTable]) -> list[File]:
    return [file for table in tables for file in table.files]


def prepare(tables: Iterable[SecondTable], run: Run) -> None:
    """Match the tables, and leave the columns that the run uses where workers can read them."""
    nodes = nodes_of(run.expressions)
    for at, table in enumerate(tables):
        table.prepared.stem = run.staging.scratch / f"join-{at}"
        table.prepare(run, nodes)
