"""One file of a catalog, and what every format's reader must do with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from catsieve.catalog.files import File
from catsieve.errors import JobError, suggestion
from catsieve.expression.bounds import Bounds

BATCH_ROWS = 131_072

Arrays = dict[str, pa.Array]
Batch = tuple[int, Arrays]  # with the number of rows, since a job may need no column at all
BoundedSpan = tuple[int, int, Bounds]
ConstantSpan = tuple[int, int, Mapping[str, int]]

# The type of a column, such as one of C++ objects, that no reader turns into Arrow.
UNREADABLE = pa.large_list(pa.null())


@dataclass
class Source:
    """A file whose header has been read. Struct fields are columns, named `a.b`."""

    file: File
    schema: pa.Schema
    rows: int
    cuts: Sequence[int] = ()  # the rows, other than 0, at which reading can start
    counted: bool = True  # if not, `rows` is an estimate and there are no cuts
    warning: str = ""
    hint: str = ""  # for when a job names a column that is not there
    beside: Sequence[File] = ()  # other files that its rows or their meaning come from
    heft: int = 1  # how many ordinary files take as long to open
    is_guessed: bool = False  # its types are a sample's, and `read` raises if others differ

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        """Yield the rows `[start, stop)`, each of which is a cut or an end of the file."""
        raise NotImplementedError

    @property
    def is_slow(self) -> bool:
        """Whether reading it again takes far longer than reading a plain copy of some columns."""
        return True

    def rules_out(self, fact: str) -> bool:
        """Say whether a fact that its sample left unsure holds for none of its columns."""
        return False

    def cost(self, columns: Sequence[str], start: int, stop: int) -> int:
        """Return about how many bytes `read` takes, unless it counts them itself."""
        return self.file.size * (stop - start) // max(self.rows, 1)

    def bounds(self, columns: Sequence[str], start: int, stop: int) -> Iterator[BoundedSpan]:
        """Split the rows into runs, each with the bounds that the file states for these columns."""
        yield start, stop, {}

    def stand_ins(self, unseen: Mapping[str, int], start: int, stop: int) -> Iterator[ConstantSpan]:
        """Split the rows into runs, each with a value for the columns that need not be read there.

        Those are integers that are never missing, and differ only in their lowest `unseen` bits.
        """
        yield start, stop, {}


def field(name: str, kind: pa.DataType, unit: object = None, **facts: str) -> pa.Field:
    """Return a column's description. The `facts` that are not empty may be:

    - `note`, which explains its type, if that must be refused;
    - `frame`, in which it is a coordinate (see `frames`);
    - `odd`, why it is unclear which of its cells are missing;
    - `padded`, why its numbers cannot serve as ids;
    - `unsure`, which of those two is not known, since only a sample was seen.
    """
    facts["unit"] = str(unit or "").strip()
    return pa.field(name, kind, metadata={k: text for k, text in facts.items() if text} or None)


def fact(column: pa.Field, key: str) -> str:
    return (column.metadata or {}).get(key.encode(), b"").decode(errors="replace")


def leaves(column: pa.Field) -> list[pa.Field]:
    if not pa.types.is_struct(column.type):
        return [column]
    return [leaf for child in column.flatten() for leaf in leaves(child)]


def flattened(name: str, array: pa.Array) -> Arrays:
    """Return the arrays of `leaves`. A field is null where its struct is."""
    if not pa.types.is_struct(array.type):
        return {name: array}
    arrays: Arrays = {}
    for child, values in zip(array.type, array.flatten(), strict=True):
        arrays |= flattened(f"{name}.{child.name}", values)
    return arrays


def choose_table(file: File, names: Sequence[str]) -> int:
    """Return which of a file's tables is meant: its only one, or the one named after a colon."""
    folded = [name.casefold() for name in names]
    if not names:
        raise ValueError("it holds no table")
    if file.table in names:
        return names.index(file.table)
    if folded.count(file.table.casefold()) == 1:
        return folded.index(file.table.casefold())
    if file.table:
        raise JobError(f'{file.path} has no table "{file.table}". {suggestion(file.table, names)}')
    if len(names) > 1:
        raise JobError(
            f"{file.path} holds {len(names)} tables. Name one after a colon, as in "
            f"{file.path}:{names[0]}. {suggestion('', names)}"
        )
    return 0


def distinct(names: Sequence[str]) -> list[str]:
    """Return names for tables, in which their number from 1 replaces a blank or repeated one."""
    return [
        name if name and names.count(name) == 1 else str(at) for at, name in enumerate(names, 1)
    ]
