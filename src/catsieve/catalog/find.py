"""From the folders, files and globs of a job to its files, each once and in natural order."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from catsieve.catalog import hats, lakes
from catsieve.catalog.files import (
    File,
    Hats,
    absolute,
    is_remote,
    patiently,
    reading,
    split_table,
    store_of,
)
from catsieve.catalog.formats import IF_ALONE, IF_NAMED, format_of
from catsieve.catalog.formats.compression import without_compression
from catsieve.catalog.strays import refuse_strays
from catsieve.errors import JobError

_WILD = re.compile(r"[*?\[]")
_SHARD = re.compile(r"part-[0-9]+[^.]*(\.c[0-9]+)?|[0-9]{6}_[0-9]+[^.]*")  # of Spark or Hive


class _SideFiles:
    """What a folder's side files say of it, which is asked once for all the patterns."""

    def __init__(self) -> None:
        self.partitions = cache(hats.partitions)
        self.live_files = cache(lakes.live_files)


def find(
    patterns: Sequence[str], folder: os.PathLike[str], format: str | None = None
) -> list[File]:
    if not patterns:
        raise JobError("needs a file, a folder, a glob, or a list of them.")
    files: dict[object, File] = {}
    wholes = [absolute(pattern, folder) for pattern in patterns]
    # A remote store is slow to answer, but answers many at once.
    with ThreadPoolExecutor(16) as searches, ThreadPoolExecutor(16) as looks:
        is_far = any(map(is_remote, wholes))
        matching = partial(_matches, format, _SideFiles(), looks.map if is_far else map)
        for matched in (searches.map if is_far else map)(matching, patterns, wholes):
            for key, file in matched:
                files.setdefault(key, file)
    found = list(files.values())
    if len(patterns) == 1:
        return found
    kept = set(patiently(partial(_without_copies, [file.path for file in found])))
    return [file for file in found if file.path in kept]


def _matches(
    format: str | None, side_files: _SideFiles, each: Any, pattern: str, whole: str
) -> list[tuple[object, File]]:
    """Return the files of one pattern, each with what it shares with its other names."""
    path, table, paths = patiently(partial(_search, whole, format, side_files))
    if not paths:
        looking = "" if pattern.startswith(path) else f", looking at {path}"
        raise JobError(f'"{pattern}" matches no catalog file{looking}.')
    store = store_of(path)
    matched: list[tuple[object, File]] = []
    for file in each(File.at, paths):
        hats_facts, logged = paths[file.path]
        described = replace(file, table=table, hats=hats_facts, logged=logged)
        matched.append(((store.identity(file.path), table), described))
    return matched


def _search(
    whole: str, format: str | None, side_files: _SideFiles
) -> tuple[str, str, dict[str, tuple[Hats | None, lakes.Logged | None]]]:
    """Return a pattern without any table's name, that name, and the facts of each path found."""
    with reading(whole):
        path, table = split_table(whole)
        if not table or store_of(whole).holds(whole):
            path, table = whole, ""
        search = _Search(path, format, side_files)
        paths = sorted(set(search.paths()), key=_natural)
        facts = {found: (search.hats_of(found), search.logged.get(found)) for found in paths}
        return path, table, facts


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def _is_aside(name: str, *, is_folder: bool) -> bool:
    """Say whether this is a side file, such as `_SUCCESS`, `_temporary/` or Excel's `~$a.csv`."""
    return name.startswith((".", "_", "~$")) and not (is_folder and "=" in name)


def _without_copies(paths: list[str], taken_whole: Collection[str] = ()) -> list[str]:
    """Leave out what `convert` or `apply` made from other files that were reached too."""
    by_folder = defaultdict(set)
    for path in paths:
        by_folder[path.rpartition("/")[0]].add(path)
    kept = set(paths)
    for folder, inside in by_folder.items():
        if any(path.endswith("-0000.parquet") for path in inside) or folder in taken_whole:
            if (written := lakes.Written.of(folder)) and written.is_copy_of(set(paths) - inside):
                kept -= inside
            elif written and folder in taken_whole:  # a glob may mean only some files
                written.check(inside)
    return [path for path in paths if path in kept]


