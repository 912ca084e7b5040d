"""Angles that are written as text, such as 05:34:31.94 or -00 30 00."""

import numpy as np
import pyarrow as pa

from catsieve.errors import DataError
from catsieve.expression.values import Values, from_arrow, to_arrow

# astropy's parser reads the same forms, but one at a time, which is too slow for a catalog.
_PATTERN = (
    r"^\s*(?P<sign>[-+−]?)\s*(?P<whole>[0-9]{1,3})(?P<mark>[:hd° ])\s*"
    r"(?P<minutes>[0-5]?[0-9](?:\.[0-9]*)?)[:m'′ ]?\s*"
    r"(?P<seconds>(?:[0-5]?[0-9]|60)(?:\.[0-9]*)?|)[s\"″]?\s*$"
)


def sexagesimal(text: Values, unmarked: Values) -> Values:
    """Return degrees. `unmarked` is the degrees in the first number's unit, if no letter says."""
    import pyarrow.compute as pc

    cells = to_arrow(text, len(text.data))
    parts = pc.extract_regex(cells, _PATTERN)
    unread = pc.and_(parts.is_null(), pc.not_equal(cells, "")).fill_null(False)
    if len(odd := cells.filter(unread)):
        raise DataError(
            f'"{odd[0]}" is no position. Write degrees as numbers, or text like 05:34:31.9.'
        )
    sign, whole, mark, minutes, seconds = parts.flatten()
    numbers = (pc.binary_join_element_wise("0", part, "") for part in (whole, minutes, seconds))
    first, second, third = (from_arrow(part.cast(pa.float64())).data for part in numbers)
    marks = np.asarray(mark.fill_null(""), str)
    factor = np.select([marks == "h", np.isin(marks, ["d", "°"])], [15, 1], unmarked.data)
    if np.any((factor == 15) & (first >= 24)):
        raise DataError("a right ascension is past 24 hours. For degrees, set `sky.unit: deg`.")
    is_negative = np.isin(np.asarray(sign.fill_null(""), str), ["-", "−"])
    return Values(np.where(is_negative, -factor, factor) * (first + second / 60 + third / 3600))
