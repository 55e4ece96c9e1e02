"""How many threads a stack may use, and when torch's are worth having."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count

# Multiply-adds in a step. Below this a second thread gains little, and torch's threads spin as they wait for
# each other, which beside a busy process costs far more than they can gain.
_TORCH_THREAD_WORTHY = 2e8


def allowed_threads() -> int:
    """Return torch's number of threads, which follows OMP_NUM_THREADS, capped by the cores and any container quota."""
    return min(torch.get_num_threads(), cpu_count())


@contextmanager
def torch_threads_for(step_work: float) -> Iterator[None]:
    """Limit torch to one thread while steps are small, and to the allowed cores otherwise."""
    before = torch.get_num_threads()
    torch.set_num_threads(allowed_threads() if step_work >= _TORCH_THREAD_WORTHY else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
