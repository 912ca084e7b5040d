"""Turning a job's text into expressions that are known to work on every file."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa

from catsieve.arrays import Floats
from catsieve.binding.columns import ColumnSource
from catsieve.binding.sky_functions import in_degrees
from catsieve.binding.traps import refuse_traps
from catsieve.catalog.catalog import Catalog
from catsieve.catalog.extent import extent
from catsieve.catalog.source import UNREADABLE, fact, field
from catsieve.catalog.units import conflict
from catsieve.errors import JobError, quoted
from catsieve.expression.candidates import ByCandidate
from catsieve.expression.lists import Within
from catsieve.expression.scope import Absent, Scope
from catsieve.expression.tree import (
    Column,
    Expression,
    Rows,
    columns_of,
    is_made_of,
    terms_of,
    walk,
)
from catsieve.expression.values import Values
from catsieve.spec.base import Keys
from catsieve.spec.document import Document
from catsieve.spec.read import ReadSection
from catsieve.storage.parts import Kept, column_of

PIXEL_OF_MAP = "pixel of a map"  # the call within a map's column, whose angles it converts

Check = Callable[[Values], object]


def condition(values: Values) -> None:
    values.require("b", "this")


def number(values: Values) -> None:
    values.require("iuf", "this")


def _types(catalog: Catalog, rows: Rows) -> str:
    forms = {name: catalog.fields(name)[rows.file] for name in sorted(rows.arrays)}
    types = [
        f'"{name}" is {form.type}. {fact(form, "note")}'.strip() for name, form in forms.items()
    ]
    return f" In {rows.file}, {' '.join(types)}" if types else ""


class Tables(Protocol):
    """What gives a catalog further columns: a job's joins, or its maps."""

    def offer(self, binder: "Binder", columns: Mapping[str, str]) -> None: ...


