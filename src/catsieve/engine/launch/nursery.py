"""The process that local workers are forked from, and the run's handle on it.

It loads the libraries once for them all. Dask's own way imports the user's script again in each
worker, and so needs it to have a `__main__` guard.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from catsieve.errors import RunError

LOOPBACK = "127.0.0.1"
KERNELS = "kernels"
# Dask serves HTTP even with no dashboard, so it is left with nothing to serve.
NO_HTTP: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# Dask's watching of itself takes a tenth of a core that the rows could use.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
}
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",  # which Arrow heeds too
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "ARROW_IO_THREADS",
    ),
    "1",
)


# Otherwise glibc hands each batch's arrays back to the system, and faults them in again.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(64 << 20), "MALLOC_MMAP_THRESHOLD_": str(16 << 20)}


class Nursery:
    def __init__(self, preload: Sequence[str]) -> None:
        self._preload = preload

    def __enter__(self) -> Self:
        self._folder = TemporaryDirectory(prefix="catsieve-", ignore_cleanup_errors=True)
        self._log = os.path.join(self._folder.name, "log")
        self._process: subprocess.Popen[bytes] | None = None
        self._lifeline = os.pipe()  # which nothing is written to: the workers wait for it to close
        self._launch()
        return self

    @property
    def folder(self) -> Path:
        """Which only the run's owner can read."""
        return Path(self._folder.name)

    def _launch(self) -> None:
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        program = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        with open(self._log, "ab") as log:
            self._process = subprocess.Popen(
                [*program, self._folder.name, str(self._lifeline[0]), *self._preload],
                pass_fds=self._lifeline[:1],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_MALLOC | os.environ | ONE_THREAD | paths,
                start_new_session=True,  # so that Ctrl-C reaches the run, which then stops them
            )

    def _running(self) -> subprocess.Popen[bytes]:
        """Return its process: a new one after `stop`, as when a run starts again."""
        if self._process is None:
            self._launch()
        assert self._process
        return self._process

    def load_kernels(self) -> None:
        """Have it load the compiled loops too, while the scheduler starts."""
        process = self._running()
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(f"{KERNELS}\n".encode())

    def fork(self, address: str) -> int:
        """Start a worker for the scheduler at this address, and return its process id."""
        for _ in range(2):
            process = self._running()
            assert process.stdin
            assert process.stdout
            with suppress(BrokenPipeError, ProcessLookupError):
                process.send_signal(signal.SIGCONT)  # in case it was frozen with its workers
                process.stdin.write(f"{address}\n".encode())
                if line := process.stdout.readline():
                    return int(line)
            self.stop()
        raise RunError(f"the local workers do not start. {self.last_words()}")

    def last_words(self) -> str:
        with open(self._log, errors="replace") as log:
            return "".join(log.readlines()[-3:]).strip()

    def stop(self) -> None:
        """Kill it and its workers. They hold nothing of value, and get no time for a late write."""
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()  # the pipe closes when the last of them has gone
            self._process = None

    def __exit__(self, *error: object) -> None:
        self.stop()
        self._folder.cleanup()
        for end in self._lifeline:
            os.close(end)
