"""How a file's own columns become the catalog's: letter case, Hive keys and masks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from catsieve.catalog.source import Batch, BoundedSpan, Source, field
from catsieve.expression.values import DTYPES, Values, from_arrow, to_arrow

HiveKeys = Mapping[str, pa.Scalar]


class Layout:
    """What the files that have one schema and the same keys share."""

    def __init__(self, source: Source, keys: HiveKeys) -> None:
        self.example = source.file.name
        stored = source.schema.names
        masks = {f.name for f in source.schema if f.name.endswith(".mask") and f.type == pa.bool_()}
        self._masked = {name for name in stored if f"{name}.mask" in masks}  # as astropy writes
        fields = [f for f in source.schema if f.name not in masks or f.name[:-5] not in stored]
        folded = {name.casefold() for name in stored}
        self._keys = [name for name in keys if name.casefold() not in folded]
        self.schema = pa.schema([*fields, *(field(name, keys[name].type) for name in self._keys)])
        self.names: dict[str, str] = {}  # the files' own name for each column of the catalog

    def bounds(
        self, source: Source, keys: HiveKeys, columns: Collection[str], start: int, stop: int
    ) -> Iterator[BoundedSpan]:
        names = {self.names[name]: name for name in columns}
        fixed = {
            in_file: from_arrow(pa.repeat(keys[in_file], 2))
            for in_file in names
            if in_file in self._keys
        }
        for first, last, stated in source.bounds(list(names), start, stop):
            yield (
                first,
                last,
                {names[in_file]: ends for in_file, ends in {**stated, **fixed}.items()},
            )

    def read(
        self,
        source: Source,
        keys: HiveKeys,
        columns: Sequence[str],
        rows: range,
        unseen: Mapping[str, int],
    ) -> Iterator[Batch]:
        in_file = {name: self.names[name] for name in columns}
        stored = [name for name in in_file.values() if name not in self._keys]
        masked = [name for name in stored if name in self._masked]
        unseen = {in_file[name]: bits for name, bits in unseen.items() if in_file[name] in stored}
        for run, stand_ins in _runs(source, unseen, rows):
            wanted = [name for name in stored if name not in stand_ins]
            wanted += [f"{name}.mask" for name in masked]
            for length, arrays in source.read(wanted, run.start, run.stop):
                for name, value in stand_ins.items():
                    kind = source.schema.field(name).type
                    arrays[name] = to_arrow(Values(np.full(length, value, DTYPES[kind.id])), length)
                for name in masked:
                    arrays[name] = _hidden(arrays[name], arrays[f"{name}.mask"])
                for key in (key for key in self._keys if key in in_file.values()):
                    arrays[key] = pa.repeat(keys[key], length)
                yield length, {name: arrays[stored_as] for name, stored_as in in_file.items()}


def _runs(
    source: Source, unseen: Mapping[str, int], rows: range
) -> Iterator[tuple[range, Mapping[str, int]]]:
    """Join the neighbouring spans in which the same columns must be read."""
    for stand_ins, spans in groupby(source.stand_ins(unseen, rows.start, rows.stop), itemgetter(2)):
        starts, stops, _ = zip(*spans, strict=True)
        yield range(starts[0], stops[-1]), stand_ins


def _hidden(array: pa.Array, mask: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.if_else(mask, pa.nulls(len(array), array.type), array)
