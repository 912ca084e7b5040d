"""A reduction turns each chunk of a catalog into a partial sum, and merges those two at a time."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import ConfigDict

from catsieve.expression.tree import Expression, Rows

P = TypeVar("P")
_Finished = TypeVar("_Finished", covariant=True)


class Partial:
    """The base of a partial sum: a dataclass of numbers, text, arrays, and lists of those.

    A checkpoint stores it as JSON and NumPy arrays, and its annotations tell how to read it back.
    """

    __pydantic_config__: ClassVar[ConfigDict] = {"arbitrary_types_allowed": True}


class Tally(Protocol[_Finished]):
    """The state of one reduction on one chunk."""

    def add(self, rows: Rows) -> None: ...

    def finish(self) -> _Finished: ...


class Reduction(ABC, Generic[P]):
    """One pass over a catalog. It is sent to the workers, and knows nothing of Dask."""

    partial_type: type[P]

    @property
    @abstractmethod
    def expressions(self) -> Sequence[Expression | None]:
        """All that it evaluates. The engine reads their columns, and finds their suppliers."""

    @property
    def cut(self) -> Expression | None:
        """A condition whose failing rows it only counts, so that they need not be read."""
        return None

    @property
    def key(self) -> Hashable:
        """Equal for reductions that give the same sums, so that a run makes each only once.

        None if it writes files, or is never asked for twice.
        """
        return None

    @abstractmethod
    def start(self, chunk: int) -> Tally[P]:
        """Return a fresh tally for the chunk of this number."""

    @abstractmethod
    def merge(self, left: P, right: P) -> P:
        """Join the sums of two neighbouring runs of chunks, of which `left` is the earlier."""

    def files(self, sums: P) -> Iterable[str]:
        """Return the files that a chunk wrote, without which its checkpoint is of no use."""
        return ()


class Summation(Reduction[P]):
    """A reduction that needs no state but its sums."""

    @abstractmethod
    def zero(self) -> P:
        """Return the sums of no rows."""

    @abstractmethod
    def add(self, sums: P, rows: Rows) -> P:
        """Return the sums with a batch added. It may change `sums` to do so."""

    def start(self, chunk: int) -> Tally[P]:
        return _RunningSum(self, self.zero())


@dataclass
class _RunningSum(Generic[P]):
    summation: Summation[P]
    sums: P

    def add(self, rows: Rows) -> None:
        self.sums = self.summation.add(self.sums, rows)

    def finish(self) -> P:
        return self.sums


@dataclass(frozen=True)
class Totals:
    """The merged sums of the reductions that shared a scan."""

    reductions: Sequence[Reduction[Any]]
    sums: Sequence[Any]

    def __getitem__(self, reduction: Reduction[P]) -> P:
        return self.sums[[id(shared) for shared in self.reductions].index(id(reduction))]
