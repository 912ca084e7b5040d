"""Binding a result, or a function alone, to the catalog that `apply` was given."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from catsieve.analysis.base import Annotator, Application, LeftOut
from catsieve.app.annotate import annotation_expressions
from catsieve.app.result import LoneFunction, Result
from catsieve.app.stored import StoredResult
from catsieve.binding.binder import Binder
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import is_remote
from catsieve.catalog.units import conflict
from catsieve.errors import JobError, quoted
from catsieve.expression.tree import Expression, columns_of, nodes_of
from catsieve.functions.saved import factors_of
from catsieve.join.joins import Joins
from catsieve.join.spec import TableSection
from catsieve.maps.columns import Maps, MapValue, maps_in
from catsieve.maps.spec import MapFileSection
from catsieve.selection import rebind
from catsieve.selection.spec import stored_sky
from catsieve.spec.base import STORED
from catsieve.spec.document import Document
from catsieve.storage.parts import CANDIDATE, ORIGIN
from catsieve.storage.record import Definitions
from catsieve.storage.sky_map import SkyMap


@dataclass(frozen=True)
class Request:
    columns: Mapping[str, str]
    tracks: Mapping[str, Mapping[str, str]]
    keep: Sequence[str]
    where: str | None
    level: float
    interpolate: bool
    clamp: bool
    draw: int | None


class Bound:
    """The annotators in the order of their columns, the columns to copy, and the tables to join."""

    def __init__(self, result: Result, request: Request, catalog: Catalog) -> None:
        self.result = result
        self.request = request
        self.catalog = catalog
        self._joins: dict[str, Joins] = {}
        self._maps: dict[str, Maps] = {}
        self._stored_maps = {map.record.digest: map for map in _stored_maps(result)}
        self._binders: dict[str, Binder] = {}
        application = Application(
            catalog,
            self._binder,
            request.columns,
            request.tracks,
            request.where,
            request.level,
            request.interpolate,
            request.clamp,
            request.draw,
        )
        jobs: list[Definitions]
        if isinstance(result, LoneFunction):
            function = result.subsample().function
            jobs = list(function.recipes) or [Definitions()]
            self.annotators: list[Annotator] = [
                *rebind.annotators({function.name: function}, application)
            ]
        else:
            jobs = [result.stored.definitions]
            if request.tracks and "selection" not in result.stored.job.sections:
                raise JobError(f"{result.path} has no function to apply to each track.")
            self.annotators = _annotators(result.stored, application)

        names = Counter(name for annotator in self.annotators for name in annotator.names)
        if twice := [name for name, count in names.items() if count > 1]:
            raise JobError(
                f"two sections of the job would both write {quoted(twice)}. "
                "Rename a subsample or a component, and run the job again."
            )
        self.kept = application.binder(jobs[0]).kept(request.keep, (), [*ORIGIN, CANDIDATE, *names])
        used = annotation_expressions(self.annotators, self.kept)
        self.tables = [table for joins in self._joins.values() for table in joins.used_in(used)]
        self.maps = [map for map in maps_in(used) if map.source]  # that are to be read again
        self._refuse_other_units(used, jobs)
        self.expressions = [*used, *(own for table in self.tables for own in table.own_expressions)]

    def _binder(self, job: Definitions, given: Mapping[str, str]) -> Binder:
        key = repr([job.columns, job.join, job.sky, job.maps, job.candidates, given])
        if key not in self._binders:
            binder = Binder(Document.of({}, "--column"), self.catalog, {})
            # A table is not joined if the user supplies any of its columns.
            supplied = {name.casefold().partition(".")[0] for name in given if "." in name}
            inherited = {name: text for name, text in job.columns.items() if name not in given}
            columns = {**given, **inherited}
            binder.candidates = [
                {name: text for name, text in own.items() if name not in given}
                for own in job.candidates
            ]
            binder.tables["join"] = self._joins_of(job)
            self._joins_of(job).offer(binder, columns, but=supplied)
            self._maps_of(job).offer(binder, columns, but=given)
            binder.inherit_candidates(binder.candidates)
            binder.define(given)
            binder.scope.hint = "To supply it from another, add --column NAME=EXPRESSION."
            binder.document = Document.of({}, f"the job of {self.result.path}")
            binder.define_if_possible(inherited)
            self._binders[key] = binder
        return self._binders[key]

    def _joins_of(self, job: Definitions) -> Joins:
        key = repr([job.columns, job.join, job.sky])
        if key not in self._joins:
            tables = {
                name: TableSection.model_validate(table, context=STORED)
                for name, table in job.join.items()
            }
            # A relative path was from the job's own folder, which is not known here.
            findable = {
                name: table
                for name, table in tables.items()
                if all(os.path.isabs(path) or is_remote(path) for path in table.catalog)
            }
            self._joins[key] = Joins(findable, stored_sky(job) if job.sky else None)
        return self._joins[key]

    def _maps_of(self, job: Definitions) -> Maps:
        key = repr([job.maps, job.sky])
        if key not in self._maps:
            sections = {}
            stored = {}
            for name, origin in job.maps.items():
                section = MapFileSection.model_validate(origin.section, context=STORED)
                if origin.digest in self._stored_maps:
                    stored[name] = self._stored_maps[origin.digest]
                if name in stored or os.path.isabs(section.file) or is_remote(section.file):
                    sections[name] = section
            self._maps[key] = Maps(sections, stored_sky(job) if job.sky else None, stored)
        return self._maps[key]

    def _refuse_other_units(
        self, used: Sequence[Expression | None], jobs: Sequence[Definitions]
    ) -> None:
        converted = {name for annotator in self.annotators for name in annotator.any_unit}
        converted |= set(columns_of(node for node in nodes_of(used) if isinstance(node, MapValue)))
        names = sorted({*columns_of(used)} - converted - self.request.columns.keys())
        units = {name: self.catalog.unit(name) for name in names}
        nodes = nodes_of(used)
        for table in self.tables:
            units |= table.units(nodes)
        for name, now in units.items():
            for before in (job.units.get(name.casefold()) for job in jobs):
                if conflict(before, now):
                    raise JobError(
                        f'"{name}" was in {before}, but is in {now} here. Convert it with --column.'
                    )


def _stored_maps(result: Result) -> Iterable[SkyMap]:
    if not isinstance(result, LoneFunction):
        return result.stored.maps.values()
    factors = factors_of(result.subsample().function)
    return [map for factor in factors for map in factor.function.maps.values()]


def _annotators(stored: StoredResult, application: Application) -> list[Annotator]:
    """Return those for which the catalog has the columns. If that is none, the first says why."""
    binder = application.binder(stored.definitions)
    annotators: list[Annotator] = []
    left_out = {}
    for analysis in stored.job.analyses:
        part = stored.part(analysis)
        needs = analysis.needs(part, application)
        if lacking := [text for text in needs if not binder.knows(text)]:
            left_out[analysis] = LeftOut(analysis.name, lacking)
        else:
            annotators = analysis.annotators(part, application) + annotators
    if annotators:
        return [*annotators, *left_out.values()]
    tried = (analysis.annotators(stored.part(analysis), application) for analysis in left_out)
    return [annotator for annotators in tried for annotator in annotators]
