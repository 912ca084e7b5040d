"""An axis as a job writes it: of a selection's grid, or of a histogram."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field, JsonValue, PlainSerializer, PlainValidator

from catsieve.cube.axes import MAX_BINS, Axis, Bins, Categories, decimal, even_edges, steps_in
from catsieve.spec.base import STORED, Edge, Positive, Range, Section, Whole, problem

# JSON has no infinite numbers, and the text "inf" is a category of its own.
_INFINITIES = {math.inf: {"number": "inf"}, -math.inf: {"number": "-inf"}}


def _read_category(value: Any) -> bool | float | str:
    if value in _INFINITIES.values():
        return float(value["number"])
    if not isinstance(value, bool | int | float | str) or value != value:
        raise problem(f"a category is a number, text, true or false, but got {value}.")
    return value


def _write_category(value: Any) -> Any:
    return _INFINITIES.get(value, value)


Category = Annotated[Any, PlainValidator(_read_category), PlainSerializer(_write_category)]


class AxisSection(Section):
    range: Range | None = None
    step: Positive | None = None
    bins: Annotated[Whole, Field(ge=1, le=MAX_BINS)] | None = None
    edges: tuple[Edge, ...] | None = None
    values: tuple[Category, ...] | None = None

    def check(self) -> None:
        given = {key for key, value in self if value is not None}
        if given not in ({"range", "step"}, {"range", "bins"}, {"edges"}, {"values"}):
            raise problem("an axis is {range, step}, {range, bins}, {edges} or {values}.")
        if self.range and self.step:
            _check_step(self.range, self.step)
        if self.edges is not None and (
            len(self.edges) < 2 or any(low >= high for low, high in pairwise(self.edges))
        ):
            raise problem(f"needs two or more rising numbers, but got {list(self.edges)}.", "edges")
        if self.values is not None:
            if len({isinstance(value, str) for value in self.values}) != 1:
                raise problem("needs a list that is all text or all numbers.", "values")
            if len(set(self.values)) < len(self.values):
                raise problem("lists a category twice.", "values")

    @property
    def size(self) -> int:
        """The number of its bins, which takes no time however many they are."""
        if self.range:
            return int(steps_in(*self.range, self.step)) if self.step else self.bins or 1
        return len(self.values) if self.values else len(self.edges or ()) - 1

    def build(self, name: str) -> Axis:
        if self.values:
            return Categories(name, self.values)
        return Bins(name, even_edges(*self.range, self.size) if self.range else self.edges or ())


def as_in_a_job(axis: Axis) -> dict[str, JsonValue]:
    if isinstance(axis, Bins):
        return {"edges": [str(edge) if math.isinf(edge) else edge for edge in axis.edges]}
    return AxisSection(values=axis.values).model_dump(mode="json", exclude_none=True)


def axes_from(stored: Mapping[str, Any]) -> tuple[Axis, ...]:
    """Return the axes that a record holds as a job would, by name."""
    return tuple(
        AxisSection.model_validate(axis, context=STORED).build(name)
        for name, axis in stored.items()
    )


def _check_step(span: tuple[float, float], step: float) -> None:
    steps = steps_in(*span, step)
    if steps > MAX_BINS:
        raise problem(f"the step gives more than the limit of {MAX_BINS:,} bins.", "step")
    if steps.denominator != 1:
        end = float(decimal(span[0]) + decimal(step) * math.ceil(steps))
        raise problem(
            f"the step {step} does not divide the range {list(span)}. "
            f"End the range at {end}, or give `bins`.",
            "step",
        )
