"""What a pass is, and how the partial sums of two chunks merge."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from catsieve.expression.tree import Rows

# Numbers and arrays add, lists join, and a key that starts with "max_" keeps the larger.
# A pass lists the files that it wrote under "files".
Sums = dict[str, Any]

ACCOUNTS = ("read", "cut", "missing", "outside", "used")


class Pass(Protocol):
    """The state of one pass over one chunk."""

    def add(self, rows: Rows) -> None: ...

    def finish(self) -> Sums: ...


# Makes a pass's state for the chunk of this index.
Starter = Callable[[int], Pass]


def merge(left: Sums, right: Sums) -> Sums:
    merged = {}
    for key, value in left.items():
        if isinstance(value, dict):
            merged[key] = merge(value, right[key])
        else:
            merged[key] = (
                np.maximum(value, right[key]) if key.startswith("max_") else value + right[key]
            )
    return merged


def account(read: int, kept: int, missing: int, used: int) -> dict[str, int]:
    """Return where the rows went, given how many `where` kept."""
    counts = (read, read - kept, missing, kept - missing - used, used)
    return {name: int(count) for name, count in zip(ACCOUNTS, counts, strict=True)}
