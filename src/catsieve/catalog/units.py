"""Units as files spell them."""

import re
from typing import Any

_SPELLINGS = {"degrees": "deg", "degree": "deg", "°": "deg", "radians": "rad", "radian": "rad"}
_HOURS = ("h", "hr", "hour", "hours")


def _plain(text: str) -> str:
    text = re.sub(r"^\w+\[(.*)\]$", r"\1", text)  # the Gaia Archive wrote Angle[deg]
    return _SPELLINGS.get(text.lower(), text.lower() if text.lower() in ("deg", "rad") else text)


def parse_unit(text: str) -> Any:
    """Return an astropy unit, or None if the text is not one."""
    import warnings

    from astropy import units

    with warnings.catch_warnings(action="ignore"):
        unit = units.Unit(_plain(text), parse_strict="silent")
    return None if isinstance(unit, units.UnrecognizedUnit) else unit


def conflict(first: str | None, second: str | None) -> bool:
    """Say whether two units are both stated, and are not the same."""
    if not first or not second or _plain(first) == _plain(second):
        return False
    return (unit := parse_unit(first)) is None or unit != parse_unit(second)


def degrees_per(text: str) -> float | None:
    """Return the degrees in a unit of angle, or None if it is not one. No unit means degrees."""
    if _plain(text) in ("", "deg"):
        return 1.0
    if text.lower() in _HOURS:
        return 15.0
    unit = parse_unit(text)
    return float(unit.to("deg")) if unit is not None and unit.is_equivalent("deg") else None
