"""The baseline: one nn.Linear per Lightning fit, fed by a DataLoader, as most people would write it.

As a script it is a whole program that fits three rates on one fold of an ARFF file:
python benchmarks/ordinary.py FILE N_LABELS
"""

import logging
import sys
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
        self.linear, self.loss, self.rate = torch.nn.Linear(n_features, n_labels), loss, rate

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
) -> None:
    """With logging, checkpoints and the progress bar off, so that none of them pads the baseline."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    rows = TensorDataset(torch.tensor(features, dtype=torch.float32), torch.tensor(mask, dtype=torch.float32))
    with warnings.catch_warnings(action="ignore"):
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, barebones=True)
        trainer.fit(OneModel(features.shape[1], mask.shape[1], loss, rate), DataLoader(rows, 256, shuffle=True))


def main(path: str, n_labels: int) -> None:
    import arff

    with open(path) as file:
        values = np.array(arff.load(file)["data"], dtype=np.float32)
    values = values[len(values) // 10 :]
    features, labels = values[:, :-n_labels], values[:, -n_labels:]
    mask = np.eye(n_labels)[(np.random.default_rng(0).random(labels.shape) - labels).argmax(1)]
    for rate in (0.1, 0.01, 0.001):
        fit_one(features, mask, rate)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
