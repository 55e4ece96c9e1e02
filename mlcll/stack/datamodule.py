"""The LightningDataModule: whole tensor batches for every group of a stack."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule

from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.datasets.folds import TrainingRows
from mlcll.stack.batches import BatchRows, ResidentTable, StackBatch


class StackDataModule(LightningDataModule):
    """Holds features and evidence, and no true label."""

    def __init__(
        self, table: EvidenceTable, groups: Sequence[TrainingRows], batch_size: int = 256, precision: int | str = 32
    ) -> None:
        super().__init__()
        self.table = table
        self.groups = groups
        self.batch_size = batch_size
        self.dtype = torch.float64 if str(precision).startswith("64") else torch.float32
        self._shufflers = [generator(group.seed, "batches") for group in groups]
        self.device = torch.device("cpu")
        self._resident: ResidentTable | None = None

    @property
    def resident(self) -> ResidentTable:
        """The table on the training device. It is made on first use, since the compiled kernel does not need it."""
        if self._resident is None or self._resident.device != self.device:
            self._resident = ResidentTable(self.table, self.device, self.dtype, self.is_host)
        return self._resident

    @property
    def is_host(self) -> bool:
        """Whether training is on the CPU, where reading a tensor costs nothing."""
        return self.device.type == "cpu"

    def setup(self, stage: str) -> None:
        if self.trainer:
            self.device = self.trainer.strategy.root_device

    def in_batches(self, rows: Sequence[np.ndarray], size: int) -> Iterator[StackBatch]:
        """Return batches over the given rows of the first len(rows) groups, in order."""
        return map(self.resident.batch, self.resident.divided(rows, size))

    def shuffled(self, group: int) -> np.ndarray:
        """Return the group's rows, in the order of its next epoch."""
        return self._shufflers[group].permutation(self.groups[group].rows)

    def epoch(self) -> Iterator[BatchRows]:
        """Return the batches of one pass over every group's rows."""
        return self.resident.divided([self.shuffled(group) for group in range(len(self.groups))], self.batch_size)

    def train_dataloader(self) -> Iterable["StackDataModule"]:
        """Return a loader with one item, so that a Lightning step is a whole `epoch()`.

        Lightning's hooks would otherwise add up to a fifth to the cost of each batch.
        """
        return _Once(self)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # made on the device


class _Once:
    """Yields the data module once. Lightning would read a list as several dataloaders."""

    def __init__(self, data: StackDataModule) -> None:
        self._data = data

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[StackDataModule]:
        yield self._data
