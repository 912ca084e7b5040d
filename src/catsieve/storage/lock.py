"""Holding an output against other runs, in a way that a killed run does not keep."""

import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from catsieve.storage.staging import writing

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_TOUCH_SECONDS = 10
_STALE_SECONDS = 120


class HeldError(Exception):
    """Another run has the lock."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with writing(path):
            file = stack.enter_context(path.open("a"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have deleted this file between our open and our lock.
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    raise HeldError
            except (BlockingIOError, FileNotFoundError):
                raise HeldError from None
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                stack.enter_context(_leased(path.with_suffix(".owner")))
        stack.callback(path.unlink, missing_ok=True)
        yield


@contextmanager
def _leased(path: Path) -> Iterator[None]:
    """Hold a file that names its owner, and keep it fresh. Some Lustre mounts have no `flock`."""
    if _is_abandoned(path):
        with suppress(FileNotFoundError):  # of two runs that take it over, only one can rename it
            path.rename(gone := path.with_suffix(f".{os.urandom(8).hex()}"))
            gone.unlink()
    try:
        with path.open("x") as file:
            file.write(f"{socket.gethostname()} {os.getpid()}")
    except FileExistsError:
        raise HeldError from None
    ended = threading.Event()

    def refresh() -> None:
        while not ended.wait(_TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=refresh, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        path.unlink(missing_ok=True)


def _is_abandoned(path: Path) -> bool:
    import psutil

    try:
        host, _, pid = path.read_text().partition(" ")
        age = time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return False
    is_dead = host == socket.gethostname() and pid.isdigit() and not psutil.pid_exists(int(pid))
    return is_dead or age > _STALE_SECONDS
