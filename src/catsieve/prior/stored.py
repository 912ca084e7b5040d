"""A learnt prior as a file: one NumPy array for each field of its dataclasses, and no pickle."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from catsieve.prior.counts import Counts
from catsieve.prior.model import Learnt, Model


def to_bytes(model: Model) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **dict(_arrays(model.learnt, "prior")))
    return file.getvalue()


def from_bytes(counts: Counts, data: bytes) -> Model:
    with np.load(io.BytesIO(data)) as file:
        return Model(counts, _built(Learnt, "prior", dict(file)))


def _arrays(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        for field in fields(value):
            yield from _arrays(getattr(value, field.name), f"{path}.{field.name}")
    elif isinstance(value, list):
        yield path, len(value)
        for index, item in enumerate(value):
            yield from _arrays(item, f"{path}.{index}")
    else:
        yield path, value


def _built(kind: Any, path: str, arrays: Mapping[str, Any]) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        kinds = get_type_hints(kind)
        return kind(*(_built(kinds[f.name], f"{path}.{f.name}", arrays) for f in fields(kind)))
    if get_origin(kind) is list:
        (item,) = get_args(kind)
        return [_built(item, f"{path}.{index}", arrays) for index in range(arrays[path])]
    return arrays[path] if arrays[path].ndim else arrays[path].item()
