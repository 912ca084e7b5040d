"""A column's values in NumPy, with one meaning of "missing", and the way to and from Arrow."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from catsieve.arrays import Bools, Ints
from catsieve.errors import DataError, JobError

_SHORT_TEXT = 40  # characters
_KINDS = {"b": "true or false", "i": "an integer", "u": "an integer", "f": "a float", "U": "text"}


@dataclass(frozen=True, slots=True)
class Values:
    """Numbers, booleans or text, some of which may be missing.

    `data` is an array, a Python scalar for a literal, or None for a NULL of no type. NumPy gives
    a Python scalar the precision of the array it meets, which is how float32 3.4 equals 3.4.
    A missing float is NaN; other types mark it in `valid`, where None means all present.
    """

    data: Any
    valid: Bools | None = None

    @property
    def kind(self) -> str:
        """NumPy's letter for the type: b, i, u, f or U; "null" for a NULL of no type."""
        kind = "null" if self.data is None else np.asarray(self.data).dtype.kind
        return "U" if kind == "T" else kind  # text of varying width

    def present(self) -> Any:
        """Return which rows have a value, as an array or one boolean for all."""
        if self.data is None:
            return np.False_
        if self.kind == "f":
            return np.equal(self.data, self.data)
        return np.True_ if self.valid is None else self.valid

    def true(self) -> Any:
        """Return which rows of a condition hold. A missing condition does not."""
        if self.data is None:
            return np.False_
        return self.data if self.valid is None else self.data & self.valid

    def floats(self) -> Any:
        """Return the numbers as float64, with NaN for missing."""
        data = np.asarray(np.nan if self.data is None else self.data, dtype=np.float64)
        return data if self.valid is None else np.where(self.valid, data, np.nan)

    def take(self, rows: Ints) -> "Values":
        return Values(
            None if self.data is None else self.data[rows],
            None if self.valid is None else self.valid[rows],
        )

    @classmethod
    def joined(cls, parts: Sequence["Values"]) -> "Values":
        """Return arrays of one type, end to end."""
        if parts[0].data is None:
            return parts[0]
        data = np.concatenate([part.data for part in parts])
        if all(part.valid is None for part in parts):
            return cls(data)
        return cls(data, np.concatenate([np.broadcast_to(p.present(), len(p.data)) for p in parts]))

    def spread(self, length: int) -> "Values":
        """Return one value for each of `length` rows, as a constant needs."""
        if self.data is None or np.ndim(self.data):
            return self
        valid = None if self.valid is None else np.full(length, self.valid)
        return Values(np.full(length, self.data), valid)

    def require(self, kinds: str, user: str) -> "Values":
        """Return the values, or refuse them on behalf of `user` if they are of another kind."""
        if self.data is None or self.kind in kinds:
            return self
        wanted = {"b": "a condition", "iu": "integers", "U": "text"}.get(kinds, "numbers")
        advice = " Compare it with something, as in `x != 0`." if kinds == "b" else ""
        raise JobError(f"{user} needs {wanted}, but got {_KINDS[self.kind]}.{advice}")


NULL = Values(None)

DTYPES = {
    pa.from_numpy_dtype(code).id: np.dtype(code)
    for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
}
# For each byte of a validity bitmap, eight integers: all ones where the value is null.
_ONES = {
    size: (np.arange(256)[:, None] >> np.arange(8) & 1).astype(f"i{size}") - 1 for size in (2, 4, 8)
}


def _bits(array: pa.Array, buffer: pa.Buffer) -> Bools:
    bits = np.frombuffer(buffer, np.uint8)
    bits = np.unpackbits(bits, count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)


