"""A catalog: files that share their columns, though perhaps not in type or letter case."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from catsieve.catalog import parquet
from catsieve.catalog.chunks import Chunk, Piece, group, spans
from catsieve.catalog.source import File, Source, reading
from catsieve.errors import DataError
from catsieve.expression.tree import Rows


@dataclass
class _Layout:
    """The files that share one schema: the first of them, and their name for each column."""

    first: Source
    names: dict[str, str]


class Catalog:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.rows = sum(source.rows for source in sources)
        # A file with no rows often has no types either, and so gets no say.
        self._filled = [source for source in sources if source.rows] or [sources[0]]
        self._layouts: dict[int, _Layout] = {}
        for source in self._filled:
            self._layouts.setdefault(id(source.schema), _Layout(source, {}))
        self.columns = self._match_names()

    @classmethod
    def open(cls, files: Sequence[File]) -> "Catalog":
        schemas: dict[bytes, pa.Schema] = {}

        def describe(file: File) -> Source:
            with reading(file.path):
                source = parquet.describe(file)
            # Equal schemas become one object, which keeps 100,000 files small.
            key = source.schema.serialize().to_pybytes()
            source.schema = schemas.setdefault(key, source.schema)
            return source

        with ThreadPoolExecutor(8) as pool:
            return cls(list(pool.map(describe, files)))

    def _match_names(self) -> list[str]:
        """Treat names that differ in case as one column, unless some file holds both."""
        exact = set()
        for layout in self._layouts.values():
            folded = Counter(name.casefold() for name in layout.first.schema.names)
            exact |= {name for name, count in folded.items() if count > 1}
        columns: dict[str, str] = {}
        for layout in self._layouts.values():
            for own in layout.first.schema.names:
                key = own if own.casefold() in exact else own.casefold()
                layout.names[columns.setdefault(key, own)] = own
        return list(columns.values())

    @cached_property
    def root(self) -> str:
        """The deepest folder that holds every file."""
        return os.path.commonpath([os.path.dirname(source.file.path) for source in self.sources])

    def label(self, file: File) -> str:
        return file.path[len(self.root) :].lstrip("/")

    def fields(self, column: str) -> Iterator[tuple[str, pa.Field]]:
        """Yield each form that a column takes, with a file that has it in that form."""
        for layout in self._layouts.values():
            path, schema = layout.first.file.path, layout.first.schema
            places = schema.get_all_field_indices(layout.names.get(column, column))
            if len(places) != 1:
                fault = "more than one column" if places else "no column"
                raise DataError(f'{path} has {fault} "{column}". Mend the file, or leave it out.')
            yield path, schema.field(places[0])

    def blanks(self, columns: Iterable[str]) -> Iterator[Rows]:
        """Yield a batch of no rows for each distinct schema, to try expressions on."""
        types = {name: [field.type for _, field in self.fields(name)] for name in columns}
        for index, layout in enumerate(self._layouts.values()):
            arrays = {name: pa.nulls(0, kinds[index]) for name, kinds in types.items()}
            yield Rows(arrays, 0, layout.first.file.path)

    @cached_property
    def chunks(self) -> list[Chunk]:
        return group(
            [
                Piece(
                    source, self.label(source.file), self._layouts[id(source.schema)].names, *span
                )
                for source in self._filled
                for span in spans(source)
            ]
        )
