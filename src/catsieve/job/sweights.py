"""The `sweights` section: the observable and the components of its model."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import ConfigDict, Discriminator, Field, Tag, model_validator

from catsieve.errors import quoted, suggestion
from catsieve.job.base import Name, Number, Range, Section, Sql, Texts, problem, refuse_unknown
from catsieve.job.read import ReadSection
from catsieve.stats.mixture import Free, Mixture, Model
from catsieve.stats.shapes import SHAPES, Shape, Table

# The points of each `table` shape, by component: {"x": [...], "density": [...]}.
Tables = Mapping[str, Mapping[str, Sequence[float]]]


class FittedParameter(Section):
    start: Number | None = None
    min: Number | None = None
    max: Number | None = None

    def check(self) -> None:
        free = self.build()
        if free.min >= free.max:
            raise problem("needs `min` below `max`. To fix a parameter, give one number.", "min")
        if free.start is not None and not free.min <= free.start <= free.max:
            raise problem("needs `start` between `min` and `max`.", "start")

    def build(self) -> Free:
        low = -math.inf if self.min is None else self.min
        return Free(self.start, low, math.inf if self.max is None else self.max)


Parameter = Annotated[
    Annotated[Number, Tag("fixed")] | Annotated[FittedParameter, Tag("fitted")],
    Discriminator(lambda given: "fitted" if isinstance(given, dict | FittedParameter) else "fixed"),
]


class Component(Section):
    """A shape, with its parameters as further keys."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Parameter] = Field(init=False)

    shape: str
    file: str | None = None
    read: ReadSection | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_parameters(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(shape := given.get("shape"), str):
            if shape not in SHAPES:
                raise problem(f'unknown shape "{shape}". {suggestion(shape, SHAPES)}', "shape")
            own = ["file", "read"] if shape == "table" else SHAPES[shape].parameters
            refuse_unknown(given, ["shape", "yield", *own], f"{shape} parameter")
        return given

    def check(self) -> None:
        if self.shape == "table" and self.file is None:
            raise problem("a table needs `file`, with the columns x and density.")

    def setting(self, parameter: str) -> Free | float:
        given = self.__pydantic_extra__.get(parameter, FittedParameter())
        return given.build() if isinstance(given, FittedParameter) else float(given)


class SWeightsSection(Section):
    observable: Sql
    range: Range
    components: Annotated[dict[Name, Component], Field(min_length=1)]
    keep: Texts = ()

    def check(self) -> None:
        for name, component in self.components.items():
            shape = SHAPES[component.shape]
            limits = {} if shape is Table else shape(*self.range).limits()
            for parameter, (low, high) in {"yield": (math.ulp(0), math.inf), **limits}.items():
                setting = component.setting(parameter)
                given = [setting.start, setting.max] if isinstance(setting, Free) else [setting]
                if any(value is not None and not low <= value <= high for value in given):
                    bound = (
                        0
                        if parameter == "yield"
                        else f"{low:.3g}, the least that this range resolves"
                    )
                    raise problem(f"needs a value above {bound}.", "components", name, parameter)
        lost = [
            name
            for name, component in self.components.items()
            if "mean" in SHAPES[component.shape].parameters and component.setting("mean") == Free()
        ]
        if len(lost) > 1:
            raise problem(
                f"nothing tells the peaks {quoted(lost)} apart. "
                "Give each a start, as in `mean: {start: 3.1}`.",
                "components",
                lost[1],
            )

    def model(self, tables: Tables) -> Model:
        low, high = map(float, self.range)
        shapes: dict[str, Shape] = {
            name: Table(low, high, tuple(tables[name]["x"]), tuple(tables[name]["density"]))
            if component.shape == "table"
            else SHAPES[component.shape](low, high)
            for name, component in self.components.items()
        }
        mixture = Mixture(low, high, shapes)
        keys = (name.split(".") for name in mixture.names)
        return Model(mixture, {f"{c}.{p}": self.components[c].setting(p) for c, p in keys})
