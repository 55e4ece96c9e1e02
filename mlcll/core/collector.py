"""Keeping Python's garbage collector out of large imports, where it would scan the growing heap again and again."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector. This also spares the process a last scan at exit."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def import_large(module: str) -> None:
    """Import a module with the collector paused, and exempt the objects that it made from later scans too."""
    if module not in sys.modules:
        with collector_paused():
            import_module(module)
            gc.freeze()
