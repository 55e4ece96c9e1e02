"""Sharing the cores between BLAS and mlcll's own threads.

BLAS keeps its threads only for large products, because they spin idly on small ones. Other work is split into blocks
of rows, which run in a thread pool while BLAS is held to one thread.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple, TypeVar

from threadpoolctl import ThreadpoolController

_ROWS_FOR_THREADS = 100_000
Block = TypeVar("Block")
Result = TypeVar("Result")

_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


class _OneThread:
    """Holds BLAS to one thread. The limit is process-wide, so the first caller sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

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


class _Team(NamedTuple):
    pool: ThreadPoolExecutor
    size: int


_ONE_THREAD = _OneThread()
_TEAM = ContextVar[_Team | None]("team", default=None)


def _blas_threads(controller: ThreadpoolController) -> int:
    return min((library.num_threads or 1 for library in controller.select(user_api="blas").lib_controllers), default=1)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Limit the threads of the libraries loaded so far. BLAS's are never raised, which can crash OpenBLAS 0.3.28."""
    controller = ThreadpoolController()
    for_blas = min(threads, _blas_threads(controller))
    with controller.limit(limits=threads, user_api="openmp"), controller.limit(limits=for_blas, user_api="blas"):
        yield


def threads_for(n_rows: int) -> AbstractContextManager[None]:
    """Return a context that holds BLAS to one thread, unless the table is large enough to gain from more."""
    return nullcontext() if n_rows >= _ROWS_FOR_THREADS else _ONE_THREAD


@contextmanager
def threads_to_blocks() -> Iterator[_Team | None]:
    """Hand BLAS's threads to a pool for `in_threads`, or yield None if BLAS has only one.

    Wrapping many calls of `in_threads` in this saves starting a pool for each.
    """
    if team := _TEAM.get():
        yield team
        return
    if (size := _blas_threads(_controller())) == 1:
        yield None
        return
    with _ONE_THREAD, ThreadPoolExecutor(size) as pool:
        team = _Team(pool, size)
        token = _TEAM.set(team)
        try:
            yield team
        finally:
            _TEAM.reset(token)


def in_threads(work: Callable[[Block], Result], blocks: Sequence[Block]) -> Iterator[Result]:
    """Yield `work(block)` for each block, computed in a thread pool.

    The results come in order, so their sum does not depend on the number of threads.
    """
    with threads_to_blocks() if len(blocks) > 1 else nullcontext() as team:
        if not team:
            yield from map(work, blocks)
            return
        waiting: deque[Future[Result]] = deque()
        for block in blocks:
            waiting.append(team.pool.submit(work, block))
            if len(waiting) > 2 * team.size:  # bounds the results that are held
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def for_each(work: Callable[[Block], object], blocks: Sequence[Block]) -> None:
    """Run `work` on every block in a thread pool, and discard the results."""
    deque(in_threads(work, blocks), maxlen=0)


def within_omp_limit(threads: int) -> int:
    """Return this number of threads, but at least 1 and no more than the user's OMP_NUM_THREADS."""
    most = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(threads, int(most)) if most.isdecimal() else threads)


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return within_omp_limit(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
