"""Turning a job's text into expressions that are known to work on every file."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from catsieve.catalog.catalog import Catalog
from catsieve.errors import JobError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Expression, Rows
from catsieve.expression.values import Values
from catsieve.job.document import Document
from catsieve.passes.table import Kept, column_of

Keys = tuple[str | int, ...]
Check = Callable[[Values], object]


def condition(values: Values) -> None:
    values.require("b", "this")


def number(values: Values) -> None:
    values.require("iuf", "this")


def columns_of(expressions: Iterable[Expression | None]) -> list[str]:
    return sorted({name for one in expressions if one for name in one.columns})


class Binder:
    def __init__(self, document: Document, catalog: Catalog, columns: dict[str, str]) -> None:
        self.document, self.catalog = document, catalog
        self.scope = Scope(catalog.columns)
        for name, text in columns.items():
            self.scope.define(name, self.expression(text, ("columns", name)))

    def expression(self, text: str, keys: Keys, check: Check | None = None) -> Expression:
        with self.document.at(*keys):
            return self._tried(self.scope.parse(text), check)

    def column(self, name: str, keys: Keys, check: Check) -> Expression:
        with self.document.at(*keys):
            return self._tried(self.scope.resolve(name), check)

    def _tried(self, expression: Expression, check: Check | None) -> Expression:
        for rows in self.catalog.blanks(expression.columns):
            try:
                if check:
                    check(rows[expression])
                else:
                    column_of(expression, rows)
            except JobError as error:
                raise JobError(f"{error}{_types(rows)}") from error
        return expression

    def kept(self, names: Sequence[str], keys: Keys, taken: Sequence[str]) -> dict[str, Kept]:
        """Return the columns to copy, each in one type that holds it from every file."""
        kept = {}
        for index, name in enumerate(names):
            with self.document.at(*keys, index):
                if name in taken:
                    raise JobError(f'the output has its own "{name}". Rename it under `columns`.')
                expression = self.scope.resolve(name)
                types = {
                    rows.file: column_of(expression, rows).type
                    for rows in self.catalog.blanks(expression.columns)
                }
                kept[name] = Kept(expression, _common_type(name, types))
        return kept


def _types(rows: Rows) -> str:
    types = [f'"{name}" is {array.type}' for name, array in sorted(rows.arrays.items())]
    return f" In {rows.file}, {', '.join(types)}." if types else ""


def _common_type(name: str, types: dict[str, pa.DataType]) -> pa.DataType:
    # A dictionary's codes are each file's own, so its values are copied.
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types.values()]
    try:
        schemas = [pa.schema([(name, kind)]) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException as error:
        forms = {str(kind): file for file, kind in types.items()}
        listed = " and ".join(f"{kind} in {file}" for kind, file in forms.items())
        raise JobError(f'"{name}" cannot be one column: it is {listed}.') from error
