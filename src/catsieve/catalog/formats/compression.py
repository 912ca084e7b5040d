"""Files that are compressed as a whole, whatever they are called."""

import bz2
import gzip
import lzma
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa

from catsieve.catalog.files import File

_SUFFIXES = ("gz", "bz2", "xz", "zst", "zip")


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [n for n in archive.namelist() if not n.startswith("__MACOSX") and n[-1] != "/"]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files; unpack it")
    return archive.open(names[0])


# By the first bytes of a file.
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    rb"PK\x03\x04": _only_member,
}


def _opener(stream: IO[bytes]) -> Callable[[Any], Any] | None:
    start = stream.read(10)
    stream.seek(0)
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, start)), None)


def is_compressed(file: File) -> bool:
    with file.open() as stream:
        return _opener(stream) is not None


def without_compression(path: str) -> str:
    if path.startswith(("http://", "https://")):
        path = re.sub(r"\?\w+=\w+$", "", path)  # as in ?download=1
    stem, _, suffix = path.rpartition(".")
    return stem if suffix.lower() in _SUFFIXES else path


@contextmanager
def unpacked(file: File, *, seekable: bool = False) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if opener := _opener(stream):
            stream = stack.enter_context(opener(stream))
        if seekable and not stream.seekable():
            copy = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.flush()
            stream = stack.enter_context(open(copy.fileno(), "rb", closefd=False))
            stream.seek(0)
        yield stream
