"""A scheduler in this process, for workers that catsieve starts."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.utils import silence_logging_cmgr

from catsieve.engine.launch.keys import make_keys
from catsieve.engine.launch.nursery import LOOPBACK, NO_HTTP, QUIET
from catsieve.errors import RunError, missing_extra

_TTL = "distributed.scheduler.worker-ttl"
# Dask's settings and loggers are the whole process's, which may hold several runs in threads.
_GLOBAL = threading.RLock()
_silence = ExitStack()
_silenced: list[object] = []


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence Dask's loggers until the last run that asked for it has ended."""
    with _GLOBAL:
        if not _silenced:
            _silence.enter_context(silence_logging_cmgr(logging.CRITICAL))
        _silenced.append(None)
    try:
        yield
    finally:
        with _GLOBAL:
            _silenced.pop()
            if not _silenced:
                _silence.close()


@contextmanager
def own_scheduler(
    keys: Path, *, dashboard: bool, host: str = LOOPBACK, port: int = 0
) -> Iterator[Client]:
    """Yield a client of a new scheduler, whose `keys` it writes. Its HTTP stays on loopback."""
    if dashboard and not find_spec("bokeh"):
        raise missing_extra("the dashboard", "dashboard")
    settings: dict[str, Any] = {} if dashboard else {**NO_HTTP, **QUIET}
    security = make_keys(keys)
    with ExitStack() as stack:
        stack.enter_context(_quietly())
        with _GLOBAL:
            if dask.config.get(_TTL) == "5 minutes":  # Dask's default, which a frozen worker stalls
                settings[_TTL] = "60 s"
            with dask.config.set(settings):  # which are read only as it starts
                try:
                    cluster = LocalCluster(
                        n_workers=0,
                        host=host,
                        scheduler_port=port,
                        protocol="tls",
                        security=security,
                        dashboard_address=f"{LOOPBACK}:0",
                        scheduler_kwargs={"dashboard": dashboard},
                        silence_logs=False,
                    )
                except (OSError, RuntimeError) as error:
                    raise RunError(f"cannot start a scheduler on {host}: {error}") from error
                stack.enter_context(cluster)
                client = Client(cluster, set_as_default=False)
                stack.callback(client.close)
        if dashboard:
            port = cluster.scheduler.http_server.port
            print(f"Dashboard: http://{LOOPBACK}:{port}/status", file=sys.stderr)
        yield client
