"""ROLE (Cole and others 2021): the model and an estimate of each training row's labels teach each other."""

import torch
from torch import Tensor

from mlcll.losses.single_positive import EPR, cardinality_penalty, cross_entropy

_NAMED_START = 0.995
_OTHER_STARTS = (0.4, 0.6)
_RATE_FACTOR = 10.0
# Adam's
_BETAS = (0.9, 0.999)
_EPSILON = 1e-8


class ROLE(EPR):
    """Regularised online label estimation. It is also called with the rows' `state`, the `epoch` and the `lr`.

    The state holds a free logit for each training cell, which takes a step of Adam at ten times the rate whenever its
    row is in a batch.

    Args:
        cardinality: The expected number of true labels a row.
    """

    def initial_state(self, named: Tensor) -> Tensor:
        """(n, K, 3): the logits, and Adam's two moments."""
        others = torch.empty(named.shape).uniform_(*_OTHER_STARTS, generator=torch.Generator().manual_seed(0))
        logits = torch.where(named > 0, _NAMED_START, others.to(named)).logit()
        return torch.stack([logits, torch.zeros_like(logits), torch.zeros_like(logits)], -1)

    def _half(self, student: Tensor, teacher: Tensor, named: Tensor) -> Tensor:
        cells = named * torch.nn.functional.softplus(-student) + cross_entropy(student, teacher.detach().sigmoid())
        return (cells.mean(-1) + cardinality_penalty(student, self.cardinality)) / 2

    def forward(self, logits: Tensor, named: Tensor, state: Tensor, epoch: int, lr: Tensor) -> Tensor:  # type: ignore[override]
        estimates, mean, square = state.detach().unbind(-1)
        before = estimates.clone().requires_grad_(torch.is_grad_enabled())
        own = self._half(before, logits, named)
        if torch.is_grad_enabled():
            (slopes,) = torch.autograd.grad(own.mean(-1).sum(), before)
            mean.lerp_(slopes, 1 - _BETAS[0])
            square.lerp_(slopes.square(), 1 - _BETAS[1])
            first, second = (1 - beta ** (epoch + 1) for beta in _BETAS)
            estimates.sub_(_RATE_FACTOR * lr * (mean / first) / ((square / second).sqrt() + _EPSILON))
        return self._half(logits, before, named) + own.detach()
