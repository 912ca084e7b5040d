"""Which catsieve this is."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.1.0"


@cache
def identity() -> str:
    """Return the version with a digest of the code, since two checkouts can share a number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{VERSION} ({digest.hexdigest()[:10]})"
