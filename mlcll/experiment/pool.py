"""A sweep on every core of this machine. This process and its helpers each take the next batch that is waiting."""

import dataclasses
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial

from mlcll.core.threads import within_omp_limit
from mlcll.experiment.worker import Worker

Batch = Callable[[], None]


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _start_helper() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, once
    # A pool's process would otherwise outlive a parent that is killed.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _taken(take: Callable[[], Batch]) -> Iterator[Batch]:
    """Batches, until none is waiting."""
    with suppress(IndexError):
        while True:
            yield take()


def _run_in_helper(waiting: deque[Batch]) -> None:
    """Each helper is a pool of one, so that a batch which kills its process takes no other with it."""
    context = multiprocessing.get_context("spawn")  # a fork of a process that has used OpenMP or CUDA can hang
    while waiting:
        with ProcessPoolExecutor(1, context, _start_helper) as helper, suppress(BrokenProcessPool):
            helper.submit(os.getpid).result()  # it takes no batch until it has started
            for batch in _taken(waiting.pop):
                helper.submit(batch).result()


def run_batches(worker: Worker, cores: int, most_processes: int | None = None) -> None:
    """This process starts with the gradient batches, and the helpers with the others, which need no Lightning.

    Importing it takes seconds on one core, which the other methods put to use. A lone stack then gets every core.
    """
    is_trained = [batch[0].method.is_trained for batch in worker.batches]
    n_processes = max(1, min(cores // (worker.threads or 1), len(is_trained), most_processes or cores))

    def batch(number: int) -> Batch:
        rivals = min(n_processes, sum(is_trained)) if is_trained[number] else n_processes
        threads = worker.threads or within_omp_limit(cores // rivals)
        return partial(dataclasses.replace(worker, threads=threads), number)

    numbers = sorted(range(len(is_trained)), key=lambda number: n_processes > 1 and not is_trained[number])
    first, *others = map(batch, numbers)
    waiting = deque(others)
    earlier_children = set(multiprocessing.active_children())
    with ThreadPoolExecutor(n_processes) as threads:
        helpers = [threads.submit(_run_in_helper, waiting) for _ in range(n_processes - 1)]
        try:
            first()
            for next_batch in _taken(waiting.popleft):
                next_batch()
            for helper in helpers:
                helper.result()
        finally:  # after Ctrl-C, the helpers' work is given up
            waiting.clear()
            for process in set(multiprocessing.active_children()) - earlier_children:
                process.terminate()
