"""Who gets the cores: BLAS for big products alone, as its threads spin on small ones, or blocks of rows."""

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
    """The limit is the whole process's, so the first caller in sets it and the last one out lifts it."""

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
    return min((own.num_threads or 1 for own in controller.select(user_api="blas").lib_controllers), default=1)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """For the libraries loaded so far. BLAS never gets more than it has: OpenBLAS 0.3.28 can crash on that."""
    controller = ThreadpoolController()
    for_blas = min(threads, _blas_threads(controller))
    with controller.limit(limits=threads, user_api="openmp"), controller.limit(limits=for_blas, user_api="blas"):
        yield


def threads_for(n_rows: int) -> AbstractContextManager[None]:
    """One thread for fewer rows; else as many as the process was given, which respects its affinity."""
    return nullcontext() if n_rows >= _ROWS_FOR_THREADS else _ONE_THREAD


@contextmanager
def threads_to_blocks() -> Iterator[_Team | None]:
    """Take the threads that BLAS may use just now, if several, for `in_threads`. Around many calls it saves time."""
    if team := _TEAM.get():
        yield team
        return
    if (size := _blas_threads(_controller())) == 1:
        yield None
        return
    with _ONE_THREAD, ThreadPoolExecutor(size) as pool:
        token = _TEAM.set(team := _Team(pool, size))
        try:
            yield team
        finally:
            _TEAM.reset(token)


def in_threads(work: Callable[[Block], Result], blocks: Sequence[Block]) -> Iterator[Result]:
    """`map` on threads, which NumPy and SciPy let run at once. The order is kept, so sums are alike on any number."""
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
    """`in_threads`, for work that is done in place."""
    deque(in_threads(work, blocks), maxlen=0)


def within_omp_limit(threads: int) -> int:
    """At least 1, and never more than the user's OMP_NUM_THREADS."""
    most = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(threads, int(most)) if most.isdecimal() else threads)


def usable_cores() -> int:
    """Those that the process may run on."""
    return within_omp_limit(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
