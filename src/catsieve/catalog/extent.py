"""A look at a catalog's values before any scan, which ends as soon as it has seen enough."""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from catsieve.arrays import Floats
from catsieve.catalog.catalog import Catalog
from catsieve.expression.tree import Expression, columns_of

_PIECES = 64


def extent(
    catalog: Catalog, expressions: Sequence[Expression], is_enough: Callable[[Floats], bool]
) -> tuple[int, Floats] | None:
    """Return the rows seen, and the least and greatest of each expression as rows of an array.

    Return None as soon as those are enough. Of a large catalog, only some pieces are read.
    """
    pieces = [piece for chunk in catalog.chunks for piece in chunk.pieces]
    seen = 0
    ends = np.tile([np.inf, -np.inf], (len(expressions), 1))
    spread = np.unique(np.linspace(0, len(pieces) - 1, _PIECES, dtype=int))
    # From the end, since a catalog in order of position starts at small values.
    for at in spread[::-1] if any(kind != "null" for kind in _types(catalog, expressions)) else ():
        with closing(pieces[at].batches(columns_of(expressions))) as batches:
            for rows in batches:
                values = np.array([rows.floats(expression) for expression in expressions])
                values = values[:, np.isfinite(values).all(axis=0)]
                ends[:, 0] = np.minimum(ends[:, 0], values.min(axis=1, initial=np.inf))
                ends[:, 1] = np.maximum(ends[:, 1], values.max(axis=1, initial=-np.inf))
                seen += values.shape[1]
                if seen and is_enough(ends):
                    return None
    return (seen, ends) if seen else None


def _types(catalog: Catalog, expressions: Sequence[Expression]) -> list[str]:
    """Return the types of their columns. A table in memory has none until it is copied."""
    return [
        str(form.type) for name in columns_of(expressions) for form in catalog.fields(name).values()
    ]
