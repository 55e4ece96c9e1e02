"""From rows to batches, in the order that the stack takes them, and shared exactly among processes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.utils.data import Dataset, DistributedSampler, default_collate

from mlcll.core.seeds import child_seed, generator


def as_tensor(values: Any) -> torch.Tensor:
    return torch.as_tensor(values.toarray() if sparse.issparse(values) else values)


@dataclass(frozen=True, eq=False)
class Part(Dataset):
    """Some rows of the inputs. An item is a whole batch, `(x, target)`, since arrays are sliced faster than stacked.

    `inputs` is an array, a sparse matrix or a Dataset of (x, target). `targets`, (rows, K), replaces a Dataset's own.
    """

    inputs: Any
    rows: np.ndarray
    targets: np.ndarray | None = None
    is_numbered: bool = False  # a batch also has its rows' places, for a loss that keeps a state for each

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> tuple[Any, ...]:
        if not len(places):  # this process's share of a short last batch
            return ()
        rows, numbers = self.rows[places], [torch.as_tensor(places)] * self.is_numbered
        if hasattr(self.inputs, "shape"):
            return as_tensor(self.inputs[rows]), as_tensor(self.targets[places]), *numbers  # type: ignore[index]
        items = [self.inputs[row] for row in rows.tolist()]
        own = np.stack([np.asarray(item[1]) for item in items]) if self.targets is None else self.targets[places]
        return default_collate([item[0] for item in items]), as_tensor(own), *numbers

    def all_targets(self) -> torch.Tensor:
        """(rows, K)."""
        if self.targets is not None:
            return as_tensor(self.targets)
        return as_tensor(np.stack([np.asarray(self.inputs[row][1]) for row in self.rows.tolist()]))


class Batches(DistributedSampler):
    """Each batch is dealt among the processes, so all take the same number of steps and no test row counts twice.

    It is a DistributedSampler so that Lightning leaves it as it is.
    """

    def __init__(self, part: Part, size: int, rank: int, processes: int) -> None:
        super().__init__(part, processes, rank, shuffle=False)
        self.n_rows, self.size = len(part), size
        self.workers_seed = torch.Generator()  # a DataLoader would otherwise draw from the global one

    def __len__(self) -> int:
        return -(-self.n_rows // self.size)

    def _cut(self, order: np.ndarray) -> list[np.ndarray]:
        return np.split(order, range(self.size, len(order), self.size))

    def __iter__(self) -> Iterator[Any]:
        return iter([batch[self.rank :: self.num_replicas] for batch in self._cut(np.arange(self.n_rows))])


class ShuffledBatches(Batches):
    """`position()` gives the epoch and the batches done in it. The order depends on them and the seed alone."""

    def __init__(
        self, part: Part, size: int, rank: int, processes: int, seed: int, position: Callable[[], tuple[int, int]]
    ) -> None:
        super().__init__(part, size, rank, processes)
        self.seed, self._position = seed, position
        self._rng, self._drawn = generator(seed, "batches"), 0

    def _order(self, epoch: int) -> np.ndarray:
        if epoch < self._drawn:
            self._rng, self._drawn = generator(self.seed, "batches"), 0
        for _ in range(self._drawn, epoch):
            self._rng.permutation(self.n_rows)
        self._drawn = epoch + 1
        return self._rng.permutation(self.n_rows)

    def __iter__(self) -> Iterator[Any]:
        # Lightning's `set_epoch` comes too late for workers, which fetch ahead.
        epoch, done = self._position()
        self.workers_seed.manual_seed(child_seed(self.seed, "workers", epoch) + self.rank)
        # Every process needs a row to step on, so a very short batch is repeated.
        batches = (np.resize(batch, max(len(batch), self.num_replicas)) for batch in self._cut(self._order(epoch)))
        return iter([batch[self.rank :: self.num_replicas] for batch in batches][done:])
