"""Keeping BLAS to one thread unless the work is big: on small products its threads spin, and starve other programs."""

import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_ROWS_FOR_THREADS = 100_000

_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


class _OneThread:
    """The limit is the whole process's, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._callers, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()


_ONE_THREAD = _OneThread()


def threads_for(n_rows: int) -> AbstractContextManager[None]:
    """One thread for fewer rows; else as many as the process was given, which respects its affinity."""
    return nullcontext() if n_rows >= _ROWS_FOR_THREADS else _ONE_THREAD
