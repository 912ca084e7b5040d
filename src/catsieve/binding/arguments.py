"""The arrays that a user passes to a result's methods."""

from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.catalog.formats.tables import unmasked
from catsieve.catalog.units import conflict, parse_unit
from catsieve.errors import JobError
from catsieve.expression.values import Values, from_arrow, masked


def values_of(given: Any) -> tuple[Values, tuple[int, ...]]:
    """Return any array-like as flat values, with its shape. Masks and NA become missing."""
    is_arrow = isinstance(given, pa.Array | pa.ChunkedArray)
    if not is_arrow and not hasattr(given, "to_numpy"):
        data, mask = unmasked(given)
        if data.dtype.kind in "biufU":
            return masked(data.ravel(), ~mask.ravel()), data.shape
        given = np.ma.masked_array(data, mask).ravel().tolist()
        shape = data.shape
    elif np.ndim(given) != 1 or hasattr(given, "dims"):
        return values_of(given.to_numpy())
    else:
        shape = (len(given),)
    try:
        array = given if is_arrow else pa.array(given, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise JobError(f"needs numbers or text: {error}") from error
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    return from_arrow(array), shape


def in_unit(given: Any, unit: str | None) -> Any:
    """Convert an astropy quantity or column to the unit of the stored values, if both have one."""
    stated: Any = getattr(given, "unit", None)
    if not (unit and hasattr(stated, "is_equivalent") and conflict(str(stated) or "1", unit)):
        return given
    if (wanted := parse_unit(unit)) is None or not stated.is_equivalent(wanted):
        raise JobError(f"the values are in {stated}, but the result's are in {unit}.")
    numbers = np.ma.masked_array(np.asarray(given, np.float64), np.ma.getmask(given))
    return numbers * stated.to(wanted)
