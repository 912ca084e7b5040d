"""Worker processes on this machine, reachable from it alone.

They are plain subprocesses rather than Dask's, which import the user's script again and so need
it to have a `__main__` guard.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from catsieve.errors import RunError

if TYPE_CHECKING:
    from catsieve.engine.remote import OnCluster

LOOPBACK = "127.0.0.1"
# Dask serves HTTP even with no dashboard, so it is left with nothing to serve.
NO_HTTP: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_RESTARTS = 5  # for each worker


class _Workers:
    """Keeps a number of worker processes alive."""

    def __init__(self, count: int, folder: str) -> None:
        self._folder, self._log = folder, os.path.join(folder, "log")
        self._restarts = _RESTARTS * count
        self._address = ""
        self._processes = [self._launch() for _ in range(count)]

    def _launch(self) -> subprocess.Popen[bytes]:
        environment = os.environ | dict.fromkeys(_THREAD_LIMITS, "1")
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with open(self._log, "ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "catsieve.engine.worker", self._folder],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,  # so that Ctrl-C reaches the run, which then stops them
            )

    def join(self, address: str) -> None:
        self._address = address
        for process in self._processes:
            self._tell(process)

    def _tell(self, process: subprocess.Popen[bytes]) -> None:
        try:
            assert process.stdin
            process.stdin.write(f"{self._address}\n".encode())
        except BrokenPipeError:
            pass  # it has died, and `supervise` will see that

    def supervise(self) -> None:
        for index, process in enumerate(self._processes):
            if process.poll() is None:
                continue
            if not self._restarts:
                with open(self._log, errors="replace") as log:
                    words = "".join(log.readlines()[-3:]).strip()
                raise RunError(
                    f"the local workers keep dying (status {process.returncode}). {words}"
                )
            self._restarts -= 1
            process.communicate()
            self._processes[index] = self._launch()
            self._tell(self._processes[index])

    def stop(self) -> None:
        # They hold nothing of value, and a kill leaves no time for a late write.
        for process in self._processes:
            process.kill()
        while self._processes:
            self._processes.pop().communicate()


@contextmanager
def local_cluster(count: int) -> Iterator["OnCluster"]:
    with ExitStack() as stack:
        workers = _Workers(count, stack.enter_context(TemporaryDirectory(prefix="catsieve-")))
        stack.callback(workers.stop)

        # Imported after the launch, so that the workers load their libraries meanwhile.
        import dask
        from distributed import Client, LocalCluster

        from catsieve.engine.remote import OnCluster

        stack.enter_context(dask.config.set(NO_HTTP))
        cluster = LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            protocol="tcp",
            security=None,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        client = Client(cluster, set_as_default=False)
        stack.callback(client.close)
        stack.callback(workers.stop)  # first, or the scheduler waits for their tasks
        workers.join(cluster.scheduler_address)
        yield OnCluster(client, workers.supervise)
