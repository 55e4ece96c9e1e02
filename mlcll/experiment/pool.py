"""Runs a sweep on every core of this machine. This process and its helpers each take the next waiting batch."""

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


def _until_empty(take: Callable[[], Batch]) -> Iterator[Batch]:
    """Yield the batches that `take` pops from the queue, until it is empty."""
    with suppress(IndexError):
        while True:
            yield take()


def _run_in_helper(waiting: deque[Batch]) -> None:
    """Run waiting batches in a helper process, and start a new helper if it dies.

    Each helper is a pool of one process, so a batch that kills its process makes no other batch fail.
    """
    context = multiprocessing.get_context("spawn")  # a fork of a process that has used OpenMP or CUDA can hang
    while waiting:
        with ProcessPoolExecutor(1, context, _start_helper) as helper, suppress(BrokenProcessPool):
            helper.submit(os.getpid).result()  # it takes no batch until it has started
            for batch in _until_empty(waiting.pop):
                helper.submit(batch).result()


def run_batches(worker: Worker, cores: int, most_processes: int | None = None) -> None:
    """Run all the worker's batches, in at most `most_processes` processes.

    This process starts with the batches that train networks, and the helpers start with the others. So the helpers
    do useful work while this process imports Lightning, and a single stack can then use every core.
    """
    is_trained = [batch[0].method.is_trained for batch in worker.batches]
    n_processes = max(1, min(cores // (worker.threads or 1), len(is_trained), most_processes or cores))

    def batch(number: int) -> Batch:
        n_sharing_cores = min(n_processes, sum(is_trained)) if is_trained[number] else n_processes
        threads = worker.threads or within_omp_limit(cores // n_sharing_cores)
        return partial(dataclasses.replace(worker, threads=threads), number)

    numbers = list(range(len(is_trained)))
    if n_processes > 1:  # this process takes from the front of the queue, and the helpers from its back
        numbers.sort(key=lambda number: not is_trained[number])
    first, *others = map(batch, numbers)
    waiting = deque(others)
    earlier_children = set(multiprocessing.active_children())
    with ThreadPoolExecutor(n_processes) as threads:
        helpers = [threads.submit(_run_in_helper, waiting) for _ in range(n_processes - 1)]
        try:
            first()
            for next_batch in _until_empty(waiting.popleft):
                next_batch()
            for helper in helpers:
                helper.result()
        finally:  # after Ctrl-C, the helpers' work is given up
            waiting.clear()
            for process in set(multiprocessing.active_children()) - earlier_children:
                process.terminate()
