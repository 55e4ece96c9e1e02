"""Keeping BLAS to one thread unless the work is big: on small products its threads spin, and starve other programs."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_ROWS_FOR_THREADS = 100_000

_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def threads_for(n_rows: int) -> AbstractContextManager[object]:
    """One thread for fewer rows; else as many as the process was given, which respects its affinity."""
    return nullcontext() if n_rows >= _ROWS_FOR_THREADS else _controller().limit(limits=1, user_api="blas")
