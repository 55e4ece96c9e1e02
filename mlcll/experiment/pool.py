"""A sweep on every core of this machine: this process and its helpers each take the next batch that is free."""

import dataclasses
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from mlcll.core.threads import within_omp_limit
from mlcll.experiment.worker import Worker
from mlcll.methods.registry import find_method


def _share(cores: int, among: int) -> int:
    """Threads for each of so many processes."""
    return within_omp_limit(cores // max(among, 1))


def _claim(claims: Path, name: object) -> bool:
    """True for exactly one process. A claim outlives a killed process, so what killed it is not tried again."""
    try:
        (claims / str(name)).mkdir()
    except FileExistsError:
        return False
    return True


def _work(worker: Worker, order: Iterable[tuple[int, int]], claims: Path) -> None:
    for number, threads in order:
        if _claim(claims, number):
            dataclasses.replace(worker, threads=threads)(number)


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _help(orders: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, once
    threading.Thread(target=_end_with_parent, daemon=True).start()
    find_method("supervised").load()  # most sweeps want it, and the wait for orders is free
    with suppress(EOFError):
        worker, order, claims = orders.recv()
        if _claim(claims, multiprocessing.current_process().name):
            _work(worker, order, claims)


def _send(orders: Connection, work: Any) -> None:
    with suppress(OSError):  # the helper was ended before it was needed
        orders.send(work)


class Pool(ExitStack):
    """Helper processes, which end when this does. One that is started early loads its libraries during planning."""

    def __init__(self) -> None:
        super().__init__()
        self._helpers: list[tuple[Any, Connection]] = []

    def start_helper(self) -> None:
        # Spawned, since a fork of a process that has used OpenMP or CUDA can hang.
        context = multiprocessing.get_context("spawn")
        receiver, orders = context.Pipe(duplex=False)
        with receiver:
            (helper := context.Process(target=_help, args=(receiver,))).start()
        self.callback(helper.join)
        self.callback(helper.terminate)
        self._helpers.append((helper, orders))

    def run(self, worker: Worker, cores: int, most_processes: int | None = None) -> None:
        """This process starts with the gradient batches, and helpers from the other end, where none needs Lightning.

        Importing it takes seconds on one core, which the other methods put to use. A lone stack then gets every core.
        """
        trained = [batch[0].method.is_trained for batch in worker.batches]
        processes = max(1, min(cores // (worker.threads or 1), len(trained), most_processes or cores))
        shares = {True: _share(cores, min(processes, sum(trained))), False: _share(cores, processes)}
        numbers = sorted(range(len(trained)), key=lambda number: not trained[number] and processes > 1)
        order = [(number, worker.threads or shares[trained[number]]) for number in numbers]
        while len(self._helpers) < processes - 1:
            self.start_helper()
        with tempfile.TemporaryDirectory() as folder:
            claims = Path(folder)
            helpers = self._helpers[: processes - 1]
            for _, orders in helpers:  # in threads, as a long message waits until it is read
                threading.Thread(target=_send, args=(orders, (worker, order[:0:-1], claims)), daemon=True).start()
            _work(worker, order, claims)
            for helper, _ in helpers:
                if _claim(claims, helper.name):  # it is still starting, and nothing is left for it
                    helper.terminate()
                helper.join()
