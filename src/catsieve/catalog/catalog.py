"""A catalog: files that share their columns, though perhaps not in type or letter case."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import takewhile

import pyarrow as pa

from catsieve.catalog import formats, hive
from catsieve.catalog.chunks import Chunk, Piece, group, spans
from catsieve.catalog.files import File, Hats, is_remote, patiently, reading
from catsieve.catalog.find import find
from catsieve.catalog.frames import by_name
from catsieve.catalog.layout import HiveKeys, Layout
from catsieve.catalog.source import Source, fact
from catsieve.catalog.units import conflict
from catsieve.errors import DataError, JobError, WrongGuessError
from catsieve.expression.tree import Rows
from catsieve.spec.read import ReadSection


def describe_files(
    files: Sequence[File], read: ReadSection | None = None, *, may_guess: bool = False
) -> list[Source]:
    schemas: dict[bytes, pa.Schema] = {}
    settings = read or ReadSection()

    def describe(file: File) -> Source:
        with reading(file.name):
            source = formats.describe(file, settings, may_guess=may_guess)
        # Equal schemas become one object, which keeps 100,000 files small.
        key = source.schema.serialize().to_pybytes()
        source.schema = schemas.setdefault(key, source.schema)
        return source

    pool = ThreadPoolExecutor(16 if is_remote(files[0].path) else min(pa.cpu_count(), 16))
    try:
        return list(pool.map(lambda file: patiently(partial(describe, file)), files))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Catalog:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.files = [source.file for source in sources]
        beside = dict.fromkeys(file for source in sources for file in source.beside)
        self.dependencies = [*self.files, *beside]  # all that a result is out of date without
        self.rows = sum(source.rows for source in sources)
        self.counted = all(source.counted for source in sources)
        self.is_guessed = any(source.is_guessed for source in sources)
        self.warnings = [source.warning for source in sources if source.warning]
        # A file with no rows often has no types either, and so gets no say.
        filled = [source for source in sources if source.rows] or [sources[0]]
        layouts: dict[object, Layout] = {}
        self._members: list[tuple[Source, Layout, HiveKeys]] = []
        by_folders = hive.keys_of([source.file.path for source in filled])
        for source, folder_keys in zip(filled, by_folders, strict=True):
            keys = folder_keys if source.file.logged is None else dict(source.file.logged)
            if (kind := (id(source.schema), *keys)) not in layouts:
                layouts[kind] = Layout(source, keys)
            self._members.append((source, layouts[kind], keys))
        self._layouts = list(layouts.values())
        self.columns = self._match_names()
        self._check_hats_rows()
        self._refuse_linked_twice()

    @classmethod
    def find(
        cls, patterns: Sequence[str], folder: os.PathLike[str], read: ReadSection | None = None
    ) -> "Catalog":
        return cls.open(find(patterns, folder, read.format if read else None), read)

    @classmethod
    def open(cls, files: Sequence[File], read: ReadSection | None = None) -> "Catalog":
        return cls(describe_files(files, read))

    def _match_names(self) -> list[str]:
        """Treat names that differ in case as one column, unless some file holds both."""
        exact = set()
        for layout in self._layouts:
            folded = Counter(name.casefold() for name in set(layout.schema.names))
            exact |= {name for name, count in folded.items() if count > 1}
        columns: dict[str, str] = {}
        for layout in self._layouts:
            for spelling in layout.schema.names:
                key = spelling if spelling.casefold() in exact else spelling.casefold()
                layout.names[columns.setdefault(key, spelling)] = spelling
        return list(columns.values())

    def _check_hats_rows(self) -> None:
        tables = defaultdict(list)
        for source in self.sources:
            tables[source.file.hats].append(source.rows)
        for hats, rows in tables.items():
            if hats and len(rows) == hats.files and hats.rows not in (None, sum(rows)):
                raise DataError(
                    f"{hats.folder} has {sum(rows):,} rows, but its hats_nrows says "
                    f"{hats.rows:,}. Copy the catalog again."
                )

    def _refuse_linked_twice(self) -> None:
        linked = {
            os.path.realpath(file.path): source for source in self.sources for file in source.beside
        }
        for file in self.files if linked else ():
            if source := linked.get(os.path.realpath(file.path)):
                raise JobError(
                    f"{source.file.path} takes rows from {file.path}, which would count twice. "
                    "Name only one of them."
                )

    def refuse_empty(self) -> None:
        if not self.rows:
            raise DataError(f"the catalog has no rows: {self.sources[0].file.name} is empty.")

    @property
    def hats(self) -> Hats | None:
        """The HATS properties, if every file has them and they agree on the columns."""
        tables = {source.file.hats for source in self.sources}
        meanings = {table and (table.ra, table.dec, table.index, table.order) for table in tables}
        return tables.pop() if len(meanings) == 1 else None

    @cached_property
    def root(self) -> str:
        """The deepest folder that holds every file."""
        folders = [source.file.path.split("/")[:-1] for source in self.sources]
        shared = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
        return "/".join(level[0] for level in shared)

    def label(self, file: File) -> str:
        return file.name.removeprefix(f"{self.root}/") if self.root else file.name

    def fields(self, column: str) -> dict[str, pa.Field]:
        """Return each form that a column takes, by the name of a file that has it in that form."""
        forms = {}
        for layout in self._layouts:
            places = layout.schema.get_all_field_indices(layout.names.get(column, column))
            if len(places) != 1:
                fault = "more than one column" if places else "no column"
                raise DataError(
                    f'{layout.example} has {fault} "{column}". Fix the file, or leave it out.'
                )
            forms[layout.example] = layout.schema.field(places[0])
        return forms

    def forms(self, column: str) -> list[pa.Field | None]:
        """Return a column's form in each distinct schema, and None where it is absent."""
        return [
            next((f for f in layout.schema if f.name == layout.names.get(column)), None)
            for layout in self._layouts
        ]

    def unit(self, column: str) -> str:
        """Return the unit that the files state, if they do. They must agree."""
        stated = self.stated(column, "unit")
        first = next(iter(stated), "")
        for other, file in stated.items():
            if conflict(first, other):
                raise DataError(
                    f'"{column}" is in {first} in {stated[first]}, but in {other} in {file}. '
                    "Bring the files to one unit."
                )
        return first

    def stated(self, column: str, key: str) -> dict[str, str]:
        """Return what the files say of a column under one key of `field`, each with a file."""
        forms = self.fields(column)
        unsure = [file for file, form in forms.items() if fact(form, "unsure") == key]
        if unsure and not all(own.rules_out(key) for own in self.sources if own.is_guessed):
            raise WrongGuessError(unsure[0])
        return {fact(form, key): file for file, form in forms.items() if fact(form, key)}

    def unclear(self, column: str) -> str:
        """Return why it is unclear which of a column's cells are missing, if it is."""
        forms = self.fields(column)
        odd = self.stated(column, "odd")
        if any(pa.types.is_integer(f.type) or pa.types.is_floating(f.type) for f in forms.values()):
            # In one text file, every cell may be a mark for no value.
            odd |= {fact(form, "note"): file for file, form in forms.items() if fact(form, "note")}
        return next((f"In {file}: {why}" for why, file in odd.items()), "")

    def frame(self, column: str) -> str:
        """Return the frame in which a column is a coordinate. The files must agree."""
        forms = self.fields(column).items()
        frames = {by_name(column, fact(form, "frame")): file for file, form in forms}
        if len(frames) > 1:
            listed = " and ".join(f"{frame or 'ICRS'} in {file}" for frame, file in frames.items())
            raise DataError(f'"{column}" is in {listed}. Bring the files to one frame.')
        return next(iter(frames))

    def blanks(self, columns: Iterable[str]) -> Iterator[Rows]:
        """Yield a batch of no rows for each distinct schema, to try expressions on."""
        forms = {name: self.fields(name) for name in columns}
        for file in (layout.example for layout in self._layouts):
            yield Rows(
                {name: pa.nulls(0, form[file].type) for name, form in forms.items()}, 0, file
            )

    @cached_property
    def chunks(self) -> list[Chunk]:
        return group(
            [
                Piece(source, self.label(source.file), layout, keys, *span)
                for source, layout, keys in self._members
                for span in spans(source)
            ]
        )
