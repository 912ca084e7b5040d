"""Files on this machine, or in a remote store through fsspec."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import cache, lru_cache
from itertools import islice
from typing import IO, Any, TypeVar

from catsieve.errors import CatsieveError, DataError, JobError, missing_extra

_T = TypeVar("_T")

RETRY_SECONDS = (0.5, 2, 8)
_LONGEST_PAUSE = 60
_PASSING = (
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.EAGAIN,
    errno.ECONNRESET,
    errno.ENOTCONN,
)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
# user:password@host, https://token@host, or a query other than the usual requests for the file.
_CREDENTIALS = re.compile(r"://[^/]*:.*@|https?://[^/]*@|\?(?!(download|dl|raw)=(1|true)$)[^/]*=")
_SECRET = re.compile("SECRET|KEY|TOKEN|PASSWORD|CREDENTIAL|CONNECTION_STRING", re.IGNORECASE)


_TABLE = re.compile(
    r"(.*\.(?:root|fits?|vot|votable|xml|h5|hdf5?|[ct]sv|txt|dat)(?:\.\w+)?):(.+)", re.IGNORECASE
)


def split_table(name: str) -> tuple[str, str]:
    """Return the path and the table in a name such as `events.root:tree`."""
    return (named[1], named[2]) if (named := _TABLE.fullmatch(name)) else (name, "")


def without_table(name: str) -> str:
    return split_table(name)[0]


def is_remote(path: str) -> bool:
    return "://" in path


class PassingError(DataError):
    """A failure to read that a network or a busy file system may not repeat."""

    asked_pause = 0.0  # in seconds, by the server


def patiently(read: Callable[[], _T]) -> _T:
    """Call `read`, and again after a pause if its failure may pass."""
    for pause in RETRY_SECONDS:
        try:
            return read()
        except PassingError as error:
            time.sleep(max(pause, min(error.asked_pause, _LONGEST_PAUSE)))
    return read()


def patiently_each(read: Callable[[], Iterator[_T]]) -> Iterator[_T]:
    """Yield what `read` yields. After a failure that may pass, go on from where it broke off."""
    items: Iterator[_T] | None = None
    done = 0

    def advance() -> list[_T]:
        nonlocal items
        going = items or islice(read(), done, None)
        items = None
        following = list(islice(going, 1))
        items = going
        return following

    while following := patiently(advance):
        done += 1
        yield following.pop()


def _true_cause(error: BaseException) -> BaseException:
    """Over HTTP, fsspec calls any failure a missing file, and keeps the true one as the cause."""
    cause = error.__cause__
    is_other = (
        cause
        and not isinstance(cause, FileNotFoundError)
        and getattr(cause, "status", 0) not in (404, 410)
    )
    return cause if cause and is_other and isinstance(error, FileNotFoundError) else error


def _asked_pause(error: BaseException) -> float:
    """Return the seconds of a server's Retry-After, which may be a date."""
    given = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    date = parsedate_tz(given)
    if date:
        return mktime_tz(date) - time.time()
    return float(given) if given.isdecimal() else 0.0


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in whatever a reading library raises."""
    try:
        yield
    except (CatsieveError, MemoryError):
        raise
    except Exception as caught:
        error = _true_cause(caught) if name.startswith("http") else caught
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        if not is_remote(name):
            raise (PassingError if getattr(error, "errno", None) in _PASSING else DataError)(
                f"{name} cannot be read: {reason.rstrip('.')}. Fix the file, or leave it out."
            ) from error
        # A store may quote the credentials that it turned down, so the cause is not chained.
        for variable, value in os.environ.items():
            if _SECRET.search(variable) and len(value) > 3:
                reason = reason.replace(value, f"${variable}")
        lasting = isinstance(error, FileNotFoundError | ValueError) or _is_denied(error)
        message = (
            f"{name} cannot be read: {reason.rstrip('.')}. "
            "Check the file, and the credentials in the environment."
        )
        if lasting:
            raise DataError(message) from None
        passing = PassingError(message)
        passing.asked_pause = _asked_pause(error)
        raise passing from None


@dataclass(frozen=True)
class Hats:
    """What a HATS catalog says of its files."""

    folder: str
    files: int
    rows: int | None
    ra: str
    dec: str
    index: str  # the column of NESTED ICRS pixels
    order: int  # of those pixels


@dataclass(frozen=True)
class File:
    """A file, as it was when it was found."""

    path: str
    size: int
    modified: int | str  # nanoseconds, or whatever a remote store has in their place
    table: str = ""  # which of the file's tables, from `file.root:tree`
    hats: Hats | None = None
    inode: int = 0  # on this machine, which its links share
    # By a Delta Lake's log: its value of each column that it does not hold itself.
    logged: tuple[tuple[str, Any], ...] | None = field(default=None, compare=False)

    @classmethod
    def at(cls, path: str) -> "File":
        def stat() -> File:
            with reading(path):
                return store_of(path).stat(path)

        return patiently(stat)

    @property
    def name(self) -> str:
        return f"{self.path}:{self.table}" if self.table else self.path

    def open(self) -> IO[bytes]:
        return store_of(self.path).open(self.path)

    def check_unchanged(self) -> None:
        now = File.at(self.path)
        if (now.size, now.modified) != (self.size, self.modified):
            raise DataError(f"{self.path} changed during the run. Run again once it is complete.")


class Local:
    def stat(self, path: str) -> File:
        status = os.stat(path)
        return File(path, status.st_size, status.st_mtime_ns, inode=status.st_ino)

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    holds = exists

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def entries(self, folder: str) -> dict[str, bool]:
        """Return the names in a folder, and whether each is a folder too."""
        return {entry.name: entry.is_dir() for entry in os.scandir(folder)}

    def identity(self, path: str) -> object:
        """Return what all the links to one file or folder have in common."""
        status = os.stat(path)
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


@cache
def has_no_aws_keys() -> bool:
    """Say whether requests must go unsigned, as a public bucket allows."""
    import botocore.session
    import fsspec

    return "s3" not in fsspec.config.conf and not botocore.session.get_session().get_credentials()


def _is_denied(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)


_IGNORE_RANGES: set[str] = set()  # the servers that send a whole file, whatever part is asked for
_NO_ENTRY = re.compile(r"[?#]|(mailto|javascript|tel):|\.\.?$")
_TABLE_OR_PAGE = re.compile(
    r"\.(parquet|pq|csv|ecsv|fits|root|h5|gz|crc|html?|css|js|png|gif|ico)$"
)


@lru_cache(maxsize=1)
def _whole(file: File, system: Any) -> bytes:
    return system.cat_file(file.path)


class Remote:
    def __init__(self, url: str) -> None:
        import fsspec

        scheme = url.partition("://")[0]
        try:
            public = {"anon": True} if scheme in ("s3", "s3a") and has_no_aws_keys() else {}
            self._system = fsspec.url_to_fs(url, use_listings_cache=False, **public)[0]
        except ImportError as error:
            if scheme in _EXTRAS:
                raise missing_extra(f"reading {scheme}://", _EXTRAS[scheme]) from error
            raise JobError(f"reading {scheme}:// needs another package. {error}") from error
        except ValueError as error:
            raise JobError(f"fsspec knows no store {scheme}://.") from error

    def _info(self, path: str) -> dict[str, Any]:
        try:
            return self._system.info(path)
        except FileNotFoundError as error:
            raise (_true_cause(error) if path.startswith("http") else error) from None

    def stat(self, path: str) -> File:
        facts = self._info(path)
        if facts["size"] is None:
            raise ValueError("the server does not say how large it is; download it")
        marks = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "created")
        return File(path, facts["size"], str(next((facts[m] for m in marks if m in facts), "")))

    def open(self, path: str) -> IO[bytes]:
        return self._system.open(path, "rb", block_size=1 << 20)

    def ranges(self, file: File, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Return some runs of a file's bytes, asked for all at once."""
        server = "/".join(file.path.split("/")[:3])
        if server in _IGNORE_RANGES:
            whole = _whole(file, self._system)
            return [whole[start:stop] for start, stop in spans]
        starts = [start for start, _ in spans]
        stops = [stop for _, stop in spans]
        blocks = self._system.cat_ranges([file.path] * len(spans), starts, stops) if spans else []
        for at, (block, (start, stop)) in enumerate(zip(blocks, spans, strict=True)):
            if isinstance(block, Exception):
                raise block
            if len(block) > stop - start:
                _IGNORE_RANGES.add(server)
                blocks[at] = block[start:stop]
        return blocks

    def exists(self, path: str) -> bool:
        try:
            return bool(self._info(path))  # `exists` would hide a refusal
        except FileNotFoundError:
            return False

    def holds(self, path: str) -> bool:
        """Look for a side file. A store that forbids listing denies access to what is not there."""
        try:
            return self.exists(path)
        except Exception as error:
            is_absent = path.startswith(("root", "xroot")) and "No such file" in str(error)
            if is_absent or _is_denied(error):
                return False
            raise

    def is_folder(self, path: str) -> bool:
        # Over HTTP, fsspec would download a whole file to look for links in it.
        if path.startswith("http"):
            return "html" in self._info(path).get("mimetype", "") and self._system.isdir(path)
        return self._info(path)["type"] == "directory"  # `isdir` lists, which a bucket may forbid

    def entries(self, folder: str) -> dict[str, bool]:
        import fsspec

        itself = fsspec.core.strip_protocol(folder).rstrip("/")
        entries = {
            entry["name"].rstrip("/").rpartition("/")[2]: entry["type"] == "directory"
            for entry in self._system.ls(folder, detail=True)
            if entry["name"].rstrip("/") != itself
        }
        if not folder.startswith("http"):
            return entries
        return {
            name: has_slash or self._is_linked_folder(f"{folder}/{name}")
            for name, has_slash in entries.items()
            if not _NO_ENTRY.match(name)
        }

    def _is_linked_folder(self, path: str) -> bool:
        """Some servers' links to folders have no final slash. A table's name needs no request."""
        if _TABLE_OR_PAGE.search(path):
            return False
        return self.holds(path) and self.is_folder(path)

    def identity(self, path: str) -> object:
        return path


def store_of(path: str) -> Local | Remote:
    return Remote(path) if is_remote(path) else Local()


def absolute(pattern: str, folder: os.PathLike[str]) -> str:
    """Return a path or URL in the form that a result records."""
    pattern = pattern.removeprefix("file://")
    if not is_remote(pattern):
        path = os.path.join(folder, os.path.expanduser(pattern))
        # `link/..` is the parent of the link's target, so only the system can shorten it.
        head, dots, tail = path.rpartition("/../")
        return os.path.normpath(os.path.join(os.path.realpath(head + dots), tail) if dots else path)
    if _CREDENTIALS.search(pattern):
        raise JobError(
            "the address seems to hold credentials, which a result would "
            "record. Put them in the environment, or in fsspec's configuration."
        )
    return pattern.rstrip("/")
