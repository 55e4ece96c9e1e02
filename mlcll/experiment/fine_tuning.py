"""The first phase of fine-tuning a backbone: its new last layer alone, on frozen features (Cole and others 2021)."""

import dataclasses
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlcll.experiment.weights import PICTURES_A_BATCH
from mlcll.features.picture_rows import Pictures
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.lightning.splits import Splits
from mlcll.models.backbone import Backbone
from mlcll.training.quiet import KeepSigterm
from mlcll.training.settings import TrainingSettings, resolve_accelerator


class HeadTrainer:
    """Trains a backbone's last layer.

    Every training run of a job starts from the same pretrained network, so a picture's features are computed once.
    """

    def __init__(self) -> None:
        self._features: dict[str, np.ndarray] = {}

    @torch.no_grad()
    def _frozen_features(self, net: Backbone, pictures: Pictures, device: str) -> np.ndarray:
        new = np.flatnonzero([digest not in self._features for digest in pictures.digests])
        net.eval().to(device)
        for start in range(0, len(new), PICTURES_A_BATCH):
            batch = pictures[new[start : start + PICTURES_A_BATCH]]
            features = net.features(torch.as_tensor(batch.pixels(net.size), device=device))
            self._features.update(zip(batch.digests, features.cpu().numpy(), strict=True))
        net.train().cpu()
        return np.stack([self._features[digest] for digest in pictures.digests])

    def train(self, net: Backbone, loss: Any, pictures: Pictures, splits: Splits, settings: TrainingSettings) -> None:
        """Train `net.head` on the training rows of `splits`, which are indices into `pictures`."""
        if not net.frozen_epochs:
            return
        accelerator = resolve_accelerator(settings.hardware)
        rows = splits.train.rows
        device = f"cuda:{settings.hardware.device}" if accelerator == "cuda" else accelerator
        features = self._frozen_features(net, pictures[rows], device)
        train = dataclasses.replace(splits.train, inputs=features, rows=np.arange(len(rows)))
        data = ComplementaryDataModule(
            dataclasses.replace(splits, train=train, validation=None), batch_size=settings.batch_size
        )
        Trainer(
            accelerator=accelerator,
            devices=[settings.hardware.device] if accelerator == "cuda" else 1,
            max_epochs=net.frozen_epochs,
            callbacks=[KeepSigterm()],
            plugins=[LightningEnvironment()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(ComplementaryModule(net.head, loss, net.frozen_lr, torch.optim.Adam), data)
