"""One component of a model: its shape, and what the job says of each parameter."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    model_validator,
)

from catsieve.errors import JobError, suggestion
from catsieve.expression.parse import parse
from catsieve.expression.tree import Column, Expression, Function
from catsieve.fit.model import Free
from catsieve.fit.parameters import Parameter
from catsieve.fit.shapes import custom
from catsieve.fit.shapes.base import Shape
from catsieve.fit.shapes.peaks import HighCrystalBall
from catsieve.fit.shapes.registry import DESCRIBED, PLAIN, POLYNOMIALS, SHAPES
from catsieve.fit.shapes.templates import Smeared, Template
from catsieve.spec.base import (
    Name,
    Number,
    Positive,
    Section,
    Sql,
    Texts,
    Whole,
    by_type,
    problem,
    refuse_unknown,
)
from catsieve.spec.read import ReadSection

MAX_DEGREE = 20
TEMPLATE_BINS = 50
_TEMPLATE_MOVES = ("shift", "smear")


@dataclass(frozen=True)
class Curve:
    """The points of a tabulated shape."""

    x: list[float]
    density: list[float]
    errors: list[float] | None = None  # of a template's bins
    source: str = ""  # the same for templates that are made of the same rows


Tables = Mapping[str, Curve]  # by the dotted name of the component or part


class Constraint(Section):
    mean: Number
    sigma: Positive


class FittedParameter(Section):
    start: Number | None = None
    min: Number | None = None
    max: Number | None = None
    constraint: Constraint | None = None

    def check(self) -> None:
        free = self.build()
        if free.min >= free.max:
            raise problem("needs `min` below `max`. To fix a parameter, give one number.", "min")
        if self.start is not None and not free.min <= self.start <= free.max:
            raise problem("needs `start` between `min` and `max`.", "start")

    def build(self) -> Free:
        bounds = (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )
        if held := self.constraint:
            return Free(
                held.mean if self.start is None else self.start, *bounds, held.mean, held.sigma
            )
        return Free(self.start, *bounds)


class Borrowed(Section):
    """A parameter that is fixed at its value in another result."""

    model_config = ConfigDict(serialize_by_alias=True)

    result: str = Field(alias="from")
    name: str | None = None  # there, if it is not the same
    pooled: bool | None = None  # if so, one value serves all parts and both sides
    value: Number | None = None  # which catsieve fills in, and a result records


def size_of(given: Any) -> float | None:
    """Return a parameter's fixed value or its start, if the job gives either."""
    if isinstance(given, FittedParameter):
        return given.build().start
    if isinstance(given, Borrowed):
        return given.value
    return None if isinstance(given, str) else given


def is_function(shape: Any) -> bool:
    """Say whether a shape is a density in Python: a callable, or a frozen SciPy distribution."""
    return callable(shape) or hasattr(shape, "pdf")


def _kind(given: Any) -> str:
    if isinstance(given, Borrowed) or (isinstance(given, dict) and "from" in given):
        return "borrowed"
    if isinstance(given, dict | FittedParameter):
        return "fitted"
    return "tied" if isinstance(given, str) else "fixed"


ParameterSetting = Annotated[
    Annotated[Number, Tag("fixed")]
    | Annotated[FittedParameter, Tag("fitted")]
    | Annotated[Borrowed, Tag("borrowed")]
    | Annotated[str, Tag("tied")],
    Discriminator(_kind),
]


