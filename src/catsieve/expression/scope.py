"""The names that a job's expressions can use."""

from collections.abc import Iterable

from catsieve.errors import JobError, quoted, suggestion
from catsieve.expression.parse import parse
from catsieve.expression.tree import Column, Expression


class Scope:
    """The catalog's columns and, in front of them, the job's own."""

    def __init__(self, columns: Iterable[str], hint: str = "") -> None:
        self.hint = hint  # for when a name is not there
        self._names: dict[str, Expression | JobError] = {name: Column(name) for name in columns}

    def define(self, name: str, expression: Expression) -> None:
        self._names[name] = expression

    def spoil(self, name: str, error: JobError) -> None:
        """Define a name that is an error only if it is used."""
        self._names[name] = error

    def resolve(self, name: str) -> Expression:
        """Return what a name stands for: its exact match, else its only match in any case."""
        folded = (known for known in self._names if known.casefold() == name.casefold())
        matches = [name] if name in self._names else list(folded)
        if len(matches) > 1:
            raise JobError(f'"{name}" could mean {quoted(matches)}. Write it in its exact case.')
        if not matches:
            usable = [n for n, meaning in self._names.items() if not isinstance(meaning, JobError)]
            mend = f"{suggestion(name, usable)} {self.hint}".strip()
            raise JobError(f'the catalog has no column "{name}". {mend}')
        if isinstance(meaning := self._names[matches[0]], JobError):
            raise meaning
        return meaning

    def parse(self, text: str) -> Expression:
        """Return the tree of an expression.

        Text that is exactly a column's name is that column, because YAML strips the quotes from
        `c: "BP-RP"`. It is refused if it also makes sense as arithmetic.
        """
        name = text.strip()
        if name not in self._names:
            return parse(text, self.resolve)
        try:
            parsed = parse(text, self.resolve)
        except JobError:
            return self.resolve(name)
        if parsed is not self._names[name] and parsed.columns:
            raise JobError(
                f"`{name}` is both a column and a formula. Write '\"{name}\"' for the column, "
                f"or ({name}) for the formula."
            )
        return self.resolve(name)