class Binder:
    """Binds the expressions of a job to one catalog. Each error names the key that it is about."""

    def __init__(self, document: Document, catalog: Catalog, columns: Mapping[str, str]) -> None:
        self.document = document
        self.catalog = catalog
        self.scope = Scope(
            catalog.columns, catalog.sources[0].hint, partial(in_degrees, self.source)
        )
        self.tables: dict[str, Tables] = {}  # by the name of the section
        self.joined: dict[Expression, ColumnSource] = {}  # and those that candidates choose among
        self.candidates: Sequence[Mapping[str, str]] = ()
        self.defined: list[str] = []
        self.found: dict[str, Catalog] = {}  # the other catalogs, so that each is opened once
        self.define(columns)

    def source(self, expression: Expression) -> ColumnSource | None:
        """Return where an expression is stored, if it is just a column."""
        if isinstance(expression, Column):
            return ColumnSource(self.catalog, expression.name)
        return self.joined.get(expression)

    def sources(self, expression: Expression, skip: Collection[str] = ()) -> list[ColumnSource]:
        """Return the columns in an expression, but not those inside the functions to `skip`."""
        nodes = walk(expression, {*skip, PIXEL_OF_MAP})
        return [source for node in nodes if (source := self.source(node))]

    def unit(self, expression: Expression) -> str:
        """Return the unit of an expression that is just a column."""
        source = self.source(expression)
        return source.unit if source else ""

    def tried(self, expression: Expression, check: Check | None) -> Expression:
        """Return the expression, once it has worked on the types of every file."""
        for name in expression.columns:
            self.catalog.unit(name)
        for rows in self.catalog.blanks(expression.columns):
            try:
                if check:
                    check(rows[expression])
                else:
                    column_of(expression, rows)
            except JobError as error:
                raise JobError(f"{error}{_types(self.catalog, rows)}") from error
            refuse_traps(self.source, expression, rows)
        return expression

    def extent(
        self, expressions: Sequence[Expression], is_enough: Callable[[Floats], bool]
    ) -> tuple[int, Floats] | None:
        """Return their `extent` in the one table that holds them. With no such table, None."""
        if all(is_made_of(expression, Column, Within) for expression in expressions):
            return extent(self.catalog, expressions, is_enough)
        sources = [source for node in expressions if (source := self.source(node))]
        sources = [source for source in sources if source.is_stored]
        if len(sources) < len(expressions) or len({source.catalog for source in sources}) > 1:
            return None
        return extent(sources[0].catalog, [Column(source.name) for source in sources], is_enough)

    def define(self, columns: Mapping[str, str]) -> None:
        self.defined += columns
        for name, text in columns.items():
            self.scope.define(name, self.expression(text, ("columns", name)))

    def define_candidates(self, candidates: Sequence[Mapping[str, str]]) -> None:
        """Define each name at once, so that one candidate's `pt1` is not another's definition."""
        self.candidates = candidates
        names = candidates[0] if candidates else {}
        for name, expression in {name: self._by_candidate(name) for name in names}.items():
            self.scope.define(name, expression)
            self.defined.append(name)

    def inherit_candidates(self, candidates: Sequence[Mapping[str, str]]) -> None:
        """Define those of a job's candidates' names for which another catalog has the columns."""
        names = candidates[0] if candidates else {}
        known = [name for name in names if all(self.knows(own[name]) for own in candidates)]
        self.define_candidates([{name: own[name] for name in known} for own in candidates])

    def _by_candidate(self, name: str) -> Expression:
        options = [
            self.expression(own[name], ("candidates", at, name))
            for at, own in enumerate(self.candidates)
        ]
        sources = [source for option in options if (source := self.source(option))]
        for other in sources[1:]:
            if conflict(sources[0].unit, other.unit) or sources[0].frame != other.frame:
                place = self.document.place("candidates", len(options) - 1, name)
                names = quoted([sources[0].name, other.name])
                raise JobError(f"{place}: {names} differ in their unit or frame.")
        expression = ByCandidate(options)
        if len(sources) == len(options):
            self.joined[expression] = sources[0]
        return expression

    def define_if_possible(self, columns: Mapping[str, str]) -> None:
        """Define a job's columns on another catalog, which need not have them all."""
        for name, text in columns.items():
            try:
                self.scope.define(name, self.tried(self.scope.parse(text), None))
                self.defined.append(name)
            except JobError as error:
                self.scope.spoil(name, error, text)

    def weight(self, text: str | None, keys: Keys) -> Expression | None:
        return None if text is None else self.expression(text, keys, number)

    def where(self, text: str | None, keys: Keys) -> Expression | None:
        return None if text is None else self.expression(text, keys, condition)

    def refuse_other_units(self, ours: Expression, other: "Binder", theirs: Expression) -> None:
        """Refuse a variable whose columns have other units in another catalog."""
        units = {source.name: source.unit for source in self.sources(ours)}
        for source in other.sources(theirs):
            if conflict(unit := units.get(source.name), source.unit):
                raise JobError(
                    f'"{source.name}" is in {source.unit} here, but in {unit} in the catalog.'
                )

    def find(self, patterns: Sequence[str], read: ReadSection | None, keys: Keys) -> Catalog:
        """Return another catalog that the job names."""
        key = repr([patterns, read])
        if key not in self.found:
            with self.document.at(*keys):
                self.found[key] = Catalog.find(patterns, self.document.folder, read)
        return self.found[key]

    def on(self, catalog: Catalog, columns: Mapping[str, str], without: str = "") -> "Binder":
        """Return a binder for another catalog, with the job's tables, candidates and columns."""
        other = Binder(self.document, catalog, {})
        other.found = self.found
        other.candidates = self.candidates
        for name, tables in self.tables.items():
            if name != without:
                tables.offer(other, columns)
                other.tables[name] = tables
        other.inherit_candidates(self.candidates)
        other.define_if_possible(columns)
        return other

    def known_terms(self, text: str, keys: Keys) -> tuple[list[Expression], list[str]]:
        """Return the terms of a condition that can be evaluated, and what the others lack."""
        known = []
        absent: list[str] = []
        with self.document.at(*keys):
            for term in terms_of(self.scope.parse_partly(text)):
                if lacking := [node.name for node in walk(term) if isinstance(node, Absent)]:
                    absent += lacking
                else:
                    known.append(self.tried(term, condition))
        return known, absent

    def knows(self, text: str) -> bool:
        try:
            return bool(self.scope.parse(text))
        except JobError:
            return False

    def has(self, name: str) -> bool:
        try:
            return bool(self.scope.resolve(name))
        except JobError:
            return False

    def expression(self, text: str, keys: Keys, check: Check | None = None) -> Expression:
        with self.document.at(*keys):
            return self.tried(self.scope.parse(text), check)

    def column(self, name: str, keys: Keys, check: Check | None) -> Expression:
        with self.document.at(*keys):
            return self.tried(self.scope.resolve(name), check)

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
                source = self.source(expression)
                facts = source.facts() if source else {}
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
    binder = Binder(Document.of({}), catalog, {})
    try:
        columns = [binder.scope.resolve(name) for name in names]
    except JobError as error:
        raise JobError(f"{catalog.sources[0].file.name}: {error}") from error
    return [binder.tried(column, check) for column in columns]


def refuse_padded(ids: Iterable[ColumnSource]) -> None:
    for source in ids:
        name = source.name
        if padded := source.stated("padded"):
            why, file = next(iter(padded.items()))
            raise JobError(
                f'"{name}" in {file} cannot serve as ids: {why}, so 007 may not be 7. Set '
                f"`read: {{text: [{name}]}}` for both tables, or remove the zeros."
            )


def read_columns(catalog: Catalog, columns: Sequence[Expression]) -> Iterator[list[Values]]:
    for chunk in catalog.chunks:
        for rows in chunk.batches(columns_of(columns)):
            yield [rows[column] for column in columns]
