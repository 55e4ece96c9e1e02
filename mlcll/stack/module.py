"""The LightningModule: a stack of independent models with pluggable losses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from mlcll.core.errors import MlcllError
from mlcll.core.tables import stored_values
from mlcll.losses.base import LossFunction, RowWiseLoss
from mlcll.losses.extras import initial_state, wanted_extras
from mlcll.models.network import StackedNetwork
from mlcll.stack.batches import BatchRows, StackBatch
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.graphs import CapturedSteps, capture_on
from mlcll.stack.optimizer import StackOptimizer
from mlcll.training.settings import TrainingSettings
from mlcll.training.targets import dense_targets, is_built_in

# Takes a group, its members' training losses (M,) and their logits (M, rows, K).
Observer = Callable[[int, np.ndarray, np.ndarray], None]
_SCORING_ROWS = 2048
# An output's sigmoid and gradient cost about this many multiply-adds.
_CELL_COST = 20


class Member(NamedTuple):
    """A loss and a learning rate. Every group trains one model with them."""

    loss: LossFunction
    rate: float


def _stretches(values: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    """Yield each stretch of equal neighbours, as its value and its slice."""
    start = 0
    for value, stretch in groupby(values):
        stop = start + len(list(stretch))
        yield value, slice(start, stop)
        start = stop


def _initial_states(loss: LossFunction, data: StackDataModule, n_members: int) -> Tensor:
    """Return the loss's first state for every group, row of the table and member, (G, n, M, ...)."""
    targets = torch.tensor(dense_targets(data.table.evidence))
    by_group = [initial_state(loss, targets[group.rows]) for group in data.groups]
    states = by_group[0].new_zeros(len(by_group), len(targets), n_members, *by_group[0].shape[1:])
    for state, group, initial in zip(states, data.groups, by_group, strict=True):
        state[group.rows] = initial[:, None]
    return states


