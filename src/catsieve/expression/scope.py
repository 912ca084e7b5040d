"""The names that a job's expressions can use."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from catsieve.errors import JobError, quoted, suggestion
from catsieve.expression.parse import InDegrees, parse
from catsieve.expression.tree import Column, Expression, TableColumn


class Absent(TableColumn):
    """Stands for a name that means nothing here. It cannot be evaluated."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.signature = f"<absent {name}>"


@dataclass(frozen=True)
class _Spoilt:
    error: JobError
    text: str | None  # the definition that failed


class Scope:
    """The catalog's columns and, in front of them, the job's own."""

    def __init__(
        self, columns: Iterable[str], hint: str = "", in_degrees: InDegrees = tuple
    ) -> None:
        self.hint = hint  # for when a name is not there
        self._in_degrees = in_degrees
        self._names: dict[str, Expression | _Spoilt] = {name: Column(name) for name in columns}
        self._deferred: dict[str, Callable[[], object]] = {}

    def define(self, name: str, expression: Expression) -> None:
        self._names[name] = expression

    def spoil(self, name: str, error: JobError, text: str | None = None) -> None:
        """Define a name that is an error only if it is used."""
        self._names[name] = _Spoilt(error, text)

    def defer(self, table: str, define: Callable[[], object]) -> None:
        """Have `<table>.<column>` defined when it is first used, unless there are such names."""
        prefix = f"{table.casefold()}."
        if not any(name.casefold().startswith(prefix) for name in self._names):
            self._deferred[prefix] = cache(define)

    def _define_deferred(self, name: str) -> None:
        table, dot, _ = name.casefold().partition(".")
        if define := self._deferred.get(table + dot):
            define()

    def _matches(self, name: str) -> list[str]:
        if name in self._names:
            return [name]
        return [known for known in self._names if known.casefold() == name.casefold()]

    def resolve(self, name: str) -> Expression:
        """Return what a name stands for: its exact match, else its only match in any case."""
        if not self._matches(name):
            self._define_deferred(name)
        matches = self._matches(name)
        if len(matches) > 1:
            raise JobError(f'"{name}" could mean {quoted(matches)}. Write it in its exact case.')
        if not matches:
            usable = [n for n, meaning in self._names.items() if isinstance(meaning, Expression)]
            advice = f"{suggestion(name, usable)} {self.hint}".strip()
            raise JobError(f'the catalog has no column "{name}". {advice}')
        if isinstance(meaning := self._names[matches[0]], _Spoilt):
            raise meaning.error
        return meaning

    def parse(self, text: str) -> Expression:
        """Return the tree of an expression.

        Text that is exactly a column's name is that column, because YAML strips the quotes from
        `c: "BP-RP"`. It is refused if it also makes sense as arithmetic.
        """
        name = text.strip()
        if name not in self._names:
            return parse(text, self.resolve, self._in_degrees)
        try:
            parsed = parse(text, self.resolve, self._in_degrees)
        except JobError:
            return self.resolve(name)
        if parsed is not self._names[name] and parsed.columns:
            raise JobError(
                f"`{name}` is both a column and a formula. Write '\"{name}\"' for the column, "
                f"or ({name}) for the formula."
            )
        return self.resolve(name)

    def parse_partly(self, text: str) -> Expression:
        """Return the tree of an expression, with `Absent` for each name that means nothing here."""
        unresolved: dict[str, Expression] = {}

        def resolve(name: str) -> Expression:
            with suppress(JobError):
                return self.resolve(name)
            if name not in unresolved:
                unresolved[name] = Absent(name)
                meanings = [self._names[match] for match in self._matches(name)]
                if len(meanings) == 1 and isinstance(meanings[0], _Spoilt) and meanings[0].text:
                    unresolved[name] = parsed(meanings[0].text)
            return unresolved[name]

        def parsed(text: str) -> Expression:
            try:
                return parse(text, resolve, self._in_degrees)
            except JobError:  # the name of a column, with signs or spaces
                return Absent(text)

        with suppress(JobError):
            return self.parse(text)
        return parsed(text)
