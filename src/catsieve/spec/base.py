"""What every section of a job shares: strict keys, and the types of its values."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from catsieve.errors import suggestion

Keys = tuple[str | int, ...]  # the way to a value in a job, such as ("selection", "axes", "g")

# The context in which a stored result's job is read. That job has run, so the rules for input do
# not apply to it: a rule that a later release adds must not lock its users out of their results.
STORED = {"stored": True}


def is_input(info: ValidationInfo) -> bool:
    return info.context != STORED


def problem(message: str, *below: str | int) -> PydanticCustomError:
    """Return the error for a validator to raise, about the key `below` it if one is given."""
    return PydanticCustomError("job", "{message}", {"message": message, "below": below})


def refuse_unknown(keys: Iterable[str], valid: list[str], what: str = "key") -> None:
    for key in keys:
        if key not in valid:
            comma = (
                "Write numbers with a decimal point and no commas. " if key[:1].isdigit() else ""
            )
            raise problem(f'unknown {what} "{key}". {comma}{suggestion(key, valid)}', key)


def _edge(value: Any) -> float:
    """Accept an infinite number too. An integer stays one, since it may not fit in a float."""
    value = (
        {"inf": math.inf, "-inf": -math.inf}.get(value, value) if isinstance(value, str) else value
    )
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise problem(
            f"needs a number, but got {'nothing' if value is None else repr(value)}. "
            "Write it like 1000.5, with no quotes, commas or unit."
        )
    return value


def _number(value: Any) -> float:
    if not abs(_edge(value)) < 1e300:
        raise problem(f"needs a finite number, but got {value}.")
    return value


def _positive(value: float) -> float:
    if value <= 0:
        raise problem(f"needs a number above 0, but got {value}.")
    return value


def _whole(value: Any) -> int:
    if _number(value) != int(value):
        raise problem(f"needs a whole number, but got {value}.")
    return int(value)


def _pair(value: Any) -> Any:
    if not isinstance(value, list) or len(value) != 2:
        raise problem(f"needs two numbers, as in [0.5, 20], but got {value}.")
    return value


def _increasing(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise problem(f"needs the lower number first, but got {list(pair)}.")
    return pair


def _sql(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return str(value)
    if not isinstance(value, str):
        raise problem(f"needs an expression, but got {'nothing' if value is None else value}.")
    return value


def _name(value: str) -> str:
    if not re.fullmatch(r"\w+", value):
        raise problem(f'"{value}" becomes part of column names: use letters, digits and _ only.')
    return value


LEAST_DEGREES = 1e-10  # below which a position's own rounding would matter


def is_number_with_unit(text: str) -> bool:
    """Say whether a text is meant as a quantity, and not as an expression."""
    return bool(re.fullmatch(r"\s*[-+]?[0-9.]+(e[-+]?[0-9]+)?\s*[^-+*/]*", text, re.IGNORECASE))


def degrees_in(angle: str) -> float:
    """Return the degrees in a text such as "1 arcsec"."""
    from astropy.units import Quantity

    try:
        degrees = float(Quantity(angle).to_value("deg"))
    except (TypeError, ValueError):
        raise problem(
            f'needs an angle with its unit, such as "1 arcsec", but got {angle}.'
        ) from None
    if not LEAST_DEGREES <= degrees <= 180:
        raise problem(f"needs an angle above 0, from 1e-10 and up to 180 deg, but got {angle}.")
    return degrees


def _angle(value: Any) -> str:
    degrees_in(str(value))
    return str(value)


def by_type(kind: Any, tag: str, *, otherwise: str) -> Discriminator:
    """Choose between two forms of a key, so that an error speaks only of the one that was meant."""

    def form(given: Any) -> str:
        return tag if isinstance(given, kind) else otherwise

    return Discriminator(form)


def lowered(value: Any) -> Any:
    """Let a keyword be written in any letter case."""
    return value.lower() if isinstance(value, str) else value


def listed(value: Any) -> Any:
    """Let one item stand for a list of one."""
    return [value] if isinstance(value, str) else value


Edge = Annotated[float, PlainValidator(_edge, float | Literal["inf", "-inf"])]
Number = Annotated[float, PlainValidator(_number, float)]
Positive = Annotated[Number, AfterValidator(_positive)]
Whole = Annotated[int, BeforeValidator(_whole)]
Range = Annotated[tuple[Number, Number], BeforeValidator(_pair), AfterValidator(_increasing)]
Sql = Annotated[str, PlainValidator(_sql, str | bool | float)]
Angle = Annotated[str, PlainValidator(_angle, str)]
Name = Annotated[str, AfterValidator(_name)]
Texts = Annotated[tuple[str, ...], BeforeValidator(listed, str | list[str])]


class Section(BaseModel):
    """A mapping in a YAML file, whose keys are the fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            keys = ", ".join(cls.model_fields)
            got = "nothing" if given is None else repr(given)
            raise problem(f"needs `key: value` entries ({keys}), but got {got}.")
        if cls.model_config["extra"] == "forbid":
            refuse_unknown(given, [key.alias or name for name, key in cls.model_fields.items()])
        return given

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if is_input(info):
            self.check()
        return self

    def check(self) -> None:
        """Raise a `problem` if the section's values do not fit together."""
