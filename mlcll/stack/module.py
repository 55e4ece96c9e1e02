"""The LightningModule: a stack of independent models with pluggable losses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from mlcll.core.errors import MlcllError
from mlcll.core.tables import stored_values
from mlcll.losses.base import LossFunction, has_closed_form
from mlcll.models.network import StackedNetwork
from mlcll.stack.batches import StackBatch
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.optimizer import StackOptimizer, runs
from mlcll.training.settings import TrainingSettings

# Takes a group, its members' training losses (M,) and their logits (M, rows, K).
Observer = Callable[[int, np.ndarray, np.ndarray], None]
_SCORING_ROWS = 2048
# An output's sigmoid and slope cost about this many multiply-adds.
_CELL_COST = 20


class Member(NamedTuple):
    """One model of each group."""

    loss: LossFunction
    rate: float


class StackModule(LightningModule):
    """Trains every member on every group of `data`.

    A method that needs more than logits and a mask overrides `objective`, and makes its own
    parameters or runs its warm-up in `__init__`.
    """

    def __init__(self, data: StackDataModule, members: Sequence[Member], settings: TrainingSettings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.members, self.settings = members, settings
        widths = [data.table.features.shape[1], *settings.hidden, data.table.evidence.shape[1]]
        self.network = StackedNetwork(widths, [group.seed for group in data.groups], len(members))
        self._losses = list(runs(member.loss for member in members))
        # Registered, so that a loss's buffers follow the model to its device.
        self._loss_modules = torch.nn.ModuleList(f for f, _ in self._losses if isinstance(f, torch.nn.Module))
        self._closed_form = (
            settings.hardware.closed_form
            and not settings.hidden
            and type(self).objective is StackModule.objective
            and all(has_closed_form(loss, widths[-1]) for loss, _ in self._losses)
        )

    def row_work(self, data: StackDataModule) -> float:
        """Roughly the multiply-adds that one row costs one group."""
        features, layers = data.table.features, list(self.network.layers)
        first = (stored_values(features).size / features.shape[0] + _CELL_COST) * layers[0][0, 0].numel()
        return first + sum(layer[0].numel() for layer in layers[1:])

    def objective(self, batch: StackBatch) -> Tensor:
        """The loss of every row under every member, (G, M, B)."""
        logits = self.network(batch.inputs)
        parts = []
        for loss, members in self._losses:
            own = logits[:, members]
            parts.append(loss(own, batch.mask.expand_as(own)))
            if getattr(parts[-1], "shape", None) != own.shape[:-1]:
                raise MlcllError("a loss must map logits and a mask of shape (..., n, K) to one value a row, (..., n)")
        return torch.cat(parts, dim=1)

    def mean_objective(self, batch: StackBatch) -> Tensor:
        """(G, M), over each group's real rows."""
        return (self.objective(batch) * batch.weights).sum(-1)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What `StackOptimizer` updates."""
        return [{"params": list(self.network.parameters())}]

    def configure_optimizers(self) -> StackOptimizer:
        rates = [member.rate for member in self.members]
        settings = self.settings
        self._optimizer = StackOptimizer(self.parameter_groups(), rates, settings.optimizer, settings.weight_decay)
        return self._optimizer

    def training_step(self, data: StackDataModule, batch_idx: int) -> None:
        for batch in data.epoch():
            if self._closed_form:
                self._closed_form_gradient(batch)
            else:
                self.zero_grad()
                # Members share no parameter, so the sum gives each its own gradient, even beside a NaN.
                self.mean_objective(batch).sum().backward()
            self._optimizer.update(batch.counts > 0, self.current_epoch)

    @torch.no_grad()
    def report(
        self, data: StackDataModule, samples: Sequence[np.ndarray], rows: Sequence[np.ndarray], observe: Observer
    ) -> None:
        """Show the first len(rows) groups: their mean loss on `samples`, and their logits on `rows`."""
        losses = self.mean_objective(next(data.in_batches(samples, max(map(len, samples))))).cpu().numpy()
        parts = [self.network(batch.inputs).cpu() for batch in data.in_batches(rows, _SCORING_ROWS)]
        for group, own in enumerate(rows):
            observe(group, losses[group], torch.cat([part[group] for part in parts], dim=1)[:, : len(own)].numpy())

    def close(self) -> None:
        """Called after the fit, however it ended."""

    @torch.no_grad()
    def _closed_form_gradient(self, batch: StackBatch) -> None:
        weight = self.network.layers[0]
        slopes = batch.inputs.times(weight).sigmoid_()
        loss: Any
        for loss, members in self._losses:
            loss.slope_(slopes[:, members], batch.mask)
        weight.grad = batch.inputs.transposed_times(slopes.mul_(batch.weights[..., None]))
