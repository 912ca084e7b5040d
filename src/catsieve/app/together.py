"""Running a job and its variations, so that they share their passes over the catalog."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from catsieve.analysis.base import Findings, FirstScan, Pending, Run, Work
from catsieve.app.plan import BoundJob
from catsieve.catalog.catalog import Catalog
from catsieve.engine.engine import Engine
from catsieve.engine.reduction import Reduction, Totals
from catsieve.errors import CoarseBinsError, DataError, FitError
from catsieve.storage.staging import Staging


@dataclass
class Outcome:
    warnings: list[str] = field(default_factory=list)
    records: dict[str, Any] = field(default_factory=dict)  # by the name of each analysis
    failure: str | None = None  # only a variation's leaves the others to go on


@dataclass
class _Running:
    bound: BoundJob
    run: Run
    outcome: Outcome
    started: dict[str, Pending[Any]] = field(default_factory=dict)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (FitError, DataError) as error:
            if not self.run.staging.variation:
                raise
            self.outcome.failure = str(error)
            self.outcome.records.clear()
            self.started.clear()

    def start(self, names: Sequence[str]) -> None:
        with self._guarded():
            for name, work in self.bound.works.items():
                if name in names and name not in self.started and not self.outcome.failure:
                    self.started[name] = work.start(self.run)

    def finish(self, totals: Totals) -> None:
        with self._guarded():
            for name, pending in self.started.items():
                self.outcome.records[name] = pending.finish(totals).model_dump()


def run_together(
    jobs: Mapping[str, BoundJob], engine: Engine, staging: Staging
) -> dict[str, Outcome]:
    try:
        return _attempt(jobs, engine, staging, trusts_bins=True)
    except CoarseBinsError:
        return _attempt(jobs, engine, staging, trusts_bins=False)


def _attempt(
    jobs: Mapping[str, BoundJob], engine: Engine, staging: Staging, *, trusts_bins: bool
) -> dict[str, Outcome]:
    """Start each analysis in turn, make the one scan that they share, and let each finish."""
    works = [work for job in jobs.values() for work in job.works.values()]
    used = [each for work in works for each in (*work.expressions, *work.elsewhere)]
    lasting = [each for work in works for each in work.lasting]
    running = []
    for name, job in jobs.items():
        outcome = Outcome()
        own = staging.of_variation(name) if name else staging
        run = Run(
            engine, own, job.catalog, outcome.warnings, Findings(), used, lasting, trusts_bins
        )
        running.append(_Running(job, run, outcome))

    for each in running:
        each.start([own.name for own in each.bound.job.analyses if own.gives_columns])
    # The engine keeps these sums for when they are asked for.
    first: list[FirstScan] = []
    for each in running:
        first += [scan for work in each.bound.works.values() for scan in work.first_scans(each.run)]
    _scan(engine, "Binning", [(scan.catalog, scan.reduction) for scan in first])
    for each in running:
        each.start(list(each.bound.works))

    own_titles = [work.scan_title for work in works if work.scan_title != Work.scan_title]
    title = own_titles[0] if own_titles else Work.scan_title
    last = [
        (each.bound.catalog, reduction)
        for each in running
        for pending in each.started.values()
        for reduction in pending.reductions
    ]
    totals = _scan(engine, title, last)
    for each in running:
        each.finish(totals)
    return {name: each.outcome for name, each in zip(jobs, running, strict=True)}


def _scan(engine: Engine, title: str, wanted: Sequence[tuple[Catalog, Reduction[Any]]]) -> Totals:
    """Make one pass over each catalog."""
    reductions: list[Reduction[Any]] = []
    sums: list[Any] = []
    for catalog in dict.fromkeys(catalog for catalog, _ in wanted):
        own = [reduction for its_catalog, reduction in wanted if its_catalog is catalog]
        reductions += own
        sums += engine.scan(title, own, catalog.chunks).sums
    return Totals(reductions, sums)
