"""The `join` section as an analysis. It runs first, since the others use its columns."""

from functools import partial
from typing import Any

import numpy as np

from catsieve.analysis.base import Analysis, Binding, Pending, Run, Stored, Work
from catsieve.analysis.page import Chapter, Page, Picture, Verdict
from catsieve.binding.binder import Binder
from catsieve.binding.positions import Position, bind_position
from catsieve.catalog.files import File
from catsieve.drawing.style import axes_or_new, colour, plain
from catsieve.engine.reduction import Totals
from catsieve.expression.tree import Expression
from catsieve.join.record import JoinRecord, TableAccount
from catsieve.join.spec import JoinSection, TableSection
from catsieve.join.table import ById, ByPosition
from catsieve.text import aligned

_MANY_BY_CHANCE = 0.05  # of the rows used


def _own_position(parent: Binder, name: str, given: TableSection, binding: Binding) -> Position:
    """Return the catalog's positions: those of `match`, else the sky's, else its usual ones."""
    if given.match:
        return bind_position(
            parent, dict(zip(("ra", "dec"), given.match, strict=True)), ("join", name)
        )
    hats, sky = parent.catalog.hats, getattr(binding.sections.get("selection"), "sky", None)
    texts = {"ra": hats.ra, "dec": hats.dec} if hats else {"ra": "ra", "dec": "dec"}
    return bind_position(
        parent, sky.coordinates(texts) if sky else texts, ("join", name), sky and sky.unit
    )


class JoinWork(Work[JoinRecord]):
    def __init__(self, section: JoinSection, binding: Binding) -> None:
        binder = binding.binder
        parent = binder.on(binder.catalog, binding.columns)
        self._tables = [
            ById(name, given, binder, parent)
            if given.column
            else ByPosition(name, given, binder, _own_position(parent, name, given, binding))
            for name, given in section.root.items()
        ]
        self.scans_before = sum(isinstance(table, ByPosition) for table in self._tables)

    @property
    def expressions(self) -> list[Expression | None]:
        placed = (table.own.expressions for table in self._tables if isinstance(table, ByPosition))
        return [*(table.own_id for table in self._tables), *(e for pair in placed for e in pair)]

    @property
    def files(self) -> list[File]:
        return [file for table in self._tables for file in table.files]

    def describe(self) -> list[str]:
        ways = (t.section.column or f"position within {t.section.within}" for t in self._tables)
        return [f"Join of {t.name}, by {way}" for t, way in zip(self._tables, ways, strict=True)]

    def start(self, run: Run) -> Pending[JoinRecord]:
        numbers = {run.catalog.label(file): at for at, file in enumerate(run.catalog.files)}
        accounts, meetings = {}, {}
        for table in self._tables:
            table.prepared.stem = run.staging.scratch / f"join-{table.name}"
            if isinstance(table, ById):
                meetings[table] = table.prepare(run.staging)
            elif isinstance(table, ByPosition):
                table.prepared.file_numbers = numbers
                accounts[table.name] = table.prepare(run)

        def finish(totals: Totals) -> JoinRecord:
            for table, meeting in meetings.items():
                accounts[table.name] = table.account(run.staging, totals[meeting])
            for name, account in accounts.items():
                if not account.used:
                    run.warnings.append(f'no row of "{name}" matches the catalog.')
                elif (account.chance or 0) > _MANY_BY_CHANCE * account.used:
                    run.warnings.append(
                        f'about {account.chance:,.0f} rows of "{name}" have a stranger within the '
                        f"radius, beside {account.used:,} matches. Narrow `within`."
                    )
            return JoinRecord({table.name: accounts[table.name] for table in self._tables})

        return Pending(list(meetings.values()), finish)


def plot_separations(name: str, account: TableAccount, ax: Any = None) -> Any:
    ax, counts = axes_or_new(ax), account.separations or []
    edges = np.linspace(0, account.radius or 1, len(counts) + 1)
    ax.stairs(counts, edges, fill=True, color=colour(0), alpha=0.7, label=plain(name))
    by_chance = (account.chance or 0) * np.diff(edges**2) / edges[-1] ** 2
    ax.stairs(by_chance, edges, color=colour(1), linewidth=1.5, label="by chance, at most")
    ax.set(xlabel="separation [arcsec]", ylabel="matches", xlim=edges[[0, -1]])
    ax.legend(frameon=False)
    return ax


_Stored = Stored[Any, JoinRecord]


class JoinAnalysis(Analysis[Any, JoinRecord]):
    name = "join"
    section_type = JoinSection
    record_type = JoinRecord
    gives_columns = True

    def bind(self, section: JoinSection, binding: Binding) -> JoinWork:
        return JoinWork(section, binding)

    def summary(self, stored: _Stored) -> list[str]:
        table = [["table", "read", "cut", "unmatched", "lost to another", "used", "by chance"]]
        for name, rows in stored.record.root.items():
            counts = (f"{n:,}" for n in (rows.read, rows.cut, rows.unmatched, rows.lost, rows.used))
            table.append([name, *counts, "-" if rows.chance is None else f"≤ {rows.chance:,.1f}"])
        return ["Rows of the joined tables", *aligned(table)]

    def page(self, stored: _Stored, subsample: str | None) -> Page:
        accounts = stored.record.root.items()
        verdicts = [
            Verdict("note", f"{rows.used:,} of the {rows.read:,} rows of {name} were used.")
            for name, rows in accounts
        ]
        pictures = [
            Picture(
                partial(plot_separations, name, rows),
                f"How far the rows of {name} are from their matches.",
            )
            for name, rows in accounts
            if rows.separations
        ]
        return Page(verdicts, chapters=[Chapter("Matches", pictures)])
