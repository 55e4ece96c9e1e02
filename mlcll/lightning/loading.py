"""From rows to batches, in the order that the stack takes them, and shared exactly among processes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.utils.data import ConcatDataset, Dataset, DistributedSampler, Subset, default_collate

from mlcll.core.errors import MlcllError
from mlcll.core.seeds import child_seed, generator

_CHECKED_ITEMS = 3
_LENGTH_JITTER = 0.1  # so that a row meets other rows in each epoch


def as_tensor(values: Any) -> torch.Tensor:
    return torch.as_tensor(values.toarray() if sparse.issparse(values) else values)


def _stored_targets(dataset: Any) -> np.ndarray | None:
    """Return the (n, K) targets that a Dataset keeps in an attribute, as torchvision's do, or None."""
    if isinstance(dataset, Subset):
        whole = _stored_targets(dataset.dataset)
        return None if whole is None else whole[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        parts = list(map(_stored_targets, dataset.datasets))
        return None if any(part is None for part in parts) else np.concatenate(parts)  # type: ignore[arg-type]
    for name in ("targets", "labels"):
        with suppress(ValueError, TypeError):
            stored = np.asarray(getattr(dataset, name, ()), dtype=float)
            if stored.ndim == 2 and len(stored) == len(dataset):
                return stored
    return None


def targets_of(dataset: Any) -> np.ndarray:
    """Return a Dataset's (n, K) targets.

    Reading an item may decode a picture, so stored targets are used if a few sampled items agree with them.
    """
    stored = _stored_targets(dataset)
    sample = np.linspace(0, len(dataset) - 1, _CHECKED_ITEMS).astype(int).tolist()
    if stored is not None and all(np.array_equal(stored[row], dataset[row][1], equal_nan=True) for row in set(sample)):
        return stored
    return np.stack([np.asarray(dataset[row][1]) for row in range(len(dataset))])


@dataclass(frozen=True, eq=False)
class Part(Dataset):
    """Some rows of the inputs. An item is a whole batch, `(x, target)`, since arrays are sliced faster than stacked.

    `inputs` is an array, a sparse matrix or a Dataset of (x, target). `targets`, (rows, K), replaces a Dataset's own.
    """

    inputs: Any
    rows: np.ndarray
    targets: np.ndarray | None = None
    is_numbered: bool = False  # whether a batch ends with its rows' indices, for a loss that keeps a state for each row
    collate_fn: Callable[[list[Any]], Any] | None = None  # from a list of (x, target) to a batch of them
    lengths: np.ndarray | None = None  # (rows,): if given, rows of like length share a batch, to save padding

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> tuple[Any, ...]:
        if not len(places):  # this process's share of a short last batch
            return ()
        inputs, targets = self._batch(places)
        return (inputs, targets, torch.as_tensor(places)) if self.is_numbered else (inputs, targets)

    def _batch(self, places: np.ndarray) -> tuple[Any, Any]:
        """Return the inputs and the targets of the rows at these places in `rows`."""
        rows = self.rows[places]
        if hasattr(self.inputs, "shape"):
            inputs: Any = as_tensor(self.inputs[rows])
            targets = as_tensor(self.targets[places])  # type: ignore[index]
            return self._collated(inputs, targets) if self.collate_fn else (inputs, targets)
        items = [self.inputs[row] for row in rows.tolist()]
        inputs = [item[0] for item in items]
        if self.targets is None:
            targets = as_tensor(np.stack([np.asarray(item[1]) for item in items]))
        else:
            targets = as_tensor(self.targets[places])
        return self._collated(inputs, targets) if self.collate_fn else (default_collate(inputs), targets)

    def _collated(self, inputs: Any, targets: torch.Tensor) -> tuple[Any, Any]:
        assert self.collate_fn is not None
        batch = self.collate_fn(list(zip(inputs, targets, strict=True)))
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise MlcllError("collate_fn must map a list of pairs (x, target) to one pair (inputs, targets)")
        return batch[0], batch[1]

    def all_targets(self) -> torch.Tensor:
        """Return the targets of all the part's rows, (rows, K)."""
        if self.targets is not None:
            return as_tensor(self.targets)
        return as_tensor(targets_of(self.inputs)[self.rows])


class Batches(DistributedSampler):
    """Each batch is dealt among the processes, so all take the same number of steps and no test row counts twice.

    It is a DistributedSampler so that Lightning leaves it as it is.
    """

    def __init__(self, part: Part, size: int, rank: int, processes: int) -> None:
        super().__init__(part, processes, rank, shuffle=False)
        self.n_rows = len(part)
        self.size = size
        self.workers_seed = torch.Generator()  # a DataLoader would otherwise draw from the global one

    def __len__(self) -> int:
        return -(-self.n_rows // self.size)

    def _cut(self, order: np.ndarray) -> list[np.ndarray]:
        return np.split(order, range(self.size, len(order), self.size))

    def __iter__(self) -> Iterator[Any]:
        return iter([batch[self.rank :: self.num_replicas] for batch in self._cut(np.arange(self.n_rows))])


class ShuffledBatches(Batches):
    """Training batches, in an order that depends only on the seed and the epoch.

    `position()` returns the epoch, and how many of its batches are already done.
    """

    def __init__(
        self, part: Part, size: int, rank: int, processes: int, seed: int, position: Callable[[], tuple[int, int]]
    ) -> None:
        super().__init__(part, size, rank, processes)
        self.seed = seed
        self._lengths = part.lengths
        self._position = position
        self._rng = generator(seed, "batches")
        self._epochs_drawn = 0

    def _order(self, epoch: int) -> np.ndarray:
        """Return the epoch's permutation of the rows. Those of skipped epochs are drawn and thrown away."""
        if epoch < self._epochs_drawn:
            self._rng = generator(self.seed, "batches")
            self._epochs_drawn = 0
        for _ in range(self._epochs_drawn, epoch):
            self._rng.permutation(self.n_rows)
        self._epochs_drawn = epoch + 1
        return self._rng.permutation(self.n_rows)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        if self._lengths is None:
            return self._cut(self._order(epoch))
        rng = generator(self.seed, "batches by length", epoch)
        batches = self._cut(np.argsort(self._lengths * rng.lognormal(0, _LENGTH_JITTER, self.n_rows)))
        return [batches[place] for place in rng.permutation(len(batches))]

    def __iter__(self) -> Iterator[Any]:
        # Lightning's `set_epoch` comes too late for workers, which fetch ahead.
        epoch, done = self._position()
        self.workers_seed.manual_seed(child_seed(self.seed, "workers", epoch) + self.rank)
        # Every process needs a row to step on, so a very short batch is repeated.
        batches = (np.resize(batch, max(len(batch), self.num_replicas)) for batch in self._batches(epoch))
        return iter([batch[self.rank :: self.num_replicas] for batch in batches][done:])
