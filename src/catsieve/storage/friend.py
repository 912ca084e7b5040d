"""A folder of Parquet parts as a ROOT tree, with an entry for each input row."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catsieve.errors import JobError, missing_extra
from catsieve.expression.values import DTYPES, from_arrow
from catsieve.storage.parts import CANDIDATE, ORIGIN
from catsieve.storage.staging import replacing

_BASKET_ENTRIES = 1 << 19


def _source_files(parts: Sequence[Path]) -> list[str]:
    """Return the files that have rows, in the order of those rows."""
    names: dict[str, None] = {}
    for part in parts:
        labels = pq.read_table(part, columns=["source_file"])["source_file"].unique()
        names |= dict.fromkeys(labels.to_pylist())
    return list(names)


def _candidates(part: Path) -> int:
    if CANDIDATE not in pq.read_schema(part).names:
        return 0
    return int(np.max(pq.read_table(part, columns=[CANDIDATE])[CANDIDATE])) + 1


def _events(
    parts: Sequence[Path], columns: Sequence[str], rows_in_event: int
) -> Iterator[pa.Table]:
    for part in parts:
        with pq.ParquetFile(part, page_checksum_verification=True) as stored:
            for group in range(stored.num_row_groups):  # which never splits an event
                table = stored.read_row_group(group, [*columns, *ORIGIN])
                size = _BASKET_ENTRIES * rows_in_event
                yield from (table.slice(start, size) for start in range(0, len(table), size))


def _codes(labels: pa.ChunkedArray, known: Sequence[str]) -> Any:
    import pyarrow.compute as pc

    return np.asarray(pc.index_in(labels.cast(pa.string()), pa.array(known)), np.int32)


def refuse_unwritable(fields: Sequence[pa.Field]) -> None:
    for field in fields:
        if field.type.id not in DTYPES:
            raise JobError(f'a friend tree holds numbers, and "{field.name}" is {field.type}.')


def write_friend(
    folder: Path,
    target: Path,
    tree_name: str,
    columns: Sequence[str],
    *,
    overwrite: bool,
    labels: Mapping[str, Sequence[str]] | None = None,  # of the columns of text, which get codes
    marks_use: bool = False,  # if so, a missing value is 0, and the branch `used` tells
) -> str:
    """Write the tree, and return a sentence on how to use it. Candidates become arrays."""
    try:
        import uproot
    except ImportError as error:
        raise missing_extra("writing ROOT files", "root") from error

    parts = sorted(folder.glob("*.parquet"))
    files = _source_files(parts)
    candidates = _candidates(parts[0])
    labels = labels or {}
    with (
        replacing(target, overwrite=overwrite) as draft,
        uproot.recreate(draft, compression=None) as file,
    ):
        file["files"] = "\n".join(files)
        for name, known in labels.items():
            file[f"{name}_codes"] = "\n".join(known)
        tree = None
        for table in _events(parts, columns, candidates or 1):
            branches = {
                name: _codes(table[name], labels[name]) if name in labels else _numbers(table[name])
                for name in columns
            }
            if marks_use:
                is_used = ~np.isnan(branches[columns[0]])
                branches = {name: np.where(is_used, own, 0) for name, own in branches.items()}
                branches["used"] = is_used
            if candidates:
                branches = {name: own.reshape(-1, candidates) for name, own in branches.items()}
            branches["source_file"] = _codes(table["source_file"], files)[:: candidates or 1]
            branches["source_row"] = table["source_row"].to_numpy()[:: candidates or 1]
            if tree is None:
                types = {
                    name: np.dtype((own.dtype, own.shape[1:])) for name, own in branches.items()
                }
                tree = file.mktree(tree_name, types)
            tree.extend(branches)
    advice = f'In ROOT: tree->AddFriend("{tree_name}", "{target.name}").'
    if files != sorted(files):
        advice += (
            ' Add the chain\'s files one by one, in the order that its string "files" lists: '
            "with a wildcard, ROOT would sort them otherwise, and pair the rows wrongly."
        )
    return advice


def _numbers(column: pa.ChunkedArray) -> Any:
    """A missing float is NaN, and any other missing number 0."""
    values = from_arrow(column.combine_chunks())
    if values.valid is None:
        return values.data
    return np.where(values.valid, values.data, values.data.dtype.type(0))