class Component(Section):
    """A shape, with its parameters as further keys."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ParameterSetting] = Field(init=False)

    # In Python it may also be a function or a frozen SciPy distribution.
    shape: Annotated[Any, WithJsonSchema({"enum": SHAPES})] = None
    # For several observables: a shape for each, or another component's, as in "signal.m".
    shapes: (
        dict[
            str,
            Annotated[
                Annotated["Component", Tag("own")] | Annotated[str, Tag("other's")],
                by_type(str, "other's", otherwise="own"),
            ],
        ]
        | None
    ) = None
    degree: Annotated[Whole, Field(ge=0, le=MAX_DEGREE)] | None = None
    file: str | None = None
    catalog: Texts | None = None
    read: ReadSection | None = None
    bins: Annotated[Whole, Field(ge=1, le=10_000)] | None = None
    where: Sql | None = None
    weight: Sql | None = None
    observable: Sql | None = None
    pooled: bool | None = None  # if so, one template serves all parts and both sides
    density: Sql | None = None
    parts: Annotated[dict[Name, "Component"], Field(min_length=2)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_parameters(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("shapes") is not None:
            refuse_unknown(given, ["shapes", "yield"])
            return given
        if given.get("shape") is None:
            raise problem("needs `shape`.")
        shape = "function" if is_function(given["shape"]) else str(given["shape"])
        if shape not in (*SHAPES, "function"):
            raise problem(f'unknown shape "{shape}". {suggestion(shape, SHAPES)}', "shape")
        if shape in DESCRIBED and given.get(DESCRIBED[shape][0]) is None:
            raise problem(f"the shape {shape} needs `{DESCRIBED[shape][0]}`.")
        keys = DESCRIBED.get(shape, [])
        parameters = list[Parameter]()
        if shape in PLAIN:
            parameters += PLAIN[shape](0, 1).parameters
        elif shape == "formula":
            keys = keys + [key for key in given if key not in cls.model_fields and key != "x"]
        elif shape in POLYNOMIALS and isinstance(given["degree"], int | float):
            parameters += POLYNOMIALS[shape](0, 1, int(min(given["degree"], MAX_DEGREE))).parameters
        known = ["shape", "yield", *keys, *(parameter.name for parameter in parameters)]
        share = ["fraction"] if "fraction" in given else []
        refuse_unknown(given, known + share, f"{shape} parameter")
        return given

    def check(self) -> None:
        parts = self.parts or {}
        for name, part in parts.items():
            if "yield" in part.given:
                raise problem("a part has a `fraction`, not a yield.", "parts", name, "yield")
        if parts and "fraction" in parts[last := list(parts)[-1]].given:
            raise problem("the last part has what the others leave.", "parts", last, "fraction")
        for name, given in self.given.items() if self.shape == "formula" else ():
            if (
                name not in ("yield", "fraction")
                and isinstance(given, FittedParameter)
                and given.build().start is None
            ):
                raise problem("a formula's parameter needs a `start`.", name)

    @property
    def given(self) -> dict[str, Any]:
        return self.__pydantic_extra__

    def pieces(self, name: str, observable: str, *keys: str) -> Iterator["Piece"]:
        """Yield this component, and then each of its own shapes and parts."""
        yield Piece(name, keys, self, observable)
        for key, shape in (self.shapes or {}).items():
            if isinstance(shape, Component):
                yield from shape.pieces(f"{name}.{key}", key, *keys, "shapes", key)
        for key, part in (self.parts or {}).items():
            yield from part.pieces(f"{name}.{key}", observable, *keys, "parts", key)

    def resolved(self, observable: str) -> Self:
        """Return the component with the defaults of its templates written out."""
        if self.shapes:
            shapes = {k: s if isinstance(s, str) else s.resolved(k) for k, s in self.shapes.items()}
            return self.model_copy(update={"shapes": shapes})
        if self.parts:
            parts = {name: part.resolved(observable) for name, part in self.parts.items()}
            return self.model_copy(update={"parts": parts})
        if self.shape == "template":
            given = {
                "bins": self.bins or TEMPLATE_BINS,
                "observable": self.observable or observable,
            }
            return self.model_copy(update=given)
        return self

    def build(self, name: str, span: tuple[float, float], observable: str, tables: Tables) -> Shape:
        """Return the shape. One whose points are not yet among the `tables` is flat."""
        if self.parts:
            parts = {
                part_name: part.build(f"{name}.{part_name}", span, observable, tables)
                for part_name, part in self.parts.items()
            }
            return custom.Sum(*span, parts)
        if self.degree is not None:
            return POLYNOMIALS[self.shape](*span, self.degree)
        if self.shape == "crystal_ball" and (size_of(self.given.get("alpha")) or 0) < 0:
            return HighCrystalBall(*span)
        if self.density is not None:
            return self._formula(self.density, span, observable)
        if isinstance(self.shape, str) and self.shape in PLAIN:
            return PLAIN[self.shape](*span)
        curve = tables.get(name, Curve(list(span), [1, 1]))
        points = np.array([curve.x, curve.density], float)
        if self.shape != "template":
            return custom.Table(*span, *points)
        errors = np.array(curve.errors or [0.0] * (len(curve.x) // 2))
        template = Template(*span, points[0], points[1], errors, curve.source)
        return Smeared(*span, template) if self.given.keys() & _TEMPLATE_MOVES else template

    @property
    def settings(self) -> dict[str, Any]:
        """What is `given`, and a template's `shift` or `smear` at 0 if only the other is."""
        is_moved = self.shape == "template" and self.given.keys() & _TEMPLATE_MOVES
        return dict.fromkeys(_TEMPLATE_MOVES if is_moved else (), 0.0) | self.given

    def _formula(self, text: str, span: tuple[float, float], observable: str) -> Shape:
        sizes = {
            name: size_of(given)
            for name, given in self.given.items()
            if name not in ("yield", "fraction")
        }

        def resolve(name: str) -> Expression:
            if name not in sizes and name.casefold() not in ("x", observable.casefold()):
                advice = f"Give it a value, as in `{name}: {{start: 1}}`."
                raise JobError(f'"{name}" is neither the observable nor a parameter. {advice}')
            return Column(name if name in sizes else "x")

        expression = parse(text, resolve)
        if unused := sizes.keys() - expression.columns:
            raise JobError(f'the formula does not use its parameter "{min(unused)}".')
        numbers = {
            name: size if isinstance(size, int | float) else 0.0 for name, size in sizes.items()
        }
        return custom.Formula(*span, Function(expression), numbers)


@dataclass(frozen=True)
class Piece:
    """A component, or a part of a sum."""

    name: str  # such as "signal.core"
    keys: tuple[str, ...]  # in the job, from `components` down
    component: Component
    observable: str
