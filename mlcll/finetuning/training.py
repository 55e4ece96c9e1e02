"""One training run of the network, through `ComplementaryModule` and Lightning's Trainer. It can be resumed."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm import tqdm

from mlcll.core.files import replace_file
from mlcll.finetuning.network import TextNetwork, TokenisedColumn
from mlcll.finetuning.schedule import BATCH_SIZE, learning_rate
from mlcll.finetuning.targets import Targets
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.lightning.loading import Part
from mlcll.lightning.splits import Splits
from mlcll.training.quiet import KeepSigterm, quiet_lightning

_HEAD_RATE_FACTOR = 100  # the head's learning rate over the encoder's
_BETAS = 0.9, 0.99
_WARM_UP_SHARE = 0.1
_SECONDS_BETWEEN_SAVES = 20.0
_SECONDS_BETWEEN_LOGGED_LINES = 30.0


class WeightedBCE:
    """Binary cross-entropy with soft targets. The cells' weights reach it as its state, which it never changes."""

    takes_answers = True

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights

    def initial_state(self, targets: Tensor) -> Tensor:
        return torch.as_tensor(self._weights)

    def __call__(self, logits: Tensor, targets: Tensor, state: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, targets, state, reduction="none").sum(-1)


class _Progress(Callback):
    """Shows a bar on a terminal, and writes a line now and then to a log."""

    def __init__(self, title: str) -> None:
        self._title = title

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pace: Any = {} if sys.stderr.isatty() else {"mininterval": _SECONDS_BETWEEN_LOGGED_LINES}
        self._bar = tqdm(desc=self._title, total=trainer.max_steps, initial=trainer.global_step, unit=" steps", **pace)

    def on_train_batch_end(self, *_: Any) -> None:
        self._bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()


class _Resumable(Checkpoint):
    """Keeps one checkpoint up to date. Lightning's own callback does not write atomically."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved_at = time.monotonic()

    def _save(self, trainer: Trainer) -> None:
        with suppress(OSError):  # with a read-only or full cache, the run just cannot be resumed
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            trainer.save_checkpoint(self._path.with_suffix(".partial"))
            replace_file(self._path.with_suffix(".partial"), self._path)
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)


def has_bfloat16(accelerator: str) -> bool:
    """Return whether the hardware computes in bfloat16 itself. Emulating it is slower than float32."""
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


def _optimizer(network: TextNetwork, trainable: Sequence[Tensor], lr: float) -> torch.optim.Optimizer:
    head = list(network.parameters(recurse=False))
    encoder = [weight for weight in trainable if not any(weight is head_weight for head_weight in head)]
    groups: Any = [{"params": encoder}, {"params": head, "lr": _HEAD_RATE_FACTOR * lr}]
    return torch.optim.Adam(groups, lr, _BETAS, fused=True)


def _one_cycle(n_steps: int, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Return a scheduler that raises the learning rate in a straight line, and then lowers it to zero."""

    def factor(step: int) -> float:
        return min(1, (step + 1) / (_WARM_UP_SHARE * n_steps), (n_steps - step) / ((1 - _WARM_UP_SHARE) * n_steps))

    return {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, factor), "interval": "step"}


def _collate(columns: Sequence[TokenisedColumn], others: np.ndarray, pairs: list[Any]) -> tuple[Any, Tensor]:
    """Turn pairs of a row's number and its targets into the network's input and the batch's targets."""
    numbers, targets = zip(*pairs, strict=True)
    rows = torch.stack(numbers).numpy()
    inputs = {"columns": [column.batch(rows) for column in columns], "others": torch.as_tensor(others[rows])}
    return inputs, torch.stack(targets)


def train(
    network: TextNetwork,
    columns: Sequence[TokenisedColumn],
    others: np.ndarray,
    rows: np.ndarray,
    targets: Targets,
    *,
    epochs: int,
    seed: int,
    accelerator: str,
    checkpoint: Path,
    title: str,
) -> None:
    """Train the network in place on these rows, which may repeat. `targets` has a line for each of them.

    `columns` and `others` hold the inputs of all rows. If `checkpoint` exists, training goes on from there.
    """
    lengths = np.sum([column.lengths[rows] for column in columns], axis=0)
    part = Part(np.arange(len(others)), rows, targets.probabilities, lengths=lengths)
    splits = Splits(part, None, None, seed, tuple(range(targets.weights.shape[1])), "answers")
    data = ComplementaryDataModule(splits, batch_size=BATCH_SIZE, collate_fn=partial(_collate, columns, others))
    n_steps = epochs * -(-len(rows) // BATCH_SIZE)
    module = ComplementaryModule(
        network,
        WeightedBCE(targets.weights),
        lr=learning_rate(len(others), network.encoder.width),
        optimizer=partial(_optimizer, network),
        scheduler=partial(_one_cycle, n_steps),
    )
    with torch.random.fork_rng(devices=[]), quiet_lightning("free some of it"):
        trainer = Trainer(
            accelerator=accelerator,
            devices=1,
            precision="bf16-mixed" if has_bfloat16(accelerator) else "32-true",
            max_steps=n_steps,
            callbacks=[KeepSigterm(), _Progress(title), _Resumable(checkpoint)],
            plugins=[LightningEnvironment()],  # or under Slurm it would take this process for one of many
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module, data, ckpt_path=checkpoint if checkpoint.is_file() else None)
