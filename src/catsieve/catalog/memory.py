"""Tables that are already in Python. A run copies the columns that it needs to Parquet."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.catalog.files import File, reading
from catsieve.catalog.formats.tables import astropy_array
from catsieve.catalog.source import Source, field
from catsieve.errors import JobError

NAME = "the table in memory"
_GROUP_ROWS = 500_000


def _is(table: Any, module: str, name: str) -> bool:
    return isinstance(table, getattr(sys.modules.get(module), name, ()))


def is_partitioned(table: Any) -> bool:
    return _is(table, "dask.dataframe", "DataFrame")


def without_wrapper(table: Any) -> Any:
    """Return an LSDB catalog as its Dask DataFrame, and any other table as it is."""
    return table.to_dask_dataframe() if hasattr(table, "hc_structure") else table


def _blank(frame: Any) -> Any:
    """Return a pandas DataFrame with the names of a Dask one's columns and index, and no rows."""
    import pandas as pd

    return pd.DataFrame(columns=frame.columns, index=pd.Index([], name=frame.index.name))


def _columns(table: Any) -> dict[str, Any]:
    """Return a table's columns by name, each in its own library's form."""
    if _is(table, "pandas", "DataFrame") or is_partitioned(table):
        frame = _blank(table) if is_partitioned(table) else table
        if frame.columns.has_duplicates:
            raise JobError(f"{NAME} has two columns of one name.")
        index = {name: frame.index.get_level_values(name) for name in frame.index.names if name}
        return {str(name): column for name, column in (index | dict(frame.items())).items()}
    if _is(table, "astropy.table", "Table"):
        columns: dict[str, Any] = {}
        for name, column in table.columns.items():
            if _is(column, "astropy.coordinates", "SkyCoord"):
                columns |= {f"{name}.ra": column.icrs.ra, f"{name}.dec": column.icrs.dec}
            else:
                columns[name] = column
        return columns
    if isinstance(table, np.ndarray) and table.dtype.names:
        return {name: table[name] for name in table.dtype.names}
    if isinstance(table, dict):
        return table
    if hasattr(table, "__arrow_c_stream__"):
        arrow = pa.table(table)
        while any(pa.types.is_struct(kind) for kind in arrow.schema.types):
            arrow = arrow.flatten()
        return {column.name: (column, arrow[at]) for at, column in enumerate(arrow.schema)}
    raise JobError(
        "`catalog` takes a path, a pandas, Arrow or astropy table, or a Dask DataFrame, "
        f"but got {type(table).__name__}."
    )


def outline(table: Any) -> Source:
    """Return the table's names with no types, which is enough to tell what a job needs of it."""
    schema = pa.schema([field(name, pa.null()) for name in _columns(table)])
    return Source(File(NAME, 0, 0), schema, 1, counted=False)


def write(table: Any, names: Sequence[str], path: Path) -> None:
    """Write the named columns of a table, or of one partition of a Dask DataFrame."""
    columns = _columns(table)
    fields = []
    arrays = []
    # With no column at all, the number of rows would be lost.
    for name in names or list(columns)[:1]:
        with reading(f'the column "{name}" of {NAME}'):
            column = columns[name]
            if isinstance(column, tuple) and isinstance(column[0], pa.Field):
                described, array = column
            else:
                array = (
                    astropy_array(column) if isinstance(column, np.ndarray) else pa.array(column)
                )
                described = field(name, array.type, getattr(column, "unit", None))
        fields.append(described)
        arrays.append(array)
    with reading(NAME):
        arrow = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
    pq.write_table(arrow, path, _GROUP_ROWS, compression="none", use_dictionary=False)
