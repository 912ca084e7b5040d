"""From the folders, files and globs of a job to its files, each once and in natural order."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from catsieve.catalog.source import File, reading
from catsieve.errors import JobError

_SUFFIXES = (".parquet", ".parq", ".pq")


def find(patterns: Sequence[str], folder: Path) -> list[File]:
    files: dict[str, File] = {}
    for pattern in patterns:
        paths = sorted(_matches(os.path.expanduser(pattern), folder), key=_natural)
        if not paths:
            raise JobError(f'"{pattern}" matches no catalog file, looking from {folder}.')
        for path in paths:
            files.setdefault(os.path.realpath(path), File.at(path))
    return list(files.values())


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def _matches(pattern: str, folder: Path) -> Iterator[str]:
    if os.path.lexists(folder / pattern):
        found = [pattern]
    else:
        found = glob.glob(pattern, root_dir=folder, recursive=True)
    for name in found:
        path = os.path.abspath(folder / name)
        yield from _walk(path, set()) if os.path.isdir(path) else [path]


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with reading(folder):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith((".", "_")):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, seen)
        elif entry.name.lower().endswith(_SUFFIXES):
            yield entry.path
