"""Binding the `agreement` and `independence` sections."""

import math
from dataclasses import dataclass

from catsieve.catalog.catalog import Catalog
from catsieve.catalog.files import File
from catsieve.errors import JobError
from catsieve.expression.tree import Expression
from catsieve.expression.values import Values
from catsieve.job.checks import AgreementSection, IndependenceSection
from catsieve.job.job import Job
from catsieve.passes.checks import Side
from catsieve.passes.observable import Observable
from catsieve.plan.binder import Binder, number
from catsieve.plan.sweights import SWeightsPlan


def _variables(binder: Binder, names: tuple[str, ...], section: str) -> dict[str, Expression]:
    def check(values: Values) -> None:
        values.require("biuf", "a variable")

    return {
        n: binder.expression(n, (section, "variables", at), check) for at, n in enumerate(names)
    }


@dataclass(frozen=True)
class AgreementPlan:
    variables: list[str]
    sample: Side
    reference: Side
    catalog: Catalog | None  # of the reference, if it is not the job's own

    @property
    def expressions(self) -> list[Expression | None]:
        return self.sample.expressions + ([] if self.catalog else self.reference.expressions)

    @property
    def files(self) -> list[File]:
        return [source.file for source in self.catalog.sources] if self.catalog else []


def bind_agreement(
    binder: Binder, job: Job, section: AgreementSection, where: Expression | None
) -> AgreementPlan:
    weight = binder.weight(section.weight, ("agreement", "weight"))
    variables = _variables(binder, section.variables, "agreement")
    for at, variable in enumerate(variables.values()):
        binder.refuse_observable(variable, weight, ("agreement", "variables", at))
    given, keys, catalog = section.reference, ("agreement", "reference"), None
    if given.catalog:
        with binder.document.at(*keys, "catalog"):
            catalog = Catalog.find(given.catalog, binder.document.folder, given.read)
    other = binder.on(catalog or binder.catalog, job.columns)
    for name in job.sweights.columns if job.sweights and not catalog else ():
        other.scope.spoil(name, JobError(f'the reference cannot use this job\'s "{name}".'))
    reference = Side(
        other.where(given.where, (*keys, "where")),
        other.weight(given.weight, (*keys, "weight")),
        list(_variables(other, section.variables, "agreement").values()),
    )
    with binder.document.at(*keys):
        for ours, theirs in zip(variables.values(), reference.variables, strict=True):
            binder.refuse_other_units(other, ours.columns & theirs.columns)
    return AgreementPlan(
        list(variables), Side(where, weight, list(variables.values())), reference, catalog
    )


@dataclass(frozen=True)
class IndependencePlan:
    variables: dict[str, Expression]
    observable: Observable
    has_model: bool

    @property
    def expressions(self) -> list[Expression | None]:
        return [*self.observable.expressions, *self.variables.values()]


def bind_independence(
    binder: Binder,
    section: IndependenceSection,
    where: Expression | None,
    sweights: SWeightsPlan | None,
) -> IndependencePlan:
    variables = _variables(binder, section.variables, "independence")
    own = None
    if section.observable is not None:
        own = binder.expression(section.observable, ("independence", "observable"), number)
    if sweights and (own is None or own.signature == sweights.observable.value.signature):
        return IndependencePlan(variables, sweights.observable, has_model=True)
    assert own  # the job's own check saw to that
    return IndependencePlan(variables, Observable(where, own, -math.inf, math.inf), has_model=False)
