"""The nursery's own program: fork a worker for each address on stdin, and end when stdin does."""

import asyncio
import gc
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

from catsieve.engine.launch.nursery import KERNELS, LOOPBACK, NO_HTTP, QUIET


def _end_all(folder: str) -> None:
    """Wait until the run has gone, even by SIGKILL, and follow it."""
    os.read(int(sys.argv[2]), 1)  # a pipe that only the run holds open
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


async def _serve(address: str, folder: str) -> None:
    from distributed import Worker

    from catsieve.engine.launch.keys import security_of

    worker = Worker(
        address,
        nthreads=1,
        host=LOOPBACK,
        protocol="tls",
        security=security_of(Path(folder)),
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        local_directory=folder,
        memory_limit=0,  # the run watches that
    )
    async with worker:
        await worker.finished()


def _work(address: str, folder: str) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        threading.Thread(target=_end_all, args=[folder], daemon=True).start()
        gc.enable()
        asyncio.run(_serve(address, folder))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main() -> None:
    gc.disable()  # it would walk the libraries' objects again and again as they load
    folder = sys.argv[1]
    answers = os.dup(1)
    os.dup2(2, 1)

    import dask

    from catsieve.engine.launch import warm

    warm.modules([f"{__package__}.keys", *sys.argv[3:]])
    dask.config.set({**NO_HTTP, **QUIET})
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the system reaps the workers
    for line in map(str.strip, sys.stdin):
        if line == KERNELS:
            warm.kernels()
        else:
            gc.freeze()
            os.write(answers, b"%d\n" % (os.fork() or _work(line, folder)))
    _end_all(folder)


if __name__ == "__main__":
    main()
