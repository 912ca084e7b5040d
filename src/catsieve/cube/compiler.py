"""How the loops are compiled. Import this module late: numba is slow to load."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_F = TypeVar("_F", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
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
    loop._cache, loop._compilation_chain_init_hook = _Cache(function), lambda: None
    return loop


def vectorised(function: _F) -> _F:
    """Compile a loop whose sums may be added in any order, so that several terms go at once."""
    return compiled(function, fastmath={"reassoc", "contract", "nnan", "nsz"})


def inlined(function: _F) -> _F:
    """Compile a part of a loop, such that the loop can still do several rows at once."""
    return numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})(function)
