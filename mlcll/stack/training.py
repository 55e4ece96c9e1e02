"""Training a stack, in as many parts as its memory budget needs."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, product

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from tqdm import tqdm

from mlcll.core.errors import MlcllError
from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.datasets.folds import TrainingRows
from mlcll.losses.base import LossFunction
from mlcll.losses.extras import initial_state, wanted_extras
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.fused import FusedModule, can_fuse, padded_labels
from mlcll.stack.module import Member, StackModule
from mlcll.stack.threads import torch_threads_for
from mlcll.training.quiet import KeepSigterm, quiet_lightning
from mlcll.training.settings import TrainingSettings, resolve_accelerator
from mlcll.training.watcher import Watcher

_LOSS_SAMPLE = 512  # the training loss is shown for a fixed sample of each group's rows
# Arrays alive at once, per parameter and per activation, with room for Adam and autograd.
_PARAMETER_COPIES = 5
_ACTIVATION_COPIES = 8
_SECONDS_BETWEEN_PUBLISHING = 1.0


def _even_slices(count: int, most: int) -> list[slice]:
    parts = -(-count // most)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def _machine_gib() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30 if hasattr(os, "sysconf") else np.inf


def split_stack(
    table: EvidenceTable,
    n_groups: int,
    n_members: int,
    settings: TrainingSettings,
    kept_rows: int = 0,
    fused: bool = False,
) -> list[tuple[slice, slice]]:
    """Return slices of groups and members that each fit the memory budget, and hold at least one model.

    `kept_rows` is how many further rows of K values each model keeps, for its test logits and its loss's state.
    """
    widths = [table.features.shape[1], *settings.hidden, table.evidence.shape[1]]
    batch = min(settings.batch_size, table.evidence.shape[0])
    values = _PARAMETER_COPIES * sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths))
    values += _ACTIVATION_COPIES * batch * sum(widths[1:]) + kept_rows * widths[-1]
    if fused:  # the weights, their velocity and their starting values; its activations are small
        values = 3 * (widths[0] + 1) * padded_labels(widths[-1]) + kept_rows * widths[-1]
    values_per_gib = 2**33 / settings.hardware.bits
    budget = settings.hardware.memory_gib * values_per_gib
    if values / values_per_gib > _machine_gib():
        raise MlcllError(
            f"one model of {widths[0]:,} features and {widths[-1]:,} labels needs {values / values_per_gib:.0f} GiB, "
            "more than this machine has; method=auto keeps only the features that occur"
        )
    inputs = batch * widths[0] if isinstance(table.features, np.ndarray) and not fused else 0
    members = int(np.clip((budget - inputs) // values, 1, n_members))
    groups = max(1, int(budget // (members * values + inputs)))
    return list(product(_even_slices(n_groups, groups), _even_slices(n_members, members)))


def _state_rows(loss: LossFunction, table: EvidenceTable) -> int:
    """Return the size of the state that the loss keeps for one model, in rows of K values."""
    if "state" not in wanted_extras(loss):
        return 0
    n_rows, n_labels = table.evidence.shape
    return n_rows * initial_state(loss, torch.eye(1, n_labels)).numel() // n_labels


class _Progress(Callback):
    def __init__(self, bar: tqdm) -> None:
        self._bar = bar

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.update()


class _Reporter(Callback):
    """Shows the watcher each model's training loss and logits after every epoch."""

    def __init__(self, watcher: Watcher, module: StackModule, data: StackDataModule, part: tuple[slice, slice]) -> None:
        self._watcher = watcher
        self._module = module
        self._data = data
        self._groups, self._members = part
        self._sample = [
            generator(group.seed, "loss sample").permutation(group.rows)[:_LOSS_SAMPLE] for group in data.groups
        ]
        self._published_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        first = self._groups.start
        epoch = trainer.current_epoch
        rows = self._watcher.rows[self._groups]

        def observe(group: int, losses: np.ndarray, logits: np.ndarray) -> None:
            self._watcher.observe(first + group, self._members, epoch, losses, logits)

        self._module.report(self._data, self._sample, rows, observe)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if time.monotonic() - self._published_at > _SECONDS_BETWEEN_PUBLISHING:
            self._watcher.publish()
            self._published_at = time.monotonic()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watcher.publish()


def _untie(trainer: Trainer) -> None:
    """Break the reference cycles of a finished Trainer, so that its memory is freed without the garbage collector.

    On a GPU that memory is a table and its graphs, and collecting it during a later capture would spoil that capture.
    """
    module, data = trainer.lightning_module, trainer.datamodule  # type: ignore[attr-defined]
    for part in (trainer.fit_loop.epoch_loop, trainer.fit_loop, trainer.strategy, trainer):
        vars(part).clear()
    for owner in filter(None, (module, data)):
        owner.trainer = None


@contextmanager
def stack_trainer(module: StackModule, data: StackDataModule, callbacks: Sequence[Callback] = ()) -> Iterator[Trainer]:
    """Provide a quiet Trainer with the module's epochs and hardware, for one training run."""
    settings = module.settings
    accelerator = resolve_accelerator(settings.hardware)
    step_work = len(data.groups) * min(data.batch_size, len(data.groups[0].rows)) * module.row_work(data)
    module.to(data.dtype)
    with (
        quiet_lightning("lower trainer.memory_gib or batch_size"),
        torch_threads_for(step_work),
        tempfile.TemporaryDirectory() as empty,
    ):
        trainer = Trainer(
            accelerator=accelerator,
            devices=[settings.hardware.device] if accelerator == "cuda" else 1,
            max_epochs=settings.epochs,
            callbacks=[KeepSigterm(), *callbacks],
            # Under Slurm, Lightning would take the process for a rank of many, and resume from any hpc_ckpt file.
            plugins=[LightningEnvironment()],
            default_root_dir=empty,
            barebones=True,
        )
        try:
            yield trainer
        finally:
            module.close()
            _untie(trainer)


def train_stack(
    table: EvidenceTable,
    groups: Sequence[TrainingRows],
    members: Sequence[Member],
    settings: TrainingSettings,
    module_type: type[StackModule] = StackModule,
    watcher: Watcher | None = None,
) -> Iterator[tuple[int, int, tuple[np.ndarray, ...]]]:
    """Build the data, the module and the Trainer, and fit. Yields each model's group, member and layers."""
    settings.hardware.require_stack()
    watched = watcher.rows if watcher else []
    if module_type is StackModule and can_fuse(members, settings, table.evidence.shape[1]):
        module_type = FusedModule
    kept_rows = max(map(len, watched), default=0) + max(_state_rows(member.loss, table) for member in members)
    parts = split_stack(table, len(groups), len(members), settings, kept_rows, fused=module_type is FusedModule)
    is_hidden = None if settings.hardware.progress else True  # None shows it on a terminal only
    with tqdm(total=len(parts) * settings.epochs, unit="epoch", leave=False, disable=is_hidden) as bar:
        for group_slice, member_slice in parts:
            data = StackDataModule(table, groups[group_slice], settings.batch_size, settings.hardware.precision)
            module = module_type(data, members[member_slice], settings)
            callbacks: list[Callback] = [_Progress(bar)]
            if watcher and group_slice.start < len(watched):
                callbacks.append(_Reporter(watcher, module, data, (group_slice, member_slice)))
            with stack_trainer(module, data, callbacks) as trainer:
                trainer.fit(module, datamodule=data)
            for group, member in product(range(len(data.groups)), range(len(module.members))):
                yield group_slice.start + group, member_slice.start + member, module.network.member(group, member)
            del data, module, callbacks  # before the next part takes its memory
