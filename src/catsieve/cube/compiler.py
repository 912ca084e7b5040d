"""How the loops are compiled. Import this module late: numba is slow to load."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_F = TypeVar("_F", bound=Callable[..., Any])


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    """Names each compiled loop by what it was made from.

    numba numbers them in a shared index, so two processes that compile at once mix them up.
    """

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((key, self._source_stamp, self._version)).encode())
        return str(self._data_name(int(digest.hexdigest()[:16], 16)))

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only another compilation
            self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load_data(self._name(key))
        return None


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: _F, **options: Any) -> _F:
    """Compile a loop, and keep it on disk.

    With `cache=True`, numba loads its whole compiler, SciPy's BLAS and every plug-in before it
    looks there. That takes half a second, and a loop that it finds needs only the runtime.
    """
    loop = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        loop._cache = _Cache(function)
        loop._compilation_chain_init_hook = lambda: None
    return loop


def vectorised(function: _F) -> _F:
    """Compile a loop whose sums may be added in any order, so that several terms go at once."""
    return compiled(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: _F) -> _F:
    """Compile a part of a loop, such that the loop can still do several rows at once."""
    return numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})(function)
