"""Some rows from across a catalog, from which `init` picks columns and ranges."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from catsieve.arrays import Floats
from catsieve.binding.binder import tried
from catsieve.catalog.catalog import Catalog
from catsieve.errors import CatsieveError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Column, Rows

_PIECES = 24
_COLUMNS = 300
_CELLS = 10_000_000  # read for one question


class Sample:
    """The start of a few evenly spread pieces, or all of a small catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._scope = catalog, Scope(catalog.columns)
        pieces = [piece for chunk in catalog.chunks for piece in chunk.pieces]
        self._pieces = [
            pieces[at] for at in np.unique(np.linspace(0, len(pieces) - 1, _PIECES, dtype=int))
        ]
        self.numbers = self._usable("iuf")
        self.conditions = self._usable("b")

    def _usable(self, kinds: str) -> list[str]:
        names = []
        for name in self.catalog.columns:
            with suppress(CatsieveError):
                tried(self.catalog, Column(name), lambda values: values.require(kinds, "it"))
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
        """Return the finite values of an expression."""
        expression = self._scope.parse(text)
        parts = [np.atleast_1d(r[expression].floats()) for r in self._batches(expression.columns)]
        values = np.concatenate([np.empty(0), *parts])
        return values[np.isfinite(values)]

    def filled(self, names: Sequence[str]) -> dict[str, float]:
        """Return the share of rows that have a value, for each column of numbers."""
        names = names[:_COLUMNS]
        counts, total = np.zeros(len(names)), 0
        for rows in self._batches(names):
            counts += [np.mean(rows[Column(name)].present()) * rows.length for name in names]
            total += rows.length
        return dict(zip(names, counts / max(total, 1), strict=True))
