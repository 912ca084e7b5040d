"""Some rows from across a catalog, from which `init` picks columns and ranges."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from catsieve.arrays import Bools, Floats
from catsieve.binding.binder import Binder
from catsieve.catalog.catalog import Catalog
from catsieve.errors import CatsieveError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Call, Column, Literal, Rows
from catsieve.expression.values import Values
from catsieve.spec.document import Document

_PIECES = 24
_COLUMNS = 300
_CELLS = 10_000_000  # read for one question


class Sample:
    """The start of a few evenly spread pieces, or all of a small catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._scope = Scope(catalog.columns)
        pieces = [piece for chunk in catalog.chunks for piece in chunk.pieces]
        self._pieces = [
            pieces[at] for at in np.unique(np.linspace(0, len(pieces) - 1, _PIECES, dtype=int))
        ]
        self.numbers = self._usable("iuf")
        self.conditions = self._usable("b")
        texts = (name for name in self._usable("U") if re.match("_?(ra|de)", name, re.I))
        self.angles = [name for name in texts if self._is_sexagesimal(name)]

    def _is_sexagesimal(self, name: str) -> bool:
        with suppress(CatsieveError):
            rows = next(self._batches([name]))
            return bool(rows[Call("sexagesimal", Column(name), Literal(1))].present().any())
        return False

    def _usable(self, kinds: str) -> list[str]:
        names = []
        binder = Binder(Document.of({}), self.catalog, {})
        for name in self.catalog.columns:
            with suppress(CatsieveError):
                binder.tried(Column(name), lambda values: values.require(kinds, "it"))
                if any(str(form.type) != "null" for form in self.catalog.fields(name).values()):
                    names.append(name)
        return names

    def named(self, *patterns: str, among: Iterable[str] | None = None) -> str | None:
        """Return the first column whose name matches, trying the patterns in order."""
        names = list(self.numbers if among is None else among)
        matches = (n for pattern in patterns for n in names if re.fullmatch(pattern, n, re.I))
        return next(matches, None)

    def _batches(self, columns: Collection[str]) -> Iterator[Rows]:
        share = _CELLS / len(self._pieces) / max(len(columns), 1)
        for piece in self._pieces:
            with closing(piece.batches(sorted(columns))) as batches:
                for rows in batches:
                    yield rows
                    if rows.start + rows.length - piece.start >= share:
                        break

    def values(self, text: str) -> Floats:
        """Return the finite values of an expression, where no column has a fill value."""
        expression = self._scope.parse(text)
        parts = [np.empty(0)]
        for rows in self._batches(expression.columns):
            columns = (rows[Column(name)] for name in expression.columns if name in self.numbers)
            is_fill = np.any([_is_fill(column) for column in columns], axis=0)
            parts.append(np.where(is_fill, np.nan, rows.floats(expression)))
        values = np.concatenate(parts)
        return values[np.isfinite(values)]

    def filled(self, names: Sequence[str]) -> dict[str, float]:
        """Return the share of rows that have a value, for each column of numbers."""
        names = names[:_COLUMNS]
        counts = np.zeros(len(names))
        total = 0
        for rows in self._batches(names):
            counts += [np.mean(rows[Column(name)].present()) * rows.length for name in names]
            total += rows.length
        return dict(zip(names, counts / max(total, 1), strict=True))


def _is_fill(column: Values) -> Bools:
    """Return which values are huge, or are nines such as -999 that lie far from the others."""
    x = np.atleast_1d(column.floats())
    size = np.abs(x)
    is_huge = (size >= 1e19) | (size >= 1e15) & (size > 1e6 * np.nanmin(size, initial=np.inf))
    is_nines = np.any([(size >= 10**n - 1.01) & (size <= 10**n) for n in range(2, 8)], axis=0)
    rest = size[~is_huge & ~is_nines & np.isfinite(size)]
    return is_huge | (is_nines & (size > 2 * rest.max(initial=0)) & bool(len(rest)))
