"""Turning a job's text into expressions that are known to work on every file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from catsieve.binding.traps import refuse_traps
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.source import UNREADABLE, fact, field
from catsieve.catalog.units import conflict
from catsieve.errors import JobError
from catsieve.expression.scope import Scope
from catsieve.expression.tree import Column, Expression, Rows, columns_of
from catsieve.expression.values import Values
from catsieve.spec.base import Keys
from catsieve.spec.document import Document
from catsieve.spec.read import ReadSection
from catsieve.storage.parts import Kept, column_of

Check = Callable[[Values], object]


def condition(values: Values) -> None:
    values.require("b", "this")


def number(values: Values) -> None:
    values.require("iuf", "this")


def tried(catalog: Catalog, expression: Expression, check: Check | None) -> Expression:
    """Return the expression, once it has worked on the types of every file."""
    for name in expression.columns:
        catalog.unit(name)
    for rows in catalog.blanks(expression.columns):
        try:
            if check:
                check(rows[expression])
            else:
                column_of(expression, rows)
        except JobError as error:
            raise JobError(f"{error}{_types(catalog, rows)}") from error
        refuse_traps(catalog, expression, rows)
    return expression


def _types(catalog: Catalog, rows: Rows) -> str:
    forms = {name: catalog.fields(name)[rows.file] for name in sorted(rows.arrays)}
    types = [
        f'"{name}" is {form.type}. {fact(form, "note")}'.strip() for name, form in forms.items()
    ]
    return f" In {rows.file}, {' '.join(types)}" if types else ""


class Binder:
    """Binds the expressions of a job to one catalog. Each error names the key that it is about."""

    def __init__(self, document: Document, catalog: Catalog, columns: Mapping[str, str]) -> None:
        self.document, self.catalog = document, catalog
        self.scope = Scope(catalog.columns, catalog.sources[0].hint)
        self.defined: list[str] = []
        self.define(columns)

    def define(self, columns: Mapping[str, str]) -> None:
        self.defined += columns
        for name, text in columns.items():
            self.scope.define(name, self.expression(text, ("columns", name)))

    def define_if_possible(self, columns: Mapping[str, str]) -> None:
        """Define a job's columns on another catalog, which need not have them all."""
        for name, text in columns.items():
            try:
                self.scope.define(name, tried(self.catalog, self.scope.parse(text), None))
                self.defined.append(name)
            except JobError as error:
                self.scope.spoil(name, error)

    def weight(self, text: str | None, keys: Keys) -> Expression | None:
        return None if text is None else self.expression(text, keys, number)

    def where(self, text: str | None, keys: Keys) -> Expression | None:
        return None if text is None else self.expression(text, keys, condition)

    def refuse_other_units(self, other: "Binder", columns: Iterable[str]) -> None:
        for name in sorted(columns):
            ours, theirs = self.catalog.unit(name), other.catalog.unit(name)
            if conflict(ours, theirs):
                raise JobError(f'"{name}" is in {theirs} here, but in {ours} in the catalog.')

    def find(self, patterns: Sequence[str], read: ReadSection | None, keys: Keys) -> Catalog:
        """Return another catalog that the job names."""
        with self.document.at(*keys):
            return Catalog.find(patterns, self.document.folder, read)

    def on(self, catalog: Catalog, columns: Mapping[str, str]) -> "Binder":
        """Return a binder for another catalog, which inherits the job's `columns`."""
        other = Binder(self.document, catalog, {})
        other.define_if_possible(columns)
        return other

    def knows(self, text: str) -> bool:
        try:
            return bool(self.scope.parse(text))
        except JobError:
            return False

    def expression(self, text: str, keys: Keys, check: Check | None = None) -> Expression:
        with self.document.at(*keys):
            return tried(self.catalog, self.scope.parse(text), check)

    def column(self, name: str, keys: Keys, check: Check) -> Expression:
        with self.document.at(*keys):
            return tried(self.catalog, self.scope.resolve(name), check)

    def unit(self, expression: Expression) -> str:
        """Return the unit of an expression that is just a column."""
        return self.catalog.unit(expression.name) if isinstance(expression, Column) else ""

    def _facts(self, column: str) -> dict[str, str]:
        """Return what a copy of a column must remember, lest it be misread."""
        padded = min(self.catalog.stated(column, "padded"), default="")
        facts = {"odd": self.catalog.unclear(column), "padded": padded}
        has_frame = self.catalog.stated(column, "frame")
        return facts | {"frame": self.catalog.frame(column) if has_frame else ""}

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
                if UNREADABLE in types.values():
                    raise JobError(f'"{name}" has a type that catsieve cannot read.')
                facts = self._facts(expression.name) if isinstance(expression, Column) else {}
                described = field(name, _common_type(name, types), self.unit(expression), **facts)
                kept[name] = Kept(expression, described)
        return kept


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


def side_columns(catalog: Catalog, names: Sequence[str], check: Check) -> list[Expression]:
    """Return the columns of a file other than the job's catalog, such as a list of ids."""
    scope = Scope(catalog.columns, catalog.sources[0].hint)
    try:
        columns = [scope.resolve(name) for name in names]
    except JobError as error:
        raise JobError(f"{catalog.sources[0].file.name}: {error}") from error
    return [tried(catalog, column, check) for column in columns]


def refuse_padded(catalog: Catalog, ids: Expression) -> None:
    for name in ids.columns:
        for why, file in catalog.stated(name, "padded").items():
            raise JobError(
                f'"{name}" in {file} cannot serve as ids: {why}, so 007 may not be 7. Set '
                f"`read: {{text: [{name}]}}` for both tables, or remove the zeros."
            )


def read_columns(catalog: Catalog, columns: Sequence[Expression]) -> Iterator[list[Values]]:
    for chunk in catalog.chunks:
        for rows in chunk.batches(columns_of(columns)):
            yield [rows[column] for column in columns]
