"""ROOT trees and RNTuples, through uproot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from catsieve.catalog.files import File
from catsieve.catalog.source import (
    BATCH_ROWS,
    UNREADABLE,
    Arrays,
    Batch,
    Source,
    choose_table,
    field,
    flattened,
)
from catsieve.errors import missing_extra

try:
    import awkward
    import uproot
except ImportError as error:
    raise missing_extra("reading ROOT files", "root") from error

_STEP = 4 * BATCH_ROWS  # baskets that straddle a step are unpacked twice, so steps are long
_BRANCHES_OF_A_FILE = 40  # uproot sets up every branch, whichever are read
_TABLES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


@contextmanager
def _table(file: File) -> Iterator[Any]:
    with file.open() as stream, uproot.open(stream, array_cache=None, use_threads=False) as root:
        names = [name for name, kind in root.classnames(cycle=False).items() if kind in _TABLES]
        yield root[names[choose_table(file, names)]] if names else None


def _branches(table: Any) -> dict[str, Any]:
    """Return the leaves by name. Those of one name under different branches are `branch.leaf`."""
    if not isinstance(table, uproot.TTree):
        return {name: table[name] for name in table.keys(recursive=False)}
    by_path: dict[str, Any] = {}
    for path, branch in table.iteritems():
        if not branch.branches:
            by_path.setdefault(path, branch)  # of twins the first counts, as in ROOT and uproot
    uses = Counter(branch.name for branch in by_path.values())
    return {
        branch.name if uses[branch.name] == 1 else path.replace("./", ".").replace("/", "."): branch
        for path, branch in by_path.items()
    }


def _arrays(name: str, array: Any) -> Arrays:
    return flattened(
        name, awkward.to_arrow(array, extensionarray=False, list_to32=True, string_to32=True)
    )


def describe(file: File, settings: object) -> Source:
    with _table(file) as table:
        if table is None:
            warning = f"{file.path} has no tree, and counts as a file with no rows."
            return Root(file, pa.schema([]), 0, warning=warning)
        fields = []
        rows = int(table.num_entries)  # Geant4 writes that as a float
        plain: dict[Any, pa.DataType] = {}  # most of a tree's thousand branches are of a few kinds
        for name, branch in _branches(table).items():
            try:
                kind = isinstance(table, uproot.TTree) and repr(branch.interpretation)
                if kind in plain:
                    fields.append(field(name, plain[kind]))
                    continue
                if kind:
                    blank = branch.interpretation.awkward_form(table.file).length_zero_array()
                else:
                    blank = branch.array(entry_stop=0)
                fields += [field(leaf, array.type) for leaf, array in _arrays(name, blank).items()]
                if kind and fields[-1].name == name:
                    plain[kind] = fields[-1].type
            except Exception:  # a class that uproot cannot read matters only if the job uses it
                fields.append(field(name, UNREADABLE))
        heft = 1 + len(fields) // _BRANCHES_OF_A_FILE
        return Root(file, pa.schema(fields), rows, range(_STEP, rows, _STEP), heft=heft)


class Root(Source):
    def cost(self, columns: Sequence[str], start: int, stop: int) -> int:
        return super().cost(columns, start, stop) * len(columns) // max(len(self.schema), 1)

    def read(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        with _table(self.file) as table:
            branches = _branches(table)
            owners = {
                max((b for b in branches if f"{name}.".startswith(f"{b}.")), key=len)
                for name in columns
            }
            for first in range(start, stop, _STEP):
                last = min(first + _STEP, stop)
                arrays: Arrays = {}
                for name in owners:
                    arrays |= _arrays(
                        name, branches[name].array(entry_start=first, entry_stop=last)
                    )
                if any(len(array) != last - first for array in arrays.values()):
                    raise ValueError("its branches differ in length")
                for at in range(0, last - first, BATCH_ROWS):
                    length = min(BATCH_ROWS, last - first - at)
                    yield length, {name: arrays[name].slice(at, length) for name in columns}
