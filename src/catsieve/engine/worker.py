"""A local worker process. It reads the scheduler's address from stdin, and ends when stdin does."""

import asyncio
import os
import sys
import threading

import dask
from distributed import Worker

from catsieve.engine.local import LOOPBACK, NO_HTTP


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


async def _serve(address: str, folder: str) -> None:
    worker = Worker(
        address,
        nthreads=1,
        host=LOOPBACK,
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        local_directory=folder,
        memory_limit=0,
    )
    async with worker:
        await worker.finished()


def main() -> None:
    address = sys.stdin.readline().strip()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with dask.config.set(NO_HTTP):
        asyncio.run(_serve(address, sys.argv[1]))
    os._exit(1)


if __name__ == "__main__":
    main()
