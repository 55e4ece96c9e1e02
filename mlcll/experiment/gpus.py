"""Locks that give each GPU to one process of a sweep at a time. They are tested only with mocked GPUs."""

import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mlcll.store.identity import digest

_SECONDS_BETWEEN_TRIES = 0.2
_used: set[int] = set()  # the GPUs that this process has used, on each of which it still holds some memory


def _lock(folder: Path, gpu: int) -> FileLock:
    # Under Slurm, every job calls its own card 0.
    place = socket.gethostname(), os.environ.get("SLURM_JOB_ID"), os.environ.get("CUDA_VISIBLE_DEVICES")
    return FileLock(folder / ".locks" / f"gpu-{digest(place)}-{gpu}", timeout=0)


def _acquire(folder: Path, gpus: Sequence[int]) -> tuple[int, FileLock]:
    """Wait for a free GPU, preferring one that this process has used before."""
    while True:
        for gpu in sorted(gpus, key=lambda gpu: gpu not in _used):
            with suppress(Timeout):
                lock = _lock(folder, gpu)
                lock.acquire()
                return gpu, lock
        time.sleep(_SECONDS_BETWEEN_TRIES)


@contextmanager
def free_gpu(folder: Path, gpus: Sequence[int]) -> Iterator[int]:
    """Wait for a GPU that no other process with this output folder is using, and hold it for the block."""
    gpu, lock = _acquire(folder, gpus)
    _used.add(gpu)
    try:
        yield gpu
    finally:
        lock.release()