class _Search:
    """The files that one folder, file or glob stands for."""

    def __init__(self, pattern: str, format: str | None, side_files: _SideFiles) -> None:
        self.store = store_of(pattern)
        self._pattern = pattern
        self._format = format
        self._seen: set[object] = set()
        self._written: set[str] = set()  # the folders of `convert` or `apply` that were taken whole
        self._partitions = side_files.partitions
        self._live_files = side_files.live_files
        self._log_over = cache(self._nearest_log)
        self._passed_over: list[str] = []
        self.logged: dict[str, lakes.Logged] = {}
        self._is_result = cache(self._holds_result)

    def paths(self) -> list[str]:
        pattern = self._pattern
        # A server need not list a HATS catalog's folders, since its own files say what it holds.
        may_be_hats = is_remote(pattern) and not _WILD.search(pattern) and not format_of(pattern)
        if may_be_hats and (partitions := self._partitions(pattern)):
            return list(partitions)
        if self.store.exists(pattern):
            if not self.store.is_folder(pattern):
                return [pattern]
            if self._is_result(pattern):
                raise JobError(f"{pattern} is a result. Name a folder in it, such as weights.")
            reached = list(self._walk(pattern))
        else:
            reached = list(self._glob())
        kept = [path for path in reached if self._table_of(path) is None or self.hats_of(path)]
        kept = _without_copies(self._without_extensions(self._live(kept)), self._written)
        sure = [path for path in kept if format_of(path) or not format_of(path, IF_ALONE)] or kept
        if not self._format:
            refuse_strays(pattern, sure, [*self._passed_over, *sorted(set(kept) - set(sure))])
        kept = sure
        kinds = {kind: path for path in kept if (kind := format_of(path, IF_ALONE))}
        if len(kinds) > 1:
            first, other, *_ = kinds.values()
            raise JobError(
                f"{self._pattern} mixes formats, as in {first} and {other}, which may be copies of "
                "one table. Name the files with a glob, such as *.parquet, or a list of globs."
            )
        plain = {stem for path in kept if (stem := without_compression(path)) != path}
        if twins := plain.intersection(kept):
            raise JobError(
                f"{min(twins)} is there both compressed and not, and would count twice. "
                "Remove one, or name the files with a glob."
            )
        return kept

    def _live(self, paths: list[str]) -> list[str]:
        """Leave out the files that a table's log has replaced."""
        real = cache(os.path.realpath)
        kept = []
        for path in paths:
            folder, _, name = path.rpartition("/")
            in_log = path
            if not is_remote(path) and self._log_over(folder) is None:
                in_log = f"{real(folder)}/{name}"  # a link may lead into a table
            live = self._log_over(lakes.folder_above(in_log))
            if live and in_log in live:
                self.logged[path] = live[in_log]
            if live is None or path in self.logged:
                kept.append(path)
        return kept

    def _nearest_log(self, folder: str | None) -> dict[str, lakes.Logged] | None:
        if folder is None:
            return None
        # To ask a remote store about each of its partitions would take long.
        is_partition = is_remote(folder) and "=" in folder.rpartition("/")[2]
        is_skipped = is_partition and not self._pattern.startswith(folder)
        live = None if is_skipped else self._live_files(folder)
        return self._log_over(lakes.folder_above(folder)) if live is None else live

    def _without_extensions(self, paths: list[str]) -> list[str]:
        """Leave out a HATS collection's further tables, if its own rows were reached too."""
        folders = {path: table.folder for path in paths if (table := self.hats_of(path))}
        reached = set(folders.values())
        further = set()
        for folder in reached if len(reached) > 1 else ():
            primary = hats.primary_table(folder.rpartition("/")[0])
            if primary != folder and primary in reached:
                further.add(folder)
        return [path for path in paths if folders.get(path) not in further]

    def _table_of(self, path: str) -> dict[str, Hats] | None:
        above, dataset, _ = path.rpartition("/dataset/")
        return self._partitions(above if dataset else path.rpartition("/")[0])

    def hats_of(self, path: str) -> Hats | None:
        return (self._table_of(path) or {}).get(path)

    def _holds_result(self, folder: str) -> bool:
        if not self.store.holds(record := f"{folder}/result.json"):
            return False
        with self.store.open(record) as file:
            return b'"catsieve_format"' in file.read(100)

    def _is_data(self, path: str) -> bool:
        is_data = self._is_named_as_data(path)
        if not is_data:
            self._passed_over.append(path)
        return is_data

    def _is_named_as_data(self, path: str) -> bool:
        if by_name := format_of(path, IF_ALONE, IF_NAMED if self._format else {}):
            return self._format in (None, by_name)
        name = without_compression(path).rpartition("/")[2]
        if _SHARD.fullmatch(name):
            return True  # whatever it holds, so that none is lost in silence
        if "." in name:
            return False
        # Athena writes Parquet with no suffix. A dangling link fails here, by name.
        with reading(path), self.store.open(path) as file:
            return file.read(4) == b"PAR1"

    def _glob(self) -> Iterator[str]:
        parts = self._pattern.split("/")
        first = next((at for at, part in enumerate(parts) if _WILD.search(part)), None)
        if first is not None and self.store.exists(base := "/".join(parts[:first]) or "/"):
            yield from self._expand(base.rstrip("/"), tuple(parts[first:]))

    def _expand(self, folder: str, parts: tuple[str, ...]) -> Iterator[str]:
        """Match a glob. Python's own follows loops of links, and passes over unreadable folders."""
        part = parts[0]
        rest = parts[1:]
        entries = self._entries(folder, parts)
        if part == "**":
            if entries and not self._is_result(folder):
                yield from self._expand(folder, rest or ("*",))
                for name in entries:
                    if entries[name] and not _is_aside(name, is_folder=True):
                        yield from self._expand(f"{folder}/{name}", parts)
            return
        # A name that exists is meant literally, even if it is `runs [old]`.
        names = [part] if part in entries else [n for n in entries if fnmatchcase(n, part)]
        for name in names:
            path = f"{folder}/{name}"
            is_folder = entries[name]
            if _is_aside(name, is_folder=is_folder) and name[0] != part[0]:
                continue
            if is_folder:
                yield from self._expand(path, rest) if rest else self._walk(path)
            elif not rest and (not part.endswith("*") or self._is_data(path)):
                yield path

    def _entries(self, folder: str, purpose: object = None) -> dict[str, bool]:
        """Return what a folder holds, or nothing if a link has led here before."""
        with reading(folder):
            if (visit := (self.store.identity(folder or "/"), purpose)) in self._seen:
                return {}
            self._seen.add(visit)
            return dict(sorted(self.store.entries(folder or "/").items()))

    def _walk(self, folder: str) -> Iterator[str]:
        entries = self._entries(folder)
        if "result.json" in entries and self._is_result(folder):
            return
        if entries.keys() & hats.MARKERS and (files := self._partitions(folder)) is not None:
            yield from files
            return
        if "_delta_log" in entries:
            self.logged |= self._live_files(folder) or {}
            yield from self._live_files(folder) or ()
            return
        if lakes.WRITTEN in entries:
            self._written.add(folder)
        for name, is_folder in entries.items():
            if _is_aside(name, is_folder=is_folder):
                continue
            if is_folder:
                yield from self._walk(f"{folder}/{name}")
            elif self._is_data(f"{folder}/{name}"):
                yield f"{folder}/{name}"