def from_arrow(array: pa.Array) -> Values:
    """Return an Arrow column's values.

    The buffers are read directly: `to_numpy` sends nullable integers through float64, and turns
    a dictionary's nulls into a category.
    """
    kind = array.type
    if kind.id in DTYPES:
        return _primitive(array)
    if pa.types.is_null(kind):
        return NULL
    if pa.types.is_dictionary(kind):
        codes = from_arrow(array.indices)
        if len(array.dictionary) == 0:
            return from_arrow(pa.nulls(len(array), kind.value_type))
        words = _words(array.dictionary)
        picked = words.take(np.where(codes.present(), codes.data, 0))
        return masked(picked.data, picked.present() & codes.present())
    if getattr(kind, "extension_name", "") == "arrow.uuid":
        return from_arrow(pa.array([uuid and str(uuid) for uuid in array.to_pylist()], pa.string()))
    if isinstance(kind, pa.BaseExtensionType):
        return from_arrow(array.storage)
    if pa.types.is_decimal(kind):
        # Through text, since Arrow's own cast misses the nearest float.
        digits = array.cast(pa.string())
        for wide_enough in [pa.float64()] if kind.scale else [pa.int64(), pa.uint64()]:
            with suppress(pa.ArrowInvalid):
                return from_arrow(digits.cast(wide_enough))
        raise DataError("a decimal column has whole numbers that do not fit in 64 bits.")
    if _is_text(kind):
        if array.null_count == len(array):
            return Values(np.full(len(array), ""), np.zeros(len(array), np.bool_))
        return from_arrow(array.cast(pa.large_binary()).dictionary_encode())
    held = (
        "a list in each row. Take an element, as in `x[0]`"
        if kind.num_fields
        else f"values of type {kind}"
    )
    raise JobError(f"an expression needs a number or text in each row, but got {held}.")


def _primitive(array: pa.Array) -> Values:
    kind = array.type
    validity, buffer = array.buffers()
    buffer = buffer or pa.py_buffer(b"")
    dtype = DTYPES[kind.id]
    first = array.offset
    if dtype.kind == "b":
        data = _bits(array, buffer)
    else:
        data = np.frombuffer(buffer, dtype, len(array), first * dtype.itemsize)
    if not array.null_count:
        return Values(data)
    if dtype.kind != "f":
        return Values(data, _bits(array, validity))
    # A float of all ones is NaN. Unlike `np.where`, this has no branch to mispredict.
    octets = np.frombuffer(validity, np.uint8)[first // 8 : (first + len(data) + 7) // 8]
    ones = _ONES[dtype.itemsize].take(octets, axis=0).ravel()[first % 8 :][: len(data)]
    ones |= data.view(ones.dtype)
    return Values(ones.view(dtype))


def _is_text(kind: pa.DataType) -> bool:
    return kind.num_fields == 0 and any(word in str(kind) for word in ("string", "binary"))


def _words(dictionary: pa.Array) -> Values:
    if not _is_text(dictionary.type):
        return from_arrow(dictionary)
    stored = dictionary.cast(pa.large_binary()).to_pylist()
    words = [word.decode(errors="backslashreplace") if word else "" for word in stored]
    # Text of one width is quicker, but every row then costs as much as the longest.
    is_short = max(map(len, words)) <= _SHORT_TEXT
    data = np.array(words, np.str_ if is_short else np.dtypes.StringDType())
    return masked(data, [word is not None for word in stored])


def masked(data: Any, valid: Any) -> Values:
    """Return `data` with the rows that are not `valid` missing."""
    if np.all(valid):
        return Values(data)
    data, valid = np.broadcast_arrays(data, valid)
    return Values(np.where(valid, data, np.nan)) if data.dtype.kind == "f" else Values(data, valid)


def to_arrow(values: Values, length: int) -> pa.Array:
    """Return `length` values as an Arrow column, with nulls for missing."""
    if values.data is None:
        return pa.nulls(length)
    values = values.spread(length)
    present = values.present()
    if values.kind in "bU":
        data = values.data.astype(object) if values.data.dtype.kind == "T" else values.data
        return pa.array(
            data, pa.string() if values.kind == "U" else None, ~np.broadcast_to(present, length)
        )
    # `pa.array` would import pandas in every worker.
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values.data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.data.dtype), length, buffers)
