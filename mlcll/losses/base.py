"""What the built-in losses share."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn

LossFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]
_PROBE_ROWS = 64


class ClosedFormLoss(nn.Module):
    """A loss that knows its own gradient, which spares training the cost of autograd."""

    def slope_(self, f: Tensor, mask: Tensor) -> None:
        """Overwrite f = sigmoid(logits) with d(loss)/d(logits). `mask` has f's dtype."""
        raise NotImplementedError


def has_closed_form(loss: LossFunction, n_labels: int = 7) -> bool:
    """Whether `slope_` agrees with autograd on this very loss, so that an edit to `forward` always counts."""
    if not isinstance(loss, ClosedFormLoss):
        return False
    rng = torch.Generator().manual_seed(0)
    # Rows from timid to nearly saturated, and from one mark to all but one.
    spread = torch.logspace(-1, 1, _PROBE_ROWS, dtype=torch.float64)[:, None]
    logits = (spread * torch.randn(_PROBE_ROWS, n_labels, generator=rng)).clamp(-15, 15).requires_grad_()
    counts = torch.randint(1, n_labels, (_PROBE_ROWS, 1), generator=rng).index_fill(
        0, torch.arange(0, _PROBE_ROWS, 4), 1
    )
    mask = (torch.rand(logits.shape, generator=rng).argsort() < counts).double()
    slopes = logits.detach().sigmoid()
    try:
        with torch.enable_grad():
            (expected,) = torch.autograd.grad(loss(logits, mask).sum(), logits)
        loss.slope_(slopes, mask)
    except RuntimeError:  # no slope, or a formula that cannot take the probe: autograd will serve
        return False
    return torch.allclose(slopes, expected, rtol=1e-6, atol=1e-9)


def through_sigmoid_(f: Tensor, slope_in_f: Tensor) -> None:
    """Overwrite f with slope_in_f * f * (1 - f), in one pass."""
    torch.ops.aten.sigmoid_backward.grad_input(slope_in_f, f, grad_input=f)
