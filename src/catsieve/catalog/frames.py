"""The frames in which files say that their positions are.

A frame is astropy's name for it, and any equinox: "fk4 B1950". ICRS is the empty text. So is FK5 at
J2000, which archives also write for ICRS, and which is within 0.03 arcseconds of it.
"""

import re
from collections.abc import Mapping
from typing import Any

from catsieve.arrays import Floats

GALACTIC = "galactic"
_SYSTEMS = {"eq_fk4": "fk4", "eq_fk5": "fk5", "fk4-no-e": "fk4noeterms"}
_EQUINOXES = {"fk4": "B1950", "fk4noeterms": "B1950", "fk5": "J2000"}


def frame_of(system: object, equinox: object = None) -> str:
    """Return the frame that a file's own words mean. Either may be missing."""
    year = re.search(r"[0-9]{4}(\.[0-9]+)?", str(equinox or ""))
    name = str(system or "").strip().lower()
    name = _SYSTEMS.get(name, name) or (year and ("fk4" if float(year[0]) < 1984 else "fk5")) or ""
    if name not in _EQUINOXES:
        return "" if name == "icrs" else name
    usual = _EQUINOXES[name]
    frame = f"{name} {usual[0]}{float(year[0]):g}" if year else f"{name} {usual}"
    return "" if frame == "fk5 J2000" else frame


def saved_frames(header: Mapping[str, Any]) -> dict[str, str]:
    """Return the frames of the columns in which astropy saved a SkyCoord, given its header."""
    return {
        part["value"]["name"]: frame_of(
            saved["frame"], getattr(saved.get("equinox"), "value", None)
        )
        for saved in header.get("meta", {}).get("__serialized_columns__", {}).values()
        if "frame" in saved
        for part in saved.values()
        if isinstance(part, dict) and "name" in part.get("value", ())
    }


def by_name(column: str, stated: str) -> str:
    """Return a column's frame. One in its name, as in RAB1950, overrules the table's."""
    if old := re.fullmatch(r"_?(?:ra|dec?)[_.]?b?(18[0-9]{2}|19[0-7][05])", column, re.IGNORECASE):
        return f"fk4 B{old[1]}"
    if re.fullmatch(r"_?(l|b|lii|bii|g(al_?)?(l|b|lon|lat))(_?deg)?", column, re.IGNORECASE):
        return GALACTIC
    return "" if re.search("2000|icrs", column, re.IGNORECASE) and "fk" in stated else stated


def is_convertible(frame: str) -> bool:
    return frame.partition(" ")[0] in ("", GALACTIC, *_EQUINOXES)


def to_icrs(longitude: Floats, latitude: Floats, frame: str) -> tuple[Floats, Floats]:
    """Convert degrees. What is no position stays none."""
    import numpy as np
    from astropy.coordinates import SkyCoord

    name, _, equinox = frame.partition(" ")
    latitude = np.where(np.abs(latitude) <= 90, latitude, np.nan)
    with np.errstate(invalid="ignore"):
        attributes = {"equinox": equinox} if equinox else {}
        icrs = SkyCoord(longitude, latitude, unit="deg", frame=name, **attributes).icrs
    return icrs.ra.degree, icrs.dec.degree
