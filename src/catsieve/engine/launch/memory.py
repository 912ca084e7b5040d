"""How much memory this process and its workers may use."""

from contextlib import suppress
from pathlib import Path

from distributed.system import MEMORY_LIMIT


def memory_limit(root: Path = Path("/")) -> int:
    """Dask reads only the root cgroup, but a batch system limits the job's own, or one above it."""
    limits = [MEMORY_LIMIT]
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(
                    int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())
                )
    return min(limits)
