"""Hive keys: folders such as `field=007/`, which stand for a column of the files below."""

import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

_KEY = re.compile(r"(\w+)(?:=|%3[Dd])([^=]*)")  # a web server's listing escapes the sign
_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")

# A key is a number only if it is written as a program would print one, so `007` stays text.
_TYPES = (
    (pa.int64(), re.compile(r"-?(0|[1-9][0-9]{0,17})")),
    (pa.float64(), re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+][0-9]+)?")),
    (pa.bool_(), re.compile("true|false|True|False")),
)


def keys_of(paths: Sequence[str]) -> list[dict[str, pa.Scalar]]:
    """Return each file's keys, in one type for all the files."""
    texts = [
        {key[1]: unquote(key[2]) for part in path.split("/")[:-1] if (key := _KEY.fullmatch(part))}
        for path in paths
    ]
    distinct = defaultdict(set)
    for keys in texts:
        for name, text in keys.items():
            distinct[name].add(text)
    values = {name: _typed(spellings) for name, spellings in distinct.items()}
    return [{name: values[name][text] for name, text in keys.items()} for keys in texts]


def _typed(texts: set[str]) -> dict[str, pa.Scalar]:
    given = texts.difference(_NULLS)
    for kind, pattern in _TYPES:
        values = given and all(map(pattern.fullmatch, given)) and pa.array(given).cast(kind)
        if values and len(values.unique()) == len(given):  # versions 1.1 and 1.10 are text
            break
    else:
        kind = pa.string() if given else pa.null()
    return {text: pa.scalar(text if text in given else None).cast(kind) for text in texts}
