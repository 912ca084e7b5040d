"""A job as its user wrote it, so that every complaint can point at a line."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq, TaggedScalar
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from catsieve.errors import CatsieveError, JobError

JobLike = str | os.PathLike[str] | Mapping[str, Any]
_Model = TypeVar("_Model", bound=BaseModel)

MAX_BYTES = 1 << 20
MAX_NESTING = 20
MAX_VALUES = 200_000  # with every alias expanded

_TYPES = {"dict_type": "`key: value` entries", "tuple_type": "a list", "string_type": "text"}


@dataclass(frozen=True)
class Document:
    name: str
    folder: Path  # which relative paths start from
    content: Any
    # Of a variation: the document that it changes, and the keys under which that has the changes.
    original: "Document | None" = None
    changes: tuple[str, ...] = ()

    def changed(self, content: Any, keys: tuple[str, ...]) -> "Document":
        return Document(self.name, self.folder, content, self, keys)

    @classmethod
    def of(cls, source: JobLike, name: str = "the job") -> "Document":
        if isinstance(source, Mapping):
            return cls(name, Path.cwd(), source)
        if not isinstance(source, str | os.PathLike):
            raise JobError(f"a job is a path or a dict, but got {type(source).__name__}.")
        path = Path(source).expanduser()
        return cls(str(source), path.parent.resolve(), _read(path))

    def validate(self, model: type[_Model]) -> _Model:
        try:
            return model.model_validate(self._plain(self.content, (), iter(range(MAX_VALUES))))
        except ValidationError as error:
            first = error.errors()[0]
            keys = (*first["loc"], *first.get("ctx", {}).get("below", ()))
            if first["type"] == "job":
                message = first["msg"]
            elif first["type"] == "missing":
                message = f"needs `{keys[-1]}`."
            else:
                got = "nothing" if first["input"] is None else repr(first["input"])
                wanted = _TYPES.get(first["type"])
                needs = (
                    f"needs {wanted}" if wanted else first["msg"].replace("Input should", "must")
                )
                message = (
                    "must not be empty."
                    if first["type"] == "too_short"
                    else f"{needs}, but got {got}."
                )
            raise JobError(f"{self.place(*keys, named=True)}: {message}") from None

    def place(self, *keys: str | int, named: bool = False) -> str:
        """Return "job.yaml, line 9" for the deepest of `keys` that the document has."""
        if self.original:
            return self._place_in(self.original, keys)
        node = self.content
        line = None
        path = []
        for key in keys:
            if isinstance(node, Mapping):
                key = next((written for written in node if str(written) == key), key)
                if key not in node:
                    continue  # such as the tag that pydantic gives a member of a union
                path.append(str(key))
            elif not (isinstance(node, list) and isinstance(key, int)):
                continue
            if isinstance(node, CommentedMap | CommentedSeq) and key in (node.lc.data or ()):
                line = node.lc.data[key][0] + 1
            node = node[key]
        parts = [self.name, line and f"line {line}", (named or not line) and ".".join(path)]
        return ", ".join(part for part in parts if isinstance(part, str) and part)

    def _place_in(self, original: "Document", keys: tuple[str | int, ...]) -> str:
        changed = original.place(*self.changes, *keys, named=True)
        if changed != original.place(*self.changes, *keys[:1], named=True) or len(keys) < 2:
            return changed
        if keys[0] == "columns" or not original.content.get(keys[0]):
            return changed
        return f"{original.place(*keys, named=True)}, as {'.'.join(self.changes)} has it"

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Lay the errors raised inside at the door of a key."""
        try:
            yield
        except CatsieveError as error:
            raise type(error)(f"{self.place(*keys)}: {error}") from error

    def _plain(self, node: Any, keys: tuple[str | int, ...], budget: Iterator[int]) -> Any:
        """Return YAML's or NumPy's objects as plain Python ones, within the limits."""
        if next(budget, None) is None or len(keys) > MAX_NESTING:
            raise JobError(
                f"{self.name}: with its aliases expanded, it is past the limits of "
                f"{MAX_VALUES:,} values and {MAX_NESTING} levels."
            )
        match node:
            case dict() if keys[:1] == ("join",) and keys[2:] == ("catalog",):
                return node  # a table in memory, whose columns keep their types and units
            case Mapping():
                return {str(k): self._plain(v, (*keys, str(k)), budget) for k, v in node.items()}
            case list() | tuple() | range() | np.ndarray():
                return [self._plain(v, (*keys, at), budget) for at, v in enumerate(node)]
            case TaggedScalar():
                raise JobError(f"{self.place(*keys)}: YAML reads `!` as a tag. Write NOT.")
            case bool() | ScalarBoolean() | np.bool_():
                return bool(node)
            case int() | np.integer():
                return int(node)
            case float() | np.floating():
                return float(str(node))  # float32 3.4 means 3.4
            case str() | os.PathLike():
                return str(os.fspath(node))
        return node


def _has_too_many_values(text: bytes) -> bool:
    """Count with libyaml. The parser that keeps line numbers would take a minute for a million."""
    import yaml

    with suppress(yaml.YAMLError):  # which that parser then explains
        events = yaml.parse(text, yaml.CSafeLoader)
        values = (event for event in events if isinstance(event, yaml.NodeEvent))
        return sum(1 for _ in islice(values, MAX_VALUES + 1)) > MAX_VALUES
    return False


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise JobError(f"{path}: cannot read it: {error.strerror}.") from error
    if len(text) > MAX_BYTES:
        raise JobError(f"{path}: it is past the limit of {MAX_BYTES:,} bytes for a YAML file.")
    if sum(map(text.count, b",:-")) > MAX_VALUES / 2 and _has_too_many_values(text):
        raise JobError(f"{path}: it is past the limit of {MAX_VALUES:,} values.")
    yaml = YAML()
    yaml.max_depth = MAX_NESTING
    try:
        return yaml.load(text)
    except MaxDepthExceededError as error:
        raise JobError(f"{path}: it is nested past the limit of {MAX_NESTING} levels.") from error
    except MarkedYAMLError as error:
        reason = str(error.problem)
        if "duplicate key" in reason:
            reason = f"{reason.split(' with value')[0]}. Keep one."
        elif "'\\t'" in reason:
            reason = "found a tab. Indent with spaces."
        elif "\xa0".encode() in text:
            reason += ". The file has no-break spaces: retype them as plain ones."
        else:
            began = error.context_mark and error.context_mark.line + 1
            reason += f" ({error.context} from line {began})" if began and error.context else ""
            reason += (
                ". Check the indentation and brackets, and put single quotes around a value "
                "that starts with a quote or *, or that holds `: ` or a backslash."
            )
        line = error.problem_mark.line + 1
        raise JobError(f"{path}, line {line}: not valid YAML: {reason}") from error
    except (YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise JobError(f"{path}: not valid YAML: {reason}. Save it as plain UTF-8 text.") from error
