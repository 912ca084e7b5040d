"""The `join` section as an analysis. It runs first, since the others use its columns."""

from functools import partial
from typing import Any

import numpy as np

from catsieve.analysis.base import Analysis, Binding, Pending, Run, Stored, Work
from catsieve.analysis.page import Chapter, Page, Picture, Verdict
from catsieve.catalog.files import File
from catsieve.drawing.style import axes_or_new, colour, plain
from catsieve.engine.reduction import Totals
from catsieve.expression.tree import Expression
from catsieve.join.by_id import ById, FindMatchedIds
from catsieve.join.by_position import ByPosition
from catsieve.join.joins import Joins, files_of, prepare
from catsieve.join.record import Drift, JoinRecord, TableAccount
from catsieve.join.spec import JoinSection
from catsieve.text import aligned, plural

_MANY_BY_CHANCE = 0.05  # of the rows used
_DRIFT_SIGMAS = 4


def _matters(account: TableAccount) -> bool:
    """Say whether the matches show a drift, by which some rows would leave the radius."""
    drift = account.drift
    if drift is None or abs(drift.years) < _DRIFT_SIGMAS * drift.error:
        return False
    return drift.farthest > (account.radius or 0) / 2


def _drift_text(drift: Drift) -> str:
    if drift.catalog_epoch is None:
        return f"{drift.years:+.1f} ± {max(drift.error, 0.1):.1f} years from the catalog's"
    return f"{drift.catalog_epoch + drift.years:.1f} ± {max(drift.error, 0.1):.1f}"


def _epoch_advice(name: str, drift: Drift) -> str:
    fix = "Give the join its `epoch`, and the catalog's as `motion: {epoch: YEAR}`."
    if drift.catalog_epoch is not None:
        fix = f"Give the join `epoch: {drift.catalog_epoch + drift.years:.1f}`."
    return (
        f'the matches with "{name}" are offset along their proper motions, as if its epoch were '
        f"{_drift_text(drift)}. Stars that move, by up to {drift.farthest:.2g}″, may be missed. "
        f"{fix}"
    )


class JoinWork(Work[JoinRecord]):
    def __init__(self, section: JoinSection, binding: Binding) -> None:
        sky = getattr(binding.sections.get("selection"), "sky", None)
        self._joins = Joins(section.root, sky)
        binding.binder.tables["join"] = self._joins
        self._tables = [
            self._joins.join(name, binding.binder, binding.columns) for name in section.root
        ]
        self.scans_before = sum(isinstance(table, ByPosition) for table in self._tables)

    @property
    def expressions(self) -> list[Expression | None]:
        return [expression for table in self._tables for expression in table.own_expressions]

    @property
    def files(self) -> list[File]:
        return files_of(self._tables)

    def describe(self) -> list[str]:
        ways = (t.section.column or f"position within {t.section.within}" for t in self._tables)
        return [f"Join of {t.name}, by {way}" for t, way in zip(self._tables, ways, strict=True)]

    def start(self, run: Run) -> Pending[JoinRecord]:
        # A template or a reference may have joined a table to its own catalog too.
        prepare(dict.fromkeys([*self._tables, *self._joins.used_in(run.expressions)]), run)
        by_id = [table for table in self._tables if isinstance(table, ById)]
        findings = {table: FindMatchedIds(table.match, run.staging) for table in by_id}

        def finish(totals: Totals) -> JoinRecord:
            accounts = {t.name: t.account for t in self._tables if isinstance(t, ByPosition)}
            for table, finding in findings.items():
                accounts[table.name] = table.account(run.staging, totals[finding])
            for name, account in accounts.items():
                if account.catalog_missing:
                    run.warnings.append(
                        f"{account.catalog_missing:,} rows of the catalog have no position, and so "
                        f'count as not found in "{name}". Give them one, or cut them with `where`.'
                    )
                if account.drift and _matters(account):
                    run.warnings.append(_epoch_advice(name, account.drift))
                if not account.used:
                    run.warnings.append(f'no row of "{name}" matches the catalog.')
                elif (account.chance or 0) > _MANY_BY_CHANCE * account.used:
                    run.warnings.append(
                        f'about {account.chance:,.0f} rows of "{name}" have a stranger within the '
                        f"radius, beside {account.used:,} matches. Narrow `within`."
                    )
            return JoinRecord({table.name: accounts[table.name] for table in self._tables})

        return Pending(list(findings.values()), finish)


def plot_separations(name: str, account: TableAccount, ax: Any = None) -> Any:
    ax = axes_or_new(ax)
    counts = account.separations or []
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
        lines = ["Rows of the joined tables", *aligned(table)]
        for name, rows in stored.record.root.items():
            if rows.missing or rows.catalog_missing:
                key = "an id" if rows.radius is None else "a position"
                counts_by_table = {name: rows.missing, "the catalog": rows.catalog_missing}
                said = [
                    f"{plural(n, 'row')} of {whose}" for whose, n in counts_by_table.items() if n
                ]
                lines.append(f"  Missing {key}: {' and '.join(said)}")
            if rows.epoch:
                but = f", but for {rows.unmoved:,} with no proper motion" if rows.unmoved else ""
                lines.append(f"  For {name}, the catalog's rows were moved to {rows.epoch:g}{but}")
            if rows.drift:
                lines.append(f"  The epoch of {name}, by its matches: {_drift_text(rows.drift)}")
        return lines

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
