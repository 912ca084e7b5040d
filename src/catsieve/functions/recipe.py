"""What a function remembers of the job that counted it."""

import hashlib
import os
import re
from collections.abc import Mapping
from functools import cached_property

from catsieve.catalog.files import is_remote, without_table
from catsieve.errors import JobError
from catsieve.expression.candidates import ByCandidate
from catsieve.expression.parse import parse
from catsieve.expression.tree import Column, Expression, terms_of
from catsieve.storage.record import Definitions, Inputs


class Recipe(Definitions):
    """With these, `apply` takes another catalog."""

    subsample: str  # its condition, or the files and the column of its ids
    weight: str | None
    axes: dict[str, str]  # what each of the job's axes is called now

    @property
    def names(self) -> set[str]:
        """Every word of its definitions, among which are the columns that it uses."""
        texts = [*self.columns, *self.columns.values(), self.where or "", "ra dec"]
        texts += [word for own in self.candidates for pair in own.items() for word in pair]
        texts += [str(table.get("match") or table.get("column")) for table in self.join.values()]
        return {*self.columns, *self.units, *re.findall(r"[\w.]+", " ".join(texts))}

    def describe(self) -> list[str]:
        said = {"Where": self.where, "Subsample": self.subsample, "Weight": self.weight}
        for at, own in enumerate(self.candidates):
            said[f"Candidate {at}"] = ", ".join(f"{name} = {text}" for name, text in own.items())
        said |= {f"Column {name}": text for name, text in self.columns.items()}
        return [f"{title}: {text}" for title, text in said.items() if text]

    def renamed(self, names: Mapping[str, str]) -> "Recipe":
        axes = {own: names.get(name, name) for own, name in self.axes.items()}
        return self.model_copy(update={"axes": axes})

    @cached_property
    def _defined(self) -> dict[str, Expression]:
        # A column that only renames another is how two catalogs are brought to the same names.
        defined: dict[str, Expression] = {}
        for name in self.candidates[0] if self.candidates else ():
            options = [_meaning(own[name], {}) for own in self.candidates]
            if not all(isinstance(option, Column) for option in options):
                defined[name.casefold()] = ByCandidate(options)
        for name, text in self.columns.items():
            expression = _meaning(text, defined)
            if not isinstance(expression, Column):
                defined[name.casefold()] = expression
        return defined

    def conditions_in(self, text: str) -> frozenset[str]:
        """Return a mark for each term of a condition. Spacing and letter case do not count."""
        return frozenset(term.signature for term in terms_of(_meaning(text, self._defined)))

    @property
    def conditions(self) -> frozenset[str]:
        """The marks of all that makes a row a success."""
        return self.conditions_in(self.subsample)

    @property
    def definition(self) -> object:
        """Equal for subsamples that are surely alike."""
        return self.conditions, self.weight and _meaning(self.weight, self._defined).signature

    def widened(self, where: str | None) -> "Recipe":
        """Return the recipe for a parent that also has the rows which pass another `where`."""
        if where == self.where:
            return self
        either = f"({self.where}) OR ({where})" if self.where and where else None
        return self.model_copy(update={"where": either})


def _meaning(text: str, defined: dict[str, Expression]) -> Expression:
    try:
        return parse(text, lambda name: defined.get(name.casefold(), Column(name.casefold())))
    except JobError:  # the name of a column, with signs or spaces
        return Column(text.casefold())


def origins_of(inputs: Inputs, *further: str) -> frozenset[str]:
    """Return marks that two catalogs share if they have a file in common, by any path."""
    marks = set(further)
    for name, file in zip(inputs.paths, inputs.files, strict=True):
        path = without_table(name)
        marks.add(path if is_remote(path) else os.path.realpath(path))
        # A hard link, or a file that has since moved, keeps its inode, size and time.
        if inode := file.inode or (os.path.exists(path) and os.stat(path).st_ino):
            marks.add(f"{inode} {file.size} {file.modified}")
    # As digests, so that a file which is published names no folder of its author's.
    return frozenset(
        hashlib.blake2b(os.fsencode(mark), digest_size=8).hexdigest() for mark in marks
    )
