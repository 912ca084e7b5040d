"""Files that are compressed as a whole, as their last suffix says."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from catsieve.catalog.files import File


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [n for n in archive.namelist() if not n.startswith("__MACOSX") and n[-1] != "/"]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files; unpack it")
    return archive.open(names[0])


_OPENERS: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    "zip": _only_member,
}


def is_compressed(path: str) -> bool:
    return path.rpartition(".")[2].lower() in _OPENERS


def without_compression(path: str) -> str:
    return path.rpartition(".")[0] if is_compressed(path) else path


@contextmanager
def unpacked(file: File) -> Iterator[IO[bytes]]:
    with file.open() as stream:
        if not is_compressed(file.path):
            yield stream
            return
        with _OPENERS[file.path.rpartition(".")[2].lower()](stream) as plain:
            yield plain
