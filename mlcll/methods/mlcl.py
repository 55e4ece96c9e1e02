"""MLCL (Gao, Xu and Zhang 2024): estimate a transition matrix, then train through it."""

import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mlcll.methods.gradient import GradientMethod
from mlcll.stack.batches import StackBatch
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import Member, StackModule
from mlcll.stack.training import stack_trainer
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import OptimizerSettings, TrainingSettings

_CLAMP = 1e-6  # keeps a logarithm finite
_SCORING_ROWS = 1024


def _mark_cross_entropy(logits: Tensor, mask: Tensor) -> Tensor:
    return -(mask * logits.log_softmax(-1)).sum(-1) / mask.sum(-1)


def _transition_loss(q: Tensor, mask: Tensor) -> Tensor:
    safe = q.clamp(_CLAMP, 1 - _CLAMP)
    return ((mask - q).square() - torch.lerp(1 - safe, safe, mask).log()).sum(-1)


def _normalised(matrix: Tensor) -> Tensor:
    """Return the matrix with a zero diagonal and rows that sum to 1."""
    matrix = matrix * (1 - torch.eye(matrix.shape[-1], dtype=matrix.dtype))
    return matrix / matrix.sum(-1, keepdim=True).clamp(min=1e-12)


class _MarkPredictor(StackModule):
    """The first stage: a linear softmax model of the mark, kept at its best training accuracy."""

    def __init__(self, data: StackDataModule, members: Sequence[Member], settings: TrainingSettings) -> None:
        members = [Member(_mark_cross_entropy, member.rate) for member in members]
        super().__init__(data, members, dataclasses.replace(settings, hidden=()))
        self._data = data
        self.register_buffer("best_hits", torch.full((len(data.groups), len(members)), -1.0))
        self.register_buffer("best_weight", self.network.layers[0].detach().clone())

    def _training_rows(self, weight: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for batch in self._data.in_batches([group.rows for group in self._data.groups], _SCORING_ROWS):
            yield batch.inputs.times(weight), batch.mask, (batch.weights > 0)[..., None]

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        weight = self.network.layers[0]
        hits = torch.zeros_like(self.best_hits)
        for logits, mask, real in self._training_rows(weight):
            hits += ((logits == logits.amax(-1, keepdim=True)) * (mask * real)).amax(-1).sum(-1)
        self.best_weight: Tensor = torch.where((hits > self.best_hits)[:, None, :, None], weight, self.best_weight)
        self.best_hits: Tensor = torch.maximum(hits, self.best_hits)

    @torch.no_grad()
    def transition(self) -> Tensor:
        """Return (G, M, K, K), where [k, j] estimates the probability that j is marked when k is a true label."""
        predicted = together = torch.zeros((), dtype=self._data.dtype)
        for logits, mask, real in self._training_rows(self.best_weight.to(self._data.device)):
            candidates = (1 - mask) * real
            predicted = predicted + (candidates.mT @ logits.softmax(-1)).cpu()
            together = together + (candidates.mT @ candidates).cpu()
        shares = together / together.diagonal(dim1=-2, dim2=-1)[..., None].clamp(min=1)
        return _normalised(_normalised(predicted) @ shares.mT)


class TransitionModule(StackModule):
    """The second stage: sigmoids times the estimated transition matrix should give the marks."""

    transition: Tensor

    def __init__(self, data: StackDataModule, members: Sequence[Member], settings: TrainingSettings) -> None:
        super().__init__(data, members, settings)
        first_stage = _MarkPredictor(data, members, settings)
        with stack_trainer(first_stage, data) as trainer:
            trainer.fit(first_stage, datamodule=data)
        self.register_buffer("transition", first_stage.transition())

    def objective(self, batch: StackBatch) -> Tensor:
        return _transition_loss(self.network(batch.inputs).sigmoid() @ self.transition, batch.mask)


def mlcl(training: TrainingSettings, weight_decay: float = 1e-4, threshold: float = 0.5) -> GradientMethod:
    """Return MLCL, which uses Adam at a constant learning rate in both stages."""
    adam = OptimizerSettings("adam", milestones=())
    settings = dataclasses.replace(training, optimizer=adam, scheduler=None, weight_decay=weight_decay)
    return GradientMethod(_transition_loss, SetRule("minmax", threshold), settings, TransitionModule)
