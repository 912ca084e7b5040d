"""A scheduler in this process, for workers that catsieve starts."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.utils import silence_logging_cmgr

from catsieve.engine.launch.nursery import LOOPBACK, NO_HTTP, QUIET
from catsieve.errors import RunError, missing_extra

_TTL = "distributed.scheduler.worker-ttl"


@contextmanager
def own_scheduler(
    *, dashboard: bool, host: str = LOOPBACK, port: int = 0, security: Any = None
) -> Iterator[Client]:
    """Yield a client of a new scheduler. Whatever its host, its HTTP stays on loopback."""
    if dashboard and not find_spec("bokeh"):
        raise missing_extra("the dashboard", "dashboard")
    settings: dict[str, Any] = {} if dashboard else {**NO_HTTP, **QUIET}
    settings["distributed.comm.require-encryption"] = security is not None
    if dask.config.get(_TTL) == "5 minutes":  # Dask's default, for which a frozen worker stalls all
        settings[_TTL] = "60 s"
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        # The cluster's own silence ends before its last connections have closed.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        try:
            cluster = LocalCluster(
                n_workers=0,
                host=host,
                scheduler_port=port,
                protocol="tls" if security else "tcp",
                security=security,
                dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": dashboard},
                silence_logs=logging.CRITICAL,
            )
        except (OSError, RuntimeError) as error:
            raise RunError(f"cannot start a scheduler on {host}: {error}") from error
        stack.enter_context(cluster)
        client = Client(cluster, set_as_default=False)
        stack.callback(client.close)
        if dashboard:
            print(
                f"Dashboard: http://{LOOPBACK}:{cluster.scheduler.http_server.port}/status",
                file=sys.stderr,
            )
        yield client
