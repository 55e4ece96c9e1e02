"""The baseline: one nn.Linear per Lightning fit, fed by a DataLoader, as most people would write it."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset


def gdf(logits: Tensor, mask: Tensor) -> Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, 1 - mask, reduction="none").sum(-1)


class OneModel(LightningModule):
    def __init__(self, n_features: int, n_labels: int, loss: Callable[[Tensor, Tensor], Tensor], rate: float) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(n_features, n_labels)
        self.loss = loss
        self.rate = rate

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.loss(self.linear(batch[0]), batch[1]).mean()

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.SGD(self.parameters(), lr=self.rate, momentum=0.9, weight_decay=1e-3)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [100, 150], 0.1)]


def fit_one(
    features: np.ndarray,
    mask: np.ndarray,
    rate: float,
    epochs: int = 200,
    loss: Callable[[Tensor, Tensor], Tensor] = gdf,
    accelerator: str = "cpu",
) -> None:
    """Train one model, with logging, checkpoints and the progress bar off so that they do not slow the baseline."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    rows = TensorDataset(torch.tensor(features, dtype=torch.float32), torch.tensor(mask, dtype=torch.float32))
    with warnings.catch_warnings(action="ignore"):
        trainer = Trainer(accelerator=accelerator, devices=1, max_epochs=epochs, barebones=True)
        trainer.fit(OneModel(features.shape[1], mask.shape[1], loss, rate), DataLoader(rows, 256, shuffle=True))
