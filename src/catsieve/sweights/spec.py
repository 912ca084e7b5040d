"""The `sweights` section of a job."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator

from catsieve.cube.grid import Grid
from catsieve.errors import suggestion
from catsieve.fit.parameters import Role
from catsieve.fit.section import ModelSection
from catsieve.fit.spec import MAX_DEGREE, Component
from catsieve.spec.axis import AxisSection
from catsieve.spec.base import Sql, Texts, Whole, lowered, problem

MAX_HISTOGRAM_BINS = 10_000
MAX_PARTS = 5_000
MAX_PARTS_OF_SEVERAL = 50  # observables


def _rounding(given: Any) -> Any:
    if lowered(given) == "none":
        return "none"
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 < given < math.inf:
        raise problem(f"needs a step above 0, such as 0.01, or `none`, but got {given!r}.")
    return given


Rounding = Annotated[Any, PlainValidator(_rounding, float | Literal["none"])]


def weight_column(component: str) -> str:
    return f"sw_{component}"


def error_column(component: str) -> str:
    """Return the column of a histogram's table that has a component's errors."""
    return f"{weight_column(component)}_error"


def clashing(components: Collection[str]) -> str | None:
    """Return a message if one component's errors would take the column of another's weights."""
    owners = {weight_column(name): name for name in components}
    for name in components:
        if other := owners.get(error_column(name)):
            return (
                f'"{error_column(name)}" would name both the errors of "{name}" and the '
                f'contents of "{other}".'
            )
    return None


class SWeightsSection(ModelSection):
    cows: dict[str, Annotated[Whole, Field(ge=0, le=MAX_DEGREE)]] = Field(default_factory=dict)
    count: Sql | None = None
    rounding: Rounding | None = None
    keep: Texts = ()
    histograms: dict[str, AxisSection] = Field(default_factory=dict)
    split: dict[str, AxisSection] | None = None
    shared: Texts | None = None

    def split_grid(self) -> Grid:
        """Return the grid whose cells are the parts. With no `split`, it has one."""
        return Grid(None, tuple(axis.build(name) for name, axis in (self.split or {}).items()))

    def with_components(self, components: Mapping[str, Component]) -> Self:
        """Return the model in which some components are replaced."""
        return self.model_copy(update={"components": {**self.components, **components}})

    def shared_names(self) -> list[str]:
        """Return the parameters that are `shared`, with each `component.*` written out."""
        free = [p.name for p in self.model({}).free_parameters if p.role is not Role.YIELD]
        return [name for name in free if any(_means(given, name) for given in self.shared or ())]

    @property
    def columns(self) -> list[str]:
        return [weight_column(name) for name in self.components]

    def check(self) -> None:
        for name in self.cows:
            if name not in self.components:
                advice = suggestion(name, self.components)
                raise problem(f'there is no component "{name}". {advice}', "cows", name)
        if self.observables and self.rounding not in (None, "none"):
            raise problem("this takes one observable.", "rounding")
        if self.cows and self.observables:
            raise problem("these take one observable.", "cows")
        if len(self.cows) > 1 or len(self.cows) == len(self.components):
            raise problem(
                "one component can be replaced, and at least one other must stay.", "cows"
            )
        for name, axis in self.histograms.items():
            if axis.size > MAX_HISTOGRAM_BINS:
                raise problem(
                    f"it is past the limit of {MAX_HISTOGRAM_BINS:,} bins.", "histograms", name
                )
        if self.histograms and (clash := clashing(self.components)):
            raise problem(f"in a histogram, {clash} Rename one of them.", "components")
        super().check()
        self._check_split()

    def _check_split(self) -> None:
        sizes = [axis.size for axis in (self.split or {}).values()]
        most = MAX_PARTS_OF_SEVERAL if self.observables else MAX_PARTS
        if (parts := math.prod(sizes)) > most:
            raise problem(f"its {parts:,} parts are past the limit of {most:,}.", "split")
        if self.shared and not self.split:
            raise problem("needs a `split`, whose parts share these parameters.", "shared")
        model = self.model({})
        shapes = [p.name for p in model.free_parameters if p.role is not Role.YIELD]
        for name in self.shared or ():
            if any(_means(name, free) for free in shapes):
                continue
            if name in model.mixture.names[: len(self.components)]:
                raise problem("each part has its own yields. Share only shapes.", "shared")
            if any(_means(name, known) for known in model.mixture.names):
                raise problem(f'"{name}" is fixed or tied, so there is nothing to share.', "shared")
            raise problem(f'there is no parameter "{name}". {suggestion(name, shapes)}', "shared")


def _means(given: str, name: str) -> bool:
    return name.startswith(given[:-1]) if given.endswith(".*") else name == given
