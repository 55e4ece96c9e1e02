"""ROLE (Cole and others 2021): the model and an estimate of each training row's labels teach each other."""

import torch
from torch import Tensor

from mlcll.losses.single_positive import EPR, cardinality_penalty, cross_entropy

_NAMED_START = 0.995  # the first estimate of a named label's probability
_OTHER_STARTS = (0.4, 0.6)  # the range from which the other labels' first estimates are drawn
_RATE_FACTOR = 10.0  # the estimates' learning rate, as a multiple of the model's
_ADAM_BETAS = (0.9, 0.999)
_ADAM_EPSILON = 1e-8


class ROLE(EPR):
    """Regularised online label estimation. It is also called with the rows' `state`, the `epoch` and the `lr`.

    The state holds a free logit for each training cell, which takes a step of Adam at ten times the learning rate
    whenever its row is in a batch.

    Args:
        cardinality: The expected number of true labels per row.
    """

    def initial_state(self, named: Tensor) -> Tensor:
        """Return (n, K, 3): each cell's estimated logit, and Adam's two moments for it."""
        others = torch.empty(named.shape).uniform_(*_OTHER_STARTS, generator=torch.Generator().manual_seed(0))
        logits = torch.where(named > 0, _NAMED_START, others.to(named)).logit()
        return torch.stack([logits, torch.zeros_like(logits), torch.zeros_like(logits)], -1)

    def _half(self, student: Tensor, teacher: Tensor, named: Tensor) -> Tensor:
        """Return one direction of the loss, in which the `student` logits learn from the `teacher` logits."""
        cells = named * torch.nn.functional.softplus(-student) + cross_entropy(student, teacher.detach().sigmoid())
        return (cells.mean(-1) + cardinality_penalty(student, self.cardinality)) / 2

    def forward(self, logits: Tensor, named: Tensor, state: Tensor, epoch: int, lr: Tensor) -> Tensor:  # type: ignore[override]
        estimates, mean, square = state.detach().unbind(-1)
        before = estimates.clone().requires_grad_(torch.is_grad_enabled())
        estimates_loss = self._half(before, logits, named)
        if torch.is_grad_enabled():
            (gradient,) = torch.autograd.grad(estimates_loss.mean(-1).sum(), before)
            mean.lerp_(gradient, 1 - _ADAM_BETAS[0])
            square.lerp_(gradient.square(), 1 - _ADAM_BETAS[1])
            unbiased_mean = mean / (1 - _ADAM_BETAS[0] ** (epoch + 1))
            unbiased_square = square / (1 - _ADAM_BETAS[1] ** (epoch + 1))
            estimates.sub_(_RATE_FACTOR * lr * unbiased_mean / (unbiased_square.sqrt() + _ADAM_EPSILON))
        return self._half(logits, before, named) + estimates_loss.detach()