class StackModule(LightningModule):
    """Trains every member on every group of `data`.

    A method that needs more than logits and a mask overrides `objective`, and makes its group_rows
    parameters or runs its warm-up in `__init__`.
    """

    rates: Tensor

    def __init__(self, data: StackDataModule, members: Sequence[Member], settings: TrainingSettings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.members = members
        self.settings = settings
        self._steps: Callable[[BatchRows], None] | None = None
        widths = [data.table.features.shape[1], *settings.hidden, data.table.evidence.shape[1]]
        self.network = StackedNetwork(widths, [group.seed for group in data.groups], len(members))
        self._losses = list(_stretches(member.loss for member in members))
        # Registered, so that a loss's buffers follow the model to its device.
        self._loss_modules = torch.nn.ModuleList(loss for loss, _ in self._losses if isinstance(loss, torch.nn.Module))
        self._extras = [wanted_extras(loss) for loss, _ in self._losses]
        self.register_buffer("rates", torch.tensor([member.rate for member in members], dtype=torch.float64))
        for index, (loss, member_slice) in enumerate(self._losses):
            if "state" in self._extras[index]:
                self.register_buffer(f"state_{index}", _initial_states(loss, data, len(members[member_slice])))

    def row_work(self, data: StackDataModule) -> float:
        """Return roughly the multiply-adds that one row costs one group."""
        features = data.table.features
        layers = list(self.network.layers)
        first = (stored_values(features).size / features.shape[0] + _CELL_COST) * layers[0][0, 0].numel()
        return first + sum(layer[0].numel() for layer in layers[1:])

    def objective(self, batch: StackBatch) -> Tensor:
        """Return the loss of every row under every member, (G, M, B)."""
        logits = self.network(batch.inputs)
        return torch.cat([self._row_losses(index, logits, batch) for index in range(len(self._losses))], dim=1)

    def _row_losses(self, index: int, logits: Tensor, batch: StackBatch) -> Tensor:
        """Return one loss's values, (G, its members, B). A loss that may depend on its whole batch sees no padding."""
        loss, members = self._losses[index]
        width = logits.shape[2]
        parts = []
        stretches = [(width, slice(None))] if isinstance(loss, RowWiseLoss) else _stretches(batch.counts.tolist())
        for count, groups in stretches:
            shown_logits = logits[groups, members, :count]
            values = self._call_loss(index, shown_logits, batch, groups) if count else shown_logits.sum(-1)
            if getattr(values, "shape", None) != shown_logits.shape[:-1]:
                raise MlcllError("a loss must map logits and a mask of shape (..., n, K) to one value a row, (..., n)")
            parts.append(torch.nn.functional.pad(values, (0, width - count)) if count < width else values)
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _call_loss(self, index: int, logits: Tensor, batch: StackBatch, groups: slice) -> Tensor:
        """Call one loss with the extras that it asks for, and store any state that it changed."""
        loss, members = self._losses[index]
        wanted = self._extras[index]
        count = logits.shape[2]
        mask = batch.mask[groups, :, :count].expand_as(logits)
        if not wanted:
            return loss(logits, mask)
        rates = self.rates[members, None, None] * self.settings.rate_factor(self.current_epoch)
        extras: dict[str, Any] = {"epoch": self.current_epoch, "lr": rates}
        if "state" in wanted:
            states = self.get_buffer(f"state_{index}")[: len(batch.rows)][groups]
            places = torch.arange(len(states), device=states.device)[:, None], batch.rows[groups, :count]
            extras["state"] = states[places].transpose(1, 2)
        values = loss(logits, mask, **{name: extras[name] for name in wanted})
        if "state" in wanted and torch.is_grad_enabled():  # measuring the training loss must not count as a step
            states[places] = extras["state"].detach().transpose(1, 2)
        return values

    def mean_objective(self, batch: StackBatch) -> Tensor:
        """Return each model's mean objective over its group's real rows, (G, M)."""
        return (self.objective(batch) * batch.weights).sum(-1)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the parameters that `StackOptimizer` updates."""
        return [{"params": list(self.network.parameters())}]

    def configure_optimizers(self) -> StackOptimizer:
        rates = [member.rate for member in self.members]
        settings = self.settings
        self._optimizer = StackOptimizer(self.parameter_groups(), rates, settings.optimizer, settings.weight_decay)
        self._steps = None
        return self._optimizer

    def training_step(self, data: StackDataModule, batch_idx: int) -> None:
        self._steps = self._steps or self._stepper(data)
        self._optimizer.start_epoch(self.settings.rate_factor(self.current_epoch))
        for rows in data.epoch():
            self._steps(rows)

    def _stepper(self, data: StackDataModule) -> Callable[[BatchRows], None]:
        """Return the function that takes a step: on a GPU, a CUDA graph if that is safe.

        A graph replays no Python, so it is used only for code that is known to do the same in every step.
        """
        step = partial(self._step, data)
        has_built_in_losses = all(is_built_in(loss) for loss, _ in self._losses)
        is_fixed = type(self) is StackModule and has_built_in_losses and not any(self._extras)
        capture = capture_on(data.device) if is_fixed else None
        return CapturedSteps(step, self._optimizer.tensors, capture) if capture else step

    def _step(self, data: StackDataModule, rows: BatchRows) -> None:
        batch = data.resident.batch(rows)
        self.zero_grad()  # a capture that failed may have left some
        # Members share no parameter, so the sum gives each its group_rows gradient, even beside a NaN.
        self.mean_objective(batch).sum().backward()
        self._optimizer.update(batch.weights[..., :1, None].sign())

    @torch.no_grad()
    def measure(
        self, data: StackDataModule, samples: Sequence[np.ndarray], rows: Sequence[np.ndarray]
    ) -> tuple[Tensor, Tensor]:
        """Return the first len(rows) groups' mean losses on `samples`, (G, M), and logits on `rows`, (G, M, n, K)."""
        losses = self.mean_objective(next(data.in_batches(samples, max(map(len, samples)))))
        logits = torch.cat([self.network(batch.inputs) for batch in data.in_batches(rows, _SCORING_ROWS)], dim=2)
        return losses[: len(rows)], logits

    def report(
        self, data: StackDataModule, samples: Sequence[np.ndarray], rows: Sequence[np.ndarray], observe: Observer
    ) -> None:
        """Show what `measure` gives to `observe`, group by group. On a GPU this is an epoch's only wait."""
        losses, logits = (tensor.cpu().numpy() for tensor in self.measure(data, samples, rows))
        for group, group_rows in enumerate(rows):
            observe(group, losses[group], logits[group, :, : len(group_rows)])

    def close(self) -> None:
        """Release what training held. It is called after training, however that ended."""
        self._steps = None  # they refer to this module, and on a GPU they hold its graphs
