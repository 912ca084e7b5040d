"""A job's maps, each of which gives a column to any catalog that has positions."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from catsieve.binding.binder import PIXEL_OF_MAP, Binder
from catsieve.binding.columns import ColumnSource
from catsieve.binding.positions import Position, usual_position
from catsieve.catalog.files import File, absolute
from catsieve.catalog.source import field
from catsieve.errors import CatsieveError, JobError
from catsieve.expression.tree import Call, Expression, Rows, nodes_of
from catsieve.expression.values import Values
from catsieve.maps.files import PIECE_BITS, MapFile, open_map
from catsieve.maps.spec import MapFileSection
from catsieve.selection.locator import FromPosition
from catsieve.spec.document import Document
from catsieve.spec.positions import PositionSection
from catsieve.storage.record import CheckedFile, FolderReader
from catsieve.storage.sky_map import MapForm, MapRecord, SkyMap
from catsieve.storage.staging import Staging, writing

_WRITERS = 2  # threads


@dataclass(eq=False)
class Map:
    """One of a job's maps. The run fills in its `values` before any worker gets it."""

    name: str
    signature: str
    form: MapForm
    source: MapFile | None = None
    values: SkyMap | None = None

    def prepare(self, staging: Staging, root: Path) -> MapRecord:
        """Copy the file into a folder below `root`, in the form that a look-up reads."""
        assert self.source
        folder = f"maps/{self.name}"
        with writing(root / folder):
            (root / folder).mkdir(parents=True, exist_ok=True)

        def store(name: str, array: NDArray[Any]) -> CheckedFile:
            return staging.store(f"{folder}/{name}.bin", array.data.cast("B"), root)

        content = self.source.content()
        stored: list[Future[CheckedFile]] = []
        with ThreadPoolExecutor(_WRITERS) as pool:
            for at, piece in enumerate(_in_pieces(content.parts)):
                stored.append(pool.submit(store, f"values-{at:05}", piece))
                if at >= _WRITERS:  # so that only a few are in memory
                    stored[at - _WRITERS].result()
        self.source.file.check_unchanged()
        record = MapRecord(
            form=self.form,
            block_bits=content.block_bits,
            blocks=None if content.blocks is None else store("blocks", content.blocks),
            piece_bits=PIECE_BITS,
            pieces=[piece.result() for piece in stored],
        )
        self.values = SkyMap(record, FolderReader(root, is_verified=True))
        return record

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": None}


def _in_pieces(parts: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    size = 1 << PIECE_BITS
    waiting: list[NDArray[Any]] = []
    for part in parts:
        waiting.append(part)
        if (whole := sum(map(len, waiting)) // size * size) > 0:
            joined = np.concatenate(waiting)
            yield from joined[:whole].reshape(-1, size)
            waiting = [joined[whole:]]
    if sum(map(len, waiting)):
        yield np.concatenate(waiting)


class _Pixel(Call):
    """A row's pixel. Maps of one order, frame and ordering share it."""

    def __init__(self, position: Position, form: MapForm) -> None:
        super().__init__(PIXEL_OF_MAP, *position.expressions)
        self._place = FromPosition(position)
        self._form = form

    def evaluate(self, rows: Rows) -> Values:
        return Values(self._form.numbered(self._place.of(rows).pixels(self._form.sky)))


class MapValue(Expression):
    def __init__(self, map: Map, pixel: _Pixel) -> None:
        self.map = map
        self.arguments = [pixel]
        self.columns = pixel.columns
        self.signature = f"<map {map.signature} at {pixel.signature}>"

    def evaluate(self, rows: Rows) -> Values:
        if not rows.length:  # a job's expressions are tried on no rows, before any map is read
            return Values(np.empty(0, self.map.form.dtype))
        assert self.map.values
        return self.map.values.values(rows.value(self.arguments[0]).data)


def maps_in(expressions: Iterable[Expression | None]) -> list[Map]:
    maps = {node.map for node in nodes_of(expressions) if isinstance(node, MapValue)}
    return sorted(maps, key=lambda map: map.name)


class Maps:
    def __init__(
        self,
        sections: Mapping[str, MapFileSection],
        sky: PositionSection | None,
        stored: Mapping[str, SkyMap],
    ) -> None:
        """Take the sky that says where rows are, and any maps that need not be read again."""
        self._sections = sections
        self._sky = sky
        self.opened = {
            name: Map(name, own.record.digest, own.record.form, values=own)
            for name, own in stored.items()
        }

    def _open(self, name: str, document: Document) -> Map:
        if name not in self.opened:
            section = self._sections[name]
            with document.at("maps", name):
                file = File.at(absolute(section.file, document.folder))
                source = open_map(file, section)
            signature = repr(section.model_copy(update={"file": file.path}))
            self.opened[name] = Map(name, signature, source.form, source)
        return self.opened[name]

    def offer(self, binder: Binder, columns: Mapping[str, str], but: Collection[str] = ()) -> None:
        """Give a binder each map's column. One that it cannot have is an error only if used."""

        @cache
        def position() -> Position:
            plain = binder.on(binder.catalog, columns, without="maps")
            try:
                return usual_position(plain, self._sky, ("maps",))
            except JobError as error:
                if self._sky or plain.has("ra"):
                    raise
                raise JobError(
                    f"{error} A map needs positions: define `ra` and `dec` under `columns`, or "
                    "give `sky: {order: 0, l: NAME, b: NAME}`."
                ) from error

        pixel_of = cache(lambda form: _Pixel(position(), form))
        for name in (name for name in self._sections if name not in but):
            try:
                map = self._open(name, binder.document)
                pixel = pixel_of(map.form.model_copy(update=_ANY_VALUES))
            except CatsieveError as error:
                binder.scope.spoil(name, JobError(str(error)))
                continue
            value = MapValue(map, pixel)
            binder.scope.define(name, value)
            column = field(name, pa.from_numpy_dtype(np.dtype(map.form.dtype)), map.form.unit)
            binder.joined[value] = ColumnSource.computed(column)


_ANY_VALUES = {"dtype": "", "fill": None, "unit": ""}
