"""The two ways that the kernel's functions are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _ForgivingCache(FunctionCache):
    """A damaged cache is written afresh, and one that cannot be written is done without."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # pickle and LLVM each raise their own
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # it reads the index first
            super().save_overload(sig, data)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper that only other compiled functions can call. It counts no references, so it cannot allocate."""
    return njit(function, **_INLINED_OPTIONS)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, without the GIL. It is cached by its source or in the user's cache."""
    # Numba notices an edit to the function's own file only, so the cache's name covers the files that it calls.
    function.__qualname__ += "_" + _SOURCES.hexdigest()[:8]
    dispatcher: Any = njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError, OSError):  # neither folder can be written
        dispatcher._cache = _ForgivingCache(function)  # all that Numba's cache=True does
    return dispatcher
