"""The elements and the lengths of columns that hold an array in each row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from catsieve.errors import JobError
from catsieve.expression.candidates import ByCandidate
from catsieve.expression.tree import Expression, Rows, TableColumn
from catsieve.expression.values import NULL, Values, from_arrow

Step = Expression | str  # an index from 0, or the name of a struct's field


class Within(Expression):
    """What some steps into a column lead to, such as `x[0]` or `jets[1].pt`, or its length."""

    def __init__(self, column: TableColumn, steps: Sequence[Step], *, length: bool = False) -> None:
        self._column = column
        self._steps = steps
        self._length = length
        indices = [step for step in steps if isinstance(step, Expression)]
        self.arguments = (column, *indices)
        self.columns = column.columns.union(*(index.columns for index in indices))
        path = (step if isinstance(step, str) else step.signature for step in steps)
        self.signature = f"{column.signature}{list(path)}{'length' * length}"

    @classmethod
    def of(cls, outer: Expression, *steps: Step, length: bool = False) -> Expression:
        if isinstance(outer, ByCandidate):
            return ByCandidate([cls.of(option, *steps, length=length) for option in outer.options])
        if isinstance(outer, Within) and not outer._length:
            return cls(outer._column, [*outer._steps, *steps], length=length)
        if not isinstance(outer, TableColumn):
            raise JobError("only a stored column has elements and a length.")
        return cls(outer, steps, length=length)

    def evaluate(self, rows: Rows) -> Values:
        if rows.parent is not None:
            return rows.parent.value(self).take(rows.picked)
        array = self._column.stored(rows)
        if isinstance(array, Values) or pa.types.is_null(array.type):  # not read, or not yet typed
            return NULL
        for step in self._steps:
            array = (
                self._field(array, step)
                if isinstance(step, str)
                else self._element(array, rows[step])
            )
        return from_arrow(self._lengths(array) if self._length else array)

    def _lengths(self, array: pa.Array) -> pa.Array:
        import pyarrow.compute as pc

        if not hasattr(array.type, "value_field") or array.type == pa.large_list(pa.null()):
            raise JobError(f'"{self._column.name}" holds no array that could be read there.')
        return pc.list_value_length(array)

    def _element(self, array: pa.Array, index: Values) -> pa.Array:
        """Return each row's element, which is missing where its array is too short."""
        lengths = np.asarray(self._lengths(array).fill_null(0), np.int64)
        places = index.require("iu", "an index").floats()
        is_there = (places >= 0) & (places < lengths)
        flat = np.cumsum(lengths) - lengths + np.where(is_there, places, 0).astype(np.int64)
        return array.flatten().take(pa.array(flat, mask=~is_there))

    def _field(self, array: pa.Array, name: str) -> pa.Array:
        if not pa.types.is_struct(array.type) or (at := array.type.get_field_index(name)) < 0:
            raise JobError(f'the elements of "{self._column.name}" have no field "{name}".')
        return array.flatten()[at]
